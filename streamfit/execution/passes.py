"""A pass over the rows, described so that threads and workers can both run it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from streamfit.errors import UsageError, listed
from streamfit.execution.tree import Tree
from streamfit.memory import Need
from streamfit.sources.base import Batch, Request, Split

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
# Given a portion's number and its batches, yields the results for them.
Work = Callable[[int, Iterator[Batch]], Iterable[T]]


class Accumulator(Protocol[T_co]):
    def add(self, batch: Batch) -> object: ...

    def total(self) -> T_co:
        """Plain data that merges with `+`, or a tuple of such."""


class Reduction(NamedTuple, Generic[T]):
    start: Callable[[int], Accumulator[T]]  # given a seed, which differs for each split
    request: Request
    need: Need
    kind: Any  # the type of the total, to read it from a checkpoint
    identity: Any  # plain data, with all that the total depends on beside the rows
    exact: bool  # whether merging never rounds

    def of_split(self, portion: int, split: int, batches: Iterable[Batch]) -> T:
        accumulator = self.start(7919 * portion + split)
        for batch in batches:
            accumulator.add(batch)
            del batch  # so that the next one can reuse its memory, which is still in cache
        return accumulator.total()

    def of_portion(self, portion: int, splits: Iterable[Split]) -> Any:
        parts = (self.of_split(portion, at, split()) for at, split in enumerate(splits))
        return Tree(exact=self.exact).over(parts)


def mapped(work: Work[T], portion: int, splits: Iterable[Split]) -> list[T]:
    return list(work(portion, chain.from_iterable(split() for split in splits)))


def together(reductions: Sequence[Reduction[Any]]) -> Reduction[tuple[Any, ...]]:
    """One pass that reads each column once, and gives a tuple of the totals."""
    requests = [reduction.request for reduction in reductions]
    request = _union(requests)
    picks = [None if own == request else Pick(own, request) for own in requests]
    whats, shared, each, remedies = zip(*(reduction.need for reduction in reductions), strict=True)
    return Reduction(
        partial(_Together, [reduction.start for reduction in reductions], picks),
        request,
        Need(
            listed([whats[0], *map(str.lower, whats[1:])], 3), sum(shared), sum(each), remedies[0]
        ),
        tuple.__class_getitem__(tuple(reduction.kind for reduction in reductions)),
        [reduction.identity for reduction in reductions],
        all(reduction.exact for reduction in reductions),
    )


def _union(requests: Sequence[Request]) -> Request:
    def names(field: str) -> Any:
        return tuple(dict.fromkeys(chain.from_iterable(getattr(r, field) or () for r in requests)))

    conditions = tuple(dict.fromkeys(request.where for request in requests))
    return Request(
        numbers=names("numbers"),
        verbatim=(),
        batch_rows=min(request.batch_rows for request in requests),
        split_rows=max(request.split_rows for request in requests),
        only=frozenset(names("only")) or None,
        dates=frozenset(names("dates")),
        labels=names("labels"),
        keys=names("keys"),
        lengths=names("lengths"),
        observed=True,
        where=conditions[0] if len(conditions) == 1 else ("or", *conditions),
    )


class Pick:
    """Takes one request's columns out of the batches of a wider one."""

    def __init__(self, own: Request, wider: Request) -> None:
        widths = [dict(wider.lengths).get(name, 1) for name in wider.numbers]
        spans = zip(wider.numbers, accumulate(widths), widths, strict=True)
        places = {name: range(end - width, end) for name, end, width in spans}
        self._numbers = [at for name in own.numbers for at in places[name]]
        if not set(own.labels) <= set(wider.labels):
            raise UsageError(
                "This needs rows that a pipe cannot give again. Read them from a file."
            )
        self._labels = list(map(wider.labels.index, own.labels))
        self._keys = list(map(wider.keys.index, own.keys))

    def __call__(self, batch: Batch) -> Batch:
        columns = list(batch.columns())
        return batch._replace(
            numbers=[columns[at][None] for at in self._numbers],
            labels=[batch.labels[at] for at in self._labels],
            keys=[batch.keys[at] for at in self._keys],
        )


class _Together:
    def __init__(
        self,
        starts: Sequence[Callable[[int], Accumulator[Any]]],
        picks: Sequence[Pick | None],
        seed: int,
    ) -> None:
        self._accumulators, self._picks = [start(seed) for start in starts], picks

    def add(self, batch: Batch) -> None:
        for accumulator, pick in zip(self._accumulators, self._picks, strict=True):
            accumulator.add(pick(batch) if pick else batch)

    def total(self) -> tuple[Any, ...]:
        return tuple(accumulator.total() for accumulator in self._accumulators)
