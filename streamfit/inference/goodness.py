"""How well a least-squares model fits."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from streamfit.arithmetic import Floats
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


@np.errstate(all="ignore")
def statistics(
    rss: Any, explained: Any, power: Any, n: Any, rank: Any, baseline: int, log_weights: Any
) -> Floats:
    """The fields of `Goodness` on a last axis, for any number of models at once.

    The sums of squares are in units of 4^power. `explained` is what the model gains on one with
    only `baseline` of its coefficients: the intercept, the absorbed effects, or none.

    The likelihood is that of independent normal errors of variance σ²/w at σ² = RSS/n, and the
    information criteria count the coefficients only, as statsmodels does.
    """
    df_model, df = rank - baseline, np.where(n > rank, n - rank, np.nan)
    explained = np.where(df_model > 0, explained, 0.0)
    f = np.where(rss > 0, explained / df_model / (rss / df), np.nan)
    log_variance = np.log(np.where(rss > 0, rss, np.nan) / n) + 2 * power * math.log(2)
    log_likelihood = (log_weights - n * (math.log(2 * math.pi) + log_variance + 1)) / 2
    fields = (
        np.where(np.isinf(explained), 1, explained / (explained + rss)),
        1 - rss / (explained + rss) * (n - baseline) / df,
        np.ldexp(np.sqrt(rss / df), power),
        f,
        f_tail(np.where(f >= 0, f, np.nan), df_model, df),
        log_likelihood,
        2 * rank - 2 * log_likelihood,
        np.log(n) * rank - 2 * log_likelihood,
    )
    return np.stack(np.broadcast_arrays(*fields), axis=-1)


def goodness(
    rss: Fraction, explained: Fraction, n: int, rank: int, baseline: int, log_weights: float
) -> Goodness:
    """Of one model. Its sums of squares come as fractions, so that none overflows."""
    power = _split(rss or explained)[1] // 2
    scaled = (np.float64(nearest_float(own / Fraction(4) ** power)) for own in (rss, explained))
    found = statistics(next(scaled), next(scaled), power, float(n), rank, baseline, log_weights)
    return Goodness(*found.tolist())


def root(square: Fraction) -> float:
    """The square root, also of a number that float64 cannot hold."""
    mantissa, exponent = _split(square)
    return nearest_float(Fraction(math.sqrt(mantissa)) * Fraction(2) ** (exponent // 2))


def _split(value: Fraction) -> tuple[float, int]:
    """(m, e) with value = m·2ᵉ, where e is even and m is near 1."""
    exponent = (value.numerator.bit_length() - value.denominator.bit_length()) // 2 * 2
    return float(value / Fraction(2) ** exponent), exponent
