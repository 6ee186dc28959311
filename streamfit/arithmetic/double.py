"""Arrays of about 32 digits, each the sum of two float64 arrays (after Dekker and Knuth).

`Exact` grows with every product and cannot divide. This is for many small systems at once.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.exact import BITS, Exact

_SPLITTER = 2.0**27 + 1


class Double:
    __slots__ = ("high", "low")

    def __init__(self, high: Floats, low: Floats | None = None) -> None:
        self.high, self.low = high, np.zeros_like(high) if low is None else low

    @classmethod
    def of(cls, number: Exact, exponent: Array) -> Double:
        """number · 2^exponent."""
        total = cls(np.zeros(number.shape))
        for place, digit in enumerate(number.digits, number.low):
            total += cls(np.ldexp(digit, exponent + BITS * place))
        return total

    def __getitem__(self, index: Any) -> Double:
        return Double(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: Double) -> None:
        self.high[index], self.low[index] = value.high, value.low

    def __add__(self, other: Double) -> Double:
        """Right to 2⁻¹⁰⁴ of the larger operand."""
        total = self.high + other.high
        part = total - self.high
        return _normal(
            total, (self.high - (total - part)) + (other.high - part) + (self.low + other.low)
        )

    def __neg__(self) -> Double:
        return Double(-self.high, -self.low)

    def __mul__(self, other: Double) -> Double:
        a, b = _halves(self.high)
        c, d = _halves(other.high)
        product = self.high * other.high
        error = ((a * c - product) + a * d + b * c) + b * d
        return _normal(product, error + (self.high * other.low + self.low * other.high))

    def __truediv__(self, other: Double) -> Double:
        quotient = self.high / other.high
        return _normal(quotient, (self + other * Double(-quotient)).high / other.high)

    def times(self, exact: Any) -> Double:
        """For a factor that rounds nothing: a power of two, or 0."""
        return Double(self.high * exact, self.low * exact)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def _normal(high: Floats, low: Floats) -> Double:
    total = high + low
    return Double(total, low - (total - high))
