"""A fitted model applied to rows: predictions, intervals and diagnostics."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats
from streamfit.design.families import FAMILIES
from streamfit.errors import DataError, UsageError
from streamfit.inference.distributions import t_critical
from streamfit.models import members
from streamfit.models.predictor import Predictor
from streamfit.models.result import GroupedResult, Result
from streamfit.options import PredictOptions
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Schema

_DIAGNOSTICS = ("residual", "leverage", "std_residual", "cooks_distance")


def _check_offered(result: Result | GroupedResult, options: PredictOptions) -> None:
    design, asked = result.design, {"--diagnostics": options.diagnostics}
    asked |= {
        f"--interval {kind}": options.interval == kind for kind in ("prediction", "confidence")
    }
    lacking = {
        "absorbed effects": list(asked) if design.effects else [],
        "no standard errors": list(asked)
        if isinstance(result, Result) and not result.has_errors
        else [],
        f"the {design.family} family": list(asked)[:2] if design.family in FAMILIES else [],
        "instruments": list(asked)[:1] if design.endogenous else [],
    }
    for feature, refused in lacking.items():
        if option := next(filter(asked.get, refused), None):
            raise UsageError(f"A model with {feature} gives no {option}. Leave it out.")


class Prediction:
    """The output for each batch of one source."""

    def __init__(
        self, result: Result | GroupedResult, schema: Schema, options: PredictOptions
    ) -> None:
        self._result, self._options = result, options
        weights, design = result.design.weights, result.design
        _check_offered(result, options)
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
        if len(design.targets) > 1:
            self.names = [
                f"{target.name}_{name}" for target in design.targets for name in self.names
            ]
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

    @cached_property
    def _inference(self) -> tuple[Floats, Any]:
        """Each group's critical t; and each target's meat, if the errors are robust."""
        result, level = self._result, self._options.level or self._result.options.level
        if isinstance(result, Result):
            return t_critical(level, [result.df_tests]), [
                e.meat for e in result.equations if e.meat is not None
            ]
        meats: Any = [] if result.groups.meat is None else result.groups.meat.swapaxes(0, 1)
        return t_critical(level, members.df_tests(result.groups)), meats

    def _columns(self, batch: Batch) -> Iterator[Array]:
        options, rows = self._options, self._predictor.evaluate(batch)
        if not (options.interval or options.diagnostics):
            yield from rows.fitted
            return
        critical, meats = self._inference
        spreads = *self._predictor.spreads, critical
        sds, rank, critical = (
            own[..., 0 if rows.member is None else rows.member] for own in spreads
        )
        variance, *robust = self._predictor.variances(rows, meats if options.interval else [])
        weight = rows.weights.get(self._result.design.weights or "", 1.0)
        for at, (fitted, sd) in enumerate(zip(rows.fitted, sds, strict=True)):
            yield fitted
            if options.interval:
                own = 1 / weight if options.interval == "prediction" else 0
                margin = critical * sd * np.sqrt((robust[at] if robust else variance) + own)
                ends = rows.linear[at] - margin, rows.linear[at] + margin
                family = FAMILIES.get(self._result.design.family)
                yield from map(family.mean, ends) if family else ends
            if options.diagnostics:
                residual, leverage = rows.observed[at] - fitted, weight * variance
                # A row of leverage 1 is fitted exactly, whatever its target.
                room = np.where(leverage < 1 - 1e-12, 1 - leverage, np.nan)
                standard = residual / sd * np.sqrt(weight / room)
                yield from (residual, leverage, standard, standard**2 * leverage / room / rank)
