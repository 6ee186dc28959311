"""How well a least-squares model fits. Sums of squares come as fractions, so none overflows."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamfit.inference.distributions import f_tail
from streamfit.solvers.least_squares import nearest_float


class Goodness(NamedTuple):
    """NaN stands for undefined."""

    r_squared: float
    adj_r_squared: float
    residual_sd: float
    f_statistic: float
    f_p_value: float
    log_likelihood: float
    aic: float
    bic: float


def goodness(
    rss: Fraction, tss: Fraction, n: int, rank: int, intercept: bool, log_weights: float
) -> Goodness:
    """`tss` is about the mean if there is an intercept, and about zero if not.

    The likelihood is that of independent normal errors of variance σ²/w at σ² = RSS/n, and the
    information criteria count the coefficients only, as statsmodels does.
    """
    df_model, df = rank - intercept, n - rank
    explained = max(tss - rss, Fraction(0)) if df_model else Fraction(0)
    f = nearest_float(explained / df_model / (rss / df)) if df_model and df and rss else math.nan
    log_likelihood = math.nan
    if rss:
        mantissa, exponent = _split(rss / n)
        log_variance = math.log(mantissa) + exponent * math.log(2)
        log_likelihood = (log_weights - n * (math.log(2 * math.pi) + log_variance + 1)) / 2
    return Goodness(
        r_squared=float(explained / tss) if tss else math.nan,
        adj_r_squared=float(1 - rss / df / (tss / (n - intercept))) if tss and df else math.nan,
        residual_sd=root(rss / df) if df else math.nan,
        f_statistic=f,
        f_p_value=math.nan if math.isnan(f) else float(f_tail(np.array(f), df_model, df)),
        log_likelihood=log_likelihood,
        aic=2 * rank - 2 * log_likelihood,
        bic=math.log(n) * rank - 2 * log_likelihood,
    )


def root(square: Fraction) -> float:
    """The square root, also of a number that float64 cannot hold."""
    mantissa, exponent = _split(square)
    return nearest_float(Fraction(math.sqrt(mantissa)) * Fraction(2) ** (exponent // 2))


def _split(value: Fraction) -> tuple[float, int]:
    """(m, e) with value = m·2ᵉ, where e is even and m is near 1."""
    exponent = (value.numerator.bit_length() - value.denominator.bit_length()) // 2 * 2
    return float(value / Fraction(2) ** exponent), exponent
