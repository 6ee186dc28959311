"""Wald tests on a result, under whichever covariance it has. They need no rows and no sums."""

from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.design.restrictions import restrictions
from streamfit.inference.distributions import f_tail
from streamfit.inference.wald import wald
from streamfit.models.result import Equation, Geometry, GroupedResult, Result, Test

R = TypeVar("R", bound=Result | GroupedResult)


@np.errstate(all="ignore")
def all_zero(geometry: Geometry, equation: Equation, terms: Array, given: int = 0) -> float:
    """The F statistic for these of the kept terms being 0, if the first `given` are."""
    scaled = np.ldexp(
        equation.coef[geometry.kept] / equation.goodness.residual_sd, geometry.exponent
    )
    return wald(geometry.factor[terms], scaled[terms], equation.meat, given)


def f_test(name: str, statistic: float, count: int, df: int) -> Test:
    return Test(name, statistic, count, float(f_tail(statistic, count, df)))


def tests(result: Result, equation: Equation) -> list[Test]:
    """Of `--test`. One that involves an aliased term has no statistic."""
    found, geometry = [], result.geometry
    for text in result.options.test:
        rows, values = restrictions(text, result.design.terms)
        statistic, kept = np.nan, geometry.kept
        if not rows[:, ~kept].any():
            with np.errstate(all="ignore"):
                gaps = (
                    rows[:, kept] @ equation.coef[kept] - values
                ) / equation.goodness.residual_sd
            statistic = wald(
                np.ldexp(rows[:, kept], -geometry.exponent) @ geometry.factor, gaps, equation.meat
            )
        found.append(f_test(text, statistic, len(rows), result.df_tests))
    return found


def checked(result: R) -> R:
    """Refuses a test that names no term, before the result is shown or saved."""
    for text in result.options.test:
        restrictions(text, result.design.terms)
    return result


def anova(result: Result, equation: Equation) -> Iterator[dict[str, Any]]:
    """Type II: each term of the formula, after all the terms that do not contain it."""
    design, geometry = result.design, result.geometry
    names = {frozenset(g.variables): ":".join(g.variables) for g in design.groups}
    numbers = {variables: at for at, variables in enumerate(names)}
    owners = [-1] * design.intercept + [numbers[frozenset(g.variables)] for g in design.groups]
    owner: Array = np.repeat(owners, [1] * design.intercept + design.sizes(design.groups))[
        geometry.kept
    ]
    variance: Floats = np.square(equation.goodness.residual_sd)
    classical = equation.meat is None and not design.endogenous and design.family == "gaussian"
    for variables, name in names.items():
        own = np.flatnonzero(owner == numbers[variables])
        wider = np.flatnonzero(np.isin(owner, [numbers[v] for v in names if v > variables]))
        statistic = all_zero(geometry, equation, np.r_[wider, own], len(wider))
        test = f_test(name, statistic, len(own), result.df_tests)
        yield {
            "term": name,
            "df": test.df,
            "sum_sq": float(statistic * test.df * variance) if classical else None,
            "statistic": statistic,
            "p_value": test.p_value,
        }
