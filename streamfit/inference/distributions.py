"""Tail areas of Student's t and Fisher's F.

Importing scipy.special for these would add a fifth to the time of a multi-GB fit.
"""

import math
from functools import lru_cache

import numpy as np

from streamfit.arithmetic import Floats


def f_tail(statistic: Floats, numerator_df: float, denominator_df: float) -> Floats:
    """P(F > statistic)."""
    a, b = denominator_df / 2, numerator_df / 2
    with np.errstate(all="ignore"):
        odds = np.asarray(statistic * (b / a))
        x, y = 1 / (1 + odds), 1 / (1 + 1 / odds)
        front = np.exp(-a * np.log1p(odds) - b * np.log1p(1 / odds) - _log_beta(a, b))
    # The tail is the incomplete beta function Iₓ(a, b). Its fraction converges quickly on the
    # near side of the mean, and Iₓ(a, b) = 1 - Iᵧ(b, a) covers the far side.
    near, far = y > (b + 1) / (a + b + 2), y <= (b + 1) / (a + b + 2)
    tail = np.full(odds.shape, np.nan)
    tail[near] = front[near] * _fraction(a, b, x[near], y[near])
    tail[far] = 1 - front[far] * _fraction(b, a, y[far], x[far])
    return tail


def t_tails(statistic: Floats, df: float) -> Floats:
    """P(|T| > |statistic|)."""
    with np.errstate(over="ignore"):
        return f_tail(statistic**2, 1, df)


@lru_cache
def t_critical(level: float, df: float) -> float:
    """The t with P(|T| ≤ t) = level, by Newton's method on log P(|T| > t) against log t."""
    t = 2.0
    for _ in range(100):
        tail = float(t_tails(np.array(t), df))
        log_density = -(df + 1) / 2 * math.log1p(t * t / df) - _log_beta(df / 2, 0.5)
        slope = 2 * t * math.exp(log_density) / math.sqrt(df) / tail
        step = min(math.log(tail / (1 - level)) / slope, 1.0)
        t *= math.exp(step)
        if abs(step) < 1e-8:
            break
    return t


def _fraction(a: float, b: float, x: Floats, y: Floats) -> Floats:
    """Iₓ(a, b) · B(a, b) / (xᵃ yᵇ), where y = 1 - x.

    This is the even part of the usual continued fraction, written in terms of
    λ = a·y - b·x so that nothing cancels when a is in the billions. Lentz's method sums it.
    """
    gap = a * y - b * x
    value = a * (gap + 1) / (a + 1)
    forward, backward, change = value, np.zeros_like(x), np.zeros_like(x)
    m = 0
    while (abs(change - 1) > 4e-15).any():
        m += 1
        span = a + 2 * m - 1
        numerator = (a + m - 1) * (a + b + m - 1) * m * (b - m) / span**2 * x * x
        denominator = m + m * (b - m) / span * x + (a + m) / (span + 2) * (gap + 1 + m * (1 + y))
        backward = 1 / (denominator + numerator * backward)
        forward = denominator + numerator / forward
        change = forward * backward
        value = value * change
    return 1 / value


def _log_beta(a: float, b: float) -> float:
    small, large = sorted((a, b))
    if large < 100:
        return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)

    # lgamma(large) - lgamma(large + small) would cancel, so subtract Stirling's series instead.
    def remainder(z: float) -> float:
        return (1 / 12 - (1 / 360 - 1 / (1260 * z * z)) / (z * z)) / z

    return (
        math.lgamma(small)
        + (small - (large - 0.5) * math.log1p(small / large))
        - small * math.log(large + small)
        + (remainder(large) - remainder(large + small))
    )
