"""The second half of a model without groups: from its system to its result."""

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.design.block import Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError, RankError, counted, listed
from streamfit.inference.wald import correction, inflation
from streamfit.models import absorbing, aliasing, hypotheses, instruments, linear, robust
from streamfit.models.absorbing import Within
from streamfit.models.basis import basis_of, centre
from streamfit.models.instruments import Stages
from streamfit.models.linear import System
from streamfit.models.result import Equation, Geometry, Result
from streamfit.models.rows import Columns, Rows
from streamfit.options import ModelOptions


def result_of(
    design: Design,
    options: ModelOptions,
    system: System,
    tally: Tally,
    rows: Rows | None,
    within: Within | None = None,
) -> Result:
    """Robust errors need the `rows`."""
    targets = np.arange(len(system.names))[-len(design.targets) :]
    stages = instruments.regress(system, design, targets) if design.endogenous else None
    fit = stages.second if stages else linear.regress(system, linear.term_columns(design), targets)
    check_rank(fit.geometry, design, options, tally)
    equations, absorbed = absorbing.completed(within, fit) if within else (fit.equations, None)
    result = Result(options, design, tally, fit.geometry, equations, [], 1, absorbed=absorbed)

    firsts = stages.first.equations if stages else []
    meats: list[Floats | None] = [None] * len(targets)
    if rows is not None and options.robust and fit.columns.size and result.df_resid > 0:
        if within is None:
            mean, offset = centre(system, design)
            columns = Columns(
                design, mean, drop=options.missing == "drop", complete=not tally.dropped
            )
        else:
            columns, offset = within.columns, np.zeros(len(system.names))
        fits = [fit, *([stages.first] if stages else [])]
        basis = basis_of(design, fits[-1].geometry, fits[-1].columns, offset)
        residuals = robust.residual_weights(design, fits, offset)
        found = robust.meats(rows, columns, options.vcov, basis, residuals)
        result, firsts = sandwiched(result, stages, found)
        meats = list(found.meats)
    if stages:
        result = _with_diagnostics(result, stages, firsts, meats)
    return tested(result) if stages or options.robust else hypotheses.checked(result)


def tested(result: Result) -> Result:
    """For a model whose F cannot come from its sums of squares."""
    return hypotheses.checked(
        result._replace(equations=[_with_wald_f(result, e) for e in result.equations])
    )


def check_rank(geometry: Geometry, design: Design, options: ModelOptions, tally: Tally) -> None:
    if geometry.aliased and options.collinear == "error":
        reasons = aliasing.explain(geometry.aliased, design, tally.n, dropped=False)
        raise RankError(
            f"The terms are linearly dependent: {listed(reasons, separator='; ')}. "
            "Leave such terms out, or pass --collinear drop."
        )
    if not (geometry.kept.any() or design.effects):
        raise DataError(
            "Every predictor is always 0, so there is nothing to fit. Check the columns."
        )


def sandwiched(
    result: Result, stages: Stages | None, found: robust.Meats
) -> tuple[Result, list[Equation]]:
    """With robust errors; and the first stages with theirs."""
    absorbed = 0
    if result.absorbed:  # as in fixest, an effect within the clusters costs no degrees of freedom
        levels = zip(result.absorbed.levels, found.nested, strict=True)
        absorbed = 1 + sum(count - 1 for count, nested in levels if not nested)
    fewest = min(found.clusters.values(), default=None)

    def sandwich(equation: Equation, geometry: Geometry, meat: Floats) -> Equation:
        meat = meat * correction(result.options.vcov, result.tally.n, len(meat) + absorbed, fewest)
        errors = equation.std_error.copy()
        errors[geometry.kept] *= inflation(geometry.factor, meat)
        return equation._replace(std_error=errors, meat=meat)

    own, others = np.split(found.meats, [len(result.equations)])
    firsts = []
    if stages:
        own = stages.inclusion.T @ own @ stages.inclusion
        pairs = zip(stages.first.equations, others, strict=True)
        firsts = [sandwich(equation, stages.first.geometry, meat) for equation, meat in pairs]
    equations = [
        sandwich(e, result.geometry, m) for e, m in zip(result.equations, own, strict=True)
    ]
    notes = []
    if found.saturated:
        notes.append(
            f"{counted(found.saturated, 'row')} of leverage 1 added nothing to the errors, which "
            "are too small for the terms that rest on such a row."
        )
    if any(np.isnan(e.std_error[result.geometry.kept]).any() for e in equations):
        negative = ", or its multiway variance is negative" * (len(found.clusters) > 1)
        notes.append(f"A term has no error, because it rests on one row or cluster{negative}.")
    return result._replace(equations=equations, clusters=found.clusters, notes=notes), firsts


def _with_wald_f(result: Result, equation: Equation) -> Equation:
    """That all the terms but the intercept are 0."""
    design, statistic = result.design, np.nan
    slopes: Array = np.arange(int(design.intercept), result.rank)
    if design.intercept or design.effects or not design.centred:
        statistic = hypotheses.all_zero(result.geometry, equation, slopes)
    test = hypotheses.f_test("", statistic, len(slopes), result.df_tests)
    return equation._replace(
        goodness=equation.goodness._replace(f_statistic=statistic, f_p_value=test.p_value)
    )


def _with_diagnostics(
    result: Result, stages: Stages, firsts: list[Equation], meats: list[Floats | None]
) -> Result:
    geometry, size = stages.first.geometry, len(stages.first.columns)
    excluded = np.arange(stages.exogenous, size)
    df = result.df_tests if result.clusters else result.df_resid + result.rank - size
    strengths = tuple(
        hypotheses.f_test(e.target, hypotheses.all_zero(geometry, e, excluded), len(excluded), df)
        for e in firsts
    )
    few = bool(result.clusters) and min(result.clusters.values()) <= size
    meats = [None if meat is None else meat * np.nan for meat in meats] if few else meats
    scale = result.tally.n / result.df_resid if result.df_resid > 0 else np.nan
    equations = [
        equation._replace(overidentification=stages.overidentification(at, scale, meats[at]))
        for at, equation in enumerate(result.equations)
    ]
    notes = [
        f"The instrument {a.term} adds nothing to the others, so it was left out."
        for a in geometry.aliased
    ]
    notes += ["There are too few clusters to test the instruments."] * few
    return result._replace(equations=equations, first_stages=strengths, notes=result.notes + notes)
