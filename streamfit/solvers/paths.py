"""Penalised least squares on a scatter matrix S, for a falling sequence of penalties.

Each minimises ½·bᵀS b - cᵀb + l₁·‖b‖₁ + ½·l₂·‖b‖².
"""

import warnings

import numpy as np

from streamfit.arithmetic import Floats

OPTIMAL = 1e-10  # the breach of the optimality conditions that a solution may have
_ROUGHLY_OPTIMAL = 1e-8  # the same along a path, which only errors of prediction are drawn from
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

    root = square_root(scatter)
    gram = scatter[:-1, :-1].copy()
    cross = scatter[:-1, -1].copy()
    x = np.asfortranarray(root[:, :-1])
    y = root[:, -1].copy()
    alphas = l1 / ratio / len(root)
    settings = {
        "precompute": gram,
        "Xy": cross,
        "check_input": False,
        "max_iter": _SWEEPS,
        "tol": 1e-10,
    }
    path: Floats = enet_path(x, y, l1_ratio=ratio, alphas=alphas, **settings)[1].T
    doubtful = breach(scatter, path, l1[:, None], ratio) > _ROUGHLY_OPTIMAL
    for at in np.flatnonzero(doubtful):  # the last solution is nearer than descent has come
        path[at] = polished(scatter, path[at - (at > 0 and doubtful[at - 1])], l1[at], ratio)
    return path


def breach(scatter: Floats, coef: Floats, l1: Floats | float, ratio: float) -> Floats:
    """The worst breach of the optimality conditions, relative to the columns' norms."""
    slope = scatter[-1, :-1] - coef @ scatter[:-1, :-1] - l1 * (1 / ratio - 1) * coef
    excess = np.where(coef != 0, abs(slope - l1 * np.sign(coef)), np.maximum(abs(slope) - l1, 0))
    norms = np.sqrt(scatter.diagonal())
    # Large estimates that cancel are allowed their rounding, and no more.
    size = norms[:-1] * (norms[-1] + 1e-5 * abs(coef) @ norms[:-1])[..., None]
    return np.asarray(
        np.divide(excess, size, out=np.zeros_like(excess), where=size > 0).max(axis=-1)
    )


def polished(scatter: Floats, coef: Floats, l1: float, ratio: float) -> Floats:
    """Descent creeps where columns are correlated, but for given signs the problem is linear.

    Each step solves that, and goes as far as the signs hold. At its solution, the term that most
    breaches the optimality conditions joins. No step raises the objective.
    """
    gram = scatter[:-1, :-1] + l1 * (1 / ratio - 1) * np.eye(len(coef))
    norms = np.where(gram.diagonal() > 0, np.sqrt(gram.diagonal()), 1)
    unit, cross, limits = gram / norms / norms[:, None], scatter[:-1, -1] / norms, l1 / norms
    scaled, signs = coef * norms, np.sign(coef)
    for _ in range(10 * len(coef) + 50):
        own = np.flatnonzero(signs)
        slope = (cross - unit @ scaled - limits * signs)[own]
        # Along a dependency, the slight ridge makes a long step, which ends where a term is 0.
        step = np.linalg.solve(unit[np.ix_(own, own)] + 1e-15 * len(own) * np.eye(len(own)), slope)
        reach = np.append(np.where(step * signs[own] < 0, -scaled[own] / step, np.inf), 1)
        scaled[own] += reach.min() * step
        if (first := reach.argmin()) < len(own):
            scaled[own[first]] = signs[own[first]] = 0
            continue
        if breach(scatter, scaled / norms, l1, ratio) <= OPTIMAL / 1000:
            break
        slope = cross - unit @ scaled
        excess = (abs(slope) - limits) * (signs == 0)
        if excess.max() <= 0 and breach(scatter, scaled / norms, l1, ratio) <= OPTIMAL:
            break
        signs[excess.argmax()] += np.sign(slope[excess.argmax()]) * (excess.max() > 0)
    return np.asarray(scaled / norms)


def quietly() -> "warnings.catch_warnings[None]":
    """scikit-learn warns when it stops early, which `breach` shows too."""
    return warnings.catch_warnings(action="ignore")
