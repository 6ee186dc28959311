"""The other ways to fit the same models. `python peers.py NAME PATH` prints the estimates.

Each imports only what it needs, and is written the fastest way found.
"""

import json
import sys


def polars_loop(path, drop=False):
    import numpy as np
    import polars as pl

    rows = pl.scan_csv(path) if path.endswith(".csv") else pl.scan_parquet(path)
    rows, gram = rows.drop_nulls() if drop else rows, 0
    for batch in rows.select(pl.lit(1.0).alias("one"), pl.all().cast(pl.Float64)).collect_batches():
        z = batch.to_numpy()
        gram = gram + z.T @ z
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def duckdb_sums(path):
    import duckdb
    import numpy as np

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("set enable_progress_bar = false")
    rows = database.read_parquet(path)
    names = ["1", *rows.columns]
    upper = np.triu_indices(len(names))
    sums = ", ".join(f"sum({names[i]} * {names[j]})" for i, j in zip(*upper, strict=True))
    gram = np.zeros((len(names), len(names)))
    gram[upper] = gram.T[upper] = rows.aggregate(sums).fetchall()[0]
    return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])


def polars_ols(path):
    import polars as pl
    import polars_ols  # noqa: F401

    rows = pl.scan_parquet(path)
    x = [pl.col(name) for name in rows.collect_schema().names()[:-1]]
    fit = pl.col("y").least_squares.ols(
        *x, add_intercept=True, mode="coefficients", solve_method="chol"
    )
    *slopes, intercept = rows.select(fit).collect().item().values()
    return [intercept, *slopes]


def dask_ml(path):
    import dask.dataframe as dd
    from dask_ml.linear_model import LinearRegression

    z = dd.read_parquet(path, split_row_groups=True).to_dask_array(lengths=True)
    model = LinearRegression(solver="newton", max_iter=1).fit(z[:, :-1], z[:, -1])
    return [model.intercept_, *model.coef_]


def pandas_statsmodels(path):
    import pandas as pd
    from statsmodels.regression.linear_model import OLS
    from statsmodels.tools import add_constant

    rows = pd.read_csv(path)
    model = OLS(rows.pop("y"), add_constant(rows)).fit()
    model.summary()
    return model.params


FLIGHTS = "arr_delay ~ dep_delay + distance + air_time + carrier + origin + dest"
NUMBERS, CATEGORIES = ["dep_delay", "distance", "air_time"], ["carrier", "origin", "dest"]


def pandas_pyfixest(path):
    import pandas as pd

    return _absorbed(pd.read_parquet(path, columns=["arr_delay", *NUMBERS, *CATEGORIES]))


PANEL = f"y ~ {' + '.join(f'x{at}' for at in range(10))} | firm + year"


def pyfixest_panel(path):
    import pandas as pd

    return _absorbed(pd.read_parquet(path), PANEL, {"CRV1": "firm"})


def polars_ols_groups(path):
    """Gives the first group's estimates."""
    import polars as pl
    import polars_ols  # noqa: F401

    x = [pl.col(f"x{at}") for at in range(5)]
    fit = pl.col("y").least_squares.ols(
        *x, add_intercept=True, mode="coefficients", solve_method="chol"
    )
    *slopes, intercept = (
        pl.scan_parquet(path).group_by("g").agg(fit).sort("g").collect()[0, 1].values()
    )
    return [intercept, *slopes]


def _frame(path):
    import pandas as pd

    rows = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)
    return rows.drop(columns="y").to_numpy(), rows.y.to_numpy()


def pandas_glum(path):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-7).fit(
        *_frame(path)
    )
    return [model.intercept_, *model.coef_]


def pandas_lasso(path):
    """Its folds are other rows, so it may choose a neighbouring alpha, and is not compared."""
    from sklearn.linear_model import LassoCV

    LassoCV(cv=5).fit(*_frame(path))
    return []


def _absorbed(rows, formula=None, vcov="iid"):
    """The categories are absorbed, which is pyfixest's fast way, so only the slopes come out."""
    import pyfixest

    formula = formula or FLIGHTS.replace("+ carrier", "| carrier")
    settings = {"vcov": vcov, "copy_data": False, "store_data": False, "lean": True}
    return pyfixest.feols(formula, rows, **settings).coef()


def polars_read(path):
    """Reads the columns and fits nothing: a floor for any fit on top of polars."""
    _flights(path)
    return []


def polars_pyfixest(path):
    return _absorbed(_flights(path).to_pandas())


def _flights(path):
    import polars as pl

    return pl.read_csv(path, columns=["arr_delay", *NUMBERS, *CATEGORIES])


if __name__ == "__main__":
    print(json.dumps([float(value) for value in globals()[sys.argv[1]](sys.argv[2])]))
