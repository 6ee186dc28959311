"""Exact arrays and the sliced kernel against Python's fractions, and tail areas against scipy."""

from fractions import Fraction

import numpy as np
import pytest
import truth
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from streamfit.accumulators.sliced import SlicedGram
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.inference.distributions import f_tail, t_critical, t_tails

fractions = np.vectorize(Fraction, otypes=[object])
finite = st.floats(allow_nan=False, allow_infinity=False)
matrices = arrays(np.float64, (3, 3), elements=finite)


@given(matrices, matrices, arrays(np.int32, (3, 3), elements=st.integers(-99, 99)))
def test_operations_never_round(a, b, exponent):
    left, right, p, q = Exact.of(a), Exact.of(b), fractions(a), fractions(b)
    assert ((left + right).fractions() == p + q).all()
    assert ((left * right).sum(axis=0).fractions() == (p * q).sum(axis=0)).all()
    assert ((left @ right.T).fractions() == p @ q.T).all()
    assert (left.scaled(exponent).fractions() == p * fractions(2.0**exponent)).all()
    assert left + right - right == left
    np.testing.assert_allclose(left.floats(-1), a / 2, rtol=3e-16, atol=1e-323)


@given(
    arrays(np.float64, st.tuples(st.just(4), st.integers(1, 12)), elements=finite),
    st.integers(0, 2),
)
def test_slices_hold_any_floats(values, count):
    parts, weights = values[:2], [np.where(w == 0, 1, abs(w)) for w in values[2 : 2 + count]]
    kernel = SlicedGram(3, Scratch())
    assert kernel.add([parts], weights)
    assert (
        kernel.total().fractions() == truth.gram([np.ones(values.shape[1]), *parts], weights)
    ).all()


def test_the_largest_slices_over_many_rows():
    value = np.nextafter(2, 0) - 2.0**-21
    kernel, block = SlicedGram(2, Scratch()), np.full((1, 1 << 15), value)
    for _ in range(300):
        kernel.add([block], [])
    assert kernel.total().fractions()[1, 1] == Fraction(value) ** 2 * 300 * (1 << 15)


def test_the_deepest_slices_in_a_long_block():
    block = np.tile(np.nextafter(2, 0) * 2.0 ** -np.arange(0, 1000, 40), (1, 1400))
    kernel = SlicedGram(2, Scratch())
    kernel.add([block], [])
    assert kernel.total().fractions()[1, 1] == 1400 * sum(fractions(block[0, :25]) ** 2)


def test_more_slices_than_a_panel():
    values = np.random.default_rng(0).normal(size=(400, 700))
    kernel = SlicedGram(401, Scratch())
    kernel.add([values], [])
    some = [0, 1, 170, 398, 399]
    found = kernel.total()[np.ix_(np.add(some, 1), np.add(some, 1))]
    assert (found.fractions() == truth.gram(values[some])).all()


@pytest.mark.parametrize("df", [1, 2, 7, 199, 1000, 10**6, 10**12])
def test_tail_areas(df):
    points = np.geomspace(1e-3, 30, 60)
    np.testing.assert_allclose(t_tails(points, df), 2 * stats.t.sf(points, df), rtol=1e-11)
    for numerator in (2, 5, 5000):
        expected = stats.f.sf(points, numerator, df)
        np.testing.assert_allclose(f_tail(points, numerator, df), expected, rtol=1e-9, atol=1e-250)
    for level in (0.01, 0.5, 0.95, 0.999999):
        assert t_critical(level, df) == pytest.approx(stats.t.isf((1 - level) / 2, df), 1e-11)
    assert t_tails(np.array([0, np.inf]), df).tolist() == [1, 0]
