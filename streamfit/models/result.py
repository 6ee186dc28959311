"""A fitted model as plain data."""

import math
from typing import Any, NamedTuple

from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.terms import Design
from streamfit.files import File
from streamfit.inference.goodness import Goodness
from streamfit.options import ModelOptions


class Alias(NamedTuple):
    """A term that was left out, because it equals Σ times · term over earlier terms."""

    term: str
    equals: dict[str, float]


class Equation(NamedTuple):
    """The result for one target. Aliased terms have NaN."""

    target: str
    coef: Floats
    std_error: Floats
    goodness: Goodness
    digits: int


class Geometry(NamedTuple):
    """What the targets share. For the kept terms (XᵀWX)⁻¹ = F Fᵀ with F = 2^-exponent · factor."""

    kept: Mask
    factor: Floats
    exponent: Array
    aliased: list[Alias]
    condition_number: float


class Provenance(NamedTuple):
    files: list[File]
    notes: list[str]
    passes: int


class Result(NamedTuple):
    options: ModelOptions
    design: Design
    sums: Sums
    geometry: Geometry
    equations: list[Equation]
    provenance: Provenance

    @property
    def rank(self) -> int:
        return len(self.geometry.factor)

    @property
    def df_resid(self) -> int:
        return self.sums.tally.n - self.rank


def defined(value: Any) -> Any:
    """Nested data with None for NaN and infinity, as strict JSON needs."""
    if isinstance(value, dict):
        return {key: defined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [defined(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
