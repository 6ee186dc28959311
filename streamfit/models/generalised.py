"""Logistic, Poisson and gamma regression.

The first pass is that of least squares, which checks the rank. It also keeps a sample, whose fit
is the start. Each later pass is one step of Newton's method.
"""

import math
from functools import partial
from itertools import compress

import numpy as np

from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, Tally
from streamfit.design.families import FAMILIES
from streamfit.design.terms import Design
from streamfit.errors import DataError, listed
from streamfit.execution.passes import Reduction
from streamfit.models import finishing, linear, newton, penalised, robust, summing
from streamfit.models.basis import Basis, basis_of, centre
from streamfit.models.linear import System
from streamfit.models.newton import Outcome, Point, Slopes
from streamfit.models.result import Equation, Geometry, Result, without_errors
from streamfit.models.rows import Columns, Rows, reduction
from streamfit.options import ModelOptions
from streamfit.sources.base import Batch
from streamfit.sources.labels import Labels

_SAMPLE_ROWS, _SAMPLE_VALUES = 100_000, 3_000_000
_SAMPLE_STEPS = 25
_GOLDEN = (math.sqrt(5) - 1) / 2
# Some rows' dense columns and weights, and their factors' codes and levels.
_Piece = tuple[Floats, list[tuple[Array, list[str]]]]
First = tuple[Sums, list[_Piece]]


class _Sampler(summing.Summer):
    """Takes from each batch its share of the sample; or, of a stream, the first rows."""

    def __init__(
        self,
        design: Design,
        options: ModelOptions,
        memory: int | None,
        size: int | None,
        scratch: Scratch,
        seed: int,
    ) -> None:
        super().__init__(design, options, memory, scratch, 0, seed)
        self._size, self._pieces = size, list[_Piece]()
        self._rows = min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(design.dense))
        self._due = float(self._rows) if size is None and not seed else 0.0

    def add(self, batch: Batch) -> Block:
        rows = super().add(batch)
        self._due += self._rows * batch.share / self._size if self._size else 0
        if (count := min(int(self._due), rows.rows)) and (count > 100 or count == rows.rows):
            self._due -= count
            places = (np.arange(count) + np.arange(count) * _GOLDEN % 1) * (rows.rows / count)
            own = rows._replace(keys=()).at(places.astype(np.intp))
            weights = [w[None] for w in (own.weights, own.frequency) if w is not None]
            labels = [labels.compact() for labels in own.labels]
            self._pieces.append(
                (
                    np.concatenate([*own.parts, *weights], dtype=float),
                    [(x.codes, list(x.levels)) for x in labels],
                )
            )
        return rows

    def total(self) -> First:  # type: ignore[override]
        return super().total(), self._pieces


def first_pass(
    design: Design, options: ModelOptions, memory: int | None, size: int | None
) -> Reduction[First]:
    """`size` is the source's, in the units of its batches' shares."""
    start = partial(_Sampler, design, options, memory, size, Scratch())
    identity = "sampled sums", design, options.missing
    return Reduction(
        start, summing.fitting_request(design), summing.need(design), First, identity, exact=False
    )


def _sample(design: Design, pieces: list[_Piece]) -> Block:
    values, labels = np.hstack([own for own, _ in pieces]), []
    for at in range(len(design.factors)):
        codes, levels = zip(*(factors[at] for _, factors in pieces), strict=True)
        starts = np.cumsum([0, *map(len, levels)])
        labels.append(
            Labels(
                np.concatenate([c + s for c, s in zip(codes, starts, strict=False)]),
                [v for own in levels for v in own],
            )
        )
    dense, weights = np.split(values, [len(values) - len(design.weight_columns)])
    return Block(
        values.shape[1],
        [dense],
        weights.prod(axis=0) if len(weights) else None,
        None,
        labels,
        Tally(),
    )


def result_of(design: Design, options: ModelOptions, first: First, rows: Rows) -> Result:
    (sums, pieces), family = first, FAMILIES[design.family]
    system, terms = linear.system_of(design, sums), linear.term_columns(design)
    weight, total = system.gram[0, [0, -1]].floats(system.exponent[0] + system.exponent[[0, -1]])
    with np.errstate(all="ignore"):
        null = family.link(total / weight)
    if design.centred and not math.isfinite(null):
        raise DataError(
            f"{system.names[-1]!r} is {total / weight:g} in every row, so there is nothing to "
            "fit. Check the target."
        )
    mean, offset = centre(system, design)
    mean[-1], penalties = 0, np.zeros(len(mean))
    if isinstance(options.alpha, float):
        own, sizes = penalised.ridge_penalties(system, design, options, options.alpha)
        system, penalties[own] = penalised.with_ridge(system, own, sizes), sizes
    geometry = linear.geometry_of(system, terms)
    finishing.check_rank(geometry, design, options, sums.tally)
    basis = basis_of(design, geometry, terms[geometry.kept], offset)
    columns = Columns(design, mean, drop=options.missing == "drop", complete=not sums.tally.dropped)
    penalty, scratch = np.diag(penalties[basis.regressors]), Scratch()
    guess = null if design.intercept else None
    start = np.eye(len(penalty))[0] * (guess or 0)
    if pieces:
        start, guess = _start(columns, basis, _sample(design, pieces), penalty, weight, guess)
        pieces.clear()

    def evaluate(own: Basis, point: Point) -> Slopes:
        work = partial(newton.Evaluator, columns, own, point, scratch)
        identity = (columns.identity, own, point)
        return rows.reduce(reduction(design, work, Slopes, ("newton", identity), columns.width))

    found = newton.minimise(evaluate, basis, penalty, start, guess, options.max_passes - 1)
    _check(found, design, system, basis, options)
    coef = np.full(len(terms), np.nan)
    coef[geometry.kept] = found.coef
    coef[: design.intercept] -= mean[basis.regressors] @ found.coef
    # The gamma family's expected information is that of the first pass.
    if options.robust or not family.dispersed:
        geometry = geometry._replace(factor=geometry.factor @ found.inverse)
    result = _result(design, options, sums.tally, geometry, found, coef)
    if not result.has_errors:
        return result
    if options.robust and result.df_resid > 0:
        predictor = np.zeros((1, columns.width))
        predictor[0, basis.regressors] = found.coef
        meats = robust.meats(
            rows,
            columns,
            options.vcov,
            Basis(basis.regressors, basis.rotation @ found.inverse, late=False),
            predictor,
        )
        scaled = meats.meats / result.equations[0].details["dispersion"]
        result, _ = finishing.sandwiched(result, None, meats._replace(meats=scaled))
    return finishing.tested(result)


