"""The two ways to touch data: an ordered map, and a reduction."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial, reduce
from operator import add
from typing import NamedTuple, TypeVar

from streamfit.arithmetic import blas
from streamfit.arithmetic.scratch import keep_freed_memory
from streamfit.errors import DataError, sized
from streamfit.execution import threads
from streamfit.execution.progress import Progress
from streamfit.options import RunOptions
from streamfit.sources.base import Batch, Request, Source, Split

T = TypeVar("T")
# Given a split's number and its batches.
Work = Callable[[int, Iterator[Batch]], T]

_INTERPRETER_BYTES = 60_000_000
_SURELY_FREE_BYTES = 1_000_000_000


class Need(NamedTuple):
    """The memory of a pass, beside what reading takes."""

    what: str
    shared: int
    each_thread: int


class Scan:
    """Passes over one source."""

    def __init__(self, source: Source, request: Request, options: RunOptions, need: Need) -> None:
        self.source, self._quiet = source, options.quiet
        rows = min(request.batch_rows, options.chunk_rows or request.batch_rows)
        self._request = request._replace(batch_rows=rows)
        each = need.each_thread + source.reader_bytes(request)
        self._threads = affordable_threads(need._replace(each_thread=each), options)

    def map(self, work: Work[Iterable[T]], backlog: int) -> Generator[T, None, None]:
        """What `work` yields for each split, in the order of the rows."""
        stop, progress = threading.Event(), Progress(self.source.size, self._quiet)

        def watched(split: Split) -> Iterator[Batch]:
            for batch in split():
                if stop.is_set():
                    raise InterruptedError
                progress.advance(batch.share, batch.rows)
                yield batch
                del batch

        keep_freed_memory()
        splits = enumerate(self.source.splits(self._request))
        tasks = (partial(work, number, watched(split)) for number, split in splits)
        with blas.one_thread(), closing(progress):
            yield from threads.ordered(tasks, self._threads, backlog, stop)

    def reduce(self, work: Work[T]) -> T:
        """The sum of `work` over the splits."""
        with closing(self.map(lambda number, batches: [work(number, batches)], 1)) as parts:
            first = next(parts, None)
            return work(0, iter(())) if first is None else reduce(add, parts, first)


def budget(options: RunOptions, wanted: int) -> int:
    """The memory to plan for. The machine is not asked about an amount that any has."""
    if options.memory or wanted < _SURELY_FREE_BYTES:
        return options.memory or _SURELY_FREE_BYTES
    import psutil

    return int(psutil.virtual_memory().total // 2)


def affordable_threads(need: Need, options: RunOptions) -> int:
    """As many threads as were asked for and fit in memory. Refuses if one does not."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted, fixed = options.threads or cores or 1, _INTERPRETER_BYTES + need.shared
    memory = budget(options, fixed + wanted * need.each_thread)
    if fixed + need.each_thread > memory:
        limit = "--memory is" if options.memory else "--memory defaults to half of this machine's:"
        raise DataError(
            f"{need.what} would need {sized(fixed + need.each_thread)} of memory, but {limit} "
            f"{sized(memory)}. Raise --memory, or choose fewer columns with -x."
        )
    return min(wanted, int((memory - fixed) // max(need.each_thread, 1)))
