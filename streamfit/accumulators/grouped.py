"""The sums of least squares for each group.

They are keyed by the group and by the levels of any factors, so no dummy is ever made.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamfit.accumulators.gram import log_digits
from streamfit.accumulators.indexing import Index, indexed
from streamfit.accumulators.keyed import Held, Indexer, Keyed, Table, scatter, summed
from streamfit.accumulators.tiles import Tiles, exact_grams, pairs, plain_grams, unpacking
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError, listed
from streamfit.sources.keys import Keys

_CHEAPLY_EXACT_VALUES = 1 << 15
_LEAST_HELD_ROWS = 1 << 17
_PLAIN_RANGE = 1e50


@dataclass(frozen=True)
class Shifted(Keyed):
    """Each key's shifts, which start with 0, and then the packed sums of its shifted rows."""

    def _summed(self, places: Sequence[Array], count: int) -> Floats:
        total = np.zeros((len(self.parts[0].values), count))
        width = shifted_width(total)
        first, second = pairs(width)
        for own, part in reversed(list(zip(places, self.parts, strict=True))):
            total[:width, own] = part.values[:width]
        for own, part in zip(places, self.parts, strict=True):
            gap = part.values[:width] - total[:width].take(own, axis=1)
            sums = part.values[width:]
            moved = sums[:width] + gap * sums[0]
            for row, value, i, j in zip(total[width:], sums, first, second, strict=True):
                scatter(row[None], own, (value + gap[i] * moved[j] + gap[j] * sums[i])[None])
        return total


def shifted_width(values: Floats) -> int:
    return int(np.sqrt(2 * len(values) + 2.25) - 1)


@dataclass(frozen=True)
class GroupSums:
    counts: Keyed  # by group and levels: rows, and the two digits of Σ log(weight)
    lost: Keyed  # by group: rows with a missing value
    plain: Shifted  # by group
    digits: Keyed  # by group, levels and place: the packed digits of exact sums
    tally: Tally

    def __add__(self, other: GroupSums) -> GroupSums:
        return GroupSums(
            self.counts + other.counts,
            self.lost + other.lost,
            self.plain + other.plain,
            self.digits + other.digits,
            self.tally + other.tally,
        )

    def __sub__(self, other: GroupSums) -> GroupSums:
        """Of sums that are wholly exact."""
        counts, lost, digits = (
            replace(own, parts=tuple(Table(index, -values) for index, values in own.parts))
            for own in (other.counts, other.lost, other.digits)
        )
        total = self + GroupSums(counts, lost, other.plain, digits, Tally())
        return replace(total, tally=self.tally - other.tally)

    def aligned(self) -> GroupSums:
        parts = self.counts.aligned(), self.lost.aligned(), self.plain.aligned()
        return GroupSums(*parts, self.digits.aligned(), self.tally)


class GroupAccumulator:
    def __init__(
        self, design: Design, memory: int | None, scratch: Scratch, *, exact: bool
    ) -> None:
        self._design = design
        self._exact = exact or bool(design.factors)
        self._scratch = scratch
        self._held = Held(self._flush, scratch, _LEAST_HELD_ROWS)
        what = f"--by {listed(design.keys[at].name for at in design.by)}"
        self._counts = self._lost = self._digits = Keyed(what, memory)
        self._plain, self._tally = Shifted(what, memory), Tally()

    def update(self, block: Block) -> None:
        self._tally += block.tally
        if block.lost and (rows := len(block.lost[0])):
            places, index = indexed([[keys] for keys in block.lost])
            self._lost = self._lost.plus(summed(index, places, np.ones((1, rows))))
        if block.rows:
            keys = [*(block.keys[at] for at in self._design.by), *map(Keys.of, block.labels)]
            weights = [w[None] for w in (block.weights, block.frequency) if w is not None]
            np.concatenate(
                [*block.parts, *weights], out=self._held.room(len(self._design.dense), keys)
            )

    def sums(self) -> GroupSums:
        self._held.close()
        return GroupSums(self._counts, self._lost, self._plain, self._digits, self._tally)

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        design, weights = self._design, len(self._design.weight_columns)
        index, places = indexer(range(len(design.by) + len(design.factors)))
        counts = np.zeros((3, len(index)))
        frequency = None if design.frequency is None else values[-1]
        counts[0] = np.bincount(places, frequency)
        if design.weights is not None:
            logs = np.array(log_digits(values[-weights])) * (1 if frequency is None else frequency)
            counts[1:] = summed(index, places, logs).values
        self._counts = self._counts.plus(Table(index, counts))

        tiles = Tiles(places, len(index))
        if not (self._exact or values.size < _CHEAPLY_EXACT_VALUES):
            columns, weight = values[: len(values) - weights], None
            shift = columns[:, tiles.first]
            with np.errstate(all="ignore"):
                weight = values[-weights:].prod(axis=0) if weights else None
                sums = plain_grams(tiles, columns, shift, weight, self._scratch)
            found = np.vstack([np.zeros(len(index)), shift, sums])
            del sums
            sizes = abs(
                found[
                    np.r_[: len(shift) + 1, len(shift) + 1 + unpacking(len(shift) + 1).diagonal()]
                ]
            )
            if (
                sizes.max() < _PLAIN_RANGE**2
                and not ((sizes > 0) & (sizes < _PLAIN_RANGE**-1)).any()
            ):
                self._plain = self._plain.plus(Table(index, found))
                return
        try:
            layers = exact_grams(tiles, values, weights, self._scratch)
        except FloatingPointError:
            raise DataError(
                "A column spans more than float64's own range. Rescale its rows."
            ) from None
        self._digits = self._digits.plus(_by_place(index, layers))


def _by_place(index: Index, layers: dict[int, Floats]) -> Table:
    places = np.repeat(np.arange(len(layers), dtype=np.int32), len(index))
    codes = np.vstack([np.tile(index.codes, len(layers)), places])
    table = Table(
        Index((*index.levels, Keys(np.array(list(layers)))), codes),
        np.hstack(list(layers.values())),
    )
    return table.at(np.flatnonzero(table.values.any(axis=0)))
