"""The rank check: what it keeps, what it leaves out, and how it explains itself."""

import numpy as np
import pytest
import truth
from conftest import estimates, named, sample, write
from hypothesis import given
from hypothesis import strategies as st

import streamfit


def dependencies(model):
    return {a["term"]: {e["term"]: e["times"] for e in a["equals"]} for a in model.aliased}


@pytest.mark.parametrize("rows", [30, 50_000])
@pytest.mark.parametrize("unit", [1, 1e-9, 1e12])
def test_a_total_of_cents(rows, unit):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(0, 10**6, (3, rows))
    columns = {"a": a / 100, "b": b / 100, "c": c, "total": (a + b) / 100}
    model = streamfit.fit(
        {**{k: v * unit for k, v in columns.items()}, "y": rng.normal(size=rows)}, y="y"
    )
    assert model.notes == ["total = 1·a + 1·b, so total was left out."]
    assert (model.rank, model.df_resid) == (4, rows - 4)
    assert np.isnan(model.coef["total"])


def test_a_duration_between_timestamps():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 1e6, 500), rng.uniform(0, 100, 500)
    columns = {
        "start": start,
        "end": start + duration,
        "duration": duration,
        "y": rng.normal(size=500),
    }
    assert streamfit.fit(columns, y="y").notes == [
        "duration = -1·start + 1·end, so duration was left out."
    ]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_total_that_was_rounded_to_a_narrow_type(dtype):
    x, y = sample(20_000)
    x = x.astype(dtype)
    x[:, 2] = x[:, 0] + x[:, 1]
    found = dependencies(streamfit.fit((x, y)))
    assert found == {"x2": pytest.approx({"x0": 1, "x1": 1}, 1e-3)}


def test_constants_and_zeros():
    x, y = sample()
    model = streamfit.fit(named(x, y, k=np.full(200, 7), nothing=np.zeros(200)), y="y")
    assert dependencies(model) == {"k": {"Intercept": 7}, "nothing": {}}
    assert model.notes[0] == "k is constant (7), so it was left out."


def test_a_constant_is_kept_without_an_intercept():
    x, y = sample()
    model = streamfit.fit(named(x, y, k=np.full(200, 2)), y="y", no_intercept=True)
    assert model.coef["k"] == streamfit.fit((x, y)).coef["Intercept"] / 2


def test_more_terms_than_rows():
    model = streamfit.fit(sample(8, 11))
    assert model.notes == ["12 terms but only 8 rows, so x7, x8, x9, x10 were left out."]
    assert (model.rank, model.df_resid, model.residual_sd, model.r_squared) == (8, 0, None, 1)


def test_the_error_option(cli):
    x, y = sample()
    path = write("a.csv", named(x, y, twice=2 * x[:, 1] - 5))
    done = cli("fit", path, "-y", "y", "--collinear", "error", "--save", "m.sfit")
    assert (done.status, done.out) == (3, "")
    assert "twice = -5 + 2·x1" in done.err
    assert not path.with_name("m.sfit").exists()


@given(st.integers(0, 10**6), st.integers(3, 14), st.floats(0, 8))
def test_planted_dependencies(seed, width, closeness):
    """Aliased terms among nearly collinear ones, in any units: the rest is fitted exactly."""
    rng = np.random.default_rng(seed)
    columns, planted = [np.ones(60)], []
    for at in range(width):
        mixed = rng.integers(-2, 3, len(columns)) @ np.array(columns)
        kind = rng.integers(3)
        planted += [f"x{at}"] * int(kind == 0)
        fresh = rng.integers(-1000, 1000, 60)
        big = np.rint(10 ** (closeness / 2) * rng.uniform()) if abs(mixed).max() < 1e6 else 1
        columns.append([mixed, fresh, big * mixed + fresh][kind])
    x = np.array(columns[1:]).T * 2.0 ** rng.integers(-40, 40, width)
    y = rng.normal(size=60)
    model = streamfit.fit((x, y))
    assert list(dependencies(model)) == planted
    kept = [at for at in range(width) if f"x{at}" not in planted]
    found = [value for value in estimates(model) if not np.isnan(value)]
    assert found == list(map(float, truth.solve(x[:, kept], y, errors=False).coef))


def test_a_term_that_depends_on_two_nearly_equal_ones():
    rng = np.random.default_rng(0)
    a, z = rng.integers(-(2**20), 2**20, (2, 100)).astype(float)
    columns = {"a": a, "b": a + z / 2**30, "z": z, "twice": 2 * z, "y": rng.normal(size=100)}
    found = dependencies(streamfit.fit(columns, y="y"))
    assert found["z"] == pytest.approx({"a": -(2**30), "b": 2**30})
    assert list(found) == ["z", "twice"]


@pytest.mark.parametrize("degree", [12, 40])
def test_the_rule_itself_on_high_powers(degree):
    """Each verdict is that of the documented rule, worked out exactly."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 2, (150, 1)) ** np.arange(1, degree + 1)
    left_out = dependencies(streamfit.fit((x, rng.normal(size=150))))
    kept, norms = [0], np.linalg.norm(x, axis=0)
    for at in range(1, degree):
        sums = truth.gram([np.ones(150), *x[:, kept].T, x[:, at]])
        coef = truth.solve(x[:, kept], x[:, at], errors=False).coef
        residual = float(sums[-1, -1] - sums[-1, :-1] @ coef) ** 0.5
        allowed = 1e-13 * (norms[at] + abs(np.array(coef[1:], float)) @ norms[kept])
        assert (f"x{at}" in left_out) == (residual <= allowed) or 0.9 < residual / allowed < 1.1
        kept += [at] * (f"x{at}" not in left_out)
    assert 5 < len(kept) < degree


def test_many_dependencies_in_a_wide_model():
    x, y = sample(1500, 600)
    x[:, 1::3] = x[:, 0::3] * 3
    found = dependencies(streamfit.fit((x, y)))
    assert found == {f"x{at + 1}": pytest.approx({f"x{at}": 3}) for at in range(0, 600, 3)}
