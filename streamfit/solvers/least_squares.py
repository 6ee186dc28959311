"""The normal equations G b = g, solved to the last bit by iterative refinement."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import Exact

# An error this far below every float64 can leave the rounding open only at a tie or a zero.
_VANISHING = -1140


class Solution(NamedTuple):
    coef: Floats  # (terms, targets); NaN where float64 cannot hold the value
    rss: Array  # (targets,) of Fraction, in the units of the system


def solve(gram: Exact, cross: Exact, squares: Exact, factor: Floats, exponent: Array) -> Solution:
    """b · 2^exponent, correctly rounded, and the residual sum of squares yᵀy - gᵀb.

    `cross` is g = Xᵀy, `squares` is yᵀy, and G⁻¹ ≈ factor · factorᵀ. The residual g - G b is
    kept exactly, and each step corrects b by as many digits as the factor is good for.
    """
    reach = 4 * np.linalg.norm(factor, axis=1, keepdims=True)
    deepest = _VANISHING - np.maximum(exponent, 0).max(axis=0) - np.frexp(reach.max())[1]
    coef, residual = Exact.zeros(*cross.shape), cross
    while True:
        scale = residual.exponents().max(axis=0)
        finished = scale < deepest
        scale = np.maximum(scale, deepest)
        rotated = factor.T @ residual.floats(-scale)
        distance = np.linalg.norm(rotated, axis=0)  # ‖X(b - solution)‖ / 2^scale

        error = reach * distance
        if (finished | (error <= 2.0**-50 * abs(coef.floats(-scale))).all(axis=0)).all():
            margin = Exact.of(error, scale)
            lower, upper = (_rounded(end, exponent) for end in (coef - margin, coef + margin))
            rss = (squares - (coef * (cross + residual)).sum(axis=0)).fractions()
            resolved = rss > Exact.of(distance**2, 2 * scale + 64).fractions()
            if (finished | ((lower == upper).all(axis=0) & resolved)).all():
                even = np.where(lower.view(np.int64) & 1, upper, lower)
                zero = (np.sign(lower) != np.sign(upper)) | (error >= abs(coef.floats(-scale)))
                lost = np.isinf(even) | (~zero & (abs(even) < 2.0**-1022) & (exponent < -900))
                return Solution(np.where(lost, np.nan, np.where(zero, 0.0, even)), rss * resolved)

        step = Exact.of(factor @ rotated * ~finished, scale)
        coef, residual = coef + step, residual - gram @ step


def _rounded(values: Exact, exponent: Array) -> Floats:
    return np.asarray(np.vectorize(nearest_float)(values.scaled(exponent).fractions()))


def nearest_float(value: Fraction) -> float:
    """The nearest float64, or an infinity."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
