"""ZᵀWZ with no rounding at all, from ordinary float64 BLAS.

Each column is cut into slices: whole numbers of 22 bits on a power-of-two grid. Products of
slices are exact in float64, and so are their sums over a tile of rows (after Ozaki). A column
gets only the slices that it needs: one for small integers, about three for float64.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE, mirrored, tile_grams, tiled
from streamfit.arithmetic.exact import BITS, Exact

_BASE = 2.0**BITS
_STEP_VALUES = 200_000  # sliced at a time, so that the slices stay in cache
_MOST_STEP_ROWS = 8 * TILE  # keeps a step's sums inside int64 at any depth
_PANEL = 1024  # slices multiplied at a time, which bounds the product's size


class _Slices(NamedTuple):
    """Column c is Σ values[s] · 2^(-22·level[s]) over the slices s with column[s] = c."""

    values: Floats  # (slices, rows)
    column: Array
    level: Array


class SlicedGram:
    """Computes exact Gram matrices, and keeps its buffer between calls."""

    def __init__(self) -> None:
        self._buffer = np.empty(0)

    def __call__(self, parts: Sequence[Array], weights: Sequence[Floats]) -> Exact | None:
        """Σ w·z zᵀ for z = (1, parts) and w the product of `weights`; None if not finite."""
        ones = np.ones((1, parts[0].shape[1]))
        values = np.concatenate([ones, *parts, *(w[None] for w in weights)], dtype=np.float64)
        return self._gram(values, len(weights), defer=True) if np.isfinite(values).all() else None

    def _gram(self, values: Floats, weights: int, *, defer: bool) -> Exact:
        """The Gram matrix of (columns, rows), whose last `weights` columns are weights.

        With `defer`, the few rows that need more slices than the rest get a call of their own.
        """
        rows, width = values.shape[1], len(values) - weights
        largest = np.maximum(values.max(axis=1), -values.min(axis=1))
        unit = np.frexp(largest)[1] - (BITS - 1)
        step = min(max(_STEP_VALUES // len(values) // TILE, 2) * TILE, _MOST_STEP_ROWS)
        layers = np.zeros((0, width, width), np.int64)
        deferred = []
        for start in range(0, rows, step):
            try:
                slices, hard = self._cut(values[:, start : start + step], unit, defer)
            except FloatingPointError:
                # A column spans more than float64's own range; fewer rows span less.
                halves = np.array_split(values, 2, axis=1)
                first, second = (self._gram(half, weights, defer=False) for half in halves)
                return first + second
            deferred.append(start + hard)
            if weights:
                plain = _Slices(*(field[slices.column < width] for field in slices))
                layers = _accumulated(layers, _weighted(slices, width, weights), plain)
            else:
                layers = _accumulated(layers, slices, slices)

        top = int(unit[width:].sum()) + BITS * weights
        doubled = Exact.from_layers((layer + layer.T for layer in layers[::-1]), 1 - len(layers))
        gram = doubled.scaled(unit[:width, None] + unit[:width] + (top - 1))
        if (hard := np.concatenate(deferred)).size:
            gram += self._gram(values.take(hard, axis=1), weights, defer=False)
        return gram

    def _cut(self, values: Floats, unit: Array, defer: bool) -> tuple[_Slices, Array]:
        """The slices of values / 2^unit, padded to whole tiles, and the rows left out of them."""
        width, rows = values.shape
        padded = rows if rows < TILE else -(-rows // TILE) * TILE
        stack = self._reserved(width, padded)
        with np.errstate(under="raise"):
            if abs(unit).max() < 1000:
                np.multiply(values, np.ldexp(1.0, -unit)[:, None], out=stack[:width, :rows])
            else:
                np.ldexp(values, -unit[:, None], out=stack[:width, :rows])
        stack[:width, rows:] = 0

        # What is left of the live columns always lies right after the slices cut so far.
        live, done, hard = np.arange(width), 0, np.empty(0, np.intp)
        columns = []
        while live.size:
            stack = self._reserved(done + 2 * live.size, padded)
            piece, rest = stack[done : done + live.size], stack[done + live.size :]
            np.copyto(rest, piece)
            np.rint(rest, out=piece)
            unfinished = rest != piece
            columns.append(live)
            done += live.size
            going = np.flatnonzero(unfinished.any(axis=1))
            live = live[going]
            if defer and live.size:
                late = unfinished.any(axis=0)
                if np.count_nonzero(late) < padded * (1 - (done / (done + live.size)) ** 2) / 2:
                    hard = np.flatnonzero(late)
                    stack[:done, hard] = 0
                    break
            rest -= piece
            if live.size < len(rest):
                rest[: live.size] = rest[going]
            rest[: live.size] *= _BASE
        level = np.repeat(np.arange(len(columns)), [len(live) for live in columns])
        return _Slices(stack[:done], np.concatenate(columns), level), hard

    def _reserved(self, count: int, rows: int) -> Floats:
        """The buffer as (count, rows). What it held stays in place."""
        if self._buffer.size < count * rows:
            self._buffer = np.concatenate([self._buffer, np.empty(count * rows)])
        return self._buffer[: count * rows].reshape(count, rows)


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
    """`layers` plus left · rightᵀ, where layer k holds the multiples of 2^(-22k).

    Only layer + layerᵀ is meant: a symmetric product adds its upper panels twice.
    """
    width = layers.shape[1]
    depth = left.level.max(initial=0) + right.level.max() + 1
    if depth > len(layers):
        layers = np.concatenate([layers, np.zeros((depth - len(layers), width, width), np.int64)])
    tile = min(TILE, left.values.shape[1])
    row_index = (left.level * width + left.column) * width
    column_index = right.level * width * width + right.column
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
