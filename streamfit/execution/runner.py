"""The two ways to touch data, a reduction and an ordered map, wherever they are to run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from threading import Event
from typing import TYPE_CHECKING, Any, TypeVar

from streamfit import files
from streamfit.arithmetic import blas
from streamfit.arithmetic.scratch import keep_freed_memory
from streamfit.errors import DataError, UsageError, hidden
from streamfit.execution import threads
from streamfit.execution.passes import Reduction, Work, mapped
from streamfit.execution.progress import Progress
from streamfit.execution.tree import Position, Tree
from streamfit.memory import Need, affordable_threads
from streamfit.options import RunOptions
from streamfit.sources.base import Batch, Portion, Request, Source, Split

if TYPE_CHECKING:
    from streamfit.execution.checkpoint import Checkpoints
    from streamfit.execution.cluster import Cluster
    from streamfit.execution.tasks import Tasks
    from streamfit.execution.worker import PortionWork

T = TypeVar("T")


class Runner(ExitStack):
    """Runs the passes of one call. Its cluster lasts, and its checkpoints stay, until it exits."""

    def __init__(self, options: RunOptions) -> None:
        if options.workers and options.scheduler is not None:
            raise UsageError("--workers starts a cluster and --scheduler uses one. Give only one.")
        super().__init__()
        self.options = options
        self.on_cluster = bool(options.workers) or options.scheduler is not None

    def distributes(self, source: Source) -> bool:
        """Whether the work on this source is done by dask."""
        return source.lazy or (self.on_cluster and _is_files(source))

    def kept_for_later(self, source: Source, *, alone: bool) -> Any:
        """The source, in a form that suits several passes. `alone` says that all read the same."""
        from streamfit.execution import spool

        worthwhile = alone and not self.distributes(source) and spool.is_worthwhile(source)
        if isinstance(source, spool.Spooled) or (source.repeatable and not worthwhile):
            return source
        return self.enter_context(closing(spool.Spooled(source)))

    def reduce(self, source: Source, reduction: Reduction[T]) -> T:
        """The merged total of all the splits."""
        request, count = self._plan(source, reduction.request, reduction.need)
        portions, tree = source.portions(request), Tree(exact=reduction.exact)
        with _unchanging(source), self._kept(source, request, reduction) as (position, keep):
            done = sum(portion.size for portion in portions[: position.portion])
            with closing(Progress(source.size, self.options.quiet, done)) as progress:
                if source.lazy:
                    total = self._on_graph(source, request, reduction.of_portion, count, progress)
                elif self.distributes(source) and position.portion < len(portions):
                    tasks = self._tasks(source, request, reduction.of_portion, progress)
                    total = tasks.reduce(portions, position, keep)
                else:
                    run = partial(_reduce_split, reduction)
                    parts = _on_threads(
                        source, request, portions, position, run, count, 1, progress
                    )
                    with closing(parts):
                        for portion, split, part in parts:
                            position = position.at(portion, tree)
                            splits = tree.pushed(position.splits, part)
                            position = position._replace(split=split + 1, splits=splits)
                            if keep:
                                keep(partial(Position, *position))
                            del part, splits
                    total = tree.total(position.at(len(portions), tree).portions)
            if keep:
                keep(partial(Position, len(portions), ((len(portions), total),)))
        return reduction.of_split(0, 0, ()) if total is None else total

    def map(
        self, source: Source, request: Request, need: Need, work: Work[T], backlog: int
    ) -> Generator[T, None, None]:
        """What `work` yields, in the order of the rows.

        A thread is given a split at a time, and may be `backlog` results ahead of the caller. A
        worker is given a whole portion.
        """
        request, count = self._plan(source, request, need)
        portions = source.portions(request)
        with _unchanging(source), closing(Progress(source.size, self.options.quiet)) as progress:
            if source.lazy:
                yield from self._on_graph(source, request, partial(mapped, work), count, progress)
            elif self.distributes(source):
                yield from self._tasks(source, request, partial(mapped, work), progress).map(
                    portions
                )
            else:

                def run(portion: int, _: int, batches: Iterator[Batch]) -> Iterable[T]:
                    return work(portion, batches)

                yield from _on_threads(
                    source, request, portions, Position(), run, count, backlog, progress
                )

    def _plan(self, source: Source, request: Request, need: Need) -> tuple[Request, int]:
        options = self.options
        if self.on_cluster and not self.distributes(source):
            warnings.warn(f"Workers cannot read {source.name}, so it is read here.", stacklevel=5)
        each = need.each_thread + source.reader_bytes(request)
        rows = min(request.batch_rows, options.chunk_rows or request.batch_rows)
        count = affordable_threads(need._replace(each_thread=each), options)
        return request._replace(batch_rows=rows), count

    def _tasks(self, source: Any, request: Request, work: PortionWork, progress: Progress) -> Tasks:
        cluster = self._cluster
        from streamfit.execution.tasks import Tasks

        return Tasks(cluster, source.opener, request, work, progress)

    def _on_graph(
        self, source: Any, request: Request, work: PortionWork, count: int, progress: Progress
    ) -> Any:
        from streamfit.execution import graph

        cluster = self._cluster if self.on_cluster or graph.has_default_client() else None
        return graph.reduce(source, request, work, cluster, count, progress)

    @cached_property
    def _cluster(self) -> Cluster:
        try:
            from streamfit.execution.cluster import connected
        except ModuleNotFoundError as error:
            message = f"A cluster needs {error.name}. Install streamfit's extra `dask`."
            raise UsageError(message) from None
        return self.enter_context(connected(self.options))

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        from streamfit.execution.checkpoint import Checkpoints

        return self.enter_context(Checkpoints(str(self.options.checkpoint), self.options.quiet))

    @contextmanager
    def _kept(
        self, source: Any, request: Request, reduction: Reduction[Any]
    ) -> Iterator[tuple[Position, Callable[[Callable[[], Position]], None] | None]]:
        """Where to start, and what to tell of each step."""
        if self.options.checkpoint is None:
            yield Position(), None
            return
        if not _is_files(source):
            raise UsageError(
                f"--checkpoint needs files, to know that {source.name} is the same when it "
                "resumes. Leave it out."
            )
        inputs = [(hidden(file.path), *file[2:]) for file in source.files]
        identity = inputs, source.opener.options, request.batch_rows, reduction.identity
        with self._checkpoints.of(identity, reduction.kind) as checkpoint:
            yield checkpoint.position, checkpoint.offer


def _is_files(source: Source) -> bool:
    return bool(source.files) and source.size is not None


@contextmanager
def _unchanging(source: Source) -> Iterator[None]:
    """A change also explains whatever error it caused."""
    try:
        yield
    except DataError:
        files.check_unchanged(source.files)
        raise
    files.check_unchanged(source.files)


def _reduce_split(
    reduction: Reduction[T], portion: int, split: int, batches: Iterator[Batch]
) -> list[tuple[int, int, T]]:
    return [(portion, split, reduction.of_split(portion, split, batches))]


def _on_threads(
    source: Source,
    request: Request,
    portions: Sequence[Portion],
    start: Position,
    run: Callable[[int, int, Iterator[Batch]], Iterable[T]],
    count: int,
    backlog: int,
    progress: Progress,
) -> Generator[T, None, None]:
    stop = Event()

    def watched(split: Split) -> Iterator[Batch]:
        for batch in split():
            if stop.is_set():
                raise InterruptedError
            progress.advance(batch.share, batch.rows)
            yield batch
            del batch

    tasks = (
        partial(run, portion, at, watched(split))
        for portion in range(start.portion, len(portions))
        for at, split in enumerate(source.splits(request, portions[portion]))
        if (portion, at) >= (start.portion, start.split)
    )
    keep_freed_memory()
    with blas.one_thread():
        yield from threads.ordered(tasks, count, backlog, stop)
