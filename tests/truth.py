"""Least squares in exact rational arithmetic, by FLINT. It shares no code with streamfit."""

import math
from fractions import Fraction
from typing import NamedTuple

import flint
import numpy as np


def integers(column):
    """(whole numbers, denominator) with the column's exact values."""
    ratios = [float(value).as_integer_ratio() for value in column]
    denominator = max(d for _, d in ratios)
    return [n * (denominator // d) for n, d in ratios], denominator


def gram(columns, weights=()):
    """Σ w·z zᵀ as a matrix of Fraction."""
    whole, denominators = zip(*map(integers, columns), strict=True)
    left, scale = whole, 1
    for weight in weights:
        values, denominator = integers(weight)
        left = [[a * w for a, w in zip(column, values, strict=True)] for column in left]
        scale *= denominator
    product = flint.fmpz_mat(list(left)) * flint.fmpz_mat(list(whole)).transpose()
    return np.array(
        [
            [Fraction(int(product[i, j]), a * b * scale) for j, b in enumerate(denominators)]
            for i, a in enumerate(denominators)
        ]
    )


def _rational(matrix):
    return flint.fmpq_mat([[flint.fmpq(v.numerator, v.denominator) for v in row] for row in matrix])


def _fraction(value):
    return Fraction(int(value.p), int(value.q))


def _root(square):
    exponent = (square.numerator.bit_length() - square.denominator.bit_length()) // 2
    return math.ldexp(math.sqrt(square / Fraction(4) ** exponent), exponent)


class Truth(NamedTuple):
    coef: list  # of Fraction
    std_error: list
    yardstick: list  # standard errors, with the residual taken as at least 1e-10 of ‖y‖

    def coef_digits(self, found):
        sizes = map(max, map(abs, self.coef), map(Fraction, self.yardstick))
        triples = zip(found, self.coef, sizes, strict=True)
        return digits(max(abs(Fraction(a) - b) / size for a, b, size in triples))

    def error_digits(self, found):
        triples = zip(found, self.std_error, self.yardstick, strict=True)
        return digits(max(abs(a - b) / size for a, b, size in triples))


def digits(relative_error):
    return -math.log10(max(float(relative_error), 1e-17))


def solve(x, y, *, weights=None, frequency=None, intercept=True, repeats=1, errors=True):
    """The truth for the rows of x and y, each taken `repeats` times."""
    columns = [*([np.ones(len(y))] if intercept else []), *np.asarray(x).T, y]
    sums = gram(columns, [w for w in (weights, frequency) if w is not None]) * repeats
    size = len(columns) - 1
    inner = _rational(sums[:size, :size])
    solution = inner.solve(_rational(sums[:size, size:]))
    coef = [_fraction(solution[at, 0]) for at in range(size)]
    if not errors:
        return Truth(coef, [], [])
    n = (len(y) if frequency is None else int(frequency.sum())) * repeats
    rss = sums[size, size] - sum(b * g for b, g in zip(coef, sums[size], strict=False))
    inverse = inner.inv()
    variance = [_fraction(inverse[at, at]) / (n - size) for at in range(size)]
    floor = max(rss, sums[size, size] / 10**20)
    return Truth(coef, [_root(v * rss) for v in variance], [_root(v * floor) for v in variance])
