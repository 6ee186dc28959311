"""A fitted model as plain data."""

import math
from typing import Any, NamedTuple

from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.inference.goodness import Goodness
from streamfit.models.origins import Origin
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


class Ledger(NamedTuple):
    """What is kept of the rows. `merge`, `update` and `refit` need nothing else."""

    design: Design  # of the sums; a model that was refitted may use only some of them
    sums: Sums
    origins: tuple[Origin, ...] = ()
    removed: tuple[Origin, ...] = ()


class Result(NamedTuple):
    options: ModelOptions
    design: Design
    tally: Tally
    geometry: Geometry
    equations: list[Equation]
    notes: list[str]
    passes: int

    @property
    def rank(self) -> int:
        return len(self.geometry.factor)

    @property
    def digits(self) -> int:
        return min(equation.digits for equation in self.equations)

    @property
    def df_resid(self) -> int:
        return self.tally.n - self.rank


class Fitted(NamedTuple):
    """A model, as a `.sfit` file holds it."""

    result: Result
    ledger: Ledger


def defined(value: Any) -> Any:
    """Nested data with None for NaN and infinity, as strict JSON needs."""
    if isinstance(value, dict):
        return {key: defined(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [defined(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
