"""Inference, predictions and scores against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import estimates, named, sample, write

import streamfit

X, Y = sample(300)
W = np.random.default_rng(1).uniform(0.2, 5, 300)
F = np.random.default_rng(2).integers(1, 5, 300)
NAMES = ["x0", "x1", "x2"]


def close(expected):
    return pytest.approx(np.asarray(expected), rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("frequency", [None, "f"])
def test_every_statistic(intercept, weights, frequency):
    options = {"weights": weights, "frequency": frequency, "no_intercept": not intercept}
    model = streamfit.fit(named(X, Y, w=W, f=F), y="y", x=NAMES, level=0.9, **options)
    rows = np.repeat(np.arange(300), F if frequency else 1)
    design = sm.add_constant(X) if intercept else X
    peer = sm.WLS(Y[rows], design[rows], W[rows] if weights else 1).fit()
    columns = [peer.params, peer.bse, peer.tvalues, peer.pvalues, *peer.conf_int(0.1).T]
    assert model.table().to_pandas().iloc[:, 1:].to_numpy() == close(np.transpose(columns))
    expected = {
        "n": peer.nobs,
        "df_resid": peer.df_resid,
        "r_squared": peer.rsquared,
        "adj_r_squared": peer.rsquared_adj,
        "residual_sd": peer.scale**0.5,
        "f_statistic": peer.fvalue,
        "f_p_value": peer.f_pvalue,
        "log_likelihood": peer.llf,
        "aic": peer.aic,
        "bic": peer.bic,
        "condition_number": np.linalg.cond(
            peer.model.wexog / np.linalg.norm(peer.model.wexog, axis=0)
        ),
    }
    assert {name: getattr(model, name) for name in expected} == pytest.approx(expected, 1e-10)


def test_several_targets_share_their_rows():
    columns = named(X, Y, z=np.where(F == 1, np.nan, W))
    model = streamfit.fit(columns, y=["y", "z"])
    for target in "yz":
        alone = streamfit.fit((X[F > 1], columns[target][F > 1]))
        assert model.select(target=target).coef == alone.coef
    assert model.predict(columns).shape == (300, 2)
    assert model.table().column_names[:2] == ["target", "term"]
    with pytest.raises(streamfit.UsageError, match="select"):
        _ = model.coef


@pytest.mark.parametrize("weights", [None, "w"])
def test_intervals_and_diagnostics(weights):
    columns, w = named(X, Y, w=W), W if weights else np.ones(300)
    model = streamfit.fit(columns, y="y", x=NAMES, weights=weights)
    peer = sm.WLS(Y, sm.add_constant(X), w).fit()
    bounds = peer.get_prediction().summary_frame()
    influence = sm.OLS(peer.model.wendog, peer.model.wexog).fit().get_influence()
    for interval, prefix in [("confidence", "mean"), ("prediction", "obs")]:
        found = model.predict(columns, interval=interval, diagnostics=True, chunk_rows=70)
        expected = {
            "prediction": peer.fittedvalues,
            "lower": bounds[f"{prefix}_ci_lower"],
            "upper": bounds[f"{prefix}_ci_upper"],
            "residual": peer.resid,
            "leverage": influence.hat_matrix_diag,
            "std_residual": influence.resid_studentized_internal,
            "cooks_distance": influence.cooks_distance[0],
        }
        assert found.column_names == list(expected)
        assert found.to_pandas().to_numpy() == close(pd.DataFrame(expected))


@pytest.mark.parametrize("rows", [300, 100_000])
def test_the_fit_is_a_projection(rows):
    x, y = sample(rows)
    x[:, 2] = x[:, 0] - x[:, 1]
    model = streamfit.fit((x, y))
    found = model.predict((x, y), diagnostics=True).to_pandas()
    design = sm.add_constant(x)
    cosines = (
        found.residual @ design / np.linalg.norm(design, axis=0) / np.linalg.norm(found.residual)
    )
    assert abs(cosines).max() < 1e-12
    assert found.leverage.sum() == pytest.approx(model.rank)
    again = streamfit.fit((x, found.prediction))
    assert again.predict(x) == pytest.approx(found.prediction.to_numpy(), abs=1e-12)


def test_predictions_keep_order_and_gaps(cli):
    x, y = sample(600_000, 12)
    model = streamfit.fit((x, y), save="m.sfit")
    x[::1001, 1] = np.nan
    columns = pd.DataFrame(named(x, y, id=np.arange(len(y))))
    write("rows/1.parquet", columns[:500_000], row_group_size=90_000)
    write("rows/2.parquet", columns[500_000:])
    assert (
        cli("predict", "m.sfit", "rows", "-o", "out.parquet", "--keep", "id", "--threads", 3).status
        == 0
    )
    found = pd.read_parquet("out.parquet")
    assert found.id.tolist() == columns.id.tolist()
    expected = estimates(model)[0] + x @ estimates(model)[1:]
    np.testing.assert_allclose(found.prediction, expected, atol=1e-11)


@pytest.mark.parametrize("weights", [None, "w"])
def test_score(weights):
    model = streamfit.fit(named(X, Y, w=W), y="y", x=NAMES, weights=weights)
    x, y = sample(300, seed=5)
    w, residual = W if weights else None, y - model.predict(x)
    variance = np.average((y - np.average(y, weights=w)) ** 2, weights=w)
    mse = np.average(residual**2, weights=w)
    gappy = {name: np.append(values, np.nan) for name, values in named(x, y, w=W).items()}
    assert model.score(gappy) == {
        "target": "y",
        "n": 300,
        "rows_dropped": 1,
        "rmse": pytest.approx(mse**0.5),
        "mae": pytest.approx(np.average(abs(residual), weights=w)),
        "r_squared": pytest.approx(1 - mse / variance),
    }
