"""Absorbed effects, against pyfixest and against the regression on their dummies."""

import warnings

import numpy as np
import pandas as pd
import pyfixest
import pytest
from conftest import bits, errors, estimates, panel, write

import streamfit

FRAME = panel()


def close(value, rel=1e-8):
    return pytest.approx(np.asarray(value), rel=rel)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "HC1", "firm", "industry", "year+industry", "firm+year+g"])
@pytest.mark.parametrize("effects", ["firm", "firm + year", "firm + year^g + f"])
def test_against_pyfixest(weights, vcov, effects):
    options = {"vcov": vcov} if vcov in ("iid", "HC1") else {"cluster": vcov.split("+")}
    if vcov.count("+") > 1:  # pyfixest stops at two ways, and a third that repeats one adds nothing
        options, vcov = {"cluster": ["firm", "year", "firm^year"]}, "firm+year"
    model = streamfit.fit(
        FRAME, f"y ~ a + b | {effects}", weights=weights, chunk_rows=500, **options
    )
    with warnings.catch_warnings(action="ignore"):
        expected = pyfixest.feols(
            f"y ~ a + b | {effects}",
            FRAME,
            weights=weights,
            vcov=options.get("vcov", {"CRV1": vcov}),
            demeaner=pyfixest.MapDemeaner(fixef_tol=1e-13),
        )
    assert (model.n, model.singletons > 0) == (expected._N, True)
    assert estimates(model) == close(expected.coef())
    assert errors(model) == close(expected.se())
    assert [term["lower"] for term in model.terms] == close(expected.confint().iloc[:, 0])
    assert (model.r_squared, model.adj_r_squared) == close([expected._r2, expected._adj_r2])
    assert model.passes == 2 + (vcov != "iid")
    if not weights:
        assert model.within_r_squared == close(expected._r2_within)


@pytest.mark.parametrize("vcov", ["iid", {"CRV1": "firm"}])
def test_with_instruments_against_pyfixest(vcov):
    options = {} if vcov == "iid" else {"cluster": "firm"}
    model = streamfit.fit(FRAME, "y ~ a + [p ~ z + v] | firm + year", weights="w", **options)
    with warnings.catch_warnings(action="ignore"):
        demeaner = pyfixest.MapDemeaner(fixef_tol=1e-13)
        expected = pyfixest.feols(
            "y ~ a | firm + year | p ~ z + v", FRAME, vcov, weights="w", demeaner=demeaner
        )
    assert model.coef == pytest.approx(dict(expected.coef()), rel=1e-8)
    assert model.std_error == pytest.approx(dict(expected.se()), rel=1e-8)
    first = streamfit.fit(
        FRAME, "p ~ a + z + v | firm + year", weights="w", test="z = v = 0", **options
    )
    assert model.first_stage[0]["statistic"] == close(first.tests[0]["statistic"])


def test_the_effects_and_predictions_are_those_of_dummies(cli):
    frame = FRAME[FRAME.groupby("firm").b.transform("count") > 1]
    path, formula = write("a.parquet", frame), "y + p ~ b + a*g"
    cli(
        "fit",
        path,
        "-f",
        formula + " | firm + year",
        "--weights",
        "w",
        "--effects",
        "e.csv",
        "--save",
        "m.sfit",
    )
    model = streamfit.load("m.sfit")
    dummies = streamfit.fit(frame, formula + " + C(firm) + C(year)", weights="w")
    np.testing.assert_allclose(model.predict(frame), dummies.predict(frame), atol=1e-9)
    ours, theirs = model.select(target="p"), dummies.select(target="p")
    assert ours.std_error == pytest.approx(
        {term: theirs.std_error[term] for term in ours.coef}, 1e-9
    )
    assert (ours.df_resid, ours.r_squared, ours.aic) == close(
        [theirs.df_resid, theirs.r_squared, theirs.aic]
    )
    table = pd.read_csv("e.csv").query("target == 'p'")
    for effect, level, estimate in zip(table.effect, table.level, table.estimate, strict=True):
        expected = theirs.coef.get(f"C({effect})[T.{level}]", 0) + theirs.coef["Intercept"] * (
            effect == "firm"
        )
        assert estimate == pytest.approx(expected, abs=1e-9)
    assert (
        cli(
            "predict",
            "m.sfit",
            *(f"--at={v}" for v in ("a=1", "b=50", "g=west", "firm=3", "year=2001")),
        ).status
        == 0
    )


