"""A pass over files as tasks on a cluster. Workers read the files, and merge their parts."""

import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

from streamfit.execution.cluster import Cluster, on_worker
from streamfit.execution.progress import Progress
from streamfit.execution.tree import Nodes, Position, Tree
from streamfit.execution.worker import PortionWork, Task, packed
from streamfit.sources.base import Portion, Request
from streamfit.sources.dataset import Opener

_MOST_PORTIONS = 64  # in a task, which a worker's death makes another redo
_MOST_UNKEPT_PORTIONS = 4  # the same under --checkpoint, where the client's death does
_AHEAD = 4  # tasks for each thread
_INLINE_BYTES = 50_000  # what is larger is sent once, not with each task


def spans(start: int, stop: int, threads: int, most: int) -> Iterator[range]:
    """Subtrees of the merge tree. They shrink towards the end, so all threads end together."""
    while start < stop:
        size = 1 << (min(max((stop - start) // (2 * threads), 1), most).bit_length() - 1)
        size = min(size, start & -start or size)
        yield range(start, start := start + size)


class Tasks:
    def __init__(
        self,
        cluster: Cluster,
        opener: Opener,
        request: Request,
        work: PortionWork,
        progress: Progress,
    ) -> None:
        self._cluster = cluster
        self._progress = progress
        self._token = uuid.uuid4().hex
        self._shared: Any = packed(Task(self._token, opener, request, work))
        self._submitted = 0

    def reduce(
        self,
        portions: Sequence[Portion],
        start: Position,
        keep: Callable[[Callable[[], Position]], None] | None,
    ) -> Any:
        tree = Tree(partial(self._submit, "merge"))
        most = _MOST_UNKEPT_PORTIONS if keep else _MOST_PORTIONS
        with self._cluster.explained():
            nodes = tuple((n, self._submit("unpacked", packed(v))) for n, v in start.portions)
            with closing(self._finished(portions, start.portion, most)) as finished:
                for span, part in finished:
                    nodes = tree.pushed(nodes, part, len(span))
                    if keep:
                        keep(partial(self._position, span.stop, nodes))
            return self._result(tree.total(nodes))

    def map(self, portions: Sequence[Portion]) -> Generator[Any, None, None]:
        with self._cluster.explained(), closing(self._finished(portions, 0, 1)) as finished:
            for _, part in finished:
                yield from self._result(part)

    def _finished(
        self, portions: Sequence[Portion], start: int, most: int
    ) -> Generator[tuple[range, Any], None, None]:
        """Each task once it is done, in order, so the first error in the data is the one raised."""
        if len(self._shared) > _INLINE_BYTES:
            self._shared = self._cluster.client.submit(bytes, self._shared, key=self._key("shared"))
        todo = spans(start, len(portions), self._cluster.threads, most)
        pending = deque[Any]()
        try:
            while True:
                while len(pending) <= _AHEAD * self._cluster.threads and (span := next(todo, None)):
                    own = packed(portions[span.start : span.stop])
                    pending.append((span, self._submit("portions", self._shared, span.start, own)))
                if not pending:
                    break
                span, part = pending.popleft()
                self._cluster.wait(part)
                self._progress.advance(sum(portions[at].size for at in span), 0)
                yield span, part
        finally:
            pending.clear()  # dask cancels a task that nobody holds
        with suppress(OSError):
            self._cluster.client.run(on_worker("forget"), on_error="ignore")

    def _submit(self, name: str, *arguments: Any) -> Any:
        """Reading goes in the order of the rows, and merging goes first."""
        key, order = self._key(name), -self._submitted if name == "portions" else 0
        return self._cluster.client.submit(on_worker(name), *arguments, key=key, priority=order)

    def _key(self, name: str) -> str:
        self._submitted += 1
        return f"streamfit_{name}-{self._token}-{self._submitted}"

    def _result(self, future: Any) -> Any:
        self._cluster.wait(future)
        return future.result()

    def _position(self, portion: int, nodes: Nodes) -> Position:
        with self._cluster.explained():
            return Position(portion, tuple((n, self._result(future)) for n, future in nodes))
