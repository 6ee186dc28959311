"""Robust and clustered errors, instruments, and tests, against other libraries and print."""

import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import ROOT, bits, errors, panel, process, write
from linearmodels.iv import IV2SLS, IVGMM
from statsmodels.stats.outliers_influence import variance_inflation_factor

import streamfit
from streamfit.models import combinations

FRAME = panel()
USED = FRAME.dropna().reset_index(drop=True)
weighted = pytest.mark.parametrize("weights", [None, "w"])


def close(value):
    return pytest.approx(np.asarray(value), rel=1e-9)


def column(model, field):
    return {term["term"]: term[field] for term in model.terms}


def peer(formula, weights=None, **fit):
    return smf.wls(formula, USED, weights=USED[weights] if weights else 1.0).fit(use_t=True, **fit)


@weighted
@pytest.mark.parametrize("formula", ["y ~ a*g + b", "y ~ a + b - 1"])
@pytest.mark.parametrize("vcov", ["HC0", "HC1", "HC2", "HC3", "firm", "industry"])
def test_against_statsmodels(weights, formula, vcov):
    if vcov in USED:
        model = streamfit.fit(FRAME, formula, weights=weights, cluster=vcov, chunk_rows=700)
        codes = pd.factorize(USED[vcov])[0]
        expected = peer(formula, weights, cov_type="cluster", cov_kwds={"groups": codes})
        assert model.n_clusters == {vcov: USED[vcov].nunique()}
    else:
        model = streamfit.fit(FRAME, formula, weights=weights, vcov=vcov)
        expected = peer(formula, weights, cov_type=vcov)
    assert model.passes == 2
    assert model.std_error == pytest.approx(dict(expected.bse), rel=1e-9)
    assert column(model, "p_value") == pytest.approx(dict(expected.pvalues), rel=1e-7)
    assert column(model, "lower") == pytest.approx(dict(expected.conf_int()[0]), rel=1e-8)
    assert model.f_statistic == close(expected.fvalue)
    margins = model.predict(USED[:5], interval="confidence")["upper"].to_numpy()
    means = expected.get_prediction(USED[:5])
    critical = (expected.conf_int()[1] - expected.params) / expected.bse
    assert margins == close(means.predicted_mean + critical.iloc[0] * means.se_mean)


@pytest.mark.parametrize(
    "options", [{"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": ["firm", "year"]}, {}]
)
@pytest.mark.parametrize("formula", ["y ~ a", "y ~ [p ~ z + v]", "y ~ a | firm + year"])
def test_frequencies_stand_for_repeated_rows(options, formula):
    if options.get("vcov") == "HC3" and formula != "y ~ a":
        options = {"vcov": "HC0"}
    model = streamfit.fit(USED, formula, weights="w", frequency="f", **options)
    expected = streamfit.fit(USED.loc[USED.index.repeat(USED.f)], formula, weights="w", **options)
    assert (model.n, model.df_resid) == (expected.n, expected.df_resid)
    assert errors(model) == close(errors(expected))


@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "firm"}])
@pytest.mark.parametrize("formula", ["y ~ a + t", "y ~ t + [p ~ z + v]", "y ~ a + t | year"])
def test_offsets_and_units_cost_no_digits(options, formula):
    if options.get("vcov") == "HC3" and formula != "y ~ a + t":
        return
    frame = USED.assign(t=np.round(USED.b * 1024) / 1024)
    expected = errors(streamfit.fit(frame, formula, **options))[-2:]
    assert errors(streamfit.fit(frame.assign(t=frame.t + 1.7e9), formula, **options))[-2:] == close(
        expected
    )
    scaled = streamfit.fit(frame.assign(y=frame.y * 1e100), formula, **options)
    assert np.array(errors(scaled)[-2:]) / 1e100 == close(expected)


def test_nearly_collinear_terms_keep_their_robust_digits():
    frame = USED.assign(a=np.round(USED.a * 64), z=np.round(USED.z * 64))
    expected = streamfit.fit(frame, "y ~ a + z", vcov="HC1").std_error["z"]
    found = streamfit.fit(frame.assign(z=frame.a + frame.z / 2**20), "y ~ a + z", vcov="HC1")
    assert found.std_error["z"] == pytest.approx(expected * 2**20, rel=1e-8)