def test_an_absorbed_regressor_is_named():
    x, e = np.arange(1, 9), np.array([1, -1, -1, 1, 1, -1, -1, 1])
    rows = {
        "x": x,
        "y": 3 + 2 * x + e,
        "f": list("aaabbbbb"),
        "h": np.where(x < 4, 1e6 / 3, 1e6 / 7),
    }
    model = streamfit.fit(rows, "y ~ x + h | f")
    assert (model.coef["x"], model.std_error["x"], model.df_resid) == close(
        [5 / 3, 0.3197221016, 5]
    )
    assert model.notes == ["h is absorbed by the effects, so it was left out."]
    frame = FRAME.assign(age=FRAME.year - FRAME.firm / 7, mixed=2 * FRAME.a + np.sqrt(FRAME.year))
    model = streamfit.fit(frame, "y ~ age + a + mixed | firm + year", cluster="firm")
    assert model.notes[0].startswith("age is absorbed")
    assert model.notes[1].startswith("mixed = 2·a + effects")
    assert model.std_error["a"] == close(
        streamfit.fit(frame, "y ~ a | firm + year", cluster="firm").std_error["a"]
    )
    for formula in ("y ~ age | firm + year", "y ~ 1 | firm + year"):
        model = streamfit.fit(frame, formula, cluster="firm")
        assert (model.rank, "absorbed: firm" in model.summary()) == (0, True)
        assert np.mean(frame.y - model.predict(frame)) == pytest.approx(0, abs=1e-9)


def chain(firms, seed=0):
    """Each worker has two rows at one firm and two at the next."""
    rng, worker = np.random.default_rng(seed), np.arange(firms).repeat(4)
    firm, x = worker + np.arange(4 * firms) % 2, rng.normal(size=4 * firms)
    effects = rng.normal(size=firms + 1).cumsum()
    return pd.DataFrame(
        {
            "worker": worker,
            "firm": firm,
            "x": x + effects[firm],
            "y": x + rng.normal(size=len(x)) - effects[worker],
        }
    )


def test_poorly_connected_effects_converge_or_fail_clearly(monkeypatch):
    frame = chain(3000)
    # Along a chain, the effects fit each cell's mean exactly.
    within = frame[["x", "y"]] - frame.groupby(["worker", "firm"])[["x", "y"]].transform("mean")
    model = streamfit.fit(frame, "y ~ x | worker + firm")
    assert model.coef["x"] == close(within.x @ within.y / (within.x @ within.x), 1e-10)
    assert not np.isnan(model.predict(frame.assign(firm=frame.firm.to_numpy()[::-1]))).any()
    monkeypatch.setattr("streamfit.solvers.effects.MOST_STEPS", 50)
    with pytest.raises(streamfit.DataError, match="too weakly connected"):
        streamfit.fit(frame, "y ~ x | worker + firm")


def test_a_row_that_the_effects_do_not_determine():
    frame = chain(20).query("worker != 10")
    model = streamfit.fit(frame, "y ~ x | worker + firm")
    rows = {"x": [0] * 4, "worker": [1, 1, 10, None], "firm": [5, 15, 5, 5]}
    assert np.isnan(model.predict(rows, unseen="null")).tolist() == [False, True, True, True]
    with pytest.raises(
        streamfit.DataError, match="row 3: worker is 10, a level that was not fitted"
    ):
        model.predict(rows)
    with pytest.raises(
        streamfit.DataError, match="do not determine a prediction for worker = 1, firm = 15"
    ):
        model.predict({name: values[:2] for name, values in rows.items()})


def test_expressions_and_where():
    frame = FRAME.assign(t=pd.to_datetime(FRAME.year.astype(str)))
    expected = streamfit.fit(frame[frame.a > 0], "y ~ a | g:year")
    assert bits(streamfit.fit(frame[frame.a > 0], "y ~ a | g^year"))[0]["terms"] == expected.terms
    for formula in ("y ~ a - 1 | C(g)^year(t)", "y ~ a | g^t"):
        assert estimates(streamfit.fit(frame, formula, where="a > 0")) == close(estimates(expected))


def test_memory_follows_the_levels_and_is_refused_past_its_bound(monkeypatch, tiny_portions):
    path = write("a.parquet", panel(20_000), row_group_size=1000)
    monkeypatch.setattr("streamfit.accumulators.keyed._COPIES", 10**6)
    with pytest.raises(streamfit.DataError, match=r"The effect firm has at least [\d,]+ values"):
        streamfit.fit(path, "y ~ a | firm", memory="1GB")


@pytest.mark.parametrize(("column", "size"), [("y", 1e9), ("a", 1e7), ("y", 1e4)])
def test_effects_that_dwarf_what_is_left(column, size):
    frame = FRAME.assign(a=np.round(FRAME.a * 64) / 64, y=np.round(FRAME.y * 64) / 64)
    expected = streamfit.fit(frame, "y ~ a | firm + year", cluster="firm")
    frame[column] += size * (frame.year - 2000)
    frame.loc[len(frame), ["firm", "year", "a", "y"]] = -1, 2001, 1e12, 1e13
    model = streamfit.fit(frame, "y ~ a | firm + year", cluster="firm")
    assert estimates(model) + errors(model) == close(
        estimates(expected) + errors(expected), 10.0**-model.digits
    )
    assert model.digits == 8 or f"Only {model.digits} digits" in model.notes[0]


def test_a_level_that_only_a_singleton_has_is_no_term():
    frame = FRAME.copy()
    frame.loc[0, ["firm", "g"]] = -1, "east"
    model, expected = (streamfit.fit(rows, "y ~ a + g | firm") for rows in (frame, frame[1:]))
    assert (model.coef, model.reference_levels) == (pytest.approx(expected.coef), {"g": "north"})
