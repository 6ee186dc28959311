"""Absorbed effects, by Frisch, Waugh and Lovell: the fit of what the effects leave of each column.

One pass sums the columns by level, and weighs the combinations of levels. That gives each column's
effects. A second pass subtracts them row by row, so an error in them enters the sums only squared.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.gram import GramAccumulator, Sums
from streamfit.accumulators.keyed import Held, Indexer, Keyed, Table, summed
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError, listed
from streamfit.execution.passes import Reduction
from streamfit.models import linear
from streamfit.models.linear import Regression, System
from streamfit.models.result import Absorbed, Effect, Equation
from streamfit.models.rows import Columns, Demeaning, Rows, reduction
from streamfit.options import ModelOptions
from streamfit.solvers import effects
from streamfit.sources.base import Batch

DIGITS = 8
_ABSORBED = 1e-9  # of a column's spread; less than this is what the solver's tolerance can leave


@dataclass(frozen=True)
class LevelSums:
    shift: Floats | None  # of each column; None if there are no rows
    levels: tuple[Keyed, ...]  # for each effect, Σ w·(1, columns - shift)
    cells: Keyed  # for each combination of the effects' keys, its rows and last its weight
    tally: Tally

    def __add__(self, other: LevelSums) -> LevelSums:
        shift, theirs = other.shift if self.shift is None else self.shift, other.levels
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


def _cell_keys(design: Design) -> list[int]:
    return sorted({key for effect in design.effects for key in effect.keys})


class _LevelSummer:
    def __init__(self, columns: Columns, memory: int | None, scratch: Scratch, seed: int) -> None:
        self._columns, self._design, self._held = (
            columns,
            columns.design,
            Held(self._flush, scratch),
        )
        self._counted = int(self._design.weights is not None)  # whether rows and weight differ
        names = [effect.name for effect in self._design.effects]
        self._levels = [Keyed(f"The effect {name}", memory) for name in names]
        self._cells = Keyed(f"The combination of {listed(names)}", memory)
        self._shift: Floats | None = None
        self._tally = Tally()

    def add(self, batch: Batch) -> None:
        for rows, _ in self._columns.blocks(batch):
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
            if (weight := rows.weight()) is not None:
                matrix *= weight

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        for at, effect in enumerate(self._design.effects):
            table = summed(*indexer(effect.keys), values[self._counted :])
            self._levels[at] = self._levels[at].plus(table)
        table = summed(*indexer(_cell_keys(self._design)), values[: self._counted + 1])
        self._cells = self._cells.plus(table)

    def total(self) -> LevelSums:
        self._held.close()
        return LevelSums(self._shift, tuple(self._levels), self._cells, self._tally)


def first_pass(design: Design, options: ModelOptions, memory: int | None) -> Reduction[LevelSums]:
    """A design with factors must have its levels."""
    columns = Columns(design, None, drop=options.missing == "drop", complete=False)
    start = partial(_LevelSummer, columns, memory, Scratch())
    return reduction(design, start, LevelSums, ("levels", columns.identity), columns.width)


class _WithinSummer:
    """The sums of the demeaned columns; and Σ w·z and Σ w·z² of the shifted ones."""

    def __init__(self, columns: Columns, scratch: Scratch, seed: int) -> None:
        self._columns, targets = columns, len(columns.design.targets)
        sizes = columns.width - 1 - targets, targets
        self._gram = GramAccumulator(*sizes, exact=False, scratch=scratch, seed=seed)
        self._moments = np.zeros((2, columns.width))

    def add(self, batch: Batch) -> None:
        for rows, levels in self._columns.blocks(batch):
            matrix, weight = self._columns.shifted(rows), rows.weight()
            weighted = matrix if weight is None else matrix * weight
            self._moments += weighted @ matrix[0], np.vecdot(weighted, matrix)
            self._gram.update(rows._replace(parts=[self._columns.demean(matrix, levels)[1:]]))

    def total(self) -> tuple[Sums, Floats]:
        return self._gram.sums(), self._moments


class Within(NamedTuple):
    """A model's columns, net of its effects."""

    system: System
    columns: Columns
    tally: Tally
    spreads: Floats  # each column's sum of squares about its mean, effects and all
    absorbed: Absorbed  # without values yet


