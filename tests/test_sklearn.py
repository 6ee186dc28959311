"""`StreamingRegressor` among scikit-learn's and dask-ml's tools."""

from copy import deepcopy

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from conftest import sample
from dask_ml.wrappers import Incremental
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamfit.sklearn import StreamingRegressor

X, Y = sample(500)


@parametrize_with_checks([StreamingRegressor(), StreamingRegressor(penalty="ridge", alpha=0.01)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_any_batches_equal_one_fit():
    weights, model = np.r_[np.ones(300), np.linspace(0, 2, 200)], StreamingRegressor()
    for start, stop in (0, 1), (1, 3), (3, 300), (300, 500):
        model.partial_fit(X[start:stop], Y[start:stop], weights[start:] if start == 300 else None)
    assert model.coef_.tolist() == StreamingRegressor().fit(X, Y, weights).coef_.tolist()
    np.testing.assert_allclose(model.predict(X), LinearRegression().fit(X, Y, weights).predict(X))


def test_results_follow_each_batch_and_survive_a_copy():
    model = StreamingRegressor()
    for stop in range(100, 600, 100):
        model.partial_fit(X[stop - 100 : stop], Y[stop - 100 : stop])
        truth = LinearRegression().fit(X[:stop], Y[:stop])
        np.testing.assert_allclose((deepcopy(model) if stop == 300 else model).coef_, truth.coef_)
    assert model.fit(X[:50], Y[:50]).model_.n == 50


def test_batches_without_rows_that_count():
    model = StreamingRegressor().partial_fit(X[:0], Y[:0]).partial_fit(X[:9], Y[:9], np.zeros(9))
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.partial_fit(X, Y).partial_fit(X[:0], Y[:0])
    assert model.coef_.tolist() == StreamingRegressor().fit(X, Y).coef_.tolist()


@pytest.mark.parametrize(("first", "term"), [("a b", "a b"), ("y", "x0"), ("Intercept", "x0")])
def test_the_model_has_a_frames_names_unless_they_clash(first, term):
    model = StreamingRegressor().fit(pd.DataFrame(X, columns=[first, "Unnamed: 0", "Y"]), Y)
    assert model.model_.coef[term] == model.coef_[0] == StreamingRegressor().fit(X, Y).coef_[0]


def test_a_pipeline_in_a_grid_search():
    def searched(estimator):
        pipeline = make_pipeline(StandardScaler(), estimator)
        grid = {f"{pipeline.steps[1][0]}__alpha": [0.1, 10, 1000]}
        return GridSearchCV(pipeline, grid).fit(X, Y).cv_results_["mean_test_score"]

    np.testing.assert_allclose(searched(StreamingRegressor(penalty="ridge")), searched(Ridge()))


def test_dask_mls_incremental():
    x, y = da.from_array(X, (120, 3)), da.from_array(Y, 120)
    fitted, whole = Incremental(StreamingRegressor()).fit(x, y), StreamingRegressor().fit(X, Y)
    assert fitted.coef_.tolist() == whole.coef_.tolist()
    np.testing.assert_allclose(fitted.predict(x).compute(), whole.predict(X))
