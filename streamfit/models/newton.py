"""Iteratively reweighted least squares, as Newton's method on the deviance.

Each step is solved in the orthonormal basis of the first pass, so the Hessian is as well
conditioned as the weights allow.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Floats
from streamfit.arithmetic.blas import gram_of
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block
from streamfit.design.families import FAMILIES
from streamfit.models.basis import Basis
from streamfit.models.rows import Columns
from streamfit.sources.base import Batch

CONVERGED = 2e-7  # a bound on what the next step would move any row's linear predictor
_STALLED = 1e-5  # the same, once rounding stops the steps from shrinking
_HARMLESS = 1e3  # condition number of the weighted regressors, in the working basis
_SPENT = 1e-100  # the curvature of a row that no longer counts
_ONE_SIDED = 1e-6  # of a step's largest move, the most that a separating step moves a row wrongly


@dataclass(frozen=True)
class Slopes:
    """The deviance and its derivatives at one point, over some rows, in the working basis."""

    deviance: float
    score: Floats
    hessian: Floats
    pearson: float  # Σ w·score², which is Pearson's χ² for the gamma family
    moves: Floats  # the most that the last step moved a row: towards its limit, and in a wrong way
    ranges: Floats  # the largest size of each regressor
    null: Floats  # the deviance, score and curvature of the model with only an intercept
    saturated: float  # the log-likelihood of a perfect fit

    def __add__(self, other: Slopes) -> Slopes:
        return Slopes(
            self.deviance + other.deviance,
            self.score + other.score,
            self.hessian + other.hessian,
            self.pearson + other.pearson,
            np.maximum(self.moves, other.moves),
            np.maximum(self.ranges, other.ranges),
            self.null + other.null,
            self.saturated + other.saturated,
        )


class Point(NamedTuple):
    """Where to evaluate, and what else to work out."""

    coef: Floats  # of the regressors, which are centred
    step: Floats | None  # that led here, if it may be one that separates the rows
    saturated: bool
    ranges: bool
    null: float | None  # the intercept of the null model


class Evaluator:
    """The accumulator of one iteration."""

    def __init__(
        self, columns: Columns, basis: Basis, point: Point, scratch: Scratch, seed: int
    ) -> None:
        self._columns, self._basis, self._point, self._scratch = columns, basis, point, scratch
        self._family, size = FAMILIES[columns.design.family], len(point.coef)
        self._coef, self._step = np.zeros((2, columns.width))
        self._coef[basis.regressors] = point.coef
        self._step[basis.regressors] = 0 if point.step is None else point.step
        self._total = Slopes(
            0.0,
            np.zeros(size),
            np.zeros((size, size)),
            0.0,
            np.zeros(2),
            np.zeros(size),
            np.zeros(3),
            0.0,
        )

    def add(self, batch: Batch) -> None:
        for rows, _ in self._columns.blocks(batch):
            self.take(rows)

    @np.errstate(all="ignore")
    def take(self, rows: Block) -> None:
        if not rows.rows:
            return
        matrix = self._columns.shifted(rows)
        point = self._point
        family = self._family
        x = self._basis.working(matrix, self._scratch)
        y = matrix[-1]
        weight = rows.weight()
        offset = self._columns.offset(rows)
        deviance, score, curvature = family.local(y, self._coef @ matrix + offset)
        moves = np.zeros(2)
        ranges = np.zeros(len(x))
        null = np.zeros(3)
        saturated = 0.0

        def total(values: Floats) -> float:
            return float(values.sum() if weight is None else values @ weight)

        if point.step is not None:
            move, pull = self._step @ matrix, family.pull(y)
            moves[:] = (move * pull).max(), np.where(pull == 0, abs(move), -move * pull).max()
        if point.saturated:
            saturated = total(family.saturated(y) + family.ways(y, rows.weights))
        if point.ranges:  # of the rows that still count
            own = x if curvature.min() > _SPENT else x * (curvature > _SPENT)
            ranges = np.maximum(own.max(axis=1), -own.min(axis=1))
        if point.null is not None:
            null[:] = list(map(total, family.local(y, np.full(rows.rows, point.null) + offset)))
        pearson = total(score**2) if family.dispersed else 0.0
        gradient = x @ (score if weight is None else score * weight)
        x *= np.sqrt(curvature if weight is None else curvature * weight)
        self._total += Slopes(
            total(deviance), gradient, gram_of(x), pearson, moves, ranges, null, saturated
        )

    def total(self) -> Slopes:
        return self._total


class Outcome(NamedTuple):
    verdict: str  # "converged", "separated" or "unfinished"
    coef: Floats  # of the regressors
    step: Floats  # the last one, in the same terms
    deviance: float
    pearson: float
    saturated: float
    null: float  # the null model's intercept
    null_deviance: float
    inverse: Floats  # from the first pass's basis to one in which the Hessian is the identity


@np.errstate(all="ignore")
def minimise(
    evaluate: Callable[[Basis, Point], Slopes],
    basis: Basis,
    penalties: Floats,
    start: Floats,
    null: float | None,
    most: int,
    precision: float = CONVERGED,
) -> Outcome:
    """Of deviance + bᵀ·penalties·b over the regressors' coefficients, in so many evaluations.

    `null` is a guess at the null model's intercept, or None if the model has none.
    """
    nulls, change = _Null(null or 0.0, free=null is not None), np.eye(len(start))
    coef, step, inverse = start, np.zeros_like(start), change
    best, bound, saturated, ranges, wrongness = np.inf, np.inf, None, None, [np.inf] * 2
    verdict = "unfinished"
    for _ in range(most):
        suspect, trial = 0.1 < bound < np.inf and not penalties.any(), coef + step
        point = Point(
            trial, step if suspect else None, saturated is None, ranges is None, nulls.wanted()
        )
        slopes = evaluate(basis, point)
        nulls.update(slopes.null)
        objective = slopes.deviance + float(trial @ penalties @ trial)
        if saturated is None:
            saturated = slopes.saturated
            if not objective <= slopes.null[0] * (1 + 1e-9):  # the start is worse than none
                coef = np.eye(len(start))[0] * (null or 0.0)
                continue
        elif not objective <= best + 1e-11 * abs(best):
            step = step / (2 if objective < 2 * best else 8)
            continue
        coef = trial
        best = objective
        ranges = slopes.ranges if ranges is None else ranges

        if suspect and slopes.moves[0] > 0.1:
            # A far outlier also moves nearly alone, but no more so with each step.
            wrongness = [*wrongness[-2:], slopes.moves[1] / slopes.moves[0]]
            if wrongness[-1] < 1e-14 or all(
                1.5 * b < a < _ONE_SIDED for a, b in pairwise(wrongness)
            ):
                verdict = "separated"
                break
        rest, rotation = basis.rest, basis.rotation
        try:
            root = np.linalg.cholesky(
                rest.T @ slopes.hessian @ rest + rotation.T @ penalties @ rotation
            ).T
        except np.linalg.LinAlgError:
            verdict = "separated" if suspect else verdict
            break
        inverse = np.linalg.inv(root)
        pull = (slopes.score @ rest - coef @ penalties @ rotation) @ inverse
        step = rotation @ (inverse @ pull)
        before, bound = bound, float(abs(rest @ (inverse @ pull)) @ ranges)
        if np.linalg.norm(root) * np.linalg.norm(inverse) > _HARMLESS * len(root):
            # The weights are so uneven that the Hessian loses digits, so it gets its own basis.
            basis = Basis(basis.regressors, rotation @ inverse, late=False)
            change = change @ inverse
            inverse, ranges = np.eye(len(root)), None
        elif nulls.wanted() is None and (bound < precision or before / 2 < bound < _STALLED):
            coef, verdict = coef + step, "converged"
            break
        elif bound > before / 2:  # some rows may have ceased to count
            ranges = None
    # The last step is too short to need a pass. To second order, it gains this.
    gain = (
        float(pull @ pull + coef @ penalties @ coef - trial @ penalties @ trial)
        if verdict == "converged"
        else 0
    )
    found = max(slopes.deviance - gain, 0.0), slopes.pearson, saturated or 0.0
    return Outcome(verdict, coef, step, *found, nulls.intercept, nulls.deviance, change @ inverse)


class _Null:
    """The model with only an intercept, and any offset. It is fitted along in the same passes."""

    def __init__(self, intercept: float, *, free: bool) -> None:
        self.intercept, self.deviance, self._free, self._done = intercept, np.nan, free, False

    def wanted(self) -> float | None:
        return None if self._done else self.intercept

    def update(self, slopes: Floats) -> None:
        if not self._done:
            deviance, score, curvature = slopes
            step = float(np.clip(score / curvature, -2, 2)) if self._free else 0.0
            self.intercept = self.intercept + step
            self.deviance = float(deviance - score * step)
            self._done = not abs(step) > 1e-4
