"""How many digits of a solution survive the rounding errors in its sums."""

import math

import numpy as np

from streamfit.arithmetic import Floats
from streamfit.solvers.spectrum import top_eigenvalue

MOST_DIGITS = 15


def correct_digits(
    coef: Floats,
    factor: Floats,
    rss: float,
    df: int,
    noise: Floats,
    target_noise: float,
    mean_noise: float,
) -> int:
    """A cautious count, for the worst coefficient and standard error of one target.

    Entry (i, j) of the sums has an independent error of about √(noiseᵢ·noiseⱼ). With G⁻¹ = F Fᵀ
    and v = (b, -1), the error of bₖ is (G⁻¹eₖ)ᵀ·δG·v. `mean_noise` is the relative noise of the
    column of ones, which reaches every direction in proportion to its length.
    """
    if not (noise.any() or target_noise):
        return MOST_DIGITS
    variance = np.einsum("ij,ij->i", factor, factor)
    # ‖√noise · G⁻¹eₖ‖² / G⁻¹ₖₖ for each k; for a large model, a bound on them all.
    if len(coef) <= 500:
        along = noise @ (factor @ factor.T) ** 2 / variance
    else:
        weighted = np.sqrt(noise)[:, None] * factor
        along = top_eigenvalue(lambda v: weighted.T @ (weighted @ v), len(coef))
    residual = noise @ coef**2 + target_noise + mean_noise * rss
    error = np.sqrt((along + mean_noise) * variance * residual)
    size = np.maximum(abs(coef), np.sqrt(variance * rss / max(df, 1)))
    with np.errstate(all="ignore"):
        worst = np.nanmax([*(error / size), np.max(along), residual / rss if residual else 0, 0])
    return int(min(max(-math.log10(worst + 2.0**-53), 0), MOST_DIGITS))
