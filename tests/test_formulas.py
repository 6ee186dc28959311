"""Formulas, categoricals and --where, against formulaic's matrix and exact arithmetic."""

import dataclasses
import datetime
import os
from pathlib import Path

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import truth
from conftest import errors, estimates, write
from hypothesis import given
from hypothesis import strategies as st

import streamfit
from streamfit.design.resolution import named_columns
from streamfit.options import ModelOptions

RNG, N = np.random.default_rng(0), 600
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=N),
        "a": RNG.uniform(1, 9, N),
        "b": RNG.normal(size=N) * 1e4,
        "odd name": RNG.integers(0, 50, N),
        "g": RNG.choice(["north", "south", "East"], N),
        "h": np.sort(RNG.choice(["u", "t"], N))[::-1],
        "k": RNG.choice([10, 2, 7], N),
        "w": RNG.uniform(0.1, 3, N),
    }
)
FACTORS = [
    *("a", "b", "`odd name`", "g", "h", "C(k)", "log(a)", "I(a**2)", "I(b > 0)"),
    *("poly(w, 2, raw=True)", "np.sqrt(`odd name` + 1)"),
]
terms = st.lists(st.sampled_from(FACTORS), min_size=1, max_size=3, unique=True).flatmap(
    lambda own: st.sampled_from([":", "*"] if len(own) < 3 else [":"]).map(lambda op: op.join(own))
)


def matrix(formula, frame=FRAME):
    return formulaic.model_matrix(formula, frame).rhs.astype(float)


@given(
    st.lists(terms, min_size=1, max_size=3),
    st.sampled_from(["", " - 1"]),
    st.sampled_from([None, "w"]),
    st.sampled_from([None, 37, 250]),
    st.sampled_from(["frame", "parquet", "csv"]),
)
def test_random_formulas(parts, tail, weights, chunk, kind):
    formula = f"y ~ {' + '.join(parts)}{tail}"
    data = FRAME if kind == "frame" else write(f"a.{kind}", FRAME, row_group_size=200)
    model = streamfit.fit(data, formula, weights=weights, chunk_rows=chunk, save="m.sfit")
    x = matrix(formula)
    order = sorted if "poly" in formula else list  # levels vary before a polynomial's powers
    assert order(model.coef) == order(x.columns)
    x = x.drop(columns=[alias["term"] for alias in model.aliased])
    exact = truth.solve(
        x, FRAME.y, intercept=False, weights=FRAME.w if weights else None, errors=False
    )
    found = [model.coef[name] for name in x.columns]
    assert found == pytest.approx(list(map(float, exact.coef)), rel=1e-9)
    assert streamfit.load("m.sfit").predict(data) == pytest.approx((x @ found).to_numpy(), abs=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ (a + g + h)**2 - a:h",
        "y ~ g/a",
        "y ~ 0 + g + h",
        "log(a) ~ . - b",
        "y ~ h*bs(a, knots=[3, 5], lower_bound=0, upper_bound=10)",
        "y ~ bs(a, degree=2, include_intercept=True, lower_bound=0, upper_bound=10) - 1",
    ],
)
def test_against_statsmodels(formula):
    y, x = formulaic.model_matrix(formula, FRAME)
    model, peer = streamfit.fit(FRAME, formula), sm.OLS(y, x).fit()
    assert model.coef == pytest.approx(dict(peer.params), 1e-8)
    assert errors(model) == pytest.approx(list(peer.bse), 1e-8)
    if "bs(a, degree" not in formula:
        assert (model.r_squared, model.f_statistic) == pytest.approx((peer.rsquared, peer.fvalue))
    found = model.predict(FRAME, diagnostics=True)["leverage"].to_numpy()
    assert found == pytest.approx(peer.get_influence().hat_matrix_diag)
    assert model.score(FRAME)["rmse"] == pytest.approx((peer.ssr / N) ** 0.5)


def test_categoricals_are_exact_in_any_order():
    rows = FRAME.sample(80_000, replace=True, random_state=0)
    rows["b"] = 1e9 * (rows.g == "north") + RNG.normal(size=len(rows))
    formula = "y ~ b*g + C(k):a"
    x = matrix(formula, rows)
    expected = truth.solve(x, rows.y, intercept=False, weights=rows.w, errors=False).coef
    for data in (rows, rows.sort_values(["g", "k"], ascending=False)):
        model = streamfit.fit(data, formula, weights="w", precision="exact", chunk_rows=9000)
        assert estimates(model) == list(map(float, expected))


