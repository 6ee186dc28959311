"""Time each interface on inputs of unusual shapes, beside the fastest other way found.

These run within one process, so imports do not count. Each time is the best of a few.

python benchmarks/corners.py [in_memory frames files batches predictions saved]
"""

import sys
import tempfile
import timeit
from functools import cache
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from peers import polars_loop
from sklearn.linear_model import LinearRegression, SGDRegressor

import streamfit
from streamfit.sklearn import StreamingRegressor

M = 1_000_000


@cache
def arrays(rows, width):
    rng = np.random.default_rng(width)
    x = rng.standard_normal((rows, width)) + 1
    return x, x @ rng.normal(size=width) + rng.standard_normal(rows)


def table(rows, width):
    x, y = arrays(rows, width)
    return pa.table({**{f"x{at}": np.ascontiguousarray(c) for at, c in enumerate(x.T)}, "y": y})


def normal_equations(x, y):
    """With no checks and no intercept: a floor for any fit on an array."""
    return np.linalg.solve(x.T @ x, y @ x)


def dummies(frame):
    z = frame.to_dummies("g")
    return normal_equations(z.drop("y").to_numpy(), z["y"].to_numpy())


def in_memory():
    for rows, width in (
        (5 * M, 50),
        (20 * M, 2),
        (100_000, 1000),
        (1000, 5),
        (500, 400),
        (200, 1000),
    ):
        x, y = arrays(rows, width)
        ways = {"C order": lambda: x, "Fortran order": lambda: np.asfortranarray(x)}  # noqa: B023
        for order, make in ways.items():
            own = make()
            yield (
                f"numpy {rows:,} x {width}, {order}",
                lambda own=own, y=y: streamfit.fit((own, y), quiet=True),
                "LinearRegression",
                lambda own=own, y=y: LinearRegression().fit(own, y),
            )
        arrays.cache_clear()


def frames():
    rows = table(5 * M, 20)
    for name, frame in (
        ("pandas", rows.to_pandas()),
        ("polars", pl.DataFrame(rows)),
        ("Arrow", rows),
    ):

        def peer(frame=frame):
            z = np.asarray(frame) if isinstance(frame, pa.Table) else frame.to_numpy()
            return normal_equations(z[:, :-1], z[:, -1])

        yield (
            f"{name} 5M x 20",
            lambda frame=frame: streamfit.fit(frame, y="y"),
            "to_numpy and XᵀX",
            peer,
        )
    mixed = pl.DataFrame(table(5 * M, 10)).with_columns(
        g=(pl.int_range(5 * M) % 10).cast(str).cast(pl.Categorical)
    )
    yield (
        "polars 5M x 10 and 10 levels",
        lambda: streamfit.fit(mixed, y="y", x=mixed.drop("y").columns),
        "polars dummies and XᵀX",
        lambda: dummies(mixed),
    )
    x, y = (da.from_array(own, 250_000, name=False) for own in arrays(5 * M, 20))
    yield (
        "dask array 5M x 20",
        lambda: streamfit.fit((x, y)),
        "dask's XᵀX",
        lambda: np.linalg.solve(*da.compute(x.T @ x, y @ x)),
    )


def files(folder):
    holed = table(5 * M, 20).to_pandas()
    holed["x0"] = holed.x0.where(np.arange(5 * M) % 2 == 0)
    words = pa.array([f"{at:03}" * 70 for at in range(20)])
    texts = table(3 * M, 2).append_column("g", words.take(np.arange(3 * M) % 20))
    shapes = {
        "2 columns, 20M rows": (table(20 * M, 1), M),
        "1,000 columns, 100k rows": (table(100_000, 1000), 20_000),
        "row groups of 200, 1M x 20": (table(M, 20), 200),
        "half the rows null, 5M x 20": (pa.Table.from_pandas(holed), M),
    }
    for number, (name, (rows, group)) in enumerate(shapes.items()):
        pq.write_table(rows, path := f"{folder}/{number}.parquet", row_group_size=group)
        yield (
            f"Parquet, {name}",
            lambda path=path: streamfit.fit(path, y="y"),
            "polars loop",
            lambda path=path: polars_loop(path, drop=True),
        )
    holed[: 2 * M].round(6).to_csv(gaps := f"{folder}/gaps.csv", index=False)
    yield (
        "CSV, half the rows null, 2M x 20",
        lambda: streamfit.fit(gaps, y="y"),
        "polars loop",
        lambda: polars_loop(gaps, drop=True),
    )
    pq.write_table(texts, path := f"{folder}/texts.parquet")
    yield (
        "Parquet, 210-letter levels, 3M rows",
        lambda: streamfit.fit(path, "y ~ x0 + x1 + g"),
        "polars dummies and XᵀX",
        lambda: dummies(pl.read_parquet(path)),
    )


