"""The families of generalised linear models, each with its link: logit, log and log."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Floats, Mask

_LARGEST = 300.0  # of a linear predictor that is exponentiated, so that squares stay finite


class Local(NamedTuple):
    """Half the deviance of each row, near its linear predictor η."""

    deviance: Floats  # the whole
    score: Floats  # minus the first derivative in η
    curvature: Floats  # the second


class Family(ABC):
    allowed: str
    dispersed = False  # whether the variance has a factor that is estimated

    @abstractmethod
    def outside(self, y: Floats) -> Mask: ...

    def mean(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def link(self, mean: float) -> float:
        return float(np.log(mean))

    @abstractmethod
    def local(self, y: Floats, eta: Floats) -> Local: ...

    def pull(self, y: Floats) -> Floats:
        """1 or -1 where a row fits ever better as η rises or falls without end; otherwise 0."""
        return np.zeros_like(y)

    @abstractmethod
    def saturated(self, y: Floats) -> Floats:
        """Each row's log-likelihood at a mean of y, without the terms in the dispersion."""

    def ways(self, y: Floats, weights: Floats | None) -> Floats | float:
        """What a row's weight adds to that, for each unit of it."""
        return 0.0

    @abstractmethod
    def chances(self, y: Floats, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
        """P(Y < y) and P(Y ≤ y). `precision` is a row's weight over the dispersion."""


def _times_log(values: Floats) -> Floats:
    return values * np.log(np.where(values > 0, values, 1))


class Binomial(Family):
    allowed = "from 0 to 1"

    def outside(self, y: Floats) -> Mask:
        return (y < 0) | (y > 1)

    def mean(self, eta: Floats) -> Floats:
        return np.asarray(1 / (1 + np.exp(-eta)))

    def link(self, mean: float) -> float:
        return float(np.log(mean) - np.log1p(-mean))

    def local(self, y: Floats, eta: Floats) -> Local:
        # All is worked out from the smaller of the two probabilities, which keeps its digits.
        size = abs(eta)
        odds = np.exp(-size)
        larger = 1 / (1 + odds)
        smaller, against = odds * larger, abs(~np.signbit(eta) - y)
        deviance = np.log1p(odds) + against * size + self.saturated(y)
        return Local(2 * deviance, np.copysign(1, eta) * (smaller - against), smaller * larger)

    def pull(self, y: Floats) -> Floats:
        return np.trunc(2 * y - 1)

    def saturated(self, y: Floats) -> Floats:
        spread = y * (1 - y)
        return _times_log(y) + _times_log(1 - y) if spread.any() else spread

    def ways(self, y: Floats, weights: Floats | None) -> Floats | float:
        """The weights are trials, as in R, so this is from the binomial coefficient."""
        if weights is None or not (y * (1 - y)).any():
            return 0.0
        from scipy.special import gammaln

        hits = y * weights
        return np.asarray(
            (gammaln(weights + 1) - gammaln(hits + 1) - gammaln(weights - hits + 1)) / weights
        )

    def chances(self, y: Floats, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
        from scipy.special import betainc

        hits, misses = y * precision, (1 - y) * precision
        below = np.where(y > 0, betainc(misses + 1, hits, 1 - mean), 0)
        return below, np.where(y < 1, betainc(misses, hits + 1, 1 - mean), 1)


class Poisson(Family):
    allowed = "0 or more"

    def outside(self, y: Floats) -> Mask:
        return y < 0

    def local(self, y: Floats, eta: Floats) -> Local:
        mean = np.exp(np.minimum(eta, _LARGEST))
        return Local(
            2 * (_times_log(y) - y * np.minimum(eta, _LARGEST) - (y - mean)), y - mean, mean
        )

    def pull(self, y: Floats) -> Floats:
        return np.where(y == 0, -1.0, 0.0)

    def saturated(self, y: Floats) -> Floats:
        from scipy.special import gammaln

        return np.asarray(_times_log(y) - y - gammaln(y + 1))

    def chances(self, y: Floats, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
        from scipy.special import gammaincc

        count, expected = y * precision, mean * precision
        return np.where(y > 0, gammaincc(count, expected), 0), gammaincc(count + 1, expected)


class Gamma(Family):
    allowed = "above 0"
    dispersed = True

    def outside(self, y: Floats) -> Mask:
        return y <= 0

    def local(self, y: Floats, eta: Floats) -> Local:
        gap = np.minimum(np.log(y) - eta, _LARGEST)
        score = np.expm1(gap)
        return Local(2 * (score - gap), score, np.exp(gap))

    def saturated(self, y: Floats) -> Floats:
        return -np.log(y)

    def chances(self, y: Floats, mean: Floats, precision: Floats) -> tuple[Floats, Floats]:
        from scipy.special import gammainc

        below = gammainc(precision, precision * y / mean)
        return below, below


FAMILIES: dict[str, Family] = {"binomial": Binomial(), "poisson": Poisson(), "gamma": Gamma()}
