"""Absorbed effects, by Frisch, Waugh and Lovell: the fit of what the effects leave of each column.

One pass sums the columns by level, and weighs the combinations of levels. That gives each column's
effects. A second pass subtracts them row by row, so an error in them enters the sums only squared.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.gram import GramAccumulator, Sums
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError, listed
from streamfit.models import level_sums, linear
from streamfit.models.level_sums import LevelSums
from streamfit.models.linear import Regression, System
from streamfit.models.result import Absorbed, Effect, Equation
from streamfit.models.rows import Columns, Demeaning, Rows, reduction
from streamfit.options import ModelOptions
from streamfit.solvers import effects
from streamfit.sources.base import Batch

DIGITS = 8
_REFINED = 1e-4  # a column that the effects explain but for this much has them solved again
_ABSORBED = 1e-9  # of a column's spread; less than this is what the solver's tolerance can leave


class _WithinSummer:
    """The sums of the demeaned columns; Σ w·z and Σ w·z² of the shifted ones; rows by level."""

    def __init__(self, columns: Columns, scratch: Scratch, seed: int) -> None:
        self._columns, targets = columns, len(columns.design.targets)
        sizes = columns.width - 1 - targets, targets
        self._gram = GramAccumulator(*sizes, exact=False, scratch=scratch, seed=seed)
        self._moments = np.zeros((2, columns.width))
        self._seen = tuple(np.zeros(len(own), np.int64) for own in columns.design.levels)

    def add(self, batch: Batch) -> None:
        for rows, levels in self._columns.blocks(batch):
            matrix, weight = self._columns.shifted(rows), rows.weight()
            weighted = matrix if weight is None else matrix * weight
            self._moments += weighted @ matrix[0], np.vecdot(weighted, matrix)
            for seen, codes in zip(self._seen, self._columns.codes(rows), strict=True):
                seen += np.bincount(codes, minlength=len(seen))
            self._gram.update(rows._replace(parts=[self._columns.demean(matrix, levels)[1:]]))

    def total(self) -> tuple[Sums, Floats, tuple[Array, ...]]:
        return self._gram.sums(), self._moments, self._seen


class Within(NamedTuple):
    """A model's columns, net of its effects."""

    system: System
    columns: Columns
    tally: Tally
    spreads: Floats  # each column's sum of squares about its mean, effects and all
    absorbed: Absorbed  # without values yet
    digits: int


@np.errstate(over="ignore", invalid="ignore")
class _Graph:
    """The effects' levels in order, and their occupied combinations."""

    def __init__(self, design: Design, first: LevelSums) -> None:
        self._design, keys = design, [key.by_value for key in design.keys]
        tables = zip((keyed.table() for keyed in first.levels), design.effects, strict=True)
        self.tables = [
            t.at(t.index.order([keys[at] for at in effect.keys])) for t, effect in tables
        ]
        if not all(np.isfinite(np.square(table.values).sum()) for table in self.tables):
            raise DataError("A column is too large to absorb effects from. Rescale it below 1e140.")
        index, weights = first.cells.table()
        places = level_sums.cell_keys(design)
        self._cells = [
            table.index.find(index.columns(list(map(places.index, effect.keys)))).astype(np.int32)
            for table, effect in zip(self.tables, design.effects, strict=True)
        ]
        self._weights = weights[-1]
        self.counts = _without_singletons(
            self._cells, weights[0], [len(t.index) for t in self.tables]
        )
        if not self.counts[0].any():
            raise DataError(
                "Every row is alone in a level of an effect, so the effects fit it exactly. "
                "Absorb fewer or coarser effects."
            )

    def solve(self, sums: Sequence[Floats]) -> tuple[list[Floats], list[Floats]]:
        try:
            values, slack = effects.solve(self._cells, self._weights, sums)
        except effects.UnconvergedError:
            raise DataError(
                f"The effects {listed(e.name for e in self._design.effects)} are too weakly "
                f"connected to be solved in {effects.MOST_STEPS:,} steps. Keep to a connected "
                "part of the data, or absorb fewer effects."
            ) from None
        return list(map(np.ascontiguousarray, values)), slack

    def corrections(self, left: LevelSums) -> list[Floats]:
        """The effects of what a first solution has left of the columns."""
        sums = [np.zeros_like(table.values) for table in self.tables]
        for own, table, keyed in zip(sums, self.tables, left.levels, strict=True):
            index, values = keyed.table()
            own[:, table.index.find(index.columns())], own[0] = values, table.values[0]
        return self.solve(sums)[0]


