"""What the residuals of all the rows look like, from one pass into counts that merge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.bins import Bins
from streamfit.arithmetic import Floats
from streamfit.design.families import FAMILIES, Local
from streamfit.execution.passes import Reduction
from streamfit.execution.runner import Runner
from streamfit.execution.tree import merged
from streamfit.models.predictor import Predictor
from streamfit.models.result import GroupedResult, Result
from streamfit.sources.base import Batch, Source

MOST_ROWS = 10
_PLANE_BINS, _LINE_BINS = 160, 2048


class Influential(NamedTuple):
    influence: float  # Cook's distance; or, without leverages, the size of the scaled residual
    place: str
    observed: float
    fitted: float
    residual: float  # over its SD
    leverage: float


@dataclass(frozen=True)
class Diagnostics:
    """Of one target. Residuals are weighted, and in a GLM are those of the deviance."""

    plane: Bins  # fitted values by residuals
    line: Bins  # asinh of the residuals over their SD, which keeps detail in spite of outliers
    rows: tuple[Influential, ...]

    def __add__(self, other: Diagnostics) -> Diagnostics:
        rows = nlargest(MOST_ROWS, self.rows + other.rows, lambda row: row.influence)
        return Diagnostics(self.plane + other.plane, self.line + other.line, tuple(rows))


Found = tuple[Diagnostics | None, ...]


def has_leverage(result: Result | GroupedResult) -> bool:
    design = result.design
    return isinstance(result, GroupedResult) or (
        result.has_errors and not (design.effects or design.endogenous)
    )


def diagnose(result: Result | GroupedResult, source: Source, runner: Runner) -> Found:
    predictor = Predictor(
        result, source.schema, observed=True, weighted=True, unseen="null", as_fitted=True
    )
    start, identity = partial(_Diagnoser, predictor), ("diagnostics", result)
    return runner.reduce(
        source, Reduction(start, predictor.request, predictor.need, Found, identity, exact=False)
    )


class _Diagnoser:
    def __init__(self, predictor: Predictor, seed: int) -> None:
        self._predictor, count = predictor, len(predictor.design.targets)
        self._bins: list[tuple[Bins, Bins] | None] = [None] * count
        # Finding a row's line can be slow, so it waits until the row has kept its rank.
        self._rows: list[list[tuple[Influential, Callable[[], str]]]] = [[] for _ in range(count)]

    @np.errstate(all="ignore")
    def add(self, batch: Batch) -> None:
        predictor, design = self._predictor, self._predictor.design
        rows = predictor.evaluate(batch)
        sds, ranks = (
            own[..., 0 if rows.member is None else rows.member] for own in predictor.spreads
        )
        weight, frequency = (
            rows.weights.get(name or "", np.ones(len(rows.x.T)))
            for name in (design.weights, design.frequency)
        )
        variance = predictor.variances(rows, [])[0] if has_leverage(predictor.result) else None
        complete = np.isfinite(rows.observed).all(axis=0) & (weight * frequency > 0)
        for at, (y, fitted, sd) in enumerate(zip(rows.observed, rows.fitted, sds, strict=True)):
            family = FAMILIES.get(design.family)
            local = (
                family.local(y, rows.linear[at])
                if family
                else Local((y - fitted) ** 2, y - fitted, np.ones(1))
            )
            residual = np.copysign(np.sqrt(weight * abs(local.deviance)), local.score)
            scaled = np.where(sd > 0, residual / sd, 0)
            leverage, influence = np.full(len(y), np.nan), abs(scaled)
            if variance is not None:
                curvature = 1 if family and family.dispersed else local.curvature
                leverage = weight * curvature * variance
                pearson = weight * local.score**2 / curvature / sd**2
                influence = np.where(
                    leverage < 1 - 1e-10, pearson * leverage / (1 - leverage) ** 2 / ranks, 0
                )
            if not (used := np.flatnonzero(complete & np.isfinite(residual))).size:
                continue
            plane = Bins.of(np.array([fitted[used], residual[used]]), frequency[used], _PLANE_BINS)
            line = Bins.of(np.arcsinh(scaled[used])[None], frequency[used], _LINE_BINS)
            self._bins[at] = merged(self._bins[at], (plane, line))
            numbers: Floats = np.array([np.nan_to_num(influence), y, fitted, scaled, leverage])
            top = used[
                np.argpartition(-numbers[0, used], min(MOST_ROWS, len(used) - 1))[:MOST_ROWS]
            ]
            found = [
                (Influential(own[0], "", *own[1:]), partial(rows.place, row))
                for row, own in zip(top.tolist(), numbers[:, top].T.tolist(), strict=True)
            ]
            self._rows[at] = nlargest(
                MOST_ROWS, self._rows[at] + found, lambda pair: pair[0].influence
            )

    def total(self) -> Found:
        return tuple(
            bins and Diagnostics(*bins, tuple(row._replace(place=place()) for row, place in rows))
            for bins, rows in zip(self._bins, self._rows, strict=True)
        )
