"""The report and the notebook's table, in a real browser where one is installed."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import panel, process, write
from hypothesis import given
from hypothesis import strategies as st
from selenium import webdriver

import streamfit
from streamfit.accumulators.bins import Bins
from streamfit.execution.runner import Runner
from streamfit.models.diagnostics import diagnose
from streamfit.options import ReadOptions, RunOptions
from streamfit.sources import open_source

pytestmark = pytest.mark.xdist_group("browser")
FRAME = panel()
MARKUP = "<img src=x onerror=document.title=1>$a$ 東"
RESIDUALS = ["Residuals against fitted", "Distribution of residuals", "Normal Q-Q"]


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    quiet = ["background-networking", "component-update", "sync", "gpu", "quic"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


def shown(browser, path="r.html"):
    """The page's text, and the titles of the images that the browser could draw."""
    browser.get(Path(path).absolute().as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    images = browser.execute_script("return [...document.images].map(i => i.naturalWidth && i.alt)")
    return browser.find_element("tag name", "body").text, images


def test_markup_in_names_stays_text(browser, cli):
    frame = FRAME.assign(twice=2 * FRAME.a).rename(columns={"a": MARKUP})
    frame.loc[1234, "y"] = 500
    frame.to_csv("<b>.csv", index=False)
    cli(
        "fit",
        "<b>.csv",
        "-y",
        "y",
        "-x",
        MARKUP,
        "-x",
        "twice",
        "-x",
        "g",
        "--report",
        "r.html",
        "--save",
        "m.sfit",
    )
    text, images = shown(browser)
    assert images == ["Coefficients", *RESIDUALS]
    assert f"twice = 2·{MARKUP}" in browser.find_elements("class name", "finding")[1].text
    assert "All 3,000 rows" in text
    assert browser.find_element("css selector", ".rows td").text == "<b>.csv, line 1,236"
    browser.set_window_size(420, 800)
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")

    Path("cell.html").write_text("<meta charset=utf-8>" + streamfit.load("m.sfit")._repr_html_())
    assert shown(browser, "cell.html")[1] == []
    assert MARKUP in [cell.text for cell in browser.find_elements("tag name", "td")]
    cli("show", "m.sfit", "--report", "r.html")
    assert shown(browser)[1] == ["Coefficients"]


@pytest.mark.parametrize(
    ("formula", "options", "plots"),
    [
        ("y ~ a + g", {"penalty": "lasso"}, ["Coefficients", "Cross-validation", *RESIDUALS]),
        ("y ~ a + b", {"by": "year"}, ["a across groups", "b across groups", *RESIDUALS]),
        ("y + z ~ [p ~ v] | year", {"cluster": "firm"}, ["Coefficients", *RESIDUALS] * 2),
        ("f ~ a", {"family": "poisson", "offset": "z"}, ["Coefficients", *RESIDUALS]),
        ("y ~ 1", {}, RESIDUALS),
        ("y ~ a | firm", {"weights": "w"}, ["Coefficients", *RESIDUALS]),
    ],
)
def test_every_kind_of_model(browser, formula, options, plots):
    model = streamfit.fit(FRAME, formula, **options, where="a > -1", frequency="f", report="r.html")
    text, images = shown(browser)
    assert images == plots
    assert f"All {model._result.tally.n:,} rows" in text


def test_an_exact_fit_has_no_residuals(browser):
    streamfit.fit(FRAME, "I(2*a) ~ a", report="r.html")
    text, images = shown(browser)
    assert images == ["Coefficients"]
    assert "the fit is exact" in text


@pytest.mark.parametrize(("by", "group"), [("g", FRAME.g[0]), ("year", 2003)])
def test_a_groups_report_has_only_its_rows(by, group):
    streamfit.fit(FRAME, "y ~ a", by=by).select(group=group).report("r.html", FRAME)
    assert f"All {(FRAME[by] == group).sum():,} rows" in Path("r.html").read_text()


def test_rereading_gives_residuals():
    streamfit.fit(write("a.parquet", FRAME), "y ~ a").refit(reread=True, report="r.html")
    assert "All 3,000 rows" in Path("r.html").read_text()


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma"])
def test_a_right_glm_has_normal_residuals(family):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=40_000), rng.integers(1, 4, 40_000)
    mean = np.exp(x - 1)
    totals = {
        "binomial": rng.binomial(w, mean / (1 + mean)),
        "poisson": rng.poisson(w * mean),
        "gamma": rng.gamma(2 * w, mean / 2),
    }
    rows = {"x": x, "y": totals[family] / w, "w": w}
    model = streamfit.fit(rows, "y ~ x", family=family, weights="w")
    with Runner(RunOptions()) as runner:
        (found,) = diagnose(model._result, open_source(rows, ReadOptions(), ()), runner)
    expected = scipy.stats.norm.cdf(np.sinh(found.line.edges(0)[1:]))
    assert abs(found.line.counts.cumsum() / 40_000 - expected).max() < 0.01


def test_a_pipe_gets_its_diagnostics():
    frame = FRAME.assign(y=FRAME.y.mask(FRAME.index == 76, 900))
    assert (
        process(
            "fit", "-", "-f", "y ~ a", "--report", "r.html", stdin=frame.to_csv().encode()
        ).status
        == 0
    )
    assert "standard input, row 77<" in Path("r.html").read_text()


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_most_influential_rows_are_statsmodels(tiny_portions, family):
    path = write("a.parquet", FRAME, row_group_size=400)
    model = streamfit.fit(path, "f ~ a*g", family=family)
    with Runner(RunOptions()) as runner:
        (found,) = diagnose(model._result, open_source(path, ReadOptions(), ()), runner)
    peer = smf.glm("f ~ a*g", FRAME, family=getattr(sm.families, family.title())()).fit(tol=1e-13)
    expected = pd.Series(peer.get_influence().cooks_distance[0]).nlargest(10)
    assert [row.place for row in found.rows] == [
        f"a.parquet, row {at + 1:,}" for at in expected.index
    ]
    np.testing.assert_allclose([row.influence for row in found.rows], expected, 1e-6)


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=40), st.data())
def test_merged_bins_count_every_value_where_it_lies(values, data):
    cut, row = data.draw(st.integers(1, len(values) - 1)), np.array([values])
    bins = Bins.of(row[:, :cut], None, 16) + Bins.of(row[:, cut:], None, 16)
    values = np.where(abs(row[0]) < 1e-250, 0, row[0])
    assert len(bins.counts) <= 16
    assert bins.counts.sum() == len(values)
    assert (
        abs(bins.counts - np.histogram(values, bins.edges(0))[0]).sum()
        <= 2 * (values != row[0]).sum()
    )


def test_the_table_goes_into_pandas_and_polars():
    table = streamfit.fit(FRAME, "y ~ a", by="g").table()
    assert pl.DataFrame(table).shape == table.to_pandas().shape == (6, 11)
