"""The cross-products of categorical terms: exact sums for each cell, with no dummy matrix.

A term is a dense column times the indicator of a cell. The product of two terms is therefore a
sum of w·zᵢ·zⱼ over one cell of their factors taken together. Every level is kept, keyed by its
value, and contrasts apply only at the solve.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import compress, count, filterfalse
from typing import Any

import numpy as np

from streamfit.accumulators.indexing import ordering
from streamfit.accumulators.slices import Slices, cut, grid, times
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import BITS, Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block
from streamfit.design.terms import Design
from streamfit.sources.labels import positions

# The factors, in rising order, and the two dense columns, in rising order.
Key = tuple[tuple[int, ...], int, int]
_MOST_ROWS = 1 << 30  # slices sum exactly in float64 over this many


def key(factors: Sequence[int], first: int, second: int) -> Key:
    return tuple(sorted(set(factors))), min(first, second), max(first, second)


def keys(design: Design) -> list[Key]:
    coded = [(group.factors, group.dense) for group in design.all_groups if group.factors]
    dense = [((), at) for at in range(1 + len(design.predictors) + len(design.targets))]
    return sorted({key(a + b, i, j) for a, i in coded for b, j in coded + dense})


@dataclass(frozen=True)
class Cells:
    levels: tuple[tuple[str, ...], ...] = ()  # of each factor, in code point order
    tables: tuple[tuple[Key, Exact], ...] = ()  # each with an axis for each of its factors

    def __add__(self, other: Cells) -> Cells:
        if not (self.tables and other.tables):
            return self if self.tables else other
        pairs = zip(self.levels, other.levels, strict=True)
        levels = tuple(tuple(sorted({*ours, *theirs})) for ours, theirs in pairs)
        tables = zip(self._widened(levels), other._widened(levels), strict=True)
        return Cells(levels, tuple((name, a + b) for (name, a), (_, b) in tables))

    def __sub__(self, other: Cells) -> Cells:
        """Without the levels that no row is left in."""
        negated = tuple((name, Exact.zeros(*table.shape) - table) for name, table in other.tables)
        rest = self + Cells(other.levels, negated)
        used = [np.zeros(len(own), bool) for own in rest.levels]
        for (factors, _, _), table in rest.tables:
            for axis, factor in enumerate(factors, 1):
                used[factor] |= table.digits.any(axis=tuple({*range(len(factors) + 1)} - {axis}))
        return Cells(
            tuple(tuple(compress(own, kept)) for own, kept in zip(rest.levels, used, strict=True)),
            tuple((name, t[np.ix_(*(used[f] for f in name[0]))]) for name, t in rest.tables),
        )

    def widened(self, levels: tuple[tuple[str, ...], ...]) -> Cells:
        """With zeros for the levels that it lacks."""
        return Cells(levels, tuple(self._widened(levels)))

    def _widened(self, levels: Sequence[Sequence[str]]) -> Iterator[tuple[Key, Exact]]:
        places = list(map(positions, self.levels, levels))
        for name, table in self.tables:
            shape = tuple(len(levels[factor]) for factor in name[0])
            digits: Any = np.zeros((len(table.digits), *shape), np.int32)
            digits[:, *np.ix_(*(places[factor] for factor in name[0]))] = table.digits
            yield name, Exact(digits, table.low)


class CellAccumulator:
    """`check` sees the number of levels of each factor whenever it is about to grow."""

    def __init__(self, design: Design, scratch: Scratch, check: Callable[[list[int]], None]):
        self._keys, self._scratch, self._check = keys(design), scratch, check
        self._codes: list[dict[str, int]] = [{} for _ in design.factors]
        # For each key, a table of sums for each digit's place.
        self._sums: dict[Key, dict[int, Floats]] = defaultdict(dict)
        self._rows, self._settled = 0, Cells()

    def update(self, block: Block) -> None:
        if not block.rows:
            return
        if self._rows > _MOST_ROWS:
            self.cells()
        self._rows += block.rows
        codes, counts = self._coded(block), list(map(len, self._codes))
        weights = [w[None] for w in (block.weights, block.frequency) if w is not None]
        values = np.concatenate([np.ones((1, block.rows)), *block.parts, *weights], dtype=float)
        if few := 2 * math.prod(counts) <= block.rows:
            order, cells = ordering(_flat(codes, counts), 0, math.prod(counts))
            values, codes = values.take(order, axis=1, mode="clip"), [cells]
        self._add(values, len(weights), codes, counts, few)

    def _add(
        self, values: Floats, weights: int, codes: list[Array], counts: list[int], few: bool
    ) -> None:
        """If `few`, the one code is the cell, rows are sorted by it, and runs are summed first."""
        top = grid(values)
        try:
            with np.errstate(under="raise"):
                slices, _ = cut(values, top * BITS, self._scratch, defer=False)
        except FloatingPointError:  # a column spans more than float64's range; fewer rows span less
            for half in np.array_split(np.arange(values.shape[1]), 2):
                self._add(values[:, half], weights, [own[half] for own in codes], counts, few)
            return
        rows, width = values.shape[1], len(values) - weights
        weighted = reduce(times, map(slices.of, range(width, len(values))), slices.first(width))
        lift = int(top[width:].sum()) + weights
        if few:
            starts = np.flatnonzero(np.append(True, codes[0][1:] != codes[0][:-1]))
            codes = list(np.unravel_index(codes[0][starts], counts))

        @cache
        def cells(factors: tuple[int, ...]) -> Array:
            return _flat([codes[f] for f in factors], [counts[f] for f in factors])

        @cache
        def products(first: int) -> Slices:
            found = times(weighted, slices.of(first)) if first else weighted
            own = found.values[:, :rows]
            return found._replace(values=np.add.reduceat(own, starts, axis=1) if few else own)

        for name in self._keys:
            factors, first, second = name
            product, places = products(first), cells(factors)
            highest = int(top[second] + lift + (first and top[first] + 1))
            shape = tuple(counts[factor] for factor in factors)
            for at in np.flatnonzero(product.column == second).tolist():
                table = self._table(name, highest - int(product.level[at]), shape).reshape(-1)
                if table.size <= len(places):
                    table += np.bincount(places, product.values[at], table.size)
                else:
                    np.add.at(table, places, product.values[at])

    def cells(self) -> Cells:
        """The sums of all the rows so far."""
        if self._sums:
            levels = tuple(tuple(sorted(codes)) for codes in self._codes)
            order = [
                positions(own, list(codes)) for own, codes in zip(levels, self._codes, strict=True)
            ]
            tables = []
            for name in self._keys:
                shape = tuple(len(levels[f]) for f in name[0])
                places = self._sums[name] or [0]
                index = np.ix_(*(order[factor] for factor in name[0]))
                low = min(places)
                layers = [
                    self._table(name, k, shape)[index].astype(np.int64)
                    for k in range(low, max(places) + 1)
                ]
                tables.append((name, Exact.from_layers(layers, low)))
            self._settled += Cells(levels, tuple(tables))
            self._sums.clear()
            self._rows = 0
        return self._settled

    def _coded(self, block: Block) -> list[Array]:
        """The rows' codes. A level that no row uses does not get one."""
        pairs = list(zip(block.labels, self._codes, strict=True))
        new = [list(filterfalse(codes.__contains__, labels.used())) for labels, codes in pairs]
        if any(new):
            self._check(
                [len(codes) + len(more) for codes, more in zip(self._codes, new, strict=True)]
            )
            for codes, more in zip(self._codes, new, strict=True):
                codes.update(zip(more, count(len(codes))))
        return [labels.coded(codes, -1) for labels, codes in pairs]

    def _table(self, name: Key, place: int, shape: tuple[int, ...]) -> Floats:
        table = self._sums[name].get(place)
        if table is None or table.shape != shape:
            grown = self._sums[name][place] = np.zeros(shape)
            if table is not None:
                grown[tuple(map(slice, table.shape))] = table
        return self._sums[name][place]


def _flat(codes: Sequence[Array], counts: Sequence[int]) -> Array:
    """Each row's cell, in a table with so many levels of each factor."""
    pairs = zip(codes[1:], counts[1:], strict=True)
    return reduce(lambda flat, pair: flat * pair[1] + pair[0], pairs, codes[0])
