"""The regressors of a later pass, in the orthonormal basis that the first pass found."""

from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.terms import Design
from streamfit.models.linear import System
from streamfit.models.result import Geometry

_MILD_CONDITION = 30


class Basis(NamedTuple):
    """q = rotationᵀ·u, where u is some rows of the matrix of centred columns."""

    regressors: Array
    rotation: Floats
    late: bool  # whether sums may be made of u and rotated afterwards, at no cost in digits

    def working(self, matrix: Floats, scratch: Scratch) -> Floats:
        """u or q."""
        first, last = self.regressors[[0, -1]]
        u = (
            matrix[first : last + 1]
            if last - first < len(self.regressors)
            else matrix[self.regressors]
        )
        return u if self.late else np.matmul(self.rotation.T, u, out=scratch.matrix("q", *u.shape))

    @property
    def rest(self) -> Floats:
        """The rotation that is still due after `working`."""
        return self.rotation if self.late else np.eye(len(self.rotation))


def centre(system: System, design: Design) -> tuple[Floats, Floats]:
    """Each column's mean as a float, and its rounding error. Both are 0 without an intercept."""
    if not design.intercept:
        return np.zeros(len(system.names)), np.zeros(len(system.names))
    sums = system.gram[0].scaled(system.exponent - system.exponent[0])
    weight = system.gram[0, :1]
    mean = sums.floats() / weight.floats()
    rest = (sums - weight * Exact.of(mean)).floats() / weight.floats()
    mean[0] = rest[0] = 0
    return mean, rest


def basis_of(design: Design, geometry: Geometry, regressors: Array, offset: Floats) -> Basis:
    """`offset` is each column's mean once it is centred."""
    rotation = np.ldexp(geometry.factor, -geometry.exponent[:, None])
    if design.intercept:
        rotation[0, 1:] = -offset[regressors[1:]] @ rotation[1:, 1:]
    centred = design.intercept or bool(design.effects)
    inflated = geometry.vif is None or (geometry.vif > _MILD_CONDITION**2).any()
    mild = not inflated if centred else geometry.condition_number < _MILD_CONDITION
    return Basis(regressors, rotation, bool(mild and abs(geometry.exponent).max() < 200))
