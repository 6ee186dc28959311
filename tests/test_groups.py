"""A model for each group equals the fit of that group's rows alone."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import bits, market, panel, write

import streamfit

FRAME = panel(40_000)
FRAME = FRAME.assign(
    store=FRAME.firm % 7, g=FRAME.g.mask((FRAME.firm % 7 == 2) & (FRAME.g == "north"), "west")
)
FIELDS = [
    "n",
    "rows_dropped",
    "df_resid",
    "r_squared",
    "adj_r_squared",
    "residual_sd",
    "f_statistic",
    "aic",
    "condition_number",
]


def assert_same(found, expected, rel=1e-10):
    assert [t["term"] for t in found["terms"]] == [t["term"] for t in expected["terms"]]
    for ours, theirs in zip(found["terms"], expected["terms"], strict=True):
        own = (
            np.array([t[k] for k in ("estimate", "std_error", "lower")], float)
            for t in (ours, theirs)
        )
        np.testing.assert_allclose(*own, rel, rel * (theirs["std_error"] or 0))
    own = (np.array([model[k] for k in FIELDS], float) for model in (found, expected))
    np.testing.assert_allclose(*own, 1e-6)
    assert (found["reference_levels"], found["notes"]) == (
        expected["reference_levels"],
        expected["notes"],
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b", {}),
        ("y ~ a + b", {"precision": "exact", "weights": "w", "frequency": "f"}),
        ("y + p ~ a + b - 1", {"weights": "w", "frequency": "f", "vif": True}),
        ("y ~ a*g + C(f)", {"weights": "w"}),
        ("y ~ g:C(f) + b - 1", {}),
        ("y ~ a + I(2*a) + store + b", {}),
        ("y + p ~ a + b + g", {"vcov": "HC3", "weights": "w"}),
        ("y ~ a + I(2*a) + b", {"cluster": ["firm", "year"], "frequency": "f"}),
    ],
)
def test_each_group_as_if_alone(formula, options):
    streamfit.fit(FRAME, formula, by="store", **options, save="m.sfit")
    model = streamfit.load("m.sfit")
    assert model.groups == list(range(7))
    assert list(model.to_dicts()) == [part.to_dict() for part in model]
    asked = {"interval": "prediction", "diagnostics": True}
    predicted = model.predict(FRAME, **asked).to_pandas()
    for store, rows in FRAME.groupby("store"):
        alone = streamfit.fit(rows, formula, **options)
        for found, expected in zip(model.select(group=store), alone, strict=True):
            assert_same(found.to_dict(), expected.to_dict())
            assert not options.get("vif") or found.vif == pytest.approx(expected.vif)
        expected = alone.predict(rows, **asked).to_pandas()
        np.testing.assert_allclose(predicted.loc[rows.index], expected, rtol=1e-7, atol=1e-10)
        np.testing.assert_allclose(
            model.select(group=store).predict(rows), alone.predict(rows), atol=1e-10
        )
    table, terms = model.table().to_pylist(), [t for own in model.to_dicts() for t in own["terms"]]
    assert [{key: row[key] for key in terms[0]} for row in table] == terms


@pytest.mark.parametrize("rows", [200, 40_000])
@pytest.mark.parametrize("stream", [False, True])
def test_hard_groups_keep_their_digits(rows, stream):
    frame = FRAME[:rows].dropna()
    frame = frame.assign(
        b=np.select(
            [frame.store == 1, frame.store == 2],
            [frame.a + 1e-7 * frame.z, frame.b + 1.7e9],
            frame.b,
        )
    )
    frame.loc[frame.index[frame.store == 3][0], "y"] = 1e9
    model = streamfit.fit(iter([frame]) if stream else frame, "y ~ a + b", by="store")
    assert model.passes == 1 + (rows > 200 and not stream)
    for store, own in frame.groupby("store"):
        found = model.select(group=store)
        assert_same(found.to_dict(), streamfit.fit(own, "y ~ a + b", precision="exact").to_dict())


def test_a_bad_group_gets_its_reason_and_stops_nothing(cli):
    x, e = np.arange(1, 9), np.array([1, -1, -1, 1, 1, -1, -1, 1])
    rows = {
        "g": [1] * 8 + [2, 3, 3, 3, 4, None],
        "x": [*x, 5, 7, 7, 7, None, 1],
        "y": [*(3 + 2 * x + e), 1, 2, 3, 4, 5, 6],
    }
    done = cli(
        "fit",
        write("a.csv", rows),
        "-y",
        "y",
        "--by",
        "g",
        "--json",
        "-o",
        "t.csv",
        "--save",
        "m.sfit",
    )
    found = [json.loads(line) for line in done.out.splitlines()]
    assert [own["group"] for own in found] == [{"g": g} for g in (1, 2, 3, 4)]
    assert [[t["estimate"] for t in own["terms"]] for own in found] == [
        [3, 2],
        [1, None],
        [3, None],
        [None, None],
    ]
    assert found[0]["terms"][1]["std_error"] == pytest.approx(0.1781741613)
    reasons = [
        None,
        "2 terms but only 1 row, so x was left out",
        "x is constant (7), so it was left out",
        "every row has a missing value",
    ]
    assert [own["error"] for own in found] == reasons
    assert pd.read_csv("t.csv").error[2::2].tolist() == reasons[1:]
    assert "3 groups could not be fitted in full" in cli("show", "m.sfit").out
    assert cli("predict", "m.sfit", "--at", "g=1", "--at", "x=2").out.split()[1] == "7.0"
    assert "g is 4, a group that has no model" in cli("predict", "m.sfit", "a.csv").err
    strict = streamfit.fit(rows, y="y", by="g", collinear="error").table()
    assert strict["estimate"].to_pylist() == [3, 2] + [None] * 6


def test_one_id_in_two_spellings():
    paths = [
        write("a.parquet", {"id": [1, 1, 2, 2], "y": [1, 2, 3, 4]}),
        write("b.parquet", {"id": ["1", "2", "q", "q"], "y": [3, 5, 7, 9]}),
    ]
    for order in (paths, paths[::-1]):
        model = streamfit.fit(order, "y ~ 1", by="id")
        assert (model.groups, model.table()["estimate"].to_pylist()) == (["1", "2", "q"], [2, 4, 8])
        assert model.predict(paths[0]).tolist() == [2, 2, 4, 4]


def test_many_groups_of_several_columns():
    frame = FRAME.dropna()
    model = streamfit.fit(frame, "y ~ 1", by=["g", "firm"], chunk_rows=3000)
    means = frame.groupby(["g", "firm"]).y.mean()
    assert model.groups == means.index.tolist()
    np.testing.assert_allclose(model.table()["estimate"], means, atol=1e-13)
    assert model.select(group={"firm": 3, "g": "west"}).coef["Intercept"] == pytest.approx(
        means["west", 3]
    )
    with pytest.raises(streamfit.UsageError, match="Choose one with"):
        model.coef  # noqa: B018


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a*g + b"])
@pytest.mark.parametrize("precision", ["auto", "exact"])
def test_merge_update_remove_and_refit(formula, precision):
    frame = FRAME.sort_values("year")
    paths = [write("a.parquet", frame[:25_000]), write("b.parquet", frame[25_000:])]

    def fit(data, own=formula):
        return streamfit.fit(data, own, by="year", precision=precision, weights="w")

    whole = fit(paths)
    for found, expected in [
        (streamfit.merge(map(fit, paths)), whole),
        (fit(paths[0]).update(paths), whole),
        (whole.update(remove=paths[0]), fit(paths[1])),
        (whole.refit("b ~ y + a"), fit(paths, "b ~ y + a")),
    ]:
        assert found.groups == expected.groups
        assert precision == "auto" or bits(found) == bits(expected)
        for ours, theirs in zip(found.to_dicts(), expected.to_dicts(), strict=True):
            assert_same(ours, theirs)


def test_odd_keys_keep_their_identity():
    y = np.arange(8.0)
    codes = ["12E3", "12000", "1.10", "1.1", "A", "7", "8", "9"]
    assert streamfit.fit(write("a.csv", {"g": codes, "y": y}), "y ~ 1", by="g").groups == sorted(
        codes
    )
    hashes = np.arange(8, dtype=np.uint64) + np.uint64(10**19)
    assert streamfit.fit({"g": hashes, "y": y}, "y ~ 1", by="g").groups == list(map(str, hashes))
    for keys in (pd.period_range("2020-01", periods=8, freq="M"), pd.cut(y, 8), np.float32(y / 10)):
        model = streamfit.fit(pd.DataFrame({"g": keys, "y": y}), "y ~ 1", by="g")
        assert model.select(group=keys[3]).coef == {"Intercept": 3}


@pytest.mark.parametrize("model", [{"formula": "y ~ x0", "by": "g"}, {"formula": "y ~ x0 | g"}])
def test_keys_that_differ_only_in_spelling_get_a_note(model):
    notes = streamfit.fit(market(levels=["North", "north", "south"]), **model).notes
    assert notes == ["g has levels that differ only in spelling: 'North', 'north'."]
