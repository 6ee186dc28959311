"""How many digits of a solution survive the rounding errors in its sums."""

from typing import Any

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.solvers.spectrum import top_eigenvalue

MOST_DIGITS = 15


@np.errstate(all="ignore")
def correct_digits(
    coef: Floats,
    factor: Floats,
    rss: Any,
    df: Any,
    noise: Floats,
    target_noise: Any,
    mean_noise: Any,
) -> Array:
    """A cautious count, for the worst coefficient and standard error of one target.

    Entry (i, j) of the sums has an independent error of about √(noiseᵢ·noiseⱼ). With G⁻¹ = F Fᵀ
    and v = (b, -1), the error of bₖ is (G⁻¹eₖ)ᵀ·δG·v. `mean_noise` is the relative noise of the
    column of ones, which reaches every direction in proportion to its length.

    Every argument may have a leading axis of models.
    """
    if not (noise.any() or np.any(target_noise)):
        return np.full(np.shape(rss), MOST_DIGITS)
    rss, df, target_noise, mean_noise = (
        np.asarray(own)[..., None] for own in (rss, df, target_noise, mean_noise)
    )
    variance = np.einsum("...ij,...ij->...i", factor, factor)
    # ‖√noise · G⁻¹eₖ‖² / G⁻¹ₖₖ for each k; for a large model, a bound on them all.
    if coef.ndim > 1 or len(coef) <= 500:
        along = (
            np.einsum("...i,...ij->...j", noise, (factor @ factor.swapaxes(-1, -2)) ** 2) / variance
        )
    else:
        weighted = np.sqrt(noise)[:, None] * factor
        along = top_eigenvalue(lambda v: weighted.T @ (weighted @ v), len(coef))
    residual = (noise * coef**2).sum(axis=-1, keepdims=True) + target_noise + mean_noise * rss
    error = np.sqrt((along + mean_noise) * variance * residual)
    size = np.maximum(abs(coef), np.sqrt(variance * rss / np.maximum(df, 1)))
    errors = np.fmax(np.fmax(error / size, along), np.where(df > 0, residual / rss, 0))
    worst = np.fmax.reduce(errors, axis=-1, initial=0)
    return np.asarray(np.clip(-np.log10(worst + 2.0**-53), 0, MOST_DIGITS).astype(int))
