"""Ridge, lasso and elastic net from the sums, with scikit-learn's objectives.

    ridge          Σ w·e² + α·‖b‖²
    elastic net    Σ w·e² / (2·Σ w) + α·ρ·‖b‖₁ + ½·α·(1 - ρ)·‖b‖²,  and lasso has ρ = 1

The intercept is free. A fold's error is exact, because it too is a quadratic form in its sums.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfit import cores
from streamfit.accumulators.expansion import expanded
from streamfit.accumulators.folds import FoldSums
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.double import Double
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import release_freed_memory
from streamfit.design.terms import Design
from streamfit.errors import DataError
from streamfit.models import linear
from streamfit.models.linear import System
from streamfit.models.result import Equation, Path, Result, without_errors
from streamfit.options import ModelOptions
from streamfit.solvers import paths

_STEPS, _DEPTH = 100, 1e-3  # of a path, as in scikit-learn
_CONSTANT = 1e-13  # of a column's scatter over all rows; less than this is cancellation
_UNEVEN = 30  # χ² for each fold, far past what distinct rows give


class _Problem(NamedTuple):
    """Some rows, ready for a solver."""

    scatter: Floats  # of the terms and last the target, divided by `scales`
    means: Floats  # of the same; 0 without an intercept
    scales: Floats
    weight: float

    def estimates(self, scaled: Floats) -> Floats:
        """The multiples of (1, terms, target) that give minus the residual."""
        slopes = np.append(scaled / self.scales[:-1], -np.ones((*scaled.shape[:-1], 1)), axis=-1)
        return np.append(-(slopes @ self.means)[..., None], slopes, axis=-1)


def _problem(gram: Floats, whole: Floats, design: Design, options: ModelOptions) -> _Problem:
    means = gram[0, 1:] / gram[0, 0]
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], means)
    varied = centred.diagonal() > _CONSTANT * whole.diagonal()[1:]
    scales = np.sqrt(np.where(varied & options.standardize, centred.diagonal() / gram[0, 0], 1))
    scales[-1] = 1
    scatter = centred * varied * varied[:, None] if design.intercept else gram[1:, 1:]
    return _Problem(
        scatter / scales / scales[:, None], means * design.intercept, scales, gram[0, 0]
    )


def about_mean(
    system: System, design: Design, grams: Sequence[Exact]
) -> tuple[Floats, list[Floats]]:
    """The system's means, and unscaled Gram matrices moved to them, where float64 serves."""
    exponent, found = system.exponent, []
    mean = system.gram[0].floats() / system.gram[0, :1].floats() * design.intercept
    mean[0] = 0
    for exact in grams:
        gram = Double.of(exact, -exponent[:, None] - exponent)
        shift = Double(-mean)
        moved = gram[0] + shift * gram[0, :1]
        own = (gram + shift[:, None] * moved[None] + gram[0, :, None] * shift[None]).high
        real = own.diagonal() > np.square(system.tolerance)  # a constant's sums leave rounding
        with np.errstate(over="ignore"):
            found.append(np.ldexp(own * real * real[:, None], exponent[:, None] + exponent))
    if not np.isfinite(found).all():
        raise DataError("A column is too large for a penalised fit. Rescale it below 1e140.")
    return np.ldexp(mean, exponent - exponent[0]), found


def with_ridge(system: System, columns: Array, penalties: Floats) -> System:
    """The sums as if each of these columns had one more row, of the root of its penalty."""
    diagonal = np.zeros(len(system.names))
    diagonal[columns] = penalties
    added = Exact.of(np.diag(diagonal), -2 * system.exponent)
    total = system.gram + added
    more = total.diagonal().exponents() // 2 * (diagonal > 0)
    return system._replace(
        gram=total.scaled(-more[:, None] - more),
        exponent=system.exponent + more,
        tolerance=np.ldexp(system.tolerance, -more),
        noise=np.ldexp(system.noise, -2 * more),
    )


def ridge_penalties(
    system: System, design: Design, options: ModelOptions, alpha: float
) -> tuple[Array, Floats]:
    """The columns that are penalised, and by how much."""
    columns = linear.term_columns(design)[design.intercept :]
    if not options.standardize:
        return columns, np.full(len(columns), alpha)
    spread = linear.spread(system._replace(centred=True), columns).astype(float)
    variance = np.ldexp(
        spread / system.gram[0, :1].floats(), 2 * (system.exponent[columns] - system.exponent[0])
    )
    return columns, alpha * np.where(spread > np.square(system.tolerance[columns]), variance, 1)


