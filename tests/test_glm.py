"""Logistic, Poisson and gamma regression, against statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import bits, errors, estimates, panel, process, write
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

import streamfit

RNG = np.random.default_rng(5)
FRAME = panel(4000).assign(exposure=RNG.uniform(1, 30, 4000))
ETA = FRAME.a / 2 - FRAME.z / 3 + (FRAME.g == "west")
FRAME["binomial"] = (RNG.logistic(size=4000) < ETA) * 1
FRAME["poisson"] = RNG.poisson(np.exp(ETA) * FRAME.exposure / 9)
FRAME["gamma"] = RNG.gamma(2, np.exp(ETA))
USED = FRAME.dropna()
PEERS = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")
families = pytest.mark.parametrize("family", PEERS)


def close(value, rel=1e-7):
    return pytest.approx(value if isinstance(value, dict) else np.asarray(value), rel=rel)


@families
@pytest.mark.parametrize("terms", ["a*g + b + z", "a + g - 1"])
@pytest.mark.parametrize("option", ["", "weights", "frequency", "offset", "vcov", "cluster"])
@pytest.mark.parametrize("sample", [100_000, 300])
def test_against_statsmodels(monkeypatch, family, terms, option, sample):
    monkeypatch.setattr("streamfit.models.generalised._SAMPLE_ROWS", sample)
    ours, built, fitted = {
        "": ({}, {}, {}),
        "weights": ({"weights": "w"}, {"var_weights": USED.w}, {}),
        "frequency": ({"frequency": "f"}, {"freq_weights": USED.f}, {}),
        "offset": ({"offset": "log(exposure)"}, {"offset": np.log(USED.exposure)}, {}),
        "vcov": ({"vcov": "HC0"}, {}, {"cov_type": "HC0"}),
        "cluster": (
            {"cluster": "firm"},
            {},
            {"cov_type": "cluster", "cov_kwds": {"groups": USED.firm}, "use_t": True},
        ),
    }[option]
    formula = f"{family} ~ {terms}"
    model = streamfit.fit(FRAME if "b" in terms else USED, formula, family=family, **ours)

    def peer(formula):
        built_model = smf.glm(formula, USED, family=PEERS[family], **built)
        start = built_model.fit(
            method="bfgs", start_params=np.zeros(built_model.exog.shape[1])
        ).params
        return built_model.fit(start, tol=0, rtol=1e-13, tol_criterion="params", **fitted)

    expected = peer(formula)
    assert model.coef == close(dict(expected.params), 1e-9)
    assert model.std_error == close(dict(expected.bse))
    assert {t["term"]: t["upper"] for t in model.terms} == close(dict(expected.conf_int()[1]), 1e-6)
    assert (model.deviance, model.dispersion) == close([expected.deviance, expected.scale])
    assert model.predict(USED) == close(expected.fittedvalues, 1e-9)
    if "b" in terms:
        assert model.null_deviance == close(peer(f"{family} ~ 1").deviance)
    if option != "weights" or family != "gamma":
        assert (model.log_likelihood, model.aic) == close([expected.llf, expected.aic])
    if not option:
        ends = model.predict(USED[:5], interval="confidence")["lower"].to_numpy()
        assert ends == close(expected.get_prediction(USED[:5]).conf_int()[:, 0])
    assert model.passes <= 10
    assert max(map(len, model.summary().splitlines())) <= 80


@families
def test_ridge_against_scikit_learn(family):
    x, alpha = USED[["a", "z", "b"]].assign(twice=2 * USED.a), 30
    settings = {"solver": "newton-cholesky", "tol": 1e-12}
    peer = {
        "binomial": LogisticRegression(C=1 / alpha, **settings),
        "poisson": PoissonRegressor(alpha=alpha / len(x), **settings),
        "gamma": GammaRegressor(alpha=alpha / len(x), **settings),
    }[family].fit(x, USED[family])
    model = streamfit.fit((x, USED[family]), family=family, penalty="ridge", alpha=alpha)
    assert estimates(model) == close(np.r_[peer.intercept_, np.ravel(peer.coef_)])


def test_shares_with_their_trials_as_weights():
    cells = USED.groupby(["g", "year"], as_index=False).binomial.agg(["mean", "size"])
    grouped = streamfit.fit(cells, "mean ~ g + year", family="binomial", weights="size")
    rows = streamfit.fit(USED, "binomial ~ g + year", family="binomial")
    counts = scipy.stats.binom(cells["size"], grouped.predict(cells))
    assert grouped.log_likelihood == close(
        counts.logpmf(np.rint(cells["mean"] * cells["size"])).sum()
    )
    assert (estimates(grouped), errors(grouped)) == (close(estimates(rows)), close(errors(rows)))


@families
def test_aliased_terms_offsets_and_outliers(family):
    frame = USED.assign(t=np.round(USED.z * 1024))
    expected = streamfit.fit(frame, f"{family} ~ a + t", family=family)
    model = streamfit.fit(
        frame.assign(t=frame.t + 1.7e9), f"{family} ~ a + I(3*a) + t", family=family
    )
    assert model.aliased[0]["term"] == "I(3 * a)"
    assert (model.coef["t"], model.std_error["t"]) == close(
        [expected.coef["t"], expected.std_error["t"]]
    )
    if family != "gamma":  # a far row on the right side says nothing, and is no separation
        far = pd.concat([frame, frame[:1].assign(a=-1e9, **{family: 0})])
        assert estimates(streamfit.fit(far, f"{family} ~ a + t", family=family)) == close(
            estimates(expected)
        )


def test_steps_that_overshoot_are_halved(monkeypatch):
    monkeypatch.setattr("streamfit.models.generalised._SAMPLE_ROWS", 0)
    frame = USED.assign(rare=USED.index % 400 == 0)
    frame["poisson"] += frame.rare * 10**7
    model = streamfit.fit(frame, "poisson ~ rare", family="poisson")
    means = np.log(frame.groupby("rare").poisson.mean())
    assert estimates(model) == close([means[False], means[True] - means[False]], 1e-10)


@pytest.mark.parametrize(
    ("family", "target", "term"),
    [
        ("binomial", USED.a > 0.3, "a"),
        ("binomial", USED.a + USED.z > 0, "a, z"),
        ("binomial", USED.binomial * (USED.g != "west"), r"g\[T.west\] can"),
        ("binomial", USED.binomial.mask(USED.g == "north", 1), "g = north can"),
        ("binomial", USED.binomial.mask(USED.f != 2, USED.f > 2), "f can"),
        ("poisson", USED.poisson * (USED.g != "south"), r"g\[T.south\] can"),
    ],
)
def test_separation_is_named(family, target, term):
    frame = USED.assign(y=target.astype(float))
    with pytest.raises(streamfit.DataError, match=f"separated: .*{term}"):
        streamfit.fit(frame, "y ~ a + z + f + g", family=family)
    ridged = streamfit.fit(frame, "y ~ a + z + f + g", family=family, penalty="ridge", alpha=1)
    assert max(map(abs, estimates(ridged))) < 50


@pytest.mark.parametrize(
    ("formula", "options", "phrase"),
    [
        (
            "poisson ~ a",
            {"family": "binomial"},
            r"row \d+: 'poisson' is \d+, and a binomial target must be from 0 to 1",
        ),
        ("a ~ z", {"family": "poisson"}, "must be 0 or more"),
        ("poisson ~ a", {"family": "gamma"}, "must be above 0"),
        ("I(0*a) ~ z", {"family": "binomial"}, "is 0 in every row"),
        (
            "poisson ~ a",
            {"family": "poisson", "max_passes": 2, "offset": "b"},
            "did not converge in 2 passes",
        ),
        ("poisson ~ a | firm", {"family": "poisson"}, "both a GLM and absorbed effects"),
        ("poisson ~ a", {"family": "poisson", "penalty": "ridge"}, "Pass --alpha NUMBER"),
        ("g ~ a", {"family": "binomial"}, "Say which value counts as 1"),
        ("a ~ z", {"offset": "b"}, "--offset needs --family"),
    ],
)
def test_refusals(formula, options, phrase):
    with pytest.raises(streamfit.StreamfitError, match=phrase):
        streamfit.fit(FRAME, formula, **options)


def test_files_pipes_and_saved_models(cli):
    options = [
        "-y",
        "poisson",
        "-x",
        "a",
        "-x",
        "g",
        "--family",
        "poisson",
        "--offset",
        "z",
        "--json",
    ]
    FRAME.to_csv("a.csv", index=False)
    expected = cli("fit", "a.csv", *options, "--save", "m.sfit").json
    piped = process("fit", "-", *options, stdin=FRAME.to_csv(index=False).encode()).json
    assert (cli("show", "m.sfit", "--json").json, piped["deviance"]) == (
        expected,
        close(expected["deviance"]),
    )
    assert "A GLM needs the rows again" in cli("update", "m.sfit", write("b.parquet", USED)).err
    updated = streamfit.load("m.sfit").update("b.parquet", reread=True)
    assert bits(updated) == bits(
        streamfit.fit(
            ["a.csv", "b.parquet"], y="poisson", x=["a", "g"], family="poisson", offset="z"
        )
    )
