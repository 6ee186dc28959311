"""ZᵀWZ with no rounding at all, from ordinary float64 BLAS on slices of the columns."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from streamfit.accumulators.slices import Slices, cut, times
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE, mirrored, tile_grams, tile_rows, tiled
from streamfit.arithmetic.exact import BITS, EXACT_TERMS, Exact
from streamfit.arithmetic.scratch import Scratch

_STEP_VALUES = 200_000  # sliced at a time, so that the slices stay in cache
_MOST_STEP_ROWS = 1 << 15
_MOST_PRODUCTS = 1 << 19  # of two slices, added at one place, which keeps the sum inside int64
_PANEL = 1024  # slices multiplied at a time, which bounds the product's size
_SLACK = 4  # bits by which a grid may be too coarse before a new one pays


class SlicedGram:
    """The exact sums of the blocks it is given. Index 0 is the column of ones."""

    def __init__(self, width: int, scratch: Scratch) -> None:
        self._width, self._scratch = width, scratch
        self._unit = np.empty(0, np.int32)  # the grid: exponents of the columns, then the weights
        self._layers = np.zeros((0, width, width), np.int64)  # the sums on that grid
        self._settled: Exact | None = None  # the sums on earlier grids

    def add(self, parts: Sequence[Array], weights: Sequence[Floats]) -> bool:
        """Take in a block, or return False if it is not finite."""
        values = self._scratch.matrix("block", self._width + len(weights), parts[0].shape[1])
        values[0] = 1
        np.concatenate([*parts, *(w[None] for w in weights)], out=values[1:])
        with np.errstate(under="raise"):
            np.setbufsize(TILE)  # stops numpy copying columns into longer runs
            return self._add(values, defer=True)

    def total(self) -> Exact | None:
        """Σ w·z zᵀ so far, for z = (1, parts) and w the product of the weights."""
        if len(self._layers):
            unit, weights = np.split(self._unit, [self._width])
            layers, self._layers = self._layers, self._layers[:0].copy()
            doubled = Exact.from_layers((k + k.T for k in layers[::-1]), 2 - len(layers))
            del layers
            gram = doubled.scaled(unit[:, None] + unit + (int((weights + BITS).sum()) - 1))
            self._settled = gram if self._settled is None else self._settled + gram
        return self._settled

    def _add(self, values: Floats, *, defer: bool) -> bool:
        """With `defer`, the few rows that need more slices than the rest are taken last."""
        largest = np.maximum(values.max(axis=1), -values.min(axis=1))
        if not np.isfinite(largest).all():
            return False
        unit = np.frexp(largest)[1] - (BITS - 1)
        if not len(self._layers) or ((unit > self._unit) | (unit < self._unit - _SLACK)).any():
            self.total()
            self._unit = unit
        for again in self._steps(values, defer):
            self._add(again, defer=False)
        return True

    def _steps(self, values: Floats, defer: bool) -> list[Floats]:
        """Add the rows on the present grid, and return those that it cannot hold."""
        step = min(
            max(_STEP_VALUES // len(values) // EXACT_TERMS, 1) * EXACT_TERMS, _MOST_STEP_ROWS
        )
        deferred, refused = [], []
        for start in range(0, values.shape[1], step):
            rows = values[:, start : start + step]
            try:
                slices, hard = cut(rows, self._unit, self._scratch, defer=defer)
                fits = rows.shape[1] * (slices.level[-1] + 1) <= _MOST_PRODUCTS
            except FloatingPointError:  # a column spans more than float64's own range
                fits = False
            if not fits:
                refused += [half for half in np.array_split(rows, 2, axis=1) if half.size]
                continue
            deferred += [rows[:, hard]] if hard.size else []
            right = slices.first(self._width)
            left = reduce(times, map(slices.of, range(self._width, len(values))), right)
            self._layers = _accumulated(self._layers, left, right)
        return refused + (self._steps(np.hstack(deferred), defer=False) if deferred else [])


def _accumulated(layers: Array, left: Slices, right: Slices) -> Array:
    """`layers` plus left · rightᵀ, where layer k holds the multiples of 2^(22 - 22k).

    Layer 0 only takes carries, so it has room for 2⁴⁰ rows.
    Only layer + layerᵀ is meant: a symmetric product adds its upper panels twice.
    """
    width = layers.shape[1]
    depth = left.level.max(initial=0) + right.level.max() + 2
    if depth > len(layers):
        layers = np.concatenate([layers, np.zeros((depth - len(layers), width, width), np.int64)])
    rows = left.values.shape[1]
    tile = math.gcd(rows, min(tile_rows(len(left.values)), EXACT_TERMS)) if rows > TILE else rows
    row_index = (left.level * width + left.column) * width
    column_index = (right.level + 1) * width * width + right.column
    for a in _panels(left.column):
        for b in _panels(right.column):
            if left is right and b.start < a.start:
                continue
            if left is right and a == b:
                product = mirrored(_total(tile_grams(tiled(left.values[a], tile))))
            else:
                tiles = tiled(left.values[a], tile) @ tiled(right.values[b], tile).swapaxes(1, 2)
                product = _total(tiles) * (2 if left is right else 1)
            index = row_index[a, None] + column_index[b]
            np.add.at(layers.reshape(-1), index.ravel(), product.ravel())
    for level in range(len(layers) - 1, 0, -1):
        layers[level - 1] += layers[level] >> BITS
        layers[level] &= (1 << BITS) - 1
    return layers


def _panels(items: Array) -> Sequence[slice]:
    return [slice(start, start + _PANEL) for start in range(0, len(items), _PANEL)]


def _total(tiles: Floats) -> Array:
    return np.asarray(tiles.astype(np.int64).sum(axis=0))