def result_of(design: Design, options: ModelOptions, sums: Sums, folds: FoldSums | None) -> Result:
    system = linear.system_of(design, sums)
    terms = linear.term_columns(design)[design.intercept :]
    if not terms.size:
        raise DataError("The model has no term but the intercept to penalise. Name one with -x.")
    parts = (
        [replace(own, cells=own.cells.widened(sums.cells.levels)) for own in folds.folds.values()]
        if folds
        else []
    )
    if folds and len(parts) < 2:
        raise DataError(
            "All the rows are in one fold. Pass --alpha NUMBER, or another --fold-column."
        )
    mean, (whole, *grams) = about_mean(
        system, design, [expanded(design, own) for own in (sums, *parts)]
    )
    release_freed_memory()  # scikit-learn is about to need some
    pa.default_memory_pool().release_unused()
    equations, notes = [], _unevenness(design, parts)
    for target in range(terms[-1] + 1, len(mean)):
        own = np.r_[0, terms, target]
        with paths.quietly(), np.errstate(all="ignore"):
            equations.append(
                _equation(
                    system,
                    design,
                    options,
                    own,
                    mean[own],
                    *(g[np.ix_(own, own)] for g in (whole, *grams)),
                )
            )
        if (
            (path := equations[-1].path)
            and folds
            and equations[-1].details["alpha"] == path.alphas[-1]
        ):
            notes.append(
                f"The least alpha tried was the best for {system.names[target]}, so a smaller one "
                "may be better still. Where columns differ in scale, pass --standardize."
            )
    return without_errors(options, design, sums.tally, equations, notes)


def _equation(
    system: System,
    design: Design,
    options: ModelOptions,
    columns: Array,
    mean: Floats,
    whole: Floats,
    *folds: Floats,
) -> Equation:
    ratio = {"ridge": 0.0, "lasso": 1.0}.get(options.penalty, options.l1_ratio or 0.5)
    problem = _problem(whole, whole, design, options)
    alphas = _grid(problem, ratio)
    if isinstance(options.alpha, float):
        alphas = np.append(alphas[alphas > options.alpha], options.alpha)

    def path(own: _Problem) -> Floats:
        if not ratio:
            return paths.ridge(own.scatter, alphas)
        return paths.elastic_net(own.scatter, alphas * ratio * own.weight, ratio)

    def errors(fold: Floats) -> Floats:
        training = _problem(whole - fold, whole, design, options)
        return _squares(training.estimates(path(training)), fold) / float(fold[0, 0])

    with ThreadPoolExecutor(cores.available()) as pool:
        running = pool.submit(path, problem)
        losses = np.array(list(pool.map(errors, folds)))
    scaled = running.result()
    best = int(losses.mean(axis=0).argmin()) if folds else -1
    alpha, digits = float(alphas[best]), None
    if ratio:
        l1 = alpha * ratio * problem.weight
        scaled[best] = paths.polished(problem.scatter, scaled[best], l1, ratio)
        if not paths.breach(problem.scatter, scaled[best], l1, ratio) <= paths.OPTIMAL:
            raise DataError(
                f"The {options.penalty} did not converge at alpha {alpha:g}: the terms are too "
                "nearly collinear. Use a larger --alpha, --standardize, or ridge."
            )
    estimates = problem.estimates(scaled)
    rss = _squares(estimates, whole)
    estimates[:, 0] -= estimates[:, 1:] @ mean[1:]
    coef = estimates[:, int(not design.intercept) : -1] + 0.0
    if not ratio:  # as accurate as an unpenalised fit
        ridged = with_ridge(system, *ridge_penalties(system, design, options, alpha))
        (exact,) = linear.regress(ridged, linear.term_columns(design), columns[-1:]).equations
        coef[best], digits = np.nan_to_num(exact.coef), exact.digits

    total = np.ldexp(
        float(linear.spread(system, columns[-1:])[0]), 2 * system.exponent[columns[-1]]
    )
    details = {
        "alpha": alpha,
        "l1_ratio": ratio,
        "rmse": float(np.sqrt(rss[best] / problem.weight)),
    }
    spread = losses.std(axis=0, ddof=1) / np.sqrt(len(folds)) if folds else alphas * np.nan
    found = Path(alphas, coef, losses.mean(axis=0) if folds else alphas * np.nan, spread)
    details |= {"cv_error": float(found.errors[best]), "folds": len(folds)} if folds else {}
    equation = Equation.without_errors(
        system.names[columns[-1]], coef[best].copy(), 1 - rss[best] / total
    )
    return equation._replace(digits=digits, details=details, path=found)


def _squares(estimates: Floats, gram: Floats) -> Floats:
    return np.asarray(np.maximum(np.einsum("ij,ij->i", estimates @ gram, estimates), 0))


def _grid(problem: _Problem, ratio: float) -> Floats:
    """From where the estimates are 0, or nearly, to where they are nearly unpenalised."""
    if ratio:
        top = abs(problem.scatter[:-1, -1]).max() / ratio / problem.weight or 1.0
        return np.geomspace(float(top), top * _DEPTH, _STEPS, dtype=np.float64)
    squares = problem.scatter.diagonal()[:-1]
    squares = squares[squares > 0] if squares.any() else np.ones(1)
    return np.geomspace(100 * squares.sum(), 1e-7 * squares.min(), _STEPS)


def _unevenness(design: Design, folds: Sequence[Sums]) -> list[str]:
    sizes = np.array([own.tally.n for own in folds] + [0] * (design.folds - len(folds)), float)
    if (
        not folds
        or design.fold_key is not None
        or design.frequency
        or sizes.var() < _UNEVEN * sizes.mean()
    ):
        return []
    return [
        "The folds are uneven, because many rows are equal and equal rows share a fold. "
        "A --fold-column would cross-validate better."
    ]
