"""What the residuals of all the rows look like, from one pass into counts that merge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.bins import Bins
from streamfit.accumulators.indexing import indexed
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.families import FAMILIES, Family, Local
from streamfit.execution.passes import Reduction
from streamfit.execution.runner import Runner
from streamfit.execution.tree import merged
from streamfit.models import members
from streamfit.models.predictor import Predictor, Rows
from streamfit.models.result import GroupedResult, Result
from streamfit.sources.base import Batch, Source

MOST_ROWS = 10
_PLANE_BINS, _LINE_BINS = 160, 2048


class Influential(NamedTuple):
    influence: float  # Cook's distance; or, without leverages, the size of the scaled residual
    place: str
    observed: float
    fitted: float
    residual: float  # over its SD; in a GLM, that of the deviance
    leverage: float


@dataclass(frozen=True)
class Diagnostics:
    """Of one target. Residuals are weighted and over their SD, or in a GLM are quantile residuals.

    Bins hold their asinh, which keeps detail in spite of outliers.
    """

    plane: Bins  # fitted values by residuals
    line: Bins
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
        self._family = FAMILIES.get(predictor.design.family)
        self._random = np.random.default_rng(seed)
        self._bins: list[tuple[Bins, Bins] | None] = [None] * count
        # Finding a row's line can be slow, so it waits until the row has kept its rank.
        self._rows: list[list[tuple[Influential, Callable[[], str]]]] = [[] for _ in range(count)]

    @np.errstate(all="ignore")
    def add(self, batch: Batch) -> None:
        predictor, design, family = self._predictor, self._predictor.design, self._family
        rows = predictor.evaluate(batch)
        sds, ranks = (
            own[..., 0 if rows.member is None else rows.member] for own in predictor.spreads
        )
        weight, frequency = (
            rows.weights.get(name or "", np.ones(len(rows.x.T)))
            for name in (design.weights, design.frequency)
        )
        variance = predictor.variances(rows, [])[0] if has_leverage(predictor.result) else None
        counted = _in_the_fit(predictor.result, rows) & (weight * frequency > 0)
        for at, (y, fitted, sd) in enumerate(zip(rows.observed, rows.fitted, sds, strict=True)):
            local = (
                family.local(y, rows.linear[at])
                if family
                else Local((y - fitted) ** 2, y - fitted, np.ones(1))
            )
            scaled = np.copysign(np.sqrt(weight * abs(local.deviance)), local.score) / sd
            if not (used := np.flatnonzero(counted & np.isfinite(scaled))).size:
                continue
            drawn = self._quantiles(family, y, fitted, weight / sd**2) if family else scaled
            points = np.array([fitted[used], np.arcsinh(drawn[used])])
            plane = Bins.of(points, frequency[used], _PLANE_BINS)
            line = Bins.of(points[1:], frequency[used], _LINE_BINS)
            self._bins[at] = merged(self._bins[at], (plane, line))

            leverage, influence = np.full(len(y), np.nan), abs(scaled)
            if variance is not None:
                curvature = 1 if family and family.dispersed else local.curvature
                leverage = weight * curvature * variance
                pearson = weight * local.score**2 / curvature / sd**2
                influence = pearson * leverage / (1 - leverage) ** 2 / ranks
                used = used[(np.isfinite(influence) & (leverage < 1 - 1e-10))[used]]
            self._rank(at, np.array([influence, y, fitted, scaled, leverage]), used, rows.place)

    def _quantiles(self, family: Family, y: Floats, mean: Floats, precision: Floats) -> Floats:
        """Dunn and Smyth's residuals, which are standard normal if the model is right."""
        from scipy.special import ndtri

        below, through = family.chances(y, mean, precision)
        chance = below + self._random.random(len(y)) * (through - below)
        return np.asarray(ndtri(np.nan_to_num(chance, nan=0.5).clip(1e-16, 1 - 1e-16)))

    def _rank(self, at: int, fields: Floats, used: Array, place: Callable[[int], str]) -> None:
        """`fields` are the numbers of `Influential`, for each row."""
        if len(used) > MOST_ROWS:
            used = used[np.argpartition(-fields[0, used], MOST_ROWS)[:MOST_ROWS]]
        found = [
            (Influential(own[0], "", *own[1:]), partial(place, row))
            for row, own in zip(used.tolist(), fields[:, used].T.tolist(), strict=True)
        ]
        self._rows[at] = nlargest(MOST_ROWS, self._rows[at] + found, lambda pair: pair[0].influence)

    def total(self) -> Found:
        return tuple(
            bins and Diagnostics(*bins, tuple(row._replace(place=place()) for row, place in rows))
            for bins, rows in zip(self._bins, self._rows, strict=True)
        )


def _in_the_fit(result: Result | GroupedResult, rows: Rows) -> Mask:
    """The rows that have every target, and are neither singletons nor of another group."""
    found: Mask = np.asarray(np.isfinite(rows.observed).all(axis=0))
    if isinstance(result, GroupedResult):
        return found
    for key, keys in zip(result.design.keys, rows.keys, strict=True):
        if key.name in result.group:
            value = members.as_key(result.group[key.name], key)
            found &= indexed([[value]])[1].find([keys]) == 0
    effects = result.absorbed.effects if result.absorbed else ()
    for (_, own), effect in zip(result.design.effects, effects, strict=True):
        found &= effect.rows[effect.index.find([rows.keys[at] for at in own])] > 0
    return found
