"""Least squares: minimise Σ w·(y - xᵀb)² for each target."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.expansion import expanded
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.exact import Exact
from streamfit.design.block import Tally
from streamfit.design.terms import INTERCEPT, Design
from streamfit.errors import DataError
from streamfit.inference.goodness import goodness
from streamfit.inference.rounding import MOST_DIGITS, correct_digits
from streamfit.models import aliasing
from streamfit.models.result import Equation, Geometry
from streamfit.solvers import least_squares, rank
from streamfit.solvers.spectrum import condition_number

PROMISED_DIGITS = 10
_NO_ROUNDING = 2.0**-47  # for the intercept; the rank check's own rounding is below this


class System(NamedTuple):
    """The sums over the columns (1, terms, instruments, targets), each divided by 2^exponent."""

    names: Array
    gram: Exact
    exponent: Array
    tolerance: Floats  # of the rank check, for each column
    noise: Floats  # the rounding error of each diagonal entry
    n: int
    log_weights: float
    centred: bool  # whether the fit is compared with the mean
    absorbed: int = 0  # degrees of freedom that the columns have already lost


class Regression(NamedTuple):
    """Some columns of a system, fitted on others."""

    columns: Array  # the kept ones
    targets: Array
    geometry: Geometry
    equations: list[Equation]


def term_columns(design: Design) -> Array:
    """Where the terms are in a system, which starts with a column of ones in any case."""
    return np.arange(design.count_terms()) + (not design.intercept)


def rounding(design: Design, tally: Tally) -> Floats:
    """Of the stored values behind each column of a system, relative to their size."""
    dense = [_NO_ROUNDING, *(tally.rounding(x.tree) for x in design.predictors + design.targets)]
    return np.array(dense)[design.dense_columns()]


def system_of(design: Design, sums: Sums) -> System:
    gram = expanded(design, sums)
    noise = Exact.zeros(gram.shape[0]) if design.factors else sums.noise[design.dense_columns()]
    return scaled(design, sums, gram, noise)


def scaled(design: Design, sums: Sums, gram: Exact, noise: Exact) -> System:
    # Powers of two bring the diagonal near 1 without rounding, whatever the units.
    exponent = gram.diagonal().exponents() // 2
    exponent[~gram.diagonal().digits.any(axis=0)] = 0
    gram = _rescaled(gram, -exponent)
    norms = np.sqrt(gram.diagonal().floats())
    names = [INTERCEPT, *design.names(design.all_groups), *(t.name for t in design.targets)]
    return System(
        np.array(names, object),
        gram,
        exponent,
        rounding(design, sums.tally) * np.where(norms > 0, norms, 1),
        np.sqrt(noise.floats(-4 * exponent)),
        sums.tally.n,
        float(sums.log_weights.floats()[0]),
        design.centred,
    )


def _rescaled(gram: Exact, power: Array) -> Exact:
    return Exact.symmetric(len(power), lambda a, b: gram[a, b].scaled(power[a, None] + power[b]))


def block_of(gram: Exact, columns: Array) -> Exact:
    """Without a copy, if the columns are neighbours."""
    if columns.size and (np.diff(columns) == 1).all():
        return gram[columns[0] : columns[-1] + 1, columns[0] : columns[-1] + 1]
    return gram[np.ix_(columns, columns)]


def geometry_of(system: System, columns: Array) -> Geometry:
    """Check the rank of these columns, and factor those that are kept."""
    gram, exponent = block_of(system.gram, columns), system.exponent[columns]
    rounded, tolerance = gram.floats(), system.tolerance[columns]
    basis, kept = rank.factor(gram, rounded, tolerance)
    aliased = aliasing.dependencies(system.names[columns], basis, kept, tolerance, exponent)
    factor = _square(basis, kept)
    condition = condition_number(_square(rounded, kept), factor) if kept.any() else np.nan
    vif = np.einsum("ij,ij->i", factor, factor) * spread(system, columns[kept]).astype(float)
    return Geometry(
        kept, factor, exponent[kept], aliased, condition, np.where(vif > 0, vif, np.nan)
    )


def _square(matrix: Floats, kept: Mask) -> Floats:
    return matrix if kept.all() else matrix[np.ix_(kept, kept)]


def spread(system: System, columns: Array) -> Array:
    """Each column's sum of squares as a fraction; about its mean, if the model is centred."""
    gram = system.gram
    squares = gram.diagonal()[columns].fractions()
    if system.centred and not system.absorbed:
        squares -= gram[0, columns].fractions() ** 2 / gram[0, :1].fractions()
    return squares


def regress(system: System, columns: Array, targets: Array) -> Regression:
    geometry = geometry_of(system, columns)
    coef, rss = solution(system, geometry, kept := columns[geometry.kept], targets)
    return Regression(
        kept, targets, geometry, equations(system, geometry, kept, targets, coef, rss)
    )


def solution(
    system: System, geometry: Geometry, columns: Array, targets: Array
) -> least_squares.Solution:
    gram, squares = system.gram, system.gram.diagonal()[targets]
    if not columns.size:
        return least_squares.Solution(np.empty((0, len(targets))), squares.fractions())
    units = system.exponent[targets] - system.exponent[columns, None]
    cross = gram[np.ix_(columns, targets)]
    return least_squares.solve(block_of(gram, columns), cross, squares, geometry.factor, units)


def equations(
    system: System, geometry: Geometry, columns: Array, targets: Array, coef: Floats, rss: Array
) -> list[Equation]:
    """The statistics of the estimates `coef`, as (columns, targets). `rss` is in system units."""
    exponent, factor, n = system.exponent, geometry.factor, system.n
    used = len(columns) + system.absorbed
    baseline = system.absorbed or int(system.centred)
    mean_noise = system.noise[0] / system.gram[0, :1].floats()[0]
    noise = np.where(columns > 0, system.noise[columns], 0)
    lengths, totals = np.linalg.norm(factor, axis=1), spread(system, targets)

    found = []
    for b, squares, total, at in zip(coef.T, rss, totals, targets, strict=True):
        unit, target = Fraction(4) ** int(exponent[at]), system.names[at]
        fit = goodness(
            squares * unit, (total - squares) * unit, n, used, baseline, system.log_weights
        )
        mantissa, power = np.frexp(fit.residual_sd)
        with np.errstate(over="ignore"):
            std_error = np.ldexp(mantissa * lengths, power - exponent[columns])
        if (lost := np.isnan(b) | np.isinf(std_error)).any():
            raise DataError(
                f"The coefficient of {system.names[columns[lost.argmax()]]!r} for {target!r} is "
                "beyond the range of float64. Rescale one of the two columns."
            )
        scaled = np.ldexp(b, exponent[columns] - exponent[at])
        arguments = float(squares), n - used, noise, system.noise[at], mean_noise
        digits = int(correct_digits(scaled, factor, *arguments)) if len(b) else MOST_DIGITS
        full = np.full((2, len(geometry.kept)), np.nan)
        full[:, geometry.kept] = b, std_error
        found.append(Equation(target, full[0], full[1], fit, digits))
    return found
