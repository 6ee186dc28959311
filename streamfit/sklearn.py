"""Least squares as a scikit-learn estimator."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamfit.api.accumulator import Accumulator
from streamfit.api.model import Model
from streamfit.arithmetic import Floats
from streamfit.design.terms import INTERCEPT
from streamfit.errors import StreamfitError

_FLOATS = [np.float64, np.float32]
_SOLVED = ("model_", "coef_", "intercept_")


class EstimatorError(StreamfitError, ValueError):
    """scikit-learn expects a `ValueError` for bad parameters or data."""


class StreamingRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that keeps only sums, so `partial_fit` in any batches equals `fit`.

    `penalty` is "none", "ridge", "lasso" or "elastic-net", with `alpha` and `l1_ratio` as in
    scikit-learn. A column that depends on earlier ones gets a coefficient of 0. After a fit,
    `model_` is the `streamfit.Model`, with its standard errors and summary.
    """

    model_: Model
    coef_: Floats
    intercept_: Any

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        penalty: str = "none",
        alpha: float = 1.0,
        l1_ratio: float = 0.5,
        precision: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.fit_intercept, self.precision, self.threads = fit_intercept, precision, threads
        self.penalty, self.alpha, self.l1_ratio = penalty, alpha, l1_ratio

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        self._forget("_sums", "_due", *_SOLVED)
        self._add(X, y, sample_weight, least_rows=1)
        if not hasattr(self, "coef_"):
            raise EstimatorError("The weights in sample_weight are all zero, so no row counts.")
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Add these rows. The solve waits until a result is asked for."""
        self._add(X, y, sample_weight, least_rows=0)
        return self

    def predict(self, X: Any) -> Floats:  # noqa: N803
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, dtype=_FLOATS)
        return np.asarray(x @ self.coef_.T + self.intercept_)

    def __getattr__(self, name: str) -> Any:
        if name in _SOLVED and name in vars(self):
            return vars(self)[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute {name!r}")

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        """dask-ml and scikit-learn look for the results here, and not as attributes."""
        found: dict[str, Any] = super().__dict__
        if "_due" in found:
            self._solve()
        return found

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _add(self, x: Any, y: Any, sample_weight: Any, least_rows: int) -> None:
        sums: dict[str | None, Accumulator] = getattr(self, "_sums", {})
        # On a short batch, scikit-learn's conversions take longer than the sums.
        ready = bool(sums) and _is_ready(x, 2) and _is_ready(y, 1)
        x, y = validate_data(
            self,
            x,
            y,
            reset=not sums,
            skip_check_array=ready,
            validate_separately=_checks(least_rows),
        )
        columns = {"y": y} if y.ndim == 1 else {f"y{at}": own for at, own in enumerate(y.T)}
        if sums and list(columns) != self._targets:
            raise EstimatorError(f"y has the shape {y.shape}, unlike in the earlier batches.")
        self._targets: list[str] = list(columns)
        # Rows without weights are summed apart, which is faster.
        weights = None if sample_weight is None else "sample_weight"
        if weights:
            columns[weights] = _weights(sample_weight, len(x))
        options = self._options()
        rows = dict(zip(options["x"], x.T, strict=True)) if options["x"] else x
        with _as_value_errors():
            own = sums.get(weights) or Accumulator(**options, weights=weights)
            self._sums = sums | {weights: own.update((rows, columns))}
        if columns[weights].any() if weights else len(x):
            self._due = options
            self._forget(*_SOLVED)

    def _forget(self, *names: str) -> None:
        for name in names:
            super().__dict__.pop(name, None)

    def _solve(self) -> None:
        with _as_value_errors():
            self.model_ = Accumulator(**self._due)._with_sums_of(self._sums.values()).solve()
        coef = np.nan_to_num([list(own.coef.values()) for own in self.model_])
        coef = np.pad(coef, [(0, 0), (int(self._due["no_intercept"]), 0)])
        coef = coef[0] if self._targets == ["y"] else coef
        self.intercept_, self.coef_ = coef[..., 0][()], coef[..., 1:]
        del self._due

    def _options(self) -> dict[str, Any]:
        penalised = self.penalty not in ("none", None) and self.alpha != 0
        if penalised and not isinstance(self.alpha, Real):
            raise EstimatorError("alpha takes a number. To choose one, use GridSearchCV.")
        names = list(getattr(self, "feature_names_in_", ()))
        return {
            "x": names if {INTERCEPT, "sample_weight", *self._targets}.isdisjoint(names) else [],
            "y": self._targets,
            "no_intercept": not self.fit_intercept,
            "penalty": self.penalty if penalised else None,
            "alpha": self.alpha if penalised else None,
            "l1_ratio": self.l1_ratio if penalised and self.penalty == "elastic-net" else None,
            "precision": self.precision,
            "threads": self.threads,
            "quiet": True,
        }


def _is_ready(values: Any, axes: int) -> bool:
    plain = type(values) is np.ndarray and values.dtype == float and values.ndim == axes
    return plain and values.size > 0 and bool(np.isfinite(values).all())


def _checks(least_rows: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of X and of y."""
    both = {"dtype": _FLOATS, "ensure_min_samples": least_rows}
    return both, both | {"ensure_2d": False}


def _weights(given: Any, rows: int) -> Floats:
    values = np.full(rows, given) if np.isscalar(given) else np.asarray(given)
    weights: Floats = check_array(values, **_checks(0)[1], input_name="sample_weight")
    if weights.ndim > 1:
        raise EstimatorError("sample_weight must be a vector.")
    return weights


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except StreamfitError as error:
        keywords = re.sub(r"--([\w-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
        raise EstimatorError(keywords) from None