def test_the_small_case():
    x, e = np.arange(1, 9), np.array([1, -1, -1, 1, 3, -3, -3, 3])
    rows = {"x": x, "y": 3 + 2 * x + e}
    assert streamfit.fit(rows, y="y", vcov="HC1").std_error["Intercept"] == pytest.approx(
        1.32736761
    )


@pytest.mark.parametrize("spelling", ["sparse", "huge", "float", "text", "csv", "mixed", "hive"])
def test_a_cluster_is_the_same_however_it_is_stored(spelling):
    frame = USED[USED.firm < 40].sample(frac=1, random_state=0)
    expected = streamfit.fit(frame, "y ~ a | firm", cluster="firm")
    changed = {
        "sparse": frame.firm * 10**15 - 7,
        "huge": frame.firm + 2**62,
        "float": frame.firm / 4,
        "text": "é" + frame.firm.astype(str),
    }
    data = frame.assign(firm=changed.get(spelling, frame.firm))
    if spelling in ("csv", "mixed"):
        data = ["a.csv", "b.csv" if spelling == "csv" else write("b.parquet", frame[300:])]
        frame[:300].assign(firm=frame.firm[:300] * 1.0).to_csv("a.csv", index=False)
        frame[300:].assign(firm=" 0" + frame.firm[300:].astype(str)).to_csv("b.csv", index=False)
    if spelling == "hive":
        frame.to_parquet(data := "t", partition_cols=["firm"], index=False)
    model = streamfit.fit(data, "y ~ a | firm", cluster="firm", chunk_rows=100)
    assert (model.n_clusters, errors(model)) == (expected.n_clusters, close(errors(expected)))
    assert np.sort(model.predict(data)) == close(np.sort(expected.predict(frame)))


def test_a_missing_cluster_drops_its_row_and_is_no_predictor():
    frame = USED[["y", "a", "firm"]].assign(firm=USED.firm.where(USED.index % 9 > 0))
    model = streamfit.fit(frame, y="y", cluster="firm")
    assert (list(model.coef), list(model.missing)) == (["Intercept", "a"], ["firm"])
    assert errors(model) == errors(streamfit.fit(frame.dropna(), y="y", cluster="firm"))


@pytest.mark.parametrize(
    "model",
    [["-f", "y ~ a*g", "--cluster", "industry"], ["-f", "y ~ a + g | firm", "--vcov", "hc1"]],
)
def test_standard_input_and_streams_are_read_twice(cli, model):
    text = FRAME.to_csv(index=False).encode()
    expected = cli("fit", write("a.parquet", FRAME), *model, "--json").json
    assert process("fit", "-", *model, "--json", stdin=text).json["terms"] == expected["terms"]
    stream = (FRAME[at : at + 500] for at in range(0, len(FRAME), 500))
    found = streamfit.fit(stream, model[1], **{model[2][2:]: model[3]})
    assert errors(found) == close([term["std_error"] for term in expected["terms"]])


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ a", {"cluster": "firm"}), ("y ~ a", {"vcov": "HC1"}), ("y ~ a | firm", {})],
)
def test_stale_errors_are_never_shown(formula, options):
    paths = [write("a.parquet", FRAME[:1000]), write("b.parquet", FRAME[1000:])]
    first, second = (streamfit.fit(path, formula, **options, save=f"{path}.sfit") for path in paths)
    whole = streamfit.fit(paths, formula, **options)
    assert bits(streamfit.load("a.parquet.sfit")) == bits(first)
    calls = [
        lambda **more: streamfit.merge(first, second, **more),
        lambda **more: first.update(paths, **more),
        lambda **more: whole.refit(formula, **more),
    ]
    for call in calls:
        with pytest.raises(streamfit.UsageError, match="need the rows again"):
            call()
        assert bits(call(reread=True)) == bits(whole)
        if options:
            assert bits(call(vcov="iid")) == bits(streamfit.fit(paths, formula))
    assert bits(whole.update(remove=paths[0], reread=True)) == bits(second)
    assert (
        whole.refit(test="a = 2").tests
        == streamfit.fit(paths, formula, **options, test="a = 2").tests
    )


