"""Two-stage least squares: b minimises ‖P(y - Xb)‖, where P projects on the instruments Z.

Z holds the exogenous terms too. Both stages are algebra on the sums of one pass.
"""

from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import Exact
from streamfit.design.terms import Design
from streamfit.errors import DataError, counted, listed
from streamfit.inference.distributions import chi_squared_tail
from streamfit.inference.wald import quadratic
from streamfit.models import linear
from streamfit.models.linear import Regression, System
from streamfit.models.result import Test

_MOST_DIGITS = 12  # the first stage's coefficients are rounded on the way


class Stages(NamedTuple):
    first: Regression  # the endogenous terms on Z
    second: Regression  # the targets on X, with the geometry of X's projection
    exogenous: int  # the kept columns that the two have in common, which come first
    inclusion: Floats  # the orthonormal basis of that projection, in the one of Z
    moments: Floats  # (Z, targets): the residuals over their SD, in the basis of Z

    def overidentification(self, target: int, scale: float, meat: Floats | None) -> Test | None:
        """Sargan's test; or Hansen's, given the target's meat without a small-sample factor.

        `scale` is n over the residual degrees of freedom.
        """
        size, used = self.inclusion.shape
        if size == used:
            return None
        spare = np.linalg.qr(self.inclusion, "complete")[0][:, used:]
        scores = self.moments[:, target] @ spare
        if meat is None:
            name, statistic = "Sargan", float(quadratic(scores, None)) * scale
        else:
            name = "Hansen J"
            statistic = float(quadratic(scores, spare.T @ meat @ spare))
        return Test(name, statistic, size - used, chi_squared_tail(statistic, size - used))


def regress(system: System, design: Design, targets: Array) -> Stages:
    terms = linear.term_columns(design)
    split = len(terms) - len(design.names(design.groups[-design.endogenous :]))
    # Collinear terms are found among the terms themselves, not among their projections.
    actual = linear.geometry_of(system, terms)
    exogenous, endogenous = (
        own[kept]
        for own, kept in zip(np.split(terms, [split]), np.split(actual.kept, [split]), strict=True)
    )
    columns, shared = terms[actual.kept], len(exogenous)
    instruments = np.arange(terms[-1] + 1 if terms.size else 1, targets[0])
    if not endogenous.size:
        raise DataError(
            "Every endogenous term is constant, absorbed or a combination of other terms, so there "
            "is nothing to instrument. Check what is in the brackets."
        )
    first = linear.regress(system, np.r_[exogenous, instruments], endogenous)
    if (usable := len(first.columns) - shared) < len(endogenous):
        raise DataError(
            f"The model is not identified: {counted(len(endogenous), 'endogenous term')} but "
            f"{counted(usable, 'instrument')} that the other terms do not explain. Add instruments."
        )

    coef = np.array([e.coef[first.geometry.kept] for e in first.equations]).T
    loadings = np.ldexp(coef, system.exponent[first.columns, None] - system.exponent[endogenous])
    change = np.eye(len(system.names))
    change[:, endogenous] = 0
    change[np.ix_(first.columns, endogenous)] = loadings
    exact = Exact.of(change)
    projected = system._replace(gram=exact.T @ system.gram @ exact)
    geometry = linear.geometry_of(projected, columns)
    if geometry.aliased:
        raise DataError(
            f"The model is not identified: the instruments do not move "
            f"{listed(alias.term for alias in geometry.aliased)} apart from the other terms. "
            "Choose other instruments."
        )
    estimates = linear.solution(projected, geometry, columns, targets).coef

    residuals = np.eye(len(system.names))[:, targets]
    residuals[columns] = -np.ldexp(
        np.nan_to_num(estimates), system.exponent[columns, None] - system.exponent[targets]
    )
    images = system.gram @ (exact := Exact.of(residuals))
    rss = np.maximum((exact * images).sum(axis=0).fractions(), 0)
    geometry = geometry._replace(kept=actual.kept, aliased=actual.aliased, vif=actual.vif)
    digits = min(_MOST_DIGITS, *(equation.digits or 0 for equation in first.equations))
    equations = [
        e._replace(
            digits=min(e.digits or 0, digits),
            goodness=e.goodness._replace(log_likelihood=np.nan, aic=np.nan, bic=np.nan),
        )
        for e in linear.equations(system, geometry, columns, targets, estimates, rss)
    ]

    factor, own = first.geometry.factor, slice(shared, None)
    inclusion = np.eye(len(factor), len(columns))
    inclusion[own, own] = (
        np.linalg.solve(factor[own, own], loadings[own]) @ geometry.factor[own, own]
    )
    sd = np.ldexp([e.goodness.residual_sd for e in equations], -system.exponent[targets])
    with np.errstate(all="ignore"):
        moments = factor.T @ images[first.columns].floats() / sd
    return Stages(
        first, Regression(columns, targets, geometry, equations), shared, inclusion, moments
    )
