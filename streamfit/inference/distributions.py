"""Tail areas of Student's t and Fisher's F. Statistics and degrees of freedom broadcast.

Importing scipy.special for these would add a fifth to the time of a multi-GB fit.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamfit.arithmetic import Floats

ENDLESS_DF = 10**17


@np.errstate(all="ignore")
def f_tail(statistic: ArrayLike, numerator_df: ArrayLike, denominator_df: ArrayLike) -> Floats:
    """P(F > statistic); NaN without degrees of freedom."""
    a, b = (np.where(np.greater(df, 0), df, np.nan) / 2 for df in (denominator_df, numerator_df))
    odds = np.asarray(np.multiply(statistic, b / a))
    x, y = 1 / (1 + odds), 1 / (1 + 1 / odds)
    front = np.exp(-a * np.log1p(odds) - b * np.log1p(1 / odds) - _log_betas(a, b))
    # The tail is the incomplete beta function Iₓ(a, b). Its fraction converges quickly on the
    # near side of the mean, and Iₓ(a, b) = 1 - Iᵧ(b, a) covers the far side.
    near = y > (b + 1) / (a + b + 2)
    sides = (np.where(near, *pair).ravel() for pair in ((a, b), (b, a), (x, y), (y, x)))
    part = front * _fraction(*sides).reshape(odds.shape)
    return np.asarray(np.where(near, part, 1 - part))


@np.errstate(over="ignore")
def t_tails(statistic: Floats, df: ArrayLike) -> Floats:
    """P(|T| > |statistic|)."""
    return np.asarray(f_tail(statistic**2, 1, df))


def chi_squared_tail(statistic: float, df: int) -> float:
    return float(f_tail(statistic / df, df, ENDLESS_DF))


@np.errstate(all="ignore")
def t_critical(level: float, df: ArrayLike) -> Floats:
    """The t with P(|T| ≤ t) = level, by Newton's method on log P(|T| > t) against log t."""
    distinct, places = np.unique(df, return_inverse=True)
    t = np.where(distinct > 0, 2.0, np.nan)
    going = np.flatnonzero(distinct > 0)
    while going.size:
        own, now = distinct[going].astype(float), t[going]
        tail = t_tails(now, own)
        log_density = -(own + 1) / 2 * np.log1p(now * now / own) - _log_betas(own / 2, 0.5)
        slope = 2 * now * np.exp(log_density) / np.sqrt(own) / tail
        step = np.minimum(np.log(tail / (1 - level)) / slope, 1.0)
        t[going] *= np.exp(step)
        going = going[abs(step) >= 1e-8]
    return t[places].reshape(np.shape(df))


def _fraction(a: Floats, b: Floats, x: Floats, y: Floats) -> Floats:
    """Iₓ(a, b) · B(a, b) / (xᵃ yᵇ), where y = 1 - x.

    This is the even part of the usual continued fraction, written in terms of
    λ = a·y - b·x so that nothing cancels when a is in the billions. Lentz's method sums it.
    """
    gap = a * y - b * x
    value = a * (gap + 1) / (a + 1)
    going = np.arange(len(x))
    forward = value.copy()
    backward = np.zeros_like(x)
    m = 0
    while going.size:
        m += 1
        span = a + 2 * m - 1
        numerator = (a + m - 1) * (a + b + m - 1) * m * (b - m) / span**2 * x * x
        denominator = m + m * (b - m) / span * x + (a + m) / (span + 2) * (gap + 1 + m * (1 + y))
        backward = 1 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        value[going] *= (change := forward * backward)
        if not (more := abs(change - 1) > 4e-15).all():
            state: tuple[Any, ...] = going, a, b, x, y, gap, forward, backward
            going, a, b, x, y, gap, forward, backward = (own[more] for own in state)
    return 1 / value


def _log_betas(a: ArrayLike, b: ArrayLike) -> Floats:
    distinct, places = np.unique(pairs := np.add(a, np.multiply(b, 1j)), return_inverse=True)
    values = [_log_beta(pair.real, pair.imag) for pair in distinct.tolist()]
    return np.array(values, float)[places].reshape(pairs.shape)


@lru_cache(maxsize=1 << 14)
def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if not large >= 100:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b) if a + b > 0 else math.nan

    # lgamma(large) - lgamma(large + small) would cancel, so subtract Stirling's series instead.
    def remainder(z: float) -> float:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z

    return (
        math.lgamma(small)
        + (small - (large - 0.5) * math.log1p(small / large))
        - small * math.log(large + small)
        + (remainder(large) - remainder(large + small))
    )
