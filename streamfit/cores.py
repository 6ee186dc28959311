"""The cores that a pass may use but has no split for, which help the splits that remain.

Work is divided in the same way whether or not one helps, so they change no bit.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

_lock = threading.Lock()
_offers: list[Callable[[], int]] = []


def available() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def offered(idle: Callable[[], int]) -> Iterator[None]:
    """`idle` tells how many cores there are to spare at the moment."""
    _offers.append(idle)
    try:
        yield
    finally:
        _offers.remove(idle)


@contextmanager
def _borrowed(most: int) -> Iterator[int]:
    with _lock:
        count = max(min(most, sum(idle() for idle in _offers.copy())), 0)
        _offers.append(debt := lambda: -count)
    try:
        yield count
    finally:
        _offers.remove(debt)


def _pool(threads: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(threads)


def shared(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """The result for each item, under the caller's numpy settings."""
    with _borrowed(len(items) - 1) as helpers:
        if not helpers:
            return list(map(work, items))
        with _pool(1 + helpers) as pool:
            futures = [pool.submit(copy_context().run, work, item) for item in items]
            return [future.result() for future in futures]


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items. Once a core is idle, each is made while the last one is in use."""
    for item in items:
        with _borrowed(1) as helpers:
            if helpers:
                yield from _overlapped(item, items)
                return
        yield item
        del item


def _overlapped(item: T | None, items: Iterator[T]) -> Iterator[T]:
    with _pool(1) as pool:
        while item is not None:
            coming = pool.submit(next, items, None)
            yield item
            item = coming.result()
