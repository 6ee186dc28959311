"""ZᵀWZ with no rounding at all, from ordinary float64 BLAS.

Each column is cut into slices: whole numbers of 22 bits on a power-of-two grid. Products of
slices are exact in float64, and so are their sums over a tile of rows (after Ozaki). A column
gets only the slices that it needs: one for small integers, about three for float64.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE, mirrored, tile_grams, tile_rows, tiled
from streamfit.arithmetic.exact import BITS, EXACT_TERMS, Exact
from streamfit.arithmetic.scratch import Scratch

_BASE = 2.0**BITS
_STEP_VALUES = 200_000  # sliced at a time, so that the slices stay in cache
_MOST_STEP_ROWS = 8192  # keeps a step's sums inside int64 at any depth
_PANEL = 1024  # slices multiplied at a time, which bounds the product's size
_SLACK = 4  # bits by which a grid may be too coarse before a new one pays


class _Slices(NamedTuple):
    """Column c is Σ values[s] · 2^(-22·level[s]) over the slices s with column[s] = c."""

    values: Floats  # (slices, rows)
    column: Array
    level: Array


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
                slices, hard = self._cut(rows, defer)
            except FloatingPointError:
                # A column spans more than float64's own range; fewer rows span less.
                refused += [half for half in np.array_split(rows, 2, axis=1) if half.size]
                continue
            deferred += [rows[:, hard]] if hard.size else []
            left = right = slices
            if len(values) > self._width:
                left = _weighted(slices, self._width, len(values) - self._width)
                right = _Slices(*(field[slices.column < self._width] for field in slices))
            self._layers = _accumulated(self._layers, left, right)
        return refused + (self._steps(np.hstack(deferred), defer=False) if deferred else [])

    def _cut(self, values: Floats, defer: bool) -> tuple[_Slices, Array]:
        """The slices of values / 2^unit, padded to whole tiles, and the rows left out of them."""
        width, rows = values.shape
        padded = rows if rows < TILE else -(-rows // TILE) * TILE
        rest = self._scratch.matrix("rest", width, padded)
        if abs(self._unit).max() < 1000:
            np.multiply(values, np.ldexp(1.0, -self._unit)[:, None], out=rest[:, :rows])
        else:
            np.ldexp(values, -self._unit[:, None], out=rest[:, :rows])
        rest[:, rows:] = 0

        live, done, hard = np.arange(width), 0, np.empty(0, np.intp)
        columns = []
        while True:
            stack = self._scratch.matrix("slices", done + live.size, padded)
            piece = np.rint(rest, out=stack[done:])
            unfinished = rest != piece
            columns.append(live)
            done = len(stack)
            going = np.flatnonzero(unfinished.any(axis=1))
            if not going.size:
                break
            # Another slice costs every row; starting again costs only the unfinished ones.
            worthwhile = padded * (1 - (done / (done + going.size)) ** 2) / 2
            if defer and np.count_nonzero(unfinished[going[-1]]) < worthwhile:
                late = np.flatnonzero(unfinished.any(axis=0))
                if late.size < worthwhile:
                    stack[:, late], hard = 0, late
                    break
            rest -= piece
            adjacent = going[-1] - going[0] < going.size
            live, rest = live[going], rest[slice(going[0], going[-1] + 1) if adjacent else going]
            rest *= _BASE
        level = np.repeat(np.arange(len(columns)), [len(live) for live in columns])
        return _Slices(stack, np.concatenate(columns), level), hard


def _weighted(slices: _Slices, width: int, weights: int) -> _Slices:
    """The slices of each column times the weights, by long multiplication."""
    rows = slices.values.shape[1]
    own = slices.column < width
    product = np.zeros((slices.level[own].max() + 1, width, rows))
    product[slices.level[own], slices.column[own]] = slices.values[own]
    for weight in range(width, width + weights):
        factor, digits = product, slices.values[slices.column == weight]
        product = np.zeros((len(factor) + len(digits), width, rows))
        for level, digit in enumerate(digits, 1):
            product[level : level + len(factor)] += factor * digit
        for level in range(len(product) - 1, 0, -1):
            carry = np.rint(product[level] * (1 / _BASE))
            product[level - 1] += carry
            carry *= _BASE
            product[level] -= carry
    level_of, column_of = np.nonzero((product != 0).any(axis=2))
    return _Slices(product[level_of, column_of], column_of, level_of)


def _accumulated(layers: Array, left: _Slices, right: _Slices) -> Array:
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
