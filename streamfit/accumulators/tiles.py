"""A Gram matrix for each key. Rows are sorted by key into short tiles, which BLAS multiplies."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.indexing import ordering
from streamfit.accumulators.slices import cut, grid, times
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import BITS, Exact
from streamfit.arithmetic.scratch import Scratch

NOISE = 2e-15  # a cautious size for the error of a plain sum, relative to its columns' norms
_SHORTEST, _LONGEST = 4, 64  # rows of a tile; the errors of repeated values grow with it
_STEP_VALUES = 1 << 18


class Run(NamedTuple):
    """Some consecutive tiles."""

    rows: Array  # (tiles, length); a key's last tile is padded with its first row
    real: Floats  # 0 for padding
    owners: Array  # the key of each tile
    starts: Array  # the first tile of each key here

    @property
    def keys(self) -> slice:
        return slice(self.owners[0], self.owners[-1] + 1)

    def gathered(self, values: Floats, scratch: Scratch) -> Floats:
        """(1 + columns, tiles, length), starting with `real`."""
        out = scratch.matrix("tiles", 1 + len(values), self.rows.size).reshape(-1, *self.rows.shape)
        out[0] = self.real
        for own, column in zip(out[1:], values, strict=True):
            column.take(self.rows, out=own, mode="clip")
        return out


class Tiles:
    """`places` gives each row's key. Each of the `count` keys must have a row."""

    def __init__(self, places: Array, count: int) -> None:
        order, numbers = ordering(places, 0, count)[0], np.arange(len(places))
        sizes = np.bincount(places, minlength=count)
        self._length = length = min(
            max(1 << (len(places) // count).bit_length() >> 1, _SHORTEST), _LONGEST
        )
        tiles, starts = -(-sizes // length), np.cumsum(sizes) - sizes
        numbers += np.repeat((np.cumsum(tiles) - tiles) * length - starts, sizes)
        self.first = order[starts]  # a row of each key
        self._owners = np.repeat(np.arange(count), tiles)
        self._rows = np.repeat(self.first, tiles * length)
        self._real = np.zeros(tiles.sum() * length, bool)
        self._rows[numbers], self._real[numbers] = order, True

    def runs(self, width: int) -> Iterator[Run]:
        rows, real = (own.reshape(-1, self._length) for own in (self._rows, self._real))
        step = min(
            max(_STEP_VALUES // (width * max(width, self._length)), 1), (1 << 15) // self._length
        )
        for start in range(0, len(rows), step):
            owners = self._owners[own := slice(start, start + step)]
            yield Run(rows[own], real[own], owners, np.flatnonzero(np.diff(owners, prepend=-1)))


def pairs(width: int) -> tuple[Array, Array]:
    """The order in which a symmetric matrix is packed. Its first row comes first."""
    first, second = np.triu_indices(width)
    return first, second


def unpacking(width: int) -> Array:
    """(width, width): where each entry is, when packed."""
    places, (first, second) = np.empty((width, width), np.intp), pairs(width)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def plain_grams(
    tiles: Tiles, values: Floats, shift: Floats | None, weight: Floats | None, scratch: Scratch
) -> Floats:
    """Σ w·z zᵀ for z = (1, values - shift), packed, as (pairs, keys)."""
    first, second = pairs(width := 1 + len(values))
    total = np.zeros((len(first), len(tiles.first)))
    for run in tiles.runs(width):
        z = run.gathered(values, scratch)
        if shift is not None:  # padding is the row that the shift was taken from, and so vanishes
            z[1:] -= shift[:, run.owners, None]
        if weight is not None or shift is None:
            z *= run.real if weight is None else np.sqrt(weight.take(run.rows)) * run.real
        grams = (z.swapaxes(0, 1) @ z.transpose(1, 2, 0)).reshape(-1, width * width)
        total[:, run.keys] += np.add.reduceat(grams.T[first * width + second], run.starts, axis=1)
    return total


def exact_grams(tiles: Tiles, values: Floats, weights: int, scratch: Scratch) -> dict[int, Floats]:
    """The same without a shift and without rounding, as digits by their place.

    The last `weights` rows of `values` are multiplied to give w.
    """
    width = 1 + len(values) - weights
    packed, total = unpacking(width), dict[int, Floats]()
    for run in tiles.runs(4 * width):
        z = run.gathered(values, scratch)
        z = np.multiply(z, run.real, out=z).reshape(len(z), -1)
        top = grid(z)
        with np.errstate(under="raise"):
            slices, _ = cut(z, top * BITS, scratch, defer=False)
        right = slices.first(width)
        left = reduce(times, map(slices.of, range(width, len(z))), right)
        a, b = (own.values[:, : z.shape[1]].reshape(-1, *run.rows.shape) for own in (left, right))
        products = np.add.reduceat(
            (a.swapaxes(0, 1) @ b.transpose(1, 2, 0)).astype(np.int64), run.starts
        )

        lift = int(top[width:].sum()) + weights
        place = (top[left.column] + lift - left.level)[:, None] + (top[right.column] - right.level)
        layers = np.zeros((np.ptp(place) + 1, packed.max() + 1, len(products)), np.int64)
        for level in np.unique(left.level):  # within one, no two products land on the same digit
            i, j = np.nonzero(
                (left.level == level)[:, None] & (left.column[:, None] <= right.column)
            )
            layers[place[i, j] - place.min(), packed[left.column[i], right.column[j]]] += products[
                :, i, j
            ].T
        sums = Exact.from_layers(layers, int(place.min()))
        for at, digit in enumerate(sums.digits, sums.low):
            if at not in total:
                total[at] = np.zeros((len(digit), len(tiles.first)))
            total[at][:, run.keys] += digit
    return total
