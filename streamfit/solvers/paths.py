"""Penalised least squares on a scatter matrix S, for a falling sequence of penalties.

Each minimises ½·bᵀS b - cᵀb + l₁·‖b‖₁ + ½·l₂·‖b‖².
"""

import warnings
from contextlib import suppress

import numpy as np

from streamfit.arithmetic import Floats

OPTIMAL = 1e-10  # the breach of the optimality conditions that a solution may have
_ROUGHLY_OPTIMAL = 1e-6  # the same along a path, which only errors of prediction are drawn from
_SWEEPS = 1000


def square_root(scatter: Floats) -> Floats:
    """R with RᵀR = S, right for each column however much their scales differ."""
    norms = np.sqrt(scatter.diagonal())
    unit = np.where(norms > 0, norms, 1)
    values, vectors = np.linalg.eigh(scatter / unit / unit[:, None])
    return np.asarray(
        np.sqrt(np.where(values > 1e-15 * len(values), values, 0))[:, None] * vectors.T * norms
    )


def ridge(scatter: Floats, penalties: Floats) -> Floats:
    """(penalties, terms). The last column of `scatter` is the target's."""
    root = square_root(scatter)
    left, values, right = np.linalg.svd(root[:, :-1], full_matrices=False)
    return np.asarray((values * (root[:, -1] @ left) / (values**2 + penalties[:, None])) @ right)


def elastic_net(scatter: Floats, l1: Floats, ratio: float) -> Floats:
    """The same by scikit-learn's coordinate descent, where l₁ is `ratio` of l₁ + l₂."""
    from sklearn.linear_model import enet_path

    root, gram, cross = square_root(scatter), scatter[:-1, :-1].copy(), scatter[:-1, -1].copy()
    x, y, alphas = np.asfortranarray(root[:, :-1]), root[:, -1].copy(), l1 / ratio / len(root)
    settings = {
        "precompute": gram,
        "Xy": cross,
        "check_input": False,
        "max_iter": _SWEEPS,
        "tol": 1e-10,
    }
    path: Floats = enet_path(x, y, l1_ratio=ratio, alphas=alphas, **settings)[1].T
    for at in np.flatnonzero(breach(scatter, path, l1[:, None], ratio) > _ROUGHLY_OPTIMAL):
        path[at] = polished(scatter, path[at], l1[at], ratio)
    return path


def breach(scatter: Floats, coef: Floats, l1: Floats | float, ratio: float) -> Floats:
    """The worst breach of the optimality conditions, relative to the columns' norms."""
    slope = scatter[-1, :-1] - coef @ scatter[:-1, :-1] - l1 * (1 / ratio - 1) * coef
    excess = np.where(coef != 0, abs(slope - l1 * np.sign(coef)), np.maximum(abs(slope) - l1, 0))
    norms = np.sqrt(scatter.diagonal())
    size = norms[:-1] * (norms[-1] + abs(coef) @ norms[:-1])[..., None]
    return np.asarray(
        np.divide(excess, size, out=np.zeros_like(excess), where=size > 0).max(axis=-1)
    )


def polished(scatter: Floats, coef: Floats, l1: float, ratio: float) -> Floats:
    """Descent creeps where columns are correlated, but once it has the signs the rest is linear.

    If it does not have them, least angle regression finds them.
    """
    from sklearn.linear_model import lars_path_gram

    gram, cross = scatter[:-1, :-1] + l1 * (1 / ratio - 1) * np.eye(len(coef)), scatter[:-1, -1]

    def best(*candidates: Floats) -> Floats:
        own = np.flatnonzero(signs := np.sign(candidates[-1]))
        norms, solved = np.sqrt(gram.diagonal()[own]), np.zeros(len(coef))
        unit = gram[np.ix_(own, own)] / norms / norms[:, None]
        solved[own] = np.linalg.lstsq(unit, (cross - l1 * signs)[own] / norms)[0] / norms
        return min(solved, *candidates, key=lambda b: float(breach(scatter, b, l1, ratio)))

    if breach(scatter, coef := best(coef), l1, ratio) > OPTIMAL:
        with suppress(ValueError, np.linalg.LinAlgError):
            settings = {"method": "lasso", "max_iter": 20 * len(coef), "return_path": False}
            # Its thresholds are absolute, so it gets a problem in which the penalty is 1.
            size = np.sqrt(gram.diagonal().max())
            found = lars_path_gram(cross / l1, gram / size**2, n_samples=1, alpha_min=1, **settings)
            coef = best(coef, found[2] * l1 / size**2)
    return coef


def quietly() -> "warnings.catch_warnings[None]":
    """scikit-learn warns when it stops early, which `breach` shows too."""
    return warnings.catch_warnings(action="ignore")
