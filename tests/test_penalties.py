"""Ridge, lasso and elastic net, against scikit-learn and against the optimality conditions."""

import numpy as np
import pandas as pd
import pytest
from conftest import bits, estimates, named, write
from sklearn.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoLars, Ridge
from sklearn.preprocessing import StandardScaler

import streamfit

RNG = np.random.default_rng(0)
X = (
    RNG.normal(size=(3000, 12))
    @ (np.eye(12) + RNG.normal(size=(12, 12)) / 3)
    * 2.0 ** RNG.integers(-3, 4, 12)
    + 5
)
Y = X[:, :4] @ [1, -2, 0.5, 3] + 20 * RNG.normal(size=3000)
W, FOLD = RNG.uniform(0.1, 3, 3000), RNG.integers(4, size=3000)
FRAME = pd.DataFrame(named(X, Y, w=W, fold=FOLD))
MODEL = {"y": "y", "x": [f"x{at}" for at in range(12)]}
PEERS = {
    "ridge": lambda alpha, **more: Ridge(alpha, solver="svd", **more),
    "lasso": lambda alpha, **more: Lasso(alpha, tol=1e-13, max_iter=10**6, **more),
    "elastic-net": lambda alpha, **more: ElasticNet(alpha, tol=1e-13, max_iter=10**6, **more),
}


def peer(penalty, alpha, rows=slice(None), *, weights=None, standardize=False, intercept=True):
    w = W[rows] if weights else None
    scale = StandardScaler().fit(X[rows], sample_weight=w).scale_ if standardize else 1
    fitted = PEERS[penalty](alpha, fit_intercept=intercept).fit(X[rows] / scale, Y[rows], w)
    return np.r_[[fitted.intercept_] * intercept, fitted.coef_ / scale]


@pytest.mark.parametrize(
    ("penalty", "alpha"), [("ridge", 700), ("lasso", 0.8), ("elastic-net", 0.3), ("lasso", 1e4)]
)
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_against_scikit_learn(penalty, alpha, weights, standardize, intercept):
    options = {"weights": weights, "standardize": standardize}
    model = streamfit.fit(
        FRAME, **MODEL, **options, penalty=penalty, alpha=alpha, no_intercept=not intercept
    )
    expected = peer(penalty, alpha, **options, intercept=intercept)
    assert estimates(model) == pytest.approx(expected, rel=1e-7, abs=1e-9)
    assert [b == 0 for b in estimates(model)] == list(expected == 0)
    assert {term["std_error"] for term in model.terms} == {None}
    score = model.score(FRAME)
    assert (model.rmse, model.r_squared) == pytest.approx(
        (score["rmse"], score["r_squared"]), abs=1e-10
    )


@pytest.mark.parametrize(("penalty", "ratio"), [("lasso", None), ("elastic-net", 0.8)])
def test_cross_validation_is_scikit_learns_in_one_pass(penalty, ratio):
    model = streamfit.fit(
        FRAME, y="y", weights="w", penalty=penalty, l1_ratio=ratio, fold_column="fold"
    )
    splits = [(np.flatnonzero(k != FOLD), np.flatnonzero(k == FOLD)) for k in range(4)]
    expected = ElasticNetCV(l1_ratio=ratio or 1, cv=splits, tol=1e-12, max_iter=10**5).fit(X, Y, W)
    path = model.path_table().to_pandas()
    assert (model.passes, model.folds, model.alpha) == (1, 4, pytest.approx(expected.alpha_))
    np.testing.assert_allclose(path.alpha, expected.alphas_)
    np.testing.assert_allclose(path.cv_error, expected.mse_path_.mean(axis=1), 1e-7)
    assert estimates(model) == pytest.approx([expected.intercept_, *expected.coef_], rel=1e-7)
    assert path[path.chosen].iloc[0, 5:].tolist() == estimates(model)


def test_ridge_folds_are_standardised_by_their_own_training_rows():
    path = streamfit.fit(
        FRAME, **MODEL, penalty="ridge", standardize=True, fold_column="fold"
    ).path_table()
    for row in path.to_pylist()[::20]:
        fits = [peer("ridge", row["alpha"], k != FOLD, standardize=True) for k in range(4)]
        errors = [np.mean((Y - b[0] - X @ b[1:])[k == FOLD] ** 2) for k, b in enumerate(fits)]
        assert row["cv_error"] == pytest.approx(np.mean(errors), rel=1e-10)


