"""Least squares: minimise Σ w·(y - xᵀb)² for each target."""

from fractions import Fraction

import numpy as np

from streamfit.accumulators.expansion import expanded
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats, Mask, blas
from streamfit.arithmetic.exact import Exact
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError, RankError, counted, listed
from streamfit.inference.goodness import goodness
from streamfit.inference.rounding import correct_digits
from streamfit.models import aliasing
from streamfit.models.result import Equation, Geometry, Result
from streamfit.options import ModelOptions
from streamfit.solvers import least_squares, rank
from streamfit.solvers.spectrum import condition_number

PROMISED_DIGITS = 10
_NO_ROUNDING = 2.0**-47  # for the intercept; the rank check's own rounding is below this


@blas.one_thread()
def solve(design: Design, options: ModelOptions, sums: Sums, name: str) -> Result:
    """Check the rank, solve, and work out the statistics."""
    tally = sums.tally
    if not tally.n:
        raise DataError(f"{name} has no usable rows{_why_none(tally, options)}")
    design = design.with_levels(sums.cells.levels, tally.orders)
    gram, dense = expanded(design, sums)
    # Powers of two bring the diagonal near 1 without rounding, whatever the units.
    exponent = gram.diagonal().exponents() // 2
    exponent[~gram.diagonal().digits.any(axis=0)] = 0
    gram = gram.scaled(-exponent[:, None] - exponent)
    terms = term_slice(design)
    targets = slice(terms.stop, None)

    rounding = [_NO_ROUNDING, *(tally.rounding(x.tree) for x in design.predictors)]
    norms = np.sqrt(gram.diagonal().floats())[terms]
    tolerance = np.array(rounding)[dense[terms]] * np.where(norms > 0, norms, 1)
    rounded = gram[terms, terms].floats()
    basis, kept = rank.factor(gram[terms, terms], rounded, tolerance)
    aliased = aliasing.dependencies(design.terms, basis, kept, tolerance, exponent[terms])
    if aliased and options.collinear == "error":
        reasons = aliasing.explain(aliased, len(kept), tally.n, dropped=False)
        raise RankError(
            f"The terms are linearly dependent: {listed(reasons, separator='; ')}. "
            "Leave such terms out, or pass --collinear drop."
        )
    if not kept.any():
        raise DataError(f"{name}: every predictor is always 0, so there is nothing to fit.")

    factor, own = _square(basis, kept), np.arange(terms.start, terms.stop)[kept]
    condition = condition_number(_square(rounded, kept), factor)
    del basis, rounded
    geometry = Geometry(kept, factor, exponent[own], aliased, condition)
    equations = _equations(design, sums, gram, exponent, own, targets, geometry)
    return Result(options, design, tally, geometry, equations, [], 1)


def term_slice(design: Design) -> slice:
    """Where the terms are in the sums, which start with a column of ones in any case."""
    return slice(int(not design.intercept), 1 + len(design.terms) - design.intercept)


def _square(matrix: Floats, kept: Mask) -> Floats:
    return matrix if kept.all() else matrix[np.ix_(kept, kept)]


def _equations(
    design: Design,
    sums: Sums,
    gram: Exact,
    exponent: Array,
    own: Array,
    targets: slice,
    geometry: Geometry,
) -> list[Equation]:
    factor, n = geometry.factor, sums.tally.n
    whole = own[-1] - own[0] + 1 == len(own)
    inner = gram[own[0] : own[-1] + 1, own[0] : own[-1] + 1] if whole else gram[np.ix_(own, own)]
    squares = gram.diagonal()[targets]
    units = exponent[targets] - exponent[own, None]
    solution = least_squares.solve(inner, gram[own, targets], squares, factor, units)

    totals = squares.fractions()
    centred = design.centred
    if centred:
        totals -= gram[0, targets].fractions() ** 2 / gram[0, :1].fractions()
    noise = np.zeros(len(exponent)) if design.factors else np.sqrt(sums.noise.floats(-4 * exponent))
    mean_noise = noise[0] / gram[0, :1].floats()[0]
    noise[0] = 0
    spread = np.linalg.norm(factor, axis=1)
    log_weights = float(sums.log_weights.floats()[0])

    equations = []
    for at, (target, _) in enumerate(design.targets):
        coef, rss, df = solution.coef[:, at], solution.rss[at], n - len(own)
        unit = Fraction(4) ** int(exponent[targets][at])
        fit = goodness(rss * unit, totals[at] * unit, n, len(own), centred, log_weights)
        mantissa, power = np.frexp(fit.residual_sd)
        with np.errstate(over="ignore"):
            std_error = np.ldexp(mantissa * spread, power - exponent[own])
        if (lost := np.isnan(coef) | np.isinf(std_error)).any():
            term = np.array(design.terms)[geometry.kept][lost.argmax()]
            raise DataError(
                f"The coefficient of {str(term)!r} for {target!r} is beyond the range of float64. "
                "Rescale one of the two columns."
            )
        scaled = np.ldexp(coef, -units[:, at])
        digits = correct_digits(
            scaled, factor, float(rss), df, noise[own], noise[targets][at], mean_noise
        )
        full = np.full((2, len(geometry.kept)), np.nan)
        full[:, geometry.kept] = coef, std_error
        equations.append(Equation(target, full[0], full[1], fit, digits))
    return equations


def _why_none(tally: Tally, options: ModelOptions) -> str:
    if tally.dropped:
        worst = sorted(tally.missing.items(), key=lambda item: -item[1])
        names = listed((f"{name!r} in {count:,}" for name, count in worst), 3)
        return (
            f": {counted(tally.dropped, 'row')} had a missing value ({names}). "
            "Leave such columns out by naming the predictors with -x."
        )
    if tally.weightless:
        return ": every row has weight 0. Check the column of weights."
    if options.where:
        return ": none meets --where. Check the condition."
    return ": it has no rows at all. Check the export that made it."
