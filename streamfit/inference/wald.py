"""Tests of linear restrictions on coefficients whose covariance is s²·F·M·Fᵀ.

F is the inverse Cholesky factor, so the meat M is in an orthonormal basis, and is the identity
for classical errors. Nothing here inverts the covariance, which may be far worse conditioned.
"""

import math

import numpy as np

from streamfit.arithmetic import Floats

_SINGULAR, _VANISHING = 1e-11, 1e-14


def wald(rows: Floats, gaps: Floats, meat: Floats | None, given: int = 0) -> float:
    """The F statistic for R·b = r, from `rows` = R·F and `gaps` = (R·b - r)/s.

    The first `given` restrictions are not tested. They are imposed, as in a type II test.
    """
    if len(rows) == given or not np.isfinite(gaps).all():
        return math.nan
    basis, triangle = np.linalg.qr(rows.T)
    scores = np.linalg.solve(triangle.T, gaps)
    if meat is None:
        return float(quadratic(scores[given:], None)) / (len(rows) - given)
    inner = basis.T @ meat @ basis
    imposed = quadratic(scores[:given], inner[:given, :given]) if given else 0
    return float(quadratic(scores, inner) - imposed) / (len(rows) - given)


@np.errstate(all="ignore")
def quadratic(scores: Floats, covariance: Floats | None) -> Floats:
    """zᵀC⁻¹z. NaN if C is singular, as it is with no more clusters than restrictions."""
    if covariance is None:
        return np.asarray(np.vecdot(scores, scores))
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
    total = (np.einsum("...i,...ij->...j", scores, vectors) ** 2 / values).sum(axis=-1)
    return np.where(values[..., 0] > _SINGULAR * values[..., -1], total, np.nan)


@np.errstate(all="ignore")
def inflation(factor: Floats, meat: Floats) -> Floats:
    """Each robust standard error over the classical one. NaN if its variance is not above 0."""
    variance = np.einsum("...ij,...ij->...i", factor @ meat, factor)
    ratio = variance / np.einsum("...ij,...ij->...i", factor, factor)
    floor = _VANISHING * abs(meat).max(axis=(-1, -2))[..., None]
    return np.where(ratio >= floor, np.sqrt(ratio), np.nan)


def correction(
    vcov: str, n: Floats | int, k: Floats | int, clusters: Floats | int | None
) -> Floats:
    """The small-sample factor of a meat. `clusters` is the fewest of any kind."""
    with np.errstate(all="ignore"):
        if clusters is not None:
            return np.asarray(np.divide(clusters, clusters - 1) * np.divide(n - 1, n - k))
        return np.asarray(np.divide(n, n - k) if vcov == "HC1" else np.ones(np.shape(n)))