def test_late_levels_in_either_order():
    parts = [{"g": list("bbcc"), "y": [19, 21, 39, 41]}, {"g": list("aacc"), "y": [9, 11, 39, 41]}]
    for order in (parts, parts[::-1]):
        sums = sum(streamfit.Accumulator("y ~ g").update(part) for part in order)
        for model in (sums.solve(), streamfit.fit(order, y="y", x="g")):
            assert model.coef == {"Intercept": 10, "g[T.b]": 10, "g[T.c]": 30}


def test_reference_levels():
    g, y = list("bbccccbba"), [11, 9, 14, 16, 16, 14, 9, 11, None]
    declared = pd.DataFrame({"g": pd.Categorical(g, list("cabz")), "y": y})
    assert streamfit.fit(declared, "y ~ g").coef == {"Intercept": 10, "g[T.c]": 5}
    ordered = declared.assign(g=declared.g.cat.as_ordered())
    for data in (
        ordered,
        write("a.parquet", ordered, row_group_size=2),
        pl.from_pandas(ordered).cast({"g": pl.Enum(list("cab"))}),
    ):
        assert streamfit.fit(data, "y ~ g").reference_levels == {"g": "c"}
    assert streamfit.fit(declared, "y ~ C(g, ref='c')").coef == {"Intercept": 15, "C(g)[T.b]": -5}
    with pytest.raises(streamfit.DataError, match="No used row has C"):
        streamfit.fit(declared, "y ~ C(g, ref='a')")


def test_one_id_in_two_spellings():
    Path("1.csv").write_text("id,y\n1,1\n1,2\n2,3\n2,4\n")
    Path("2.csv").write_text("id,y\n1.0,1\n2,2\nq,3\nq,4\n")
    assert list(streamfit.fit("?.csv", "y ~ C(id) - 1").coef) == [
        "C(id)[1]",
        "C(id)[2]",
        "C(id)[q]",
    ]


def test_integer_overflow():
    x = np.arange(1, 9, dtype=np.int32)
    assert estimates(streamfit.fit({"v": 50000 * x, "y": 1 + x**2}, "y ~ I(v**2)")) == [1, 4e-10]


def test_a_column_that_a_category_explains_is_aliased():
    rows = FRAME.sample(40_000, replace=True, random_state=0)
    model = streamfit.fit(rows.assign(size=rows.k / 3), "y ~ C(k) + size")
    assert [alias["term"] for alias in model.aliased] == ["size"]


def test_levels_that_differ_only_in_spelling_get_a_note():
    model = streamfit.fit(FRAME.assign(g=FRAME.g.replace("East", "North")), "y ~ g")
    assert model.notes == ["g has levels that differ only in spelling: 'North', 'north'."]


def test_a_factor_with_one_level():
    assert list(streamfit.fit(FRAME.assign(g="only"), "y ~ g*h + a").coef) == [
        "Intercept",
        "h[T.u]",
        "a",
    ]


def test_numbers_stored_as_text_with_a_stray_word():
    rows = FRAME.assign(a=FRAME.a.round(1).astype(str).mask(FRAME.index == 7, "?"))
    with pytest.raises(streamfit.DataError, match=r"row 8: column 'a' holds '\?' among numbers"):
        streamfit.fit(rows, "y ~ a")
    assert "C(a)[T.?]" in streamfit.fit(rows, "y ~ C(a)").coef


def test_an_unseen_level(cli):
    model = streamfit.fit(FRAME, "y ~ a + g + C(k)", save="m.sfit")
    new = {"a": [1, 1, 1], "g": ["north", "west", None], "k": [2, 2, 2]}
    with pytest.raises(streamfit.DataError, match="row 2: g is 'west'"):
        model.predict(new)
    found = model.predict(new, unseen="null")
    assert list(np.isnan(found)) == [False, True, True]
    done = cli("predict", "m.sfit", "--at", "a=1", "--at", "g=north", "--at", "k=2.0", "--json")
    assert done.json == {"prediction": found[0]}