@weighted
@pytest.mark.parametrize("vcov", ["unadjusted", "robust", "clustered"])
@pytest.mark.parametrize(
    "formula", ["y ~ 1 + a + g + [p ~ z + v]", "y ~ 0 + [p + a ~ z + v + b + I(z*v)]"]
)
def test_two_stages_against_linearmodels(weights, vcov, formula):
    options = {"unadjusted": {}, "robust": {"vcov": "HC1"}, "clustered": {"cluster": "firm"}}[vcov]
    model = streamfit.fit(USED, formula, weights=weights, **options)
    settings = {"clusters": USED.firm} if vcov == "clustered" else {}
    w = USED[weights] if weights else None
    expected = IV2SLS.from_formula(formula, USED, weights=w).fit(
        cov_type=vcov, debiased=True, **settings
    )
    order = lambda values: sorted(np.asarray(list(values)))  # noqa: E731
    assert order(model.coef.values()) == close(order(expected.params))
    assert order(model.std_error.values()) == close(order(expected.std_errors))
    assert (model.r_squared, model.f_statistic) == close(
        [expected.rsquared, expected.f_statistic.stat]
    )

    terms = "a + g + z + v" if "g" in formula else "0 + z + v + b + I(z*v)"
    fit = {"unadjusted": {}, "robust": {"cov_type": "HC1"}}.get(
        vcov, {"cov_type": "cluster", "cov_kwds": {"groups": USED.firm}}
    )
    first = peer(f"p ~ {terms}", weights, **fit)
    strength = first.f_test("z = 0, v = 0").fvalue if "g" in formula else first.fvalue
    assert model.first_stage[0]["statistic"] == close(strength)
    if vcov != "unadjusted":
        gmm = IVGMM.from_formula(formula, USED, weights=w, weight_type=vcov, **settings).fit()
        assert model.overidentification["statistic"] == close(gmm.j_stat.stat)
        assert model.overidentification["p_value"] == pytest.approx(gmm.j_stat.pval, rel=1e-7)
    elif not weights and "g" in formula:
        assert model.overidentification["statistic"] == close(expected.sargan.stat)
    columns = ["p", "a", "g"]
    assert model.predict(USED[columns]) == close(USED.y - expected.resids)


def test_instruments_merge_and_refit():
    formula, options = "y ~ a + [p ~ z + g]", {"precision": "exact"}
    parts = [streamfit.fit(rows, formula, **options) for rows in (USED[:99], USED[99:])]
    whole = streamfit.fit(USED, formula, **options)
    assert bits(streamfit.merge(parts)) == bits(whole)
    assert bits(streamfit.fit(USED, "y ~ a + p + z + g", **options).refit(formula)) == bits(whole)


@pytest.mark.parametrize("vcov", [{}, {"vcov": "HC3"}])
def test_anova_wald_and_vif(vcov):
    formula, text = "y ~ a*g + b + C(f):g", "a = 2*b + 4, g[T.south] - a:g[T.west]/2"
    model = streamfit.fit(FRAME, formula, anova=True, test=[text, "a = b = 1"], vif=True, **vcov)
    expected = peer(formula, **({"cov_type": "HC3"} if vcov else {}))
    table = sm.stats.anova_lm(smf.ols(formula, USED).fit(), typ=2, robust="hc3" if vcov else None)
    for row in model.anova:
        assert [row["df"], row["statistic"]] == close(
            table.loc[row["term"], ["df", "F"]].astype(float)
        )
        assert row["sum_sq"] == (None if vcov else close(table.sum_sq[row["term"]]))
    assert len(model.anova) == len(table) - 1
    for found, own in zip(model.tests, [text, "a = 1, b = 1"], strict=True):
        assert (found["statistic"], found["p_value"]) == pytest.approx(
            (expected.f_test(own).fvalue, expected.f_test(own).pvalue), 1e-7
        )
    at = expected.model.exog_names.index("a")
    assert model.vif["a"] == close(variance_inflation_factor(expected.model.exog, at))
    assert max(map(len, model.summary().splitlines())) <= 80


