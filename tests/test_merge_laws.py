"""The laws that every accumulator obeys, over random chunkings. A new one joins `MODELS`."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest
import truth
from conftest import bits, estimates, named, sample, write
from hypothesis import given
from hypothesis import strategies as st

import streamfit
from streamfit.arithmetic import blas

MODELS = {
    "plain": {"y": "y", "x": ["x0", "x1", "x2"]},
    "weighted": {"y": "y", "x": ["x0", "x1"], "weights": "w", "frequency": "f"},
    "categorical": {"formula": "y ~ x0*C(f) + C(x2 > 0)", "weights": "w"},
    "two targets": {"y": ["y", "x2"], "x": ["x0", "x1"], "no_intercept": True},
}
ROWS = 40_000


def rows():
    x, y = sample(ROWS)
    rng = np.random.default_rng(1)
    x[rng.integers(ROWS, size=50), 1] = np.nan
    return named(x, y, w=rng.lognormal(size=ROWS), f=rng.integers(0, 4, ROWS))


DATA = rows()
models = pytest.mark.parametrize("model", MODELS)
precisions = pytest.mark.parametrize("precision", ["auto", "exact"])
cuts = st.lists(st.integers(0, ROWS), min_size=2, max_size=5).map(lambda at: [0, *sorted(at), ROWS])


def chunks(bounds):
    spans = map(slice, bounds, bounds[1:])
    return [{name: values[span] for name, values in DATA.items()} for span in spans]


def parts(model, precision, bounds):
    options = MODELS[model] | {"precision": precision}
    return [streamfit.Accumulator(**options).update(chunk) for chunk in chunks(bounds)]


def answer(sums):
    return [part.to_dict() for part in sums.solve()]


@models
@precisions
@given(cuts, st.randoms())
def test_merging_is_commutative_and_associative(model, precision, bounds, random):
    pieces = parts(model, precision, bounds)
    expected = answer(reduce(add, pieces))
    random.shuffle(pieces)
    while len(pieces) > 1:
        at = random.randrange(len(pieces) - 1)
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    assert answer(pieces[0]) == expected


@models
@precisions
@given(cuts, st.booleans())
def test_any_chunking_gives_the_whole(model, precision, bounds, merged):
    sums = streamfit.Accumulator(**MODELS[model], precision=precision)
    if merged:
        sums = sum(parts(model, precision, bounds))
    for chunk in [] if merged else chunks(bounds):
        sums.update(chunk)
    whole = streamfit.fit(DATA, **MODELS[model], precision=precision)
    for found, expected in zip(sums.solve(), whole, strict=True):
        assert (found.n, found.missing) == (expected.n, expected.missing)
        assert found.coef == pytest.approx(expected.coef, rel=1e-11 * (precision == "auto"), abs=0)
        assert found.aic == pytest.approx(expected.aic, 1e-12)


@models
def test_an_empty_accumulator_changes_nothing_and_parts_survive_merging(model):
    first, second = parts(model, "auto", [0, 100, ROWS])
    before = answer(first)
    empty = streamfit.Accumulator(**MODELS[model])
    assert answer(first + empty) == answer(empty + first) == before
    (first + second).update(DATA)
    assert answer(first) == answer(pickle.loads(pickle.dumps(first))) == before  # noqa: S301


def test_the_sums_themselves():
    x, y = sample()
    sums = streamfit.Accumulator().update((x, y))
    expected = truth.gram([np.ones(200), *x.T, y]).astype(float)
    assert (sums.n, sums.terms) == (200, ["Intercept", "x0", "x1", "x2"])
    np.testing.assert_allclose(sums.xtx, expected[:4, :4], rtol=3e-16)
    np.testing.assert_allclose(sums.xty, expected[:4, 4], rtol=3e-16)


def test_unlike_models_do_not_add():
    with pytest.raises(streamfit.UsageError, match="different models"):
        parts("plain", "auto", [0, 9])[0] + parts("weighted", "auto", [0, 9])[0]


@pytest.mark.parametrize("size", [50, 100_000])
def test_a_failed_update_leaves_no_rows_behind(size):
    sums = streamfit.Accumulator().update(sample())
    before = answer(sums)
    x, y = sample(size)
    x[-1, 0] = np.inf
    with pytest.raises(streamfit.DataError, match="infinite"):
        sums.update((x, y))
    assert answer(sums) == before


def test_the_caller_may_reuse_its_arrays():
    x, y = sample(300)
    buffer = np.empty((100, 3)), np.empty(100)

    def refilled():
        for start in range(0, 300, 100):
            buffer[0][:], buffer[1][:] = x[start : start + 100], y[start : start + 100]
            yield buffer

    sums = streamfit.Accumulator()
    for batch in refilled():
        sums.update(batch)
    assert sums.solve().coef == streamfit.fit(refilled()).coef == streamfit.fit((x, y)).coef


@pytest.mark.parametrize(("rows", "width"), [(300_000, 2), (9000, 420)])
def test_idle_cores_that_help_one_split_change_no_bit(monkeypatch, rows, width):
    monkeypatch.setattr(blas, "_PANEL", 150)
    x, y = sample(rows, width)
    path = write("a.parquet", named(x, y := y + 1e3 * np.sin(np.arange(rows))))
    alone = streamfit.fit(path, y="y", threads=1)
    assert bits(streamfit.fit(path, y="y", threads=4)) == bits(alone)
    truth = np.linalg.lstsq(np.c_[np.ones(rows), x], y)[0]
    np.testing.assert_allclose(estimates(alone), truth, rtol=1e-9)
