"""A fitted model as plain data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamfit.accumulators.folds import FoldSums
from streamfit.accumulators.gram import Sums
from streamfit.accumulators.grouped import GroupSums
from streamfit.accumulators.indexing import Index
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.inference.distributions import ENDLESS_DF
from streamfit.inference.goodness import Goodness
from streamfit.inference.rounding import MOST_DIGITS
from streamfit.models.origins import Origin
from streamfit.options import ModelOptions


class Alias(NamedTuple):
    """A term that was left out, because it equals Σ times · term over earlier terms."""

    term: str
    equals: dict[str, float]


class Test(NamedTuple):
    name: str
    statistic: float
    df: int
    p_value: float


class Path(NamedTuple):
    """The estimates as a penalty falls."""

    alphas: Floats
    coef: Floats  # (alphas, terms)
    errors: Floats  # the mean over the folds of their mean squared errors
    spread: Floats  # the standard error of that mean


class Equation(NamedTuple):
    """The result for one target. Aliased terms have NaN."""

    target: str
    coef: Floats
    std_error: Floats
    goodness: Goodness
    digits: int | None
    meat: Floats | None = None  # M, if the covariance is s²·F·M·Fᵀ and not s²·F·Fᵀ
    within: tuple[float, float] | None = None  # R² and adjusted R², net of absorbed effects
    overidentification: Test | None = None
    details: Mapping[str, float] = {}  # further keys of its JSON object
    path: Path | None = None

    @classmethod
    def without_errors(cls, target: str, coef: Floats, r_squared: float) -> "Equation":
        fit = Goodness(*[math.nan] * len(Goodness._fields))._replace(r_squared=float(r_squared))
        return cls(target, coef, coef * math.nan, fit, None)


class Geometry(NamedTuple):
    """What the targets share. For the kept terms (XᵀWX)⁻¹ = F Fᵀ with F = 2^-exponent · factor."""

    kept: Mask
    factor: Floats
    exponent: Array
    aliased: list[Alias]
    condition_number: float
    vif: Floats | None = None  # of the kept terms


class Effect(NamedTuple):
    """An absorbed effect, with its levels in order."""

    index: Index  # type: ignore[assignment]
    rows: Array  # of each level, without the singletons
    values: Mapping[str, Floats]  # by target
    # Added up over the effects, this is 0 for just those rows that the data give a prediction for.
    slack: Floats


class Absorbed(NamedTuple):
    effects: tuple[Effect, ...]
    singletons: int

    @property
    def levels(self) -> list[int]:
        return [int((effect.rows > 0).sum()) for effect in self.effects]

    @property
    def df(self) -> int:
        """As in fixest, each effect after the first is taken to repeat one level."""
        return 1 + sum(count - 1 for count in self.levels)


class Result(NamedTuple):
    options: ModelOptions
    design: Design
    tally: Tally
    geometry: Geometry
    equations: list[Equation]
    notes: list[str]
    passes: int
    clusters: Mapping[str, int] = {}  # how many there are of each kind
    absorbed: Absorbed | None = None
    first_stages: tuple[Test, ...] = ()
    group: Mapping[str, Any] = {}

    @property
    def rank(self) -> int:
        return int(self.geometry.kept.sum())

    @property
    def has_errors(self) -> bool:
        return len(self.geometry.factor) == self.rank

    @property
    def digits(self) -> int:
        return min(MOST_DIGITS if e.digits is None else e.digits for e in self.equations)

    def of_target(self, at: int) -> "Result":
        design = replace(self.design, targets=self.design.targets[at : at + 1])
        return self._replace(design=design, equations=self.equations[at : at + 1])

    @property
    def df_resid(self) -> int:
        return self.tally.n - self.rank - (self.absorbed.df if self.absorbed else 0)

    @property
    def df_tests(self) -> int:
        """A GLM's tests are normal, which is t with endless degrees of freedom."""
        if self.clusters:
            return min(self.clusters.values()) - 1
        return self.df_resid if self.design.family == "gaussian" else ENDLESS_DF


def without_errors(
    options: ModelOptions, design: Design, tally: Tally, equations: list[Equation], notes: list[str]
) -> Result:
    """Of a fit that has no factor of XᵀX, and so neither errors nor a rank."""
    kept, exponent = np.ones(design.count_terms(), bool), np.empty(0, np.int32)
    geometry = Geometry(kept, np.empty((0, 0)), exponent, [], math.nan)
    return Result(options, design, tally, geometry, equations, notes, 1)


class Groups(NamedTuple):
    """The fields of many results. Each array has a first axis of groups."""

    index: Index  # type: ignore[assignment]
    n: Array
    dropped: Array
    present: Mask  # (terms): whether the group's levels give it this term
    references: Array  # (factors)
    kept: Mask  # (terms)
    basis: Floats  # (terms, terms): a kept column is the factor's, an aliased one its dependency
    exponent: Array  # (terms)
    norms: Floats  # (terms), in the same units
    tolerance: Floats  # (terms)
    vif: Floats  # (terms)
    coef: Floats  # (targets, terms)
    std_error: Floats  # (targets, terms)
    goodness: Floats  # (targets, fields)
    digits: Array  # (targets)
    clusters: Array  # (kinds)
    meat: Floats | None = None  # (targets, terms, terms)


class GroupedResult(NamedTuple):
    options: ModelOptions
    design: Design
    tally: Tally
    groups: Groups
    notes: list[str]
    passes: int

    @property
    def digits(self) -> int:
        return int(self.groups.digits.min())

    def of_target(self, at: int) -> "GroupedResult":
        arrays = {
            name: getattr(self.groups, name)
            for name in ("coef", "std_error", "goodness", "digits", "meat")
        }
        own = {name: array[:, at : at + 1] for name, array in arrays.items() if array is not None}
        design = replace(self.design, targets=self.design.targets[at : at + 1])
        return self._replace(design=design, groups=self.groups._replace(**own))


class Ledger(NamedTuple):
    """What is kept of the rows. `merge`, `update` and `refit` need nothing else."""

    design: Design  # of the sums; a model that was refitted may use only some of them
    sums: Sums | GroupSums | FoldSums | None  # None if no other model could be made from them
    origins: tuple[Origin, ...] = ()
    removed: tuple[Origin, ...] = ()


class Fitted(NamedTuple):
    """A model, as a `.sfit` file holds it."""

    result: Result | GroupedResult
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