@pytest.mark.parametrize(
    ("formula", "options", "phrase"),
    [
        ("y ~ a | firm | p ~ z", {}, "Instruments go in brackets"),
        ("y ~ a | firm | year", {}, r"one \|"),
        ("y ~ a | firm*year", {}, "interact them by"),
        ("y ~ a | firm +", {}, "join columns by"),
        ("y ~ a:[p ~ z]", {}, "may add one"),
        ("y ~ p + [p ~ z]", {}, "'p' is endogenous"),
        ("y ~ [p ~ p + z]", {}, "'p' is endogenous"),
        ("y ~ z + [p ~ z]", {}, "not one of the terms"),
        ("y ~ [p + a ~ z]", {}, "2 endogenous terms but 1 instrument"),
        ("y ~ z + [p ~ I(2*z)]", {}, "but 0 instruments"),
        ("y ~ a", {"cluster": "one"}, "has one value"),
        ("y ~ a", {"cluster": "frim"}, "Did you mean 'firm'"),
        ("y ~ a + b", {"test": "aa = b"}, "'aa' is no term. Did you mean 'a'"),
        ("y ~ a + g", {"test": "g[T.east] = 0"}, "is no term"),
        ("y ~ a + g", {"test": "h[T.west] = 0"}, "is no term"),
        ("y ~ a + b", {"test": "a*b = 1"}, "not linear"),
        ("y ~ a + b", {"test": "a = 1, a = 2"}, "repeats or contradicts"),
        ("y ~ a | firm", {"vcov": "HC3"}, "cannot have both"),
        ("y ~ a | firm", {"precision": "exact"}, "cannot have both"),
        ("y ~ a | w", {}, "Every row is alone"),
    ],
)
def test_refusals(formula, options, phrase):
    with pytest.raises(streamfit.StreamfitError, match=phrase):
        streamfit.fit(FRAME.assign(one=1), formula, **options)


def test_the_docs_list_every_refused_combination():
    text = (ROOT / "docs/models.md").read_text().replace("`", "")
    for one, others in combinations.REFUSED.items():
        assert f"| {one} | {'; '.join(others)} |" in text


def test_the_published_fits(reference):
    published = json.loads((reference / "econ/published.json").read_text())
    assert len(published) == 13
    for name, fit in published.items():
        terms = [x for x in fit["x"] if x not in fit.get("endogenous", ())]
        if "endogenous" in fit:
            terms.append(f"[{'+'.join(fit['endogenous'])} ~ {'+'.join(fit['instruments'])}]")
        formula = f"{fit['y']} ~ {' + '.join(terms)}" + (
            f" | {fit['absorb']}" if "absorb" in fit else ""
        )
        options = {"cluster": fit["cluster"]} if "cluster" in fit else {"vcov": fit["vcov"]}
        model = streamfit.fit(path := reference / "econ" / fit["file"], formula, **options)
        assert model.n == fit["n"]
        found = {"coef": model.coef, "std_error": model.std_error}
        if name == "petersen_twoway":  # it gives each clustering its own G/(G-1), unlike fixest
            ways = (streamfit.fit(path, formula, cluster=c) for c in ("firm", "year", "firm^year"))
            variances = np.array([1, 1, -1]) @ np.square(list(map(errors, ways)))
            found["std_error"] = dict(zip(model.coef, np.sqrt(variances), strict=True))
        # Some were printed from copies of the data that differ in the last digits.
        slack = (
            0
            if fit["checked"]["matches_every_printed_digit"]
            else 1.1 * fit["checked"]["max_abs_diff"]
        )
        for field, values in found.items():
            for term, printed in fit.get(field, {}).items():
                last = 10.0 ** Decimal(printed).as_tuple().exponent
                assert abs(values[term] - float(printed)) <= max(last / 2, slack), (name, term)
