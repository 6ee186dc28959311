"""Conjugate gradients reach the answer of the normal equations, or fail."""

import numpy as np
import pandas as pd
import pytest
from conftest import estimates, panel, sample, write

import streamfit

FRAME = panel().assign(
    size=lambda rows: pd.Categorical.from_codes(rows.f - 1, ["small", "mid", "big"], True)
)


def gap(found, expected):
    assert list(found.coef) == list(expected.coef)
    return np.linalg.norm(np.subtract(estimates(found), estimates(expected))) / np.linalg.norm(
        estimates(expected)
    )


@pytest.mark.parametrize(
    "formula", ["y ~ a + b + z", "y ~ a*g + C(firm) + size", "y ~ 0 + g + a:C(z > 0)", "y ~ 1"]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "frequency": "f", "where": "v > -1"},
        {"penalty": "ridge", "alpha": 9, "standardize": True},
    ],
)
def test_against_the_normal_equations(formula, options):
    options = {} if formula == "y ~ 1" else options
    path = write("a.parquet", FRAME, row_group_size=700)
    streamfit.fit(path, formula, solver="iterative", **options, save="m.sfit")
    model, expected = streamfit.load("m.sfit"), streamfit.fit(path, formula, **options)
    assert gap(model, expected) < 1e-8
    assert (model.n, model.r_squared) == pytest.approx((expected.n, expected.r_squared))
    assert (model.rank, "no standard errors" in model.summary()) == (None, True)
    np.testing.assert_allclose(
        model.predict(FRAME, unseen="null"), expected.predict(FRAME, unseen="null"), atol=1e-6
    )


@pytest.mark.parametrize("noise", [1e-2, 1e-4, 1e-5, 1e-6])
def test_a_hard_design_is_solved_or_refused(noise):
    x, y = sample(500, 30)
    x[:, 15:] = x[:, :15] + noise * x[:, 15:] * np.geomspace(1, 100, 15)
    try:
        assert gap(streamfit.fit((x, y), solver="iterative"), streamfit.fit((x, y))) < 1e-8
    except streamfit.DataError as error:
        assert (noise < 1e-2, "did not converge" in str(error)) == (True, True)  # noqa: PT017


def test_a_model_too_large_for_the_normal_equations_points_here():
    rng = np.random.default_rng(0)
    rows = {"g": np.arange(90_000) % 30_000, "y": rng.normal(size=90_000)}
    with pytest.raises(streamfit.DataError, match="--solver iterative"):
        streamfit.fit(rows, "y ~ C(g)", memory="1GB")
    model = streamfit.fit(rows, "y ~ C(g)", solver="iterative", memory="1GB")
    np.testing.assert_allclose(
        model.predict(rows)[:30_000], rows["y"].reshape(3, -1).mean(axis=0), atol=1e-8
    )
    assert len(model.summary().splitlines()) < 80

    x = rng.normal(size=(40, 5000))
    with pytest.raises(streamfit.DataError, match="--solver iterative"):
        streamfit.fit((x, x[:, 0]), memory="1GB")
    model = streamfit.fit(
        (x, x[:, 0]), solver="iterative", penalty="ridge", alpha=50, no_intercept=True, memory="1GB"
    )
    np.testing.assert_allclose(
        estimates(model), x.T @ np.linalg.solve(x @ x.T + 50 * np.eye(40), x[:, 0]), atol=1e-10
    )


def test_estimates_of_zero_and_far_offsets():
    x, y = sample(1000, 2)
    flat = {"y": [0.1, 0.3, 0.3, 0.1], "x": [0.1, 0.2, 0.3, 0.4]}
    for rows in (flat, flat | {"y": [0.1] * 4}, {"x": x[:, 0] + 1e9, "z": x[:, 1], "y": y}):
        found, expected = (
            streamfit.fit(rows, y="y", solver=own) for own in ("iterative", "normal")
        )
        assert found.coef == pytest.approx(expected.coef, rel=1e-8, abs=1e-12)
