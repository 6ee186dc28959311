"""The regression of many columns on the dummies of some effects, from sums alone.

The effect with the most levels is eliminated exactly. Conjugate gradients solve for the others,
on all the columns at once, with the diagonal of their Schur complement as the preconditioner.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, permutations
from typing import Any

import numpy as np

from streamfit.arithmetic import Array, Floats

TOLERANCE = 1e-12  # of the residual, relative to what the effects explain
MOST_STEPS = 50_000
_NESTED = 1e-11  # a level with this little of its weight left lies within the largest effect


class UnconvergedError(Exception):
    pass


def solve(
    cells: Sequence[Array], weights: Floats, sums: Sequence[Floats]
) -> tuple[list[Floats], list[Floats]]:
    """For each effect, its coefficients as (levels, columns), and its part of a null vector.

    `cells` has each effect's level in the occupied combinations, which have these `weights`.
    `sums` has for each effect (1 + columns, levels): the weights, then the columns' weighted sums.
    """
    order = sorted(range(len(sums)), key=lambda at: -sums[at].shape[1])
    largest, others = order[0], order[1:]
    own = sums[largest][0][:, None]
    means = sums[largest][1:].T / own
    if not others:
        return [means], [np.zeros(len(own))]

    from scipy import sparse

    *starts, size = accumulate((sums[at].shape[1] for at in others), initial=0)
    placed = [cells[at] + start for at, start in zip(others, starts, strict=True)]

    def pairs(rows: Array, columns: Array, height: int) -> Any:
        return sparse.csr_array((weights, (rows, columns)), (height, size))

    cross = sum(
        (pairs(cells[largest], c, len(own)) for c in placed[1:]),
        pairs(cells[largest], placed[0], len(own)),
    )
    rest = np.hstack([sums[at] for at in others]).T
    inner = sum(
        (pairs(a, b, size) for a, b in permutations(placed, 2)),
        sparse.diags_array(rest[:, 0]).tocsr(),
    )

    def schur(vectors: Floats) -> Floats:
        return np.asarray(inner @ vectors - cross.T @ (cross @ vectors / own))

    diagonal = rest[:, :1] - cross.power(2).T @ (1 / own)
    inverse = np.where(diagonal > _NESTED * rest[:, :1], 1 / np.maximum(diagonal, 1e-300), 0)
    # What the data do not determine of an arbitrary vector is a null vector.
    probe = np.sin(np.arange(1.0, size + 1) ** 2)[:, None]
    right = np.hstack([rest[:, 1:] - cross.T @ means, schur(probe)])
    explained = (rest[:, 1:] ** 2 / rest[:, :1]).sum(axis=0) + (own * means**2).sum(axis=0)
    found = _conjugate_gradients(schur, inverse, right, np.append(explained, rest[:, 0].sum()))
    found[:, -1:] -= probe
    first = np.hstack([means, np.zeros_like(own)]) - cross @ found / own
    parts = dict(zip(order, [first, *np.split(found, starts[1:])], strict=True))
    return [parts[at][:, :-1] for at in sorted(parts)], [parts[at][:, -1] for at in sorted(parts)]


def _conjugate_gradients(
    apply: Callable[[Floats], Floats], inverse: Floats, right: Floats, scale: Floats
) -> Floats:
    """A column stops once it has converged: the system is singular, and it would then drift."""
    solution, going = np.zeros_like(right), np.arange(right.shape[1])
    residual, direction, size = right, np.zeros_like(right), np.ones(len(going))
    for _ in range(MOST_STEPS):
        step = inverse * residual
        before, size = size, np.einsum("ij,ij->j", residual, step)
        direction = step + direction * (size / before)
        if not (more := size > TOLERANCE**2 * scale[going]).all():
            going = going[more]
            size = size[more]
            residual = residual[:, more]
            direction = direction[:, more]
        if not going.size:
            return solution
        image = apply(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        if not (curvature > 0).all():
            break
        solution[:, going] += direction * (size / curvature)
        residual = residual - image * (size / curvature)
    raise UnconvergedError