def _start(
    columns: Columns,
    basis: Basis,
    sample: Block,
    penalty: Floats,
    weight: float,
    null: float | None,
) -> tuple[Floats, float | None]:
    """The fit of the sample, and its null model's intercept."""
    design, scratch = columns.design, Scratch()
    share = (sample.rows if sample.weights is None else sample.weights.sum()) / weight
    offset = np.asarray(columns.offset(sample))
    if null is not None and design.offset:
        top = offset.max()
        null -= (
            offset.mean()
            if design.family == "binomial"
            else top + np.log(np.exp(offset - top).mean())
        )
    # A hundredth of a row for each term keeps the start finite where the sample is separated.
    root = np.linalg.inv(basis.rotation)[design.intercept :]
    prior = root.T @ root * (0.01 * share / sample.rows)
    step = summing.request(design).batch_rows // 4

    def evaluate(own: Basis, point: Point) -> Slopes:
        evaluator = newton.Evaluator(columns, own, point, scratch, 0)
        for at in range(0, sample.rows, step):
            evaluator.take(sample.at(slice(at, at + step)))
        return evaluator.total()

    start = np.eye(len(penalty))[0] * (null or 0)
    precision = newton.CONVERGED if share > 0.999 else 0.1
    found = newton.minimise(
        evaluate, basis, penalty * share + prior, start, null, _SAMPLE_STEPS, precision
    )
    if not np.isfinite([*found.coef, found.null]).all():
        return start, null
    return found.coef, None if null is None else found.null


def _check(
    found: Outcome, design: Design, system: System, basis: Basis, options: ModelOptions
) -> None:
    if found.verdict == "unfinished":
        raise DataError(
            f"The fit did not converge in {options.max_passes} passes. Look for extreme values, "
            "raise --max-passes, or add --penalty ridge --alpha 1."
        )
    if found.verdict == "separated":
        own = basis.regressors
        sizes = np.ldexp(np.sqrt(linear.spread(system, own).astype(float)), system.exponent[own])
        moves = abs(found.step) * sizes
        names = dict(zip(system.names[own], found.step, strict=True))
        names = dict(compress(names.items(), moves > 1e-4 * moves.max()))
        for (
            group
        ) in design.groups:  # all of a factor's terms move alike if its reference is at fault
            steps = [names.get(name, 0) for name in design.names([group])]
            if (
                group.reduced == (True,)
                and not group.dense
                and steps[1:]
                and 0 < abs(steps[0]) > 1e3 * np.ptp(steps)
            ):
                (at,) = group.factors
                level = f"{design.factors[at].name} = {design.reference(at)}"
                names = {name: 0 for name in [*names, level] if name not in design.names([group])}
        raise DataError(
            f"The rows are separated: {listed(names)} can predict {system.names[-1]!r} exactly in "
            "some of them, so the estimates would grow without end. Leave out such terms or rows, "
            "merge rare levels, or add --penalty ridge --alpha 1."
        )


def _result(
    design: Design,
    options: ModelOptions,
    tally: Tally,
    geometry: Geometry,
    found: Outcome,
    coef: Floats,
) -> Result:
    family = FAMILIES[design.family]
    deviance = found.deviance
    n = tally.n
    rank = len(found.coef)
    dispersion = (found.pearson / (n - rank) if n > rank else math.nan) if family.dispersed else 1.0
    with np.errstate(all="ignore"):
        explained = float(1 - np.divide(deviance, found.null_deviance))
    details = {
        "deviance": deviance,
        "null_deviance": found.null_deviance,
        "pseudo_r_squared": explained,
    }
    equation = Equation.without_errors(design.targets[0].name, coef, math.nan)._replace(
        details=details
    )
    if isinstance(options.alpha, float):
        equation = equation._replace(
            coef=np.nan_to_num(coef), details={"alpha": options.alpha, "l1_ratio": 0.0} | details
        )
        return without_errors(options, design, tally, [equation], [])

    likelihood = found.saturated - deviance / 2
    if family.dispersed:  # with precision weights, each row's shape would need one more pass
        shape = 1 / dispersion if dispersion > 0 and design.weights is None else math.nan
        likelihood = (
            found.saturated
            + n * (shape * (math.log(shape) - 1) - math.lgamma(shape))
            - shape * deviance / 2
        )
    sd = math.sqrt(dispersion)
    errors = np.full(len(coef), np.nan)
    errors[geometry.kept] = np.ldexp(
        sd * np.linalg.norm(geometry.factor, axis=1), -geometry.exponent
    )
    fit = equation.goodness._replace(
        residual_sd=sd,
        log_likelihood=likelihood,
        aic=2 * rank - 2 * likelihood,
        bic=math.log(n) * rank - 2 * likelihood,
    )
    equation = equation._replace(
        std_error=errors, goodness=fit, details=details | {"dispersion": dispersion}
    )
    return Result(options, design, tally, geometry, [equation], [], 1)
