"""Sums for each key: of scores by cluster, of columns by absorbed level, of products by group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from streamfit.accumulators.indexing import Index, coded, combined, united
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.scratch import Scratch, release_freed_memory
from streamfit.errors import DataError, sized
from streamfit.memory import budget
from streamfit.sources.keys import Keys

# Parts wait to be aligned until they are this many times the largest of them. Where their keys
# mostly differ, aligning them early would save little memory and would soon be done again.
_SLACK, _SPARSE_SLACK = 1.5, 3
_COPIES = 6  # of a table's size, while parts wait and are aligned
_LARGE_BYTES = 30_000_000
_STEP = 1 << 15
_HELD_BYTES = 40_000_000
_ROWS_A_KEY = 16  # to hold before summing, so that the sums are far fewer than the rows


class Table(NamedTuple):
    index: Index  # type: ignore[assignment]
    values: Floats  # (sums, entries)

    def at(self, entries: slice | Array) -> Table:
        return Table(self.index[entries], self.values[:, entries])


@dataclass(frozen=True)
class Keyed:
    """The sum of some tables. `what` and `memory` are for refusing one that grows too large."""

    what: str
    memory: int | None
    parts: tuple[Table, ...] = ()
    sparse: bool = False  # whether the last alignment found that most keys differed

    def __add__(self, other: Self) -> Self:
        total = replace(self, parts=self.parts + other.parts, sparse=self.sparse or other.sparse)
        sizes = [len(part.index) for part in total.parts]
        slack = _SPARSE_SLACK if total.sparse else _SLACK
        return total.aligned() if sum(sizes) > slack * max(sizes, default=0) else total

    def plus(self, table: Table) -> Self:
        return self + replace(self, parts=(table,))

    def aligned(self) -> Self:
        """As one table, or none if it has no rows."""
        if len(self.parts) < 2:
            return self
        if sum(part.values.nbytes + part.index.codes.nbytes for part in self.parts) > _LARGE_BYTES:
            release_freed_memory()
        places, index = united([part.index for part in self.parts])
        size = _COPIES * len(index) * (8 * len(self.parts[0].values) + 4 * len(index.levels))
        if size > (allowed := budget(self.memory, size)):
            raise DataError(
                f"{self.what} has at least {len(index):,} values, which would need over "
                f"{sized(size)} of memory, and --memory allows {sized(allowed)}. Raise --memory, "
                "or use coarser keys."
            )
        table = Table(index, self._summed(places, len(index)))
        sparse = len(index) > 0.7 * sum(map(len, places))
        return replace(self, parts=(table,), sparse=sparse)

    def table(self) -> Table:
        return self.aligned().parts[0]

    def _summed(self, places: Sequence[Array], count: int) -> Floats:
        total = np.zeros((len(self.parts[0].values), count))
        for own, part in zip(places, self.parts, strict=True):
            scatter(total, own, part.values)
        return total


def scatter(total: Floats, places: Array, values: Floats) -> None:
    """total[:, places] += values, for distinct places."""
    if len(places) == total.shape[1] and (places[1:] > places[:-1]).all():
        total += values
        return
    for start in range(0, len(places), _STEP):
        step = slice(start, start + _STEP)
        own = places[step].astype(np.intp, copy=False)
        for row, more in zip(total, values, strict=True):
            row[own] += more[step]  # unlike np.add.at, this lets other threads run


def summed(index: Index, places: Array, values: Floats) -> Table:
    sums = np.empty((len(values), len(index)))
    for row, own in zip(sums, values, strict=True):
        row[:] = np.bincount(places, own, len(index))
    return Table(index, sums)


class Held:
    """Rows that wait until they far outnumber their keys, and are then handed to `flush`.

    It gets their values, and a function that indexes them by some of their key columns.
    """

    def __init__(
        self, flush: Callable[[Floats, Indexer], None], scratch: Scratch, least_rows: int = 0
    ) -> None:
        self._flush, self._scratch, self._least = flush, scratch, least_rows
        self._keys: list[Sequence[Keys]] = []
        self._rows, self._enough = 0, 1 << 62
        self._buffer = np.empty((0, 0))

    def room(self, width: int, keys: Sequence[Keys]) -> Floats:
        """Where to write the values, as (width, rows), of the rows that have these keys."""
        rows = len(keys[0])
        if self._rows >= self._enough or self._rows + rows > self._buffer.shape[1]:
            self.flush()
            most = max(_HELD_BYTES // (8 * width + 16 * len(keys)), rows)
            self._buffer = self._scratch.matrix(
                "held", width, max(min(most, self._enough + rows), rows)
            )
        self._keys.append([replace(own, values=own.values.copy()) for own in keys])
        self._rows += rows
        return self._buffer[:, self._rows - rows : self._rows]

    def flush(self) -> None:
        if self._rows:
            indexer = Indexer(list(zip(*self._keys, strict=True)))
            self._flush(self._buffer[:, : self._rows], indexer)
            self._enough = max(_ROWS_A_KEY * indexer.most, self._least)
        self._keys, self._rows = [], 0

    def close(self) -> None:
        self.flush()
        del self._flush  # a cycle with its owner, which would keep the sums until a collection


class Indexer:
    """Indexes the same rows by several sets of their key columns, coding each column once."""

    def __init__(self, columns: Sequence[Sequence[Keys]]) -> None:
        self._columns, self._coded = columns, dict[int, tuple[Array, Keys]]()
        self.most = 0  # entries in an index so far

    def __call__(self, columns: Sequence[int]) -> tuple[Index, Array]:
        for at in set(columns).difference(self._coded):
            self._coded[at] = coded(self._columns[at])
        codes, levels = zip(*map(self._coded.__getitem__, columns), strict=True)
        places, distinct = combined(codes, list(map(len, levels)))
        self.most = max(self.most, distinct.shape[1])
        return Index(levels, distinct), places
