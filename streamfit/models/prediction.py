"""A fitted model applied to rows: predictions, intervals and diagnostics."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats
from streamfit.errors import DataError, UsageError
from streamfit.inference.distributions import t_critical
from streamfit.models.predictor import BACKLOG, Predictor
from streamfit.models.result import Result
from streamfit.options import PredictOptions, RunOptions
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Source

_DIAGNOSTICS = ("residual", "leverage", "std_residual", "cooks_distance")


def column_names(result: Result, options: PredictOptions) -> list[str]:
    """With several targets, each name starts with its target."""
    names = ["prediction", *("lower", "upper") * bool(options.interval)]
    names += _DIAGNOSTICS * options.diagnostics
    if len(result.equations) > 1:
        names = [f"{equation.target}_{name}" for equation in result.equations for name in names]
    for name in options.keep:
        if name in names or options.keep.count(name) > 1:
            raise UsageError(f"--keep {name} would give two columns of that name. Leave it out.")
    return [*options.keep, *names]


def predictions(
    result: Result, source: Source, options: PredictOptions, run: RunOptions
) -> Generator[tuple[Sequence[pa.ChunkedArray], list[Floats]], None, None]:
    """For each batch in order, the kept columns and the computed ones."""
    design = result.design
    weighted = options.diagnostics or options.interval == "prediction"
    predictor = Predictor(
        result,
        source.schema,
        observed=options.diagnostics,
        weighted=weighted,
        unseen=options.unseen,
    )
    if weighted and design.weights is not None and design.weights not in source.schema:
        raise DataError(
            f"{source.name} has no column {design.weights!r}, and a row's variance depends on its "
            "weight. Add the column; a weight of 1 stands for a row of unit precision."
        )
    df = result.df_resid
    critical = t_critical(options.level or result.options.level, df) if df else np.nan

    def columns(batch: Batch) -> Iterator[Array]:
        _, _, fitted, observed, weights = rows = predictor.evaluate(batch)
        weight = weights.get(design.weights, 1.0) if design.weights is not None else 1.0
        if options.interval or options.diagnostics:
            variance = predictor.variance(rows)
        for at, equation in enumerate(result.equations):
            sd = equation.goodness.residual_sd
            yield fitted[at]
            if options.interval:
                own = 1 / weight if options.interval == "prediction" else 0
                margin = critical * sd * np.sqrt(variance + own)
                yield from (fitted[at] - margin, fitted[at] + margin)
            if options.diagnostics:
                residual, leverage = observed[at] - fitted[at], weight * variance
                # A row of leverage 1 is fitted exactly, whatever its target.
                room = np.where(leverage < 1 - 1e-12, 1 - leverage, np.nan)
                standard = residual / sd * np.sqrt(weight / room)
                yield from (
                    residual,
                    leverage,
                    standard,
                    standard**2 * leverage / room / result.rank,
                )

    def work(
        _: int, batches: Iterator[Batch]
    ) -> Iterator[tuple[Sequence[pa.ChunkedArray], list[Floats]]]:
        for batch in batches:
            with np.errstate(all="ignore"):
                computed = list(columns(batch))
            for column in computed[1:]:
                column[np.isinf(column)] = np.nan
            yield batch.verbatim, computed

    return predictor.scan(source, run, options.keep).map(work, BACKLOG)


def tables(
    result: Result, source: Source, options: PredictOptions, run: RunOptions
) -> Generator[pa.Table, None, None]:
    """The predictions as at least one table, with null where a value is undefined."""
    names, empty = column_names(result, options), True
    for kept, computed in predictions(result, source, options, run):
        empty = False
        yield pa.Table.from_arrays([*kept, *map(arrow.from_floats, computed)], names)
    if empty:
        types = [pa.string() if name in options.keep else pa.float64() for name in names]
        yield pa.Table.from_arrays([pa.nulls(0, type) for type in types], names)