def test_an_identifier_is_refused_early():
    def rows():
        yield {"id": np.arange(30_000).astype(str), "y": np.ones(30_000)}
        pytest.fail("read on after the first batch")

    with pytest.raises(streamfit.DataError, match=r"'id' has at least 30,000 levels.*identifier"):
        streamfit.fit(rows(), "y ~ id", memory="2GB")


@pytest.mark.parametrize(
    ("formula", "phrase"),
    [
        ("y ~ scale(a)", "depends on other rows"),
        ("y ~ I(a - a.mean())", "depends on other rows"),
        ("y ~ poly(a, 2)", "raw=True"),
        ("y ~ bs(a, df=4)", "knots="),
        ("y ~ a^2", "I(a**2)"),
        ("y ~ I(a^2)", "Write **"),
        ("y ~ I((a > 1) & (b > 1))", "Write `and`"),
        ("y ~ log(g)", "text where a number"),
        ("y ~ I(g == 1)", "quoted text"),
        ("y ~ year(a)", "dates"),
        ("y ~ (a | g)", "'|' is not allowed"),
        ("y ~ (a + b", "cannot be read"),
        ("a + b", "one ~"),
        ("y ~ (a + b + w + g)**99", "limit"),
        ("y ~ I(" + "-" * 200 + "a)", "limit"),
        ("y ~ scale(open('ran', 'w'))", "other rows"),
        ("y ~ I(open('ran', 'w'))", "open() is not allowed"),
        ("y ~ {__import__('os').mkdir('ran')}", "not allowed"),
        ("y ~ C(g, ref=open('ran', 'w'))", "plain number or text"),
    ],
)
def test_refusals(formula, phrase):
    with pytest.raises(streamfit.UsageError) as caught:
        streamfit.fit(FRAME, formula)
    assert phrase in str(caught.value)
    assert os.listdir() == []


PIECES = [
    *FACTORS,
    *"+-*:/^()~.,`'[]{}|% 012",
    "**",
    "I(",
    "C(",
    "bs(",
    " in ",
    "==",
    " and ",
    "None",
    "y",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=8), st.sampled_from(["y ~ {}", "{}", "y ~ I({})"])
)
def test_any_text_gives_a_model_or_a_clear_error(pieces, form):
    text = "".join(pieces)
    for options in ({"formula": form.format(text)}, {"y": "y", "where": text}):
        try:
            assert streamfit.fit(FRAME, **options).n > 0
        except streamfit.StreamfitError as error:
            assert str(error).strip().endswith((".", "?"))  # noqa: PT017


def test_an_operation_in_a_saved_model_is_checked(cli):
    model = streamfit.fit(FRAME, "y ~ log(a)")._fitted
    odd = model.result.design.predictors[0]._replace(tree=("save", ("column", "a")))
    design = dataclasses.replace(model.result.design, predictors=(odd,))
    streamfit.Model(model._replace(result=model.result._replace(design=design))).save("m.sfit")
    assert "'save', which is not allowed" in cli("predict", "m.sfit", "--at", "a=1").err


GAPPY = {
    "x": [1, 2, None, 4, 0, 6],
    "g": ["a", None, "b", "b", "a", "c"],
    "y": [1, 2, 4, 8, 16, 32],
}