def batches():
    x, y = arrays(100_000, 10)
    pairs = [(x[at : at + 100], y[at : at + 100]) for at in range(0, len(x), 100)]
    tables = [pd.DataFrame(own).add_prefix("x").assign(y=target) for own, target in pairs]

    def updates(items, **options):
        sums = streamfit.Accumulator(**options)
        for item in items:
            sums.update(item)
        return sums.solve()

    def partial_fits(model, items):
        for item in items:
            model.partial_fit(*item)

    split = [(own.drop(columns="y"), own.y) for own in tables]
    peer = "SGDRegressor.partial_fit"
    yield (
        "1,000 updates of 100 rows, numpy",
        lambda: updates(pairs),
        peer,
        lambda: partial_fits(SGDRegressor(), pairs),
    )
    yield (
        "1,000 updates of 100 rows, pandas",
        lambda: updates(tables, y="y"),
        peer,
        lambda: partial_fits(SGDRegressor(), split),
    )
    yield (
        "1,000 partial_fits of 100 rows",
        lambda: partial_fits(StreamingRegressor(), pairs),
        peer,
        lambda: partial_fits(SGDRegressor(), pairs),
    )


def predictions(folder):
    x, y = arrays(5 * M, 20)
    pq.write_table(table(5 * M, 20), path := f"{folder}/rows.parquet")
    model, fitted = streamfit.fit((x, y)), LinearRegression().fit(x[:999], y[:999])
    terms = (pl.col(name) * b if name != "Intercept" else b for name, b in model.coef.items())
    query = pl.scan_parquet(path).select(prediction=sum(terms))
    for suffix, sink in ("parquet", query.sink_parquet), ("csv", query.sink_csv):
        out = f"{folder}/out.{suffix}"
        yield (
            f"predict 5M x 20 to .{suffix}",
            lambda out=out: model.predict(path, output=out),
            f"polars sink_{suffix}",
            lambda out=out, sink=sink: sink(out),
        )
    for rows in (5 * M, 100):
        own = x[:rows]
        yield (
            f"predict numpy {rows:,} x 20",
            lambda own=own: model.predict(own),
            "LinearRegression",
            lambda own=own: fitted.predict(own),
        )


def saved(folder):
    for width, count in (20, 100), (1000, 2):
        x, y = arrays(20_000, width)
        paths = [f"{folder}/{width}-{at}.sfit" for at in range(count)]
        for at, path in enumerate(paths):
            streamfit.fit((x, y + at), save=path)
        model = streamfit.load(path)
        yield f"load, {width} terms", lambda path=path: streamfit.load(path), "", None
        yield (
            f"merge {count} models of {width} terms",
            lambda paths=paths: streamfit.merge(paths),
            "",
            None,
        )
        yield f"refit, {width} terms", lambda model=model: model.refit(y="x0"), "", None


def main():
    print("| case | streamfit | peer | its time | speed-up |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        kinds = [
            in_memory(),
            frames(),
            files(Path(folder)),
            batches(),
            predictions(folder),
            saved(folder),
        ]
        for cases in kinds:
            if sys.argv[1:] and cases.__name__ not in sys.argv:
                continue
            for name, ours, peer, theirs in cases:
                seconds = min(timeit.repeat(ours, number=1, repeat=3))
                other = theirs and min(
                    timeit.repeat(theirs, number=1, repeat=3 if seconds < 0.2 else 2)
                )
                versus = f"{other:.2g} s | {other / seconds:.1f}x" if other else " | "
                print(f"| {name} | {seconds:.2g} s | {peer} | {versus} |", flush=True)
            arrays.cache_clear()


if __name__ == "__main__":
    main()
