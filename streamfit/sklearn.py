"""Least squares as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streamfit.api.accumulator import Accumulator
from streamfit.arithmetic import Floats
from streamfit.errors import StreamfitError

_FLOATS = [np.float64, np.float32]


class EstimatorError(StreamfitError, ValueError):
    """scikit-learn expects a `ValueError` for bad parameters or data."""


class StreamingRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression that keeps only sums, so `partial_fit` in any batches equals `fit`.

    `penalty` is "none", "ridge", "lasso" or "elastic-net", with `alpha` and `l1_ratio` as in
    scikit-learn. A column that depends on earlier ones gets a coefficient of 0. After a fit,
    `model_` is the `streamfit.Model`, with its standard errors and summary.
    """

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
        self.__dict__.pop("_sums", None)
        return self.partial_fit(X, y, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803
        """Add these rows, and solve. For very many small batches, an `Accumulator` is faster."""
        first = not hasattr(self, "_sums")
        x, y = validate_data(
            self, X, y, reset=first, dtype=_FLOATS, multi_output=True, y_numeric=True
        )
        columns = {"y": y} if y.ndim == 1 else {f"y{at}": own for at, own in enumerate(y.T)}
        options = self._options(list(columns))
        if sample_weight is not None:
            weights = check_array(
                np.atleast_1d(np.asarray(sample_weight)), ensure_2d=False, dtype=float
            )
            if weights.ndim > 1 or (first and not weights.any()):
                raise EstimatorError(
                    "sample_weight must be a vector, and its weights not all zero."
                )
            columns["weight"] = (
                np.full(len(x), weights[0]) if np.isscalar(sample_weight) else weights
            )
        try:
            part = Accumulator(**options, weights=None if sample_weight is None else "weight")
            part.update((x, columns))
            # A batch without weights has weights of 1, so the sums of both kinds add.
            total = Accumulator(**options).update(
                (x[:0], dict.fromkeys(options["y"], y[:0, 0] if y.ndim > 1 else y[:0]))
            )
            for sums in (getattr(self, "_sums", None), part._settled()):
                total._include(sums)
            self.model_, self._sums = total.solve(), total._settled()
        except StreamfitError as error:
            raise EstimatorError(str(error)) from None
        coef = np.nan_to_num([list(own.coef.values()) for own in self.model_])
        coef = np.pad(coef, [(0, 0), (int(not self.fit_intercept), 0)])[
            0 if y.ndim == 1 else slice(None)
        ]
        self.intercept_, self.coef_ = coef[..., 0][()], coef[..., 1:]
        return self

    def predict(self, X: Any) -> Floats:  # noqa: N803
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, dtype=_FLOATS)
        return np.asarray(x @ self.coef_.T + self.intercept_)

    def _options(self, targets: list[str]) -> dict[str, Any]:
        penalised = self.penalty not in ("none", None) and self.alpha != 0
        return {
            "y": targets,
            "no_intercept": not self.fit_intercept,
            "penalty": self.penalty if penalised else None,
            "alpha": self.alpha if penalised else None,
            "l1_ratio": self.l1_ratio if penalised and self.penalty == "elastic-net" else None,
            "precision": self.precision,
            "threads": self.threads,
            "quiet": True,
        }