@np.errstate(over="ignore", invalid="ignore")
def within(design: Design, options: ModelOptions, first: LevelSums, rows: Rows) -> Within:
    keys = [key.by_value for key in design.keys]
    tables = [keyed.table() for keyed in first.levels]
    tables = [
        t.at(t.index.order([keys[at] for at in e.keys]))
        for t, e in zip(tables, design.effects, strict=True)
    ]
    if not all(np.isfinite(np.square(table.values).sum()) for table in tables):
        raise DataError("A column is too large to absorb effects from. Rescale it below 1e140.")
    index, weights = first.cells.table()
    places = {key: at for at, key in enumerate(_cell_keys(design))}
    cells = [
        table.index.find(index.columns([places[key] for key in effect.keys])).astype(np.int32)
        for table, effect in zip(tables, design.effects, strict=True)
    ]
    counts = _without_singletons(cells, weights[0], [len(table.index) for table in tables])
    if not (n := int(counts[0].sum())):
        raise DataError(
            "Every row is alone in a level of an effect, so the effects fit it exactly. "
            "Absorb fewer or coarser effects."
        )
    try:
        values, slack = effects.solve(cells, weights[-1], [table.values for table in tables])
    except effects.UnconvergedError:
        raise DataError(
            f"The effects {listed(e.name for e in design.effects)} are too weakly connected to be "
            f"solved in {effects.MOST_STEPS:,} steps. Keep to a well-connected part of the data, "
            "or absorb fewer effects."
        ) from None
    del index, weights, cells

    parts = list(zip(tables, counts, values, slack, strict=True))
    demeaning = [Demeaning(t.index, own > 0, np.ascontiguousarray(v)) for t, own, v, _ in parts]
    drop, complete = options.missing == "drop", not first.tally.dropped
    columns = Columns(design, first.shift, demeaning, drop=drop, complete=complete)
    start = partial(_WithinSummer, columns, Scratch())
    kind, identity = tuple[Sums, Floats], ("within", columns.identity)
    sums, moments = rows.reduce(reduction(design, start, kind, identity, columns.width))

    found = tuple(Effect(t.index, own.astype(np.int64), {}, z) for t, own, _, z in parts)
    absorbed, tally = Absorbed(found, first.tally.n - n), replace(first.tally, n=n)
    spreads = np.maximum(moments[1] - moments[0] ** 2 / moments[0, 0], 0)
    sizes = np.sqrt(spreads + moments[0, 0] * (moments[0] / moments[0, 0] + first.shift) ** 2)
    tolerance = linear.rounding(design, tally) * sizes + _ABSORBED * np.sqrt(spreads)
    # What is left of an absorbed column is rounding error, which would look like a real term.
    real = np.sqrt(sums.gram.diagonal().floats()) > tolerance
    gram = Exact(sums.gram.digits * np.outer(real, real), sums.gram.low)
    noise = Exact(sums.noise.digits * real, sums.noise.low)
    system = linear.scaled(design, replace(sums, tally=tally), gram, noise)
    tolerance = np.where(real, np.ldexp(tolerance, -system.exponent), 1e-13)
    return Within(
        system._replace(tolerance=tolerance, absorbed=absorbed.df),
        columns,
        tally,
        spreads,
        absorbed,
    )


def _without_singletons(cells: Sequence[Array], rows: Floats, sizes: Sequence[int]) -> list[Array]:
    """The rows of each level, once rows that are alone in some level have gone, again and again."""
    counts = [np.bincount(own, rows, size) for own, size in zip(cells, sizes, strict=True)]
    while any((own == 1).any() for own in counts):
        alone: Mask = np.any([(c == 1)[own] for c, own in zip(counts, cells, strict=True)], axis=0)
        for count, own in zip(counts, cells, strict=True):
            np.subtract.at(count, own[alone], rows[alone])
        cells, rows = [own[~alone] for own in cells], rows[~alone]
    return counts


def completed(found: Within, fit: Regression) -> tuple[list[Equation], Absorbed]:
    """The equations with the R² of the whole model, and each target's effects.

    Each effect after the first is 0 at its first level, and the first holds the constant.
    """
    shift, absorbed, n = found.columns.shift, found.absorbed, found.tally.n
    assert shift is not None
    equations, values = [], list[list[Floats]]()
    df = n - absorbed.df - len(fit.columns)
    for target, equation in zip(fit.targets, fit.equations, strict=True):
        weights = np.zeros(len(shift))
        weights[target], weights[fit.columns] = 1, -equation.coef[fit.geometry.kept]
        first, *others = (effect.values @ weights[1:] for effect in found.columns.effects)
        bases = [
            own[e.used.argmax()] for own, e in zip(others, found.columns.effects[1:], strict=True)
        ]
        values.append([first + weights @ shift + sum(bases), *map(np.subtract, others, bases)])

        own, spread = equation.goodness, found.spreads[target]
        total = found.system.gram.diagonal()[target : target + 1].floats(
            2 * found.system.exponent[target]
        )[0]
        left = (1 - np.nan_to_num(own.r_squared)) * total / spread if spread else np.nan
        adjusted = 1 - left * (n - 1) / df if df > 0 else np.nan
        equations.append(
            equation._replace(
                goodness=own._replace(r_squared=1 - left, adj_r_squared=adjusted),
                within=(own.r_squared, own.adj_r_squared),
                digits=min(equation.digits, DIGITS),
            )
        )
    names = [equation.target for equation in equations]
    each = zip(absorbed.effects, zip(*values, strict=True), strict=True)
    valued = tuple(
        effect._replace(values=dict(zip(names, own, strict=True))) for effect, own in each
    )
    return equations, absorbed._replace(effects=valued)
