"""From a source to models: one shared first pass, and then each model's finish."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np

from streamfit.accumulators.folds import FoldSums
from streamfit.accumulators.gram import Sums
from streamfit.accumulators.grouped import GroupSums
from streamfit.accumulators.projection import projected
from streamfit.arithmetic import blas
from streamfit.design.block import Tally
from streamfit.design.resolution import resolve
from streamfit.design.terms import Design
from streamfit.errors import DataError, counted, listed
from streamfit.execution.passes import Reduction, together
from streamfit.execution.runner import Runner
from streamfit.models import (
    absorbing,
    combinations,
    finishing,
    generalised,
    group_errors,
    grouping,
    iterative,
    level_sums,
    linear,
    origins,
    penalised,
    summing,
)
from streamfit.models.result import Fitted, GroupedResult, Ledger, Result
from streamfit.models.rows import Rows
from streamfit.options import ModelOptions, ReadOptions
from streamfit.sources.base import Schema, Source


def designed(options: ModelOptions, schema: Schema) -> Design:
    combinations.check(design := resolve(options, schema), options)
    return design


def first_pass(
    design: Design,
    options: ModelOptions,
    memory: int | None,
    salt: int = 0,
    size: int | None = None,
) -> Reduction[Any]:
    if options.solver == "iterative":
        return iterative.first_pass(design, options, memory)
    if design.family != "gaussian":
        return generalised.first_pass(design, options, memory, size)
    if design.by:
        return grouping.first_pass(design, options, memory)
    if design.effects and not design.factors:
        return level_sums.first_pass(design, options, memory)
    return summing.first_pass(design, options, memory, salt)


def needs_rows(design: Design, options: ModelOptions) -> str | None:
    """What about a model takes more than one pass, if anything does."""
    reasons = {
        "A GLM needs": options.family != "gaussian",
        "The iterative solver needs": options.solver == "iterative",
        "Absorbed effects need": design.effects,
        "Clustered errors need": options.cluster,
        "Robust errors need": options.robust,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def fit(
    source: Source, read: ReadOptions, models: Sequence[ModelOptions], runner: Runner
) -> Iterator[Fitted]:
    """Runs the first pass at once. Each model is finished when it is asked for."""
    plans = [(designed(options, source.schema), options) for options in models]
    memory = runner.options.memory
    again = any(needs_rows(*plan) for plan in plans)
    rereadable = runner.kept_for_later(source, alone=len(plans) == 1) if again else source
    passes = []
    for design, options in plans:
        if design.by and not rereadable.repeatable:  # a group that needs exact sums gets one chance
            options = replace(options, precision="exact")
        passes.append(first_pass(design, options, memory, size=source.size))
    totals = list(runner.reduce(rereadable, together(passes)))
    del passes  # and their buffers

    def finished(design: Design, options: ModelOptions) -> Fitted:
        check_rows(
            totals[0][0] if options.solver == "iterative" else _tally(totals[0]),
            options,
            source.name,
        )
        rows = Rows(rereadable, runner) if rereadable.repeatable else None
        result, sums = _fitted(design, options, totals.pop(0), rows, memory)
        result = result._replace(
            notes=[*source.notes, *result.notes], passes=rows.passes if rows else 1
        )
        return Fitted(result, Ledger(design, sums, origins.of_source(source, read, sums)))

    return starmap(finished, plans)


def _tally(first: Any) -> Tally:
    tally: Tally = (first[0] if isinstance(first, tuple) else first).tally
    return tally


@blas.one_thread()
def _fitted(
    design: Design, options: ModelOptions, first: Any, rows: Rows | None, memory: int | None
) -> tuple[Result | GroupedResult, Sums | GroupSums | FoldSums | None]:
    """The result, and the sums if other models can be made from them."""
    exact = replace(options, precision="exact")
    if options.solver == "iterative" and rows:
        return iterative.result_of(design, options, first, rows), None
    if design.family != "gaussian" and rows:
        return generalised.result_of(
            _levelled(design, first[0], memory), options, first, rows
        ), None
    if design.effects and rows:
        if design.factors:
            design = _levelled(design, first, memory)
            first = rows.reduce(level_sums.first_pass(design, options, memory))
        within = absorbing.within(design, options, first, rows)
        design = within.columns.design
        return finishing.result_of(design, options, within.system, within.tally, rows, within), None
    # Each block is judged before the later rows are seen, so now and then the whole falls short.
    if design.by:
        solved, groups, doubtful = grouping.solve(design, first := first.aligned(), memory)
        if rows and doubtful.any():
            only = groups.index[np.flatnonzero(doubtful)]
            again = rows.reduce(grouping.first_pass(design, exact, memory, only))
            first = grouping.replaced(first, only, again).aligned()
            solved, groups, _ = grouping.solve(design, first, memory)
        return _grouped(GroupedResult(options, solved, first.tally, groups, [], 1), rows), first
    result = _solved(design, options, first, rows, memory)
    if rows and result.digits < linear.PROMISED_DIGITS and not design.factors:
        first = rows.reduce(summing.first_pass(design, exact, memory))
        result = _solved(design, options, first, rows, memory)
    return result, first


def _levelled(design: Design, sums: Sums, memory: int | None) -> Design:
    summing.check_levels(design, memory, list(map(len, sums.cells.levels)))
    return design.with_levels(sums.cells.levels, sums.tally.orders)


def _solved(
    design: Design,
    options: ModelOptions,
    sums: Sums | FoldSums,
    rows: Rows | None,
    memory: int | None,
) -> Result:
    whole, folds = (sums.whole(), sums) if isinstance(sums, FoldSums) else (sums, None)
    design = _levelled(design, whole, memory)
    if options.penalty != "none":
        return penalised.result_of(
            design, options, whole, folds if options.cross_validated else None
        )
    return finishing.result_of(design, options, linear.system_of(design, whole), whole.tally, rows)


def _grouped(result: GroupedResult, rows: Rows | None) -> GroupedResult:
    groups = (
        group_errors.sandwiched(result, rows) if rows and result.options.robust else result.groups
    )
    if result.options.collinear == "error":
        refused = (groups.kept != groups.present).any(axis=1)
        for numbers in (groups.coef, groups.std_error, groups.goodness):
            numbers[refused] = np.nan
    return result._replace(groups=groups)


@blas.one_thread()
def finish(
    design: Design, options: ModelOptions, ledger: Ledger, name: str, memory: int | None = None
) -> Result | GroupedResult:
    """A model that needs no rows beyond the ledger's sums."""
    sums = ledger.sums
    assert sums is not None
    check_rows(sums.tally, options, name)
    combinations.check(replace(design, levels=()), options)
    sums = projected(sums, ledger.design, design)
    if isinstance(sums, GroupSums):
        solved, groups, _ = grouping.solve(design, sums, memory)
        result: Result | GroupedResult = _grouped(
            GroupedResult(options, solved, sums.tally, groups, [], 1), None
        )
    else:
        result = _solved(design, options, sums, None, memory)
    keys = [design.keys[at] for at in (*design.by, design.fold_key) if at is not None]
    used = {*design.dense_names, *(factor.name for factor in (*design.factors, *keys))}
    if unused := [name for name in sums.tally.missing if name not in used]:
        result.notes.append(
            f"The saved rows leave out those with a missing {listed(unused)}, which this model "
            "does not use. A fresh fit would have more rows."
        )
    return result


def check_rows(tally: Tally, options: ModelOptions, name: str) -> None:
    if tally.n:
        return
    cause = "it has no rows at all. Check the export that made it."
    if tally.dropped:
        worst = sorted(tally.missing.items(), key=lambda item: -item[1])
        names = listed((f"{name!r} in {count:,}" for name, count in worst), 3)
        cause = (
            f"{counted(tally.dropped, 'row')} had a missing value ({names}). "
            "Leave such columns out by naming the predictors with -x."
        )
    elif tally.weightless:
        cause = "every row has weight 0. Check the column of weights."
    elif options.where:
        cause = "none meets --where. Check the condition."
    raise DataError(f"{name} has no usable rows: {cause}")