@np.errstate(all="ignore")
def within(design: Design, options: ModelOptions, first: LevelSums, rows: Rows) -> Within:
    graph = _Graph(design, first)
    values, slack = graph.solve([table.values for table in graph.tables])
    parts = list(zip(graph.tables, graph.counts, values, slack, strict=True))
    tally = replace(first.tally, n=int(graph.counts[0].sum()))

    def demeaned(own: list[Demeaning]) -> tuple[Columns, Sums, Floats, tuple[Array, ...]]:
        columns = Columns(
            design, first.shift, own, drop=options.missing == "drop", complete=not tally.dropped
        )
        start = partial(_WithinSummer, columns, Scratch())
        kind = tuple[Sums, Floats, tuple[Array, ...]]
        return columns, *rows.reduce(
            reduction(design, start, kind, ("within", columns.identity), columns.width)
        )

    demeaning = [Demeaning(table.index, count > 0, own) for table, count, own, _ in parts]
    columns, sums, moments, seen = demeaned(demeaning)
    if not all(own.all() for own in seen):  # a level that only singletons have gets no term
        levels = [list(compress(*own)) for own in zip(design.levels, seen, strict=True)]
        design = design.with_levels(levels, tally.orders)
        return within(
            design, options, rows.reduce(level_sums.first_pass(design, options, rows.memory)), rows
        )

    spreads = np.maximum(moments[1] - moments[0] ** 2 / moments[0, 0], 0)
    sizes = np.sqrt(spreads + moments[0, 0] * (moments[0] / moments[0, 0] + first.shift) ** 2)
    terms = np.arange(columns.width) < columns.width - len(design.targets)
    tolerance = linear.rounding(design, tally) * sizes + _ABSORBED * np.sqrt(spreads) * terms
    explained = np.sqrt(sum((t.values**2 / t.values[0]).sum(axis=1) for t in graph.tables))
    left = np.sqrt(sums.gram.diagonal().floats())
    if ((tolerance < left) & (left < _REFINED * explained))[1:].any():
        corrections = graph.corrections(rows.reduce(level_sums.of_columns(columns, rows.memory)))
        columns, sums, *_ = demeaned(
            [e._replace(correction=c) for e, c in zip(demeaning, corrections, strict=True)]
        )
        left = np.sqrt(sums.gram.diagonal().floats())

    # What is left of an absorbed column is rounding error, which would look like a real term.
    real = left > tolerance
    gram = Exact(sums.gram.digits * np.outer(real, real), sums.gram.low)
    noise = Exact(sums.noise.digits * real, sums.noise.low)
    system = linear.scaled(design, replace(sums, tally=tally), gram, noise)
    tolerance = np.where(real, np.ldexp(tolerance, -system.exponent), 1e-13)
    found = tuple(
        Effect(table.index, count.astype(np.int64), {}, z) for table, count, _, z in parts
    )
    absorbed = Absorbed(found, first.tally.n - tally.n)
    # Each row's subtraction rounds, at the size of its effects.
    digits = int(min(DIGITS, *-np.log10(2.0**-52 * np.sqrt(spreads) / left)[real]))
    return Within(
        system._replace(tolerance=tolerance, absorbed=absorbed.df),
        columns,
        tally,
        spreads,
        absorbed,
        digits,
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
        first, *others = (effect.whole() @ weights[1:] for effect in found.columns.effects)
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
                digits=min(equation.digits or 0, found.digits),
            )
        )
    names = [equation.target for equation in equations]
    each = zip(absorbed.effects, zip(*values, strict=True), strict=True)
    valued = tuple(
        effect._replace(values=dict(zip(names, own, strict=True))) for effect, own in each
    )
    return equations, absorbed._replace(effects=valued)
