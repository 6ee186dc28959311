"""Columns cut into slices: whole numbers of 22 bits on a power-of-two grid.

Products of slices are exact in float64, and so are their sums over a tile of rows (after Ozaki).
A column gets only the slices that it needs: one for small integers, about three for float64.
"""

from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE
from streamfit.arithmetic.exact import BITS
from streamfit.arithmetic.scratch import Scratch

_BASE = 2.0**BITS


class Slices(NamedTuple):
    """Column c is Σ values[s] · 2^(-22·level[s]) over the slices s with column[s] = c."""

    values: Floats  # (slices, rows)
    column: Array
    level: Array

    def of(self, column: int) -> Array:
        """One column's slices, from the top."""
        return np.compress(self.column == column, self.values, axis=0)

    def first(self, columns: int) -> "Slices":
        own = self.column < columns
        return self if own.all() else Slices(self.values[own], self.column[own], self.level[own])


def grid(values: Floats) -> Array:
    """For each column, the place in `Exact` at which its top slice is then a digit."""
    largest = np.maximum(values.max(axis=1), -values.min(axis=1))
    return np.asarray(-(-(np.frexp(largest)[1] - (BITS - 1)) // BITS))


def cut(values: Floats, unit: Array, scratch: Scratch, *, defer: bool) -> tuple[Slices, Array]:
    """The slices of values / 2^unit, padded to whole tiles, and the rows left out of them.

    With `defer`, the few rows that need more slices than the rest are left out.
    """
    width, rows = values.shape
    padded = rows if rows < TILE else -(-rows // TILE) * TILE
    rest = scratch.matrix("rest", width, padded)
    if abs(unit).max() < 1000:
        np.multiply(values, np.ldexp(1.0, -unit)[:, None], out=rest[:, :rows])
    else:
        np.ldexp(values, -unit[:, None], out=rest[:, :rows])
    rest[:, rows:] = 0

    live, done, hard = np.arange(width), 0, np.empty(0, np.intp)
    columns = []
    while True:
        stack = scratch.matrix("slices", done + live.size, padded)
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
        live = live[going]
        rest = rest[slice(going[0], going[-1] + 1) if adjacent else going]
        rest *= _BASE
    level = np.repeat(np.arange(len(columns)), [len(live) for live in columns])
    return Slices(stack, np.concatenate(columns), level), hard


def times(slices: Slices, digits: Floats) -> Slices:
    """Each column times one more, by long multiplication. Level 0 of the result is a level up."""
    depth = slices.level.max(initial=0) + 1
    width = slices.column.max(initial=0) + 1
    factor = np.zeros((depth, width, digits.shape[1]))
    factor[slices.level, slices.column] = slices.values
    product = np.zeros((depth + len(digits), *factor.shape[1:]))
    for level, digit in enumerate(digits, 1):
        product[level : level + depth] += factor * digit
    for level in range(len(product) - 1, 0, -1):
        carry = np.rint(product[level] * (1 / _BASE))
        product[level - 1] += carry
        carry *= _BASE
        product[level] -= carry
    levels, columns = np.nonzero((product != 0).any(axis=2))
    return Slices(product[levels, columns], columns, levels)
