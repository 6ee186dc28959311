"""A fitted model applied to rows: predictions, intervals and diagnostics."""

from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats
from streamfit.design.block import check_weights, complete, cut
from streamfit.errors import DataError, UsageError
from streamfit.execution.scan import Need, Scan
from streamfit.inference.distributions import t_critical
from streamfit.models.result import Result
from streamfit.models.summing import request
from streamfit.options import PredictOptions, RunOptions
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Schema, Source

_BACKLOG = 32  # batches
_DIAGNOSTICS = ("residual", "leverage", "std_residual", "cooks_distance")


class Predictor:
    """Evaluates a model on the batches of one source.

    With `observed`, the targets and weights are read too.
    """

    def __init__(self, result: Result, schema: Schema, *, observed: bool, weighted: bool) -> None:
        design, kept = result.design, result.geometry.kept
        self._result, self._intercept = result, int(design.intercept)
        # An aliased term adds nothing, so new data need not have its column.
        self._used = kept | [name in schema for name in design.terms]
        self._used[: self._intercept] = False
        self.predictors = tuple(np.array(design.terms, object)[self._used])
        self.targets = tuple(e.target for e in result.equations) if observed else ()
        self.weights = tuple(n for n in design.weight_columns if weighted and n in schema)
        self.inputs = self.predictors + self.targets + self.weights
        self._coef = np.nan_to_num(np.array([e.coef for e in result.equations]))

    def scan(self, source: Source, run: RunOptions, keep: tuple[str, ...] = ()) -> Scan:
        wanted = request(self.inputs, keep)
        need = Need("Predicting", 0, 8 * wanted.batch_rows * (3 * len(self.inputs) + 8 * _BACKLOG))
        return Scan(source, wanted, run, need)

    def evaluate(self, batch: Batch) -> tuple[Floats, Floats, Floats, dict[str, Floats]]:
        """(predictors, rows), the predictions and observations as (targets, rows), the weights."""
        parts, rest = cut(batch.numbers, len(self.predictors))
        x = np.concatenate(parts, dtype=np.float64) if parts else np.empty((0, batch.rows))
        with np.errstate(all="ignore"):
            fitted = (
                self._coef[:, self._used] @ x + self._coef[:, : self._intercept].sum(1)[:, None]
            )
        if not (
            np.isfinite(fitted).all()
            and np.isfinite(rest).all()
            and self._coef[:, self._used].all()
        ):
            complete(batch, self.inputs, drop=True)  # refuses infinity
            known = ~np.isnan(x).any(axis=0)
            if (lost := known & ~np.isfinite(fitted).all(axis=0)).any():
                place = batch.place(int(lost.argmax()))
                raise DataError(
                    f"{place}: the prediction is beyond float64's range. Check the row."
                )
            fitted[:, ~known] = np.nan
        weights = dict(zip(self.weights, rest[len(self.targets) :], strict=True))
        check_weights(self._result.design, weights, batch)
        return x, fitted, np.array(rest[: len(self.targets)]), weights

    def variance(self, x: Floats) -> Floats:
        """xᵀ(XᵀWX)⁻¹x for each row."""
        geometry = self._result.geometry
        rows = np.ones((len(geometry.factor), x.shape[1]))
        rows[self._intercept :] = x[geometry.kept[self._used]]
        rows *= np.ldexp(1.0, -geometry.exponent)[:, None]
        rotated = geometry.factor.T @ rows
        return np.asarray(np.einsum("ij,ij->j", rotated, rotated))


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
    predictor = Predictor(result, source.schema, observed=options.diagnostics, weighted=weighted)
    if weighted and design.weights is not None and design.weights not in source.schema:
        raise DataError(
            f"{source.name} has no column {design.weights!r}, and a row's variance depends on its "
            "weight. Add the column; a weight of 1 stands for a row of unit precision."
        )
    df = result.df_resid
    critical = t_critical(options.level or result.options.level, df) if df else np.nan

    def columns(batch: Batch) -> Iterator[Array]:
        x, fitted, observed, weights = predictor.evaluate(batch)
        weight = weights.get(design.weights, 1.0) if design.weights is not None else 1.0
        if options.interval or options.diagnostics:
            variance = predictor.variance(x) + 0 * fitted[0]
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

    return predictor.scan(source, run, options.keep).map(work, _BACKLOG)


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
