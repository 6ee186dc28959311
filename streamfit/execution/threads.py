"""An ordered map on threads, in bounded memory."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from queue import Empty, Queue, SimpleQueue
from typing import Any, TypeVar

from streamfit import cores

T = TypeVar("T")
Task = Callable[[], Iterable[T]]

_DONE = object()


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error


def ordered(
    tasks: Iterable[Task[T]], threads: int, backlog: int, stop: threading.Event
) -> Generator[T, None, None]:
    """What the tasks yield, in their order, so the first error in the data is the one raised.

    A task that is `backlog` results ahead of its turn waits. `stop` is set when the caller is
    done, and tasks should then end soon.
    """
    tasks = iter(tasks)
    first = list(islice(tasks, 2 if threads > 1 else 1))
    if len(first) < 2:
        with cores.offered(lambda: threads - 1):
            for task in chain(first, tasks):
                yield from task()
        return
    unfinished: list[None] = []
    with cores.offered(lambda: max(threads - len(unfinished), 0)):
        yield from _at_once(chain(_popped(first), tasks), threads, backlog, stop, unfinished)


def _at_once(
    tasks: Iterable[Task[T]],
    threads: int,
    backlog: int,
    stop: threading.Event,
    unfinished: list[None],
) -> Iterator[T]:
    jobs: SimpleQueue[tuple[Task[T], Queue[Any]] | None] = SimpleQueue()
    workers: list[threading.Thread] = []
    pending: deque[Queue[Any]] = deque()
    patient = True
    try:
        for task in tasks:
            unfinished.append(None)
            pending.append(Queue(backlog + 1))
            jobs.put((task, pending[-1]))
            if len(workers) < threads:
                workers.append(threading.Thread(target=_work, args=(jobs, stop, unfinished)))
                workers[-1].start()
            if len(pending) > threads + threads // 2:
                yield from _results(pending)
        while pending:
            yield from _results(pending)
    except KeyboardInterrupt:
        patient = False  # a worker may be seconds deep in one BLAS call
        raise
    finally:
        stop.set()
        for results in pending:
            with suppress(Empty):
                while True:
                    results.get_nowait()
        for _ in workers:
            jobs.put(None)
        for worker in workers if patient else ():
            worker.join()


def _popped(items: list[T]) -> Iterator[T]:
    while items:
        yield items.pop(0)


def _work(jobs: SimpleQueue[Any], stop: threading.Event, unfinished: list[None]) -> None:
    while (job := jobs.get()) is not None and not stop.is_set():
        task, results = job
        last: object = _DONE
        try:
            for result in task():
                if stop.is_set():
                    return
                results.put(result)
        except BaseException as error:
            last = _Failure(error)
        unfinished.pop()
        if not stop.is_set():
            results.put(last)
        job = task = result = None


def _results(pending: deque[Queue[Any]]) -> Iterator[Any]:
    while (result := pending[0].get()) is not _DONE:
        if isinstance(result, _Failure):
            raise result.error
        yield result
    pending.popleft()