def test_folds_follow_the_rows_wherever_they_are():
    frame = FRAME.assign(g=np.array(list("abc"))[FOLD % 3], rare=FRAME.index == 7)
    options = {"formula": "y ~ x0*g + x1 + C(rare)", "penalty": "lasso", "folds": 3}
    expected = streamfit.fit(frame, **options)
    shuffled = frame.sample(frac=1, random_state=1)
    paths = [write("a.csv", shuffled[:900]), write("b.parquet", shuffled[900:], row_group_size=77)]
    first, second = (streamfit.fit(path, **options, save=f"{path}.sfit") for path in paths)
    for found in (
        streamfit.fit(paths, **options, chunk_rows=50),
        streamfit.merge("a.csv.sfit", second),
        first.update(paths),
        first.update(paths).refit(penalty="none").refit(penalty="lasso"),
    ):
        assert (bits(found), found.path_table()) == (bits(expected), expected.path_table())
    assert bits(first.update(paths).update(remove=paths[0])) == bits(second)


def test_equal_rows_make_uneven_folds_and_a_note():
    rows = {"x": np.arange(5000) % 3, "y": np.arange(5000) % 2}
    assert "folds are uneven" in streamfit.fit(rows, y="y", penalty="ridge").notes[0]


def test_the_small_case_and_refit(cli):
    x = np.arange(1, 9)
    path = write("a.csv", {"x": x, "y": 3 + 2 * x + np.array([1, -1, -1, 1, 1, -1, -1, 1])})
    cli("fit", path, "-y", "y", "--save", "m.sfit")
    done = cli(
        "refit", "m.sfit", "--penalty", "ridge", "--alpha", "42", "--json", "--path", "p.csv"
    )
    assert [term["estimate"] for term in done.json["terms"]] == [7.5, 1]
    assert pd.read_csv("p.csv").x.iloc[-1] == 1
    assert "not divided into these folds" in cli("refit", "m.sfit", "--penalty", "lasso").err
    text = cli(
        "refit", "m.sfit", "--penalty", "lasso", "--reread", "--folds", "2", "--save", "l.sfit"
    ).out
    assert ("columns not standardised" in text, "std error" in text) == (True, False)
    assert "gives no --interval" in cli("predict", "l.sfit", path, "--interval", "confidence").err


@pytest.mark.parametrize("alpha", [1, 1e-3, 1e-6])
@pytest.mark.parametrize("kind", ["powers", "duplicates", "wide", "offsets"])
def test_optimality_on_hard_designs(kind, alpha):
    t = X[:, 0] - X[:, 0].min()
    x, y = {
        "powers": (np.vander(t / t.max() + 1, 8)[:, :-1], Y),
        "duplicates": (np.c_[X[:, :3], X[:, 1], X[:, 0] + X[:, 2], np.full(3000, 0.1)], Y),
        "wide": (X.reshape(-1, 60)[:25], Y[:25]),
        "offsets": (np.c_[X[:, 0] * 1e6, X[:, 1] + 1.7e9, X[:, 2] * 1e-6], Y),
    }[kind]
    slopes = np.array(estimates(streamfit.fit((x, y), penalty="lasso", alpha=alpha))[1:])
    x, y = x - x[0] - (x - x[0]).mean(axis=0), y - y.mean()
    gradient = x.T @ (y - x @ slopes) / len(y)
    slack = 1e-9 * x.std(axis=0) * (y.std() + abs(slopes) @ x.std(axis=0))
    assert (abs(gradient) <= alpha + slack).all()
    assert (abs(gradient - alpha * np.sign(slopes)) <= slack)[slopes != 0].all()


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"alpha": 1}, "--alpha needs --penalty"),
        ({"penalty": "lasso", "alpha": 0}, "a number above 0"),
        ({"penalty": "lasso", "l1_ratio": 0.3}, "needs --penalty elastic-net"),
        ({"penalty": "lasso", "alpha": 1, "folds": 3}, "--folds needs"),
        ({"penalty": "lasso", "fold_column": "w"}, "over 100 values"),
        ({"penalty": "lasso", "fold_column": "fold", "where": "fold == 1"}, "in one fold"),
        ({"penalty": "ridge", "vcov": "HC1"}, "cannot have both"),
        ({"path": "p.csv"}, "--path needs"),
    ],
)
def test_refusals(options, phrase):
    with pytest.raises(streamfit.StreamfitError, match=phrase):
        streamfit.fit(FRAME, **MODEL, **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("alpha", [1e-4, 1e-6])
def test_high_powers_reach_the_optimum(seed, alpha):
    rng = np.random.default_rng(seed)
    x = StandardScaler().fit_transform(np.vander(t := rng.uniform(0, 10, 500), 9)[:, :-1])
    y, peer = np.sin(t) + rng.normal(size=500) / 10, LassoLars(alpha)
    ours = estimates(streamfit.fit((x, y), penalty="lasso", alpha=alpha))
    fits = np.array(ours), np.r_[peer.fit(x, y).intercept_, peer.coef_]
    found, expected = (
        np.mean((y - b[0] - x @ b[1:]) ** 2) / 2 + alpha * abs(b[1:]).sum() for b in fits
    )
    assert found <= expected * (1 + 1e-7)
