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
        self._add(values, len(weights), codes, counts)

    def _add(self, values: Floats, weights: int, codes: list[Array], counts: list[int]) -> None:
        top = grid(values)
        try:
            with np.errstate(under="raise"):
                slices, _ = cut(values, top * BITS, self._scratch, defer=False)
        except FloatingPointError:  # a column spans more than float64's range; fewer rows span less
            for half in np.array_split(np.arange(values.shape[1]), 2):
                self._add(values[:, half], weights, [own[half] for own in codes], counts)
            return
        rows, width = values.shape[1], len(values) - weights
        weighted = reduce(times, map(slices.of, range(width, len(values))), slices.first(width))
        lift = int(top[width:].sum()) + weights
        products: dict[int, Slices] = {0: weighted}

        @cache
        def cells(factors: tuple[int, ...]) -> Array:
            return reduce(
                lambda flat, f: flat * counts[f] + codes[f], factors[1:], codes[factors[0]]
            )

        @cache
        def sums(factors: tuple[int, ...], first: int, at: int) -> Floats:
            shape = [counts[factor] for factor in factors]
            found = np.bincount(cells(factors), products[first].values[at, :rows], math.prod(shape))
            return found.astype(np.float64, copy=False).reshape(shape)

        # Few levels are summed once over all the factors together, and then over those not wanted.
        joint = tuple(range(len(counts))) if 2 * math.prod(counts) <= rows else None
        for name in self._keys:
            factors, first, second = name
            if first not in products:
                products[first] = times(weighted, slices.of(first))
            product = products[first]
            highest = int(top[second] + lift + (first and top[first] + 1))
            shape = tuple(counts[factor] for factor in factors)
            for at in np.flatnonzero(product.column == second).tolist():
                table = self._table(name, highest - int(product.level[at]), shape)
                if joint:
                    table += sums(joint, first, at).sum(axis=tuple(set(joint) - set(factors)))
                elif table.size <= rows:
                    table += sums(factors, first, at)
                else:
                    np.add.at(table.reshape(-1), cells(factors), product.values[at, :rows])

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
