"""What runs on a dask worker."""

import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from streamfit.arithmetic import blas
from streamfit.arithmetic.scratch import freed_memory_kept
from streamfit.errors import DataError
from streamfit.execution.tree import Tree, merged
from streamfit.files import File
from streamfit.sources.base import Portion, Request, Split
from streamfit.sources.dataset import Opener

# Given a portion's number and its splits.
PortionWork = Callable[[int, Iterable[Split]], Any]


class Task(NamedTuple):
    """What all the tasks of a pass share."""

    token: str  # so that nothing is remembered from one pass to the next
    opener: Opener | None
    request: Request
    work: PortionWork


def packed(value: Any) -> bytes:
    """Opaque to the scheduler, which then needs no streamfit, and to whatever logs a task."""
    import cloudpickle

    return zlib.compress(cloudpickle.dumps(value), 1)


def unpacked(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))  # noqa: S301  (dask itself sends tasks so)


_shared = lru_cache(maxsize=4)(unpacked)  # the tasks of a pass reuse its buffers and open file
forget = _shared.cache_clear
merge = merged


def portions(shared: bytes, first: int, own: bytes) -> Any:
    """The merged results of an aligned run of portions."""
    _, opener, request, work = _shared(shared)
    run: Sequence[Portion] = unpacked(own)
    for file in {opener.first_file, *(file for portion in run for file in portion.files)}:
        _check_visible(file)
    with blas.one_thread(), freed_memory_kept():
        parts = (work(at, opener.splits(request, portion)) for at, portion in enumerate(run, first))
        return Tree().over(parts)


def partition(shared: bytes, number: int, *values: Any) -> Any:
    """The result of one partition of a dask collection."""
    from streamfit.sources.collection import partition_splits

    _, _, request, work = _shared(shared)
    with blas.one_thread(), freed_memory_kept():
        return work(number, partition_splits(request, number, values))


def _check_visible(file: File) -> None:
    if file.remote or (os.path.isfile(file.path) and os.path.getsize(file.path) == file.size):
        return
    from distributed import get_worker

    found = "has a different file at" if os.path.exists(file.path) else "cannot see"
    raise DataError(
        f"The worker {get_worker().address} {found} {file.path}. Put the data on a file system "
        "that all workers share, or in an object store."
    )
