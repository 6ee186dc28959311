"""A fitted model applied to rows: predictions, intervals and diagnostics."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats
from streamfit.errors import DataError, UsageError
from streamfit.inference.distributions import t_critical
from streamfit.models.predictor import Predictor
from streamfit.models.result import Result
from streamfit.options import PredictOptions
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Schema

_DIAGNOSTICS = ("residual", "leverage", "std_residual", "cooks_distance")


class Prediction:
    """The output for each batch of one source."""

    def __init__(self, result: Result, schema: Schema, options: PredictOptions) -> None:
        self._result, self._options = result, options
        weights = result.design.weights
        weighted = options.diagnostics or options.interval == "prediction"
        self._predictor = Predictor(
            result, schema, observed=options.diagnostics, weighted=weighted, unseen=options.unseen
        )
        if weighted and weights is not None and weights not in schema:
            raise DataError(
                f"{schema.where} has no column {weights!r}, and a row's variance depends on its "
                "weight. Add the column; a weight of 1 stands for a row of unit precision."
            )
        self.request = self._predictor.request._replace(verbatim=options.keep)
        self.need = self._predictor.need
        self.names = ["prediction", *("lower", "upper") * bool(options.interval)]
        self.names += _DIAGNOSTICS * options.diagnostics
        if len(result.equations) > 1:
            self.names = [f"{e.target}_{name}" for e in result.equations for name in self.names]
        for name in options.keep:
            if name in self.names or options.keep.count(name) > 1:
                raise UsageError(
                    f"--keep {name} would give two columns of that name. Leave it out."
                )

    def columns(self, batch: Batch) -> list[Floats]:
        """One for each of `names`, with NaN where a value is undefined."""
        with np.errstate(all="ignore"):
            computed = list(self._columns(batch))
        for column in computed[1:]:
            column[np.isinf(column)] = np.nan
        return computed

    def arrays(self, _: int, batches: Iterator[Batch]) -> Iterator[Floats]:
        return (np.stack(self.columns(batch), axis=1) for batch in batches)

    def tables(self, _: int, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        for batch in batches:
            columns = [*batch.verbatim, *map(arrow.from_floats, self.columns(batch))]
            yield pa.Table.from_arrays(columns, [*self._options.keep, *self.names])

    def empty(self) -> pa.Table:
        types = dict.fromkeys(self._options.keep, pa.string()) | dict.fromkeys(
            self.names, pa.float64()
        )
        return pa.Table.from_arrays([pa.nulls(0, type) for type in types.values()], list(types))

    def _columns(self, batch: Batch) -> Iterator[Array]:
        result, options = self._result, self._options
        _, _, fitted, observed, weights = rows = self._predictor.evaluate(batch)
        weight = weights.get(result.design.weights or "", 1.0)
        if options.interval or options.diagnostics:
            variance, df = self._predictor.variance(rows), result.df_resid
            critical = t_critical(options.level or result.options.level, df) if df else np.nan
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
                cooks = standard**2 * leverage / room / result.rank
                yield from (residual, leverage, standard, cooks)