@pytest.mark.parametrize(
    ("condition", "total"),
    [
        ("x > 1", 2 + 8 + 32),
        ("not x > 1", 1 + 16),
        ("x != 2", 1 + 8 + 16 + 32),
        ("1 < x <= 4", 2 + 8),
        ("x is None or g is None", 2 + 4),
        ("x > 3 or g == 'b'", 4 + 8 + 32),
        ("not (x > 3 and g == 'a')", 63),
        ("g not in ['a', 'c']", 4 + 8),
        ("'b' <= g", 4 + 8 + 32),
        ("x in (1, 6)", 1 + 32),
        ("x > 0 and log(x) > 1", 8 + 32),
        (["x > 0", "g != 'c'"], 1 + 8),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_where(condition, total, suffix):
    model = streamfit.fit(write(f"a.{suffix}", GAPPY, row_group_size=2), "y ~ 1", where=condition)
    assert model.coef["Intercept"] * model.n == pytest.approx(total)


def test_nulls_and_faults_in_terms():
    assert streamfit.fit(GAPPY, "y ~ I(x > 1)").rows_dropped == 1
    assert streamfit.fit(GAPPY, "y ~ I(x is None)").rows_dropped == 0
    with pytest.raises(streamfit.DataError, match="row 5: log has no finite value for 'x'"):
        streamfit.fit(GAPPY, "y ~ log(x)", where="y > 1")
    assert streamfit.fit(GAPPY, "y ~ log(x)", where="x > 0").n == 4
    assert named_columns(ModelOptions(formula="y ~ C(g, ref='a'):I(Solar.R + `a b`)")) == [
        "y",
        "g",
        "Solar.R",
        "a b",
    ]


@pytest.mark.parametrize("timezone", [None, "Asia/Kolkata"])
def test_date_parts(timezone):
    moments = pd.Series(pd.date_range("1969-11-03", periods=N, freq="29h", tz="America/New_York"))
    local = moments.dt.tz_convert(timezone or "America/New_York").dt
    y = local.year + 0.5 * local.month + 4 * local.day_of_week + local.hour / 8
    formula = "y ~ year(t) + month(t) + weekday(t) + hour(t)"
    model = streamfit.fit(
        {"t": moments, "y": y}, formula, timezone=timezone, where="t >= '1969-12-01'"
    )
    assert estimates(model) == [0, 1, 0.5, 4, 0.125]
    assert model.n == (local.date >= datetime.date(1969, 12, 1)).sum()


def test_an_ordered_categorical_compares_in_its_own_order():
    rows = FRAME.assign(
        g=pd.Categorical(FRAME.g, ["south", "north", "East"], ordered=True)
    ).sort_values("g")
    for data in (rows, write("a.parquet", rows, row_group_size=50)):
        assert streamfit.fit(data, "y ~ a", where="g >= 'north'").n == (rows.g != "south").sum()


@pytest.mark.parametrize("formula", ["y ~ g:h - 1", "y ~ g*h", "y ~ a:g:h"])
@pytest.mark.parametrize("cell", [("East", "t"), ("south", "u")])
def test_a_cell_that_was_not_fitted_is_unseen(formula, cell):
    absent = (FRAME.g == cell[0]) & (FRAME.h == cell[1])
    model = streamfit.fit(FRAME[~absent], formula)
    with pytest.raises(streamfit.DataError, match=f"g = '{cell[0]}', h = '{cell[1]}'"):
        model.predict(FRAME)
    assert (np.isnan(model.predict(FRAME, unseen="null")) == absent).all()
    assert model.score(FRAME, unseen="null")["rows_dropped"] == absent.sum()


def test_constants_that_would_compare_wrongly():
    rows = {
        "t": np.arange(4).astype("M8[D]"),
        "f": np.float32([0.1, 0.1, 0.2, 0]),
        "y": [1, 2, 3, 4],
    }
    assert streamfit.fit(rows, "y ~ 1", where="f == 0.1").n == 2
    for condition, phrase in [("t > 2020-11-15", "needs quotes"), (f"y == {2**60 + 1}", "past 2")]:
        with pytest.raises(streamfit.UsageError, match=phrase):
            streamfit.fit(rows, "y ~ 1", where=condition)


@pytest.mark.parametrize(
    "values",
    [
        ["01", "02", "10"],
        np.float32([0.1, 0.2, 3]),
        [True, False, True],
        np.arange(3).astype("M8[D]").astype("M8[us]"),
    ],
)
def test_a_level_is_the_same_in_every_format(values):
    rows = pd.DataFrame({"p": values, "y": [1.0, 2, 1]})
    rows.to_csv("a.csv", index=False)
    paths = [write("a.parquet", rows), "a.csv"]
    for order in (paths, paths[::-1]):
        assert streamfit.fit(order, "y ~ C(p)").rank == rows.p.nunique()
    assert streamfit.fit(paths[0], "y ~ C(p)").predict("a.csv") == pytest.approx(rows.y)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_text_column_that_is_empty_in_the_first_file(suffix):
    paths = [write(f"0.{suffix}", {"g": [None], "y": [1]}), write(f"1.{suffix}", FRAME[["g", "y"]])]
    assert streamfit.fit(paths, "y ~ g").coef == streamfit.fit(FRAME, "y ~ g").coef


def test_a_condition_as_categories():
    assert list(streamfit.fit(FRAME, "y ~ C(k > 2)").coef) == list(matrix("y ~ C(k > 2)").columns)
