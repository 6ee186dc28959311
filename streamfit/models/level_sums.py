"""The sums of the columns by the level of each absorbed effect, and its levels' combinations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamfit.accumulators.keyed import Held, Indexer, Keyed, Table, summed
from streamfit.arithmetic import Floats
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.errors import listed
from streamfit.execution.passes import Reduction
from streamfit.models.rows import Columns, reduction
from streamfit.options import ModelOptions
from streamfit.sources.base import Batch


@dataclass(frozen=True)
class LevelSums:
    shift: Floats | None  # of each column; None if there are no rows
    levels: tuple[Keyed, ...]  # for each effect, Σ w·(1, columns - shift)
    cells: Keyed  # for each combination of the effects' keys, its rows and last its weight
    tally: Tally

    def __add__(self, other: LevelSums) -> LevelSums:
        shift = other.shift if self.shift is None else self.shift
        theirs = other.levels
        if (
            shift is not None
            and other.shift is not None
            and (gap := (other.shift - shift)[:, None]).any()
        ):
            theirs = tuple(
                replace(own, parts=tuple(Table(index, v + gap * v[0]) for index, v in own.parts))
                for own in theirs
            )
        levels = tuple(a + b for a, b in zip(self.levels, theirs, strict=True))
        return LevelSums(shift, levels, self.cells + other.cells, self.tally + other.tally)


def cell_keys(design: Design) -> list[int]:
    return sorted({key for effect in design.effects for key in effect.keys})


class _LevelSummer:
    def __init__(self, columns: Columns, memory: int | None, scratch: Scratch, seed: int) -> None:
        self._columns = columns
        self._design = columns.design
        self._held = Held(self._flush, scratch)
        self._counted = int(self._design.weights is not None)  # whether rows and weight differ
        names = [effect.name for effect in self._design.effects]
        self._levels = [Keyed(f"The effect {name}", memory) for name in names]
        self._cells = Keyed(f"The combination of {listed(names)}", memory)
        self._shift = columns.shift
        self._tally = Tally()

    def add(self, batch: Batch) -> None:
        for rows, levels in self._columns.blocks(batch):
            self._tally += rows.tally
            if not rows.rows:
                continue
            if self._shift is None:  # a value of the column, so that a constant leaves just 0
                sample = self._columns.shifted(rows.at(slice(0, None, rows.rows // 64 + 1)))
                self._shift = np.sort(sample)[:, sample.shape[1] // 2] * (
                    np.arange(len(sample)) > 0
                )
            room = self._held.room(self._counted + self._columns.width, rows.keys)
            room[: self._counted] = 1 if rows.frequency is None else rows.frequency
            matrix = self._columns.shifted(rows, self._shift, room[self._counted :])
            self._columns.demean(matrix, levels)
            if (weight := rows.weight()) is not None:
                matrix *= weight

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        for at, effect in enumerate(self._design.effects):
            table = summed(*indexer(effect.keys), values[self._counted :])
            self._levels[at] = self._levels[at].plus(table)
        table = summed(*indexer(cell_keys(self._design)), values[: self._counted + 1])
        self._cells = self._cells.plus(table)

    def total(self) -> LevelSums:
        self._held.close()
        return LevelSums(self._shift, tuple(self._levels), self._cells, self._tally)


def first_pass(design: Design, options: ModelOptions, memory: int | None) -> Reduction[LevelSums]:
    """A design with factors must have its levels."""
    return of_columns(Columns(design, None, drop=options.missing == "drop", complete=False), memory)


def of_columns(columns: Columns, memory: int | None) -> Reduction[LevelSums]:
    start = partial(_LevelSummer, columns, memory, Scratch())
    identity = ("levels", columns.identity)
    return reduction(columns.design, start, LevelSums, identity, columns.width)
