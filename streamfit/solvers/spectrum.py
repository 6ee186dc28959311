"""The condition number of a design, from its Gram matrix and that matrix's inverse factor."""

import math
from collections.abc import Callable

import numpy as np

from streamfit.arithmetic import Floats

_WHOLE_SPECTRUM = 400
_KRYLOV_STEPS = 40


def condition_number(gram: Floats, factor: Floats) -> float:
    """σ_max / σ_min of X with unit-norm columns, given G = XᵀX and G⁻¹ = factor · factorᵀ."""
    norms = np.sqrt(gram.diagonal())[:, None]
    largest = top_eigenvalue(lambda v: gram @ (v / norms) / norms, len(gram))
    inverse = top_eigenvalue(lambda v: norms * (factor @ (factor.T @ (norms * v))), len(gram))
    return max(math.sqrt(largest * inverse), 1.0)


def top_eigenvalue(apply: Callable[[Floats], Floats], size: int) -> float:
    """Of a symmetric operator. For a large one, Lanczos gives a few digits from below."""
    if size <= _WHOLE_SPECTRUM:
        return float(np.linalg.eigvalsh(apply(np.eye(size)))[-1])
    basis = np.linalg.qr(np.sin(np.arange(1.0, size + 1))[:, None])[0]
    images = apply(basis)
    for _ in range(_KRYLOV_STEPS):
        fresh = np.linalg.qr(np.hstack([basis, images[:, -1:]]))[0][:, -1:]
        basis = np.hstack([basis, fresh])
        images = np.hstack([images, apply(fresh)])
    return float(np.linalg.eigvalsh(basis.T @ images)[-1])
