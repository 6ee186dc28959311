"""From a source to models: one shared first pass, and then each model's finish."""

from collections.abc import Sequence
from dataclasses import replace

from streamfit.accumulators.gram import Sums
from streamfit.accumulators.projection import projected
from streamfit.design.resolution import resolve
from streamfit.design.terms import Design
from streamfit.errors import listed
from streamfit.execution.passes import together
from streamfit.execution.runner import Runner
from streamfit.models import linear, origins, summing
from streamfit.models.result import Fitted, Ledger, Result
from streamfit.options import ModelOptions, ReadOptions
from streamfit.sources.base import Source


def fit(
    source: Source, read: ReadOptions, models: Sequence[ModelOptions], runner: Runner
) -> list[Fitted]:
    designs = [resolve(options, source.schema) for options in models]
    passes = [
        summing.first_pass(design, options, runner.options.memory)
        for design, options in zip(designs, models, strict=True)
    ]
    totals = (
        runner.reduce(source, together(passes))
        if passes[1:]
        else [runner.reduce(source, passes[0])]
    )
    return [
        _finished(source, read, *own, runner) for own in zip(designs, models, totals, strict=True)
    ]


def _finished(
    source: Source,
    read: ReadOptions,
    design: Design,
    options: ModelOptions,
    sums: Sums,
    runner: Runner,
) -> Fitted:
    memory = runner.options.memory
    result = finish(design, options, Ledger(design, sums), source.name, memory)
    if source.repeatable and result.digits < linear.PROMISED_DIGITS:
        # Each block is judged before the later rows are seen, so rarely the whole falls short.
        exact = replace(options, precision="exact")
        sums = runner.reduce(source, summing.first_pass(design, exact, memory))
        result = finish(design, options, Ledger(design, sums), source.name)._replace(passes=2)
    result = result._replace(notes=[*source.notes, *result.notes])
    return Fitted(result, Ledger(design, sums, origins.of_source(source, read, sums)))


def finish(
    design: Design, options: ModelOptions, ledger: Ledger, name: str, memory: int | None = None
) -> Result:
    """The second half of a model: from the sums to the result."""
    sums = projected(ledger.sums, ledger.design, design)
    summing.check_levels(design, memory, list(map(len, sums.cells.levels)))
    result = linear.solve(design, options, sums, name)
    used = {*design.dense_names, *(factor.name for factor in design.factors)}
    if unused := [name for name in sums.tally.missing if name not in used]:
        result.notes.append(
            f"The saved rows leave out those with a missing {listed(unused)}, which this model "
            "does not use. A fresh fit would have more rows."
        )
    return result
