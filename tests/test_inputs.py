"""Every kind of input gives the same model."""

import datetime
import decimal
import os
import sqlite3
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import COMMAND, named, sample, write

import streamfit

X, Y = sample(50)
COLUMNS = named(X, Y)
EXPECTED = streamfit.fit((X, Y)).coef
LABELLED = {"label": ["a"] * 50, **COLUMNS}
IN_MEMORY = {
    "dict of lists": lambda: {name: list(values) for name, values in LABELLED.items()},
    "fortran order": lambda: (np.asfortranarray(X), Y[:, None]),
    "nested lists": lambda: (X.tolist(), Y.tolist()),
    "big-endian": lambda: (X.astype(">f8"), Y),
    "masked": lambda: (np.ma.masked_equal(np.vstack([X, [9, 0, 0]]), 9), [*Y, 1]),
    "records": lambda: pd.DataFrame(COLUMNS).to_records(index=False),
    "frame and series": lambda: (pd.DataFrame(COLUMNS).iloc[:, :3], pd.Series(Y)),
    "pandas": lambda: pd.DataFrame(LABELLED),
    "pandas nullable": lambda: pd.DataFrame(LABELLED).convert_dtypes().reindex(range(55)),
    "pandas objects": lambda: pd.DataFrame(LABELLED, dtype=object),
    "polars": lambda: pl.DataFrame(LABELLED),
    "polars lazy": lambda: pl.LazyFrame(LABELLED),
    "arrow chunks": lambda: pa.Table.from_batches(pa.table(LABELLED).to_batches(7)),
    "arrow reader": lambda: pa.table(LABELLED).to_reader(7),
    "tuple of frames": lambda: (pd.DataFrame(LABELLED)[:25], pd.DataFrame(LABELLED)[25:]),
    "list of frames": lambda: [pd.DataFrame(LABELLED)[:20], pl.DataFrame(LABELLED)[20:]],
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_in_memory(kind):
    model = streamfit.fit(IN_MEMORY[kind](), y="y")
    assert model.coef == EXPECTED
    assert model.predict(IN_MEMORY[kind]())[:50] == pytest.approx(model.predict(X))


def test_a_generator_runs_on_the_calling_thread():
    with sqlite3.connect(":memory:") as database:
        pd.DataFrame(COLUMNS).to_sql("rows", database, index=False)
        chunks = pd.read_sql("select * from rows", database, chunksize=9)
        assert streamfit.fit(chunks, y="y").coef == EXPECTED


def test_folders_and_globs_count_each_file_once():
    table = pa.table(COLUMNS)
    write("d/a [1].parquet", table[:20])
    write("d/deeper/b.csv", table[20:].select(["y", "x2", "x0", "x1"]))
    for marker in ("_SUCCESS", ".a.crc", "README.md", "empty.csv"):
        open(f"d/{marker}", "w").close()
    os.symlink("a [1].parquet", "d/link.parquet")
    for data in ("d", ["d/a [1].parquet", "d/**/*.csv", "./d/*.parquet", "d/deeper"]):
        model = streamfit.fit(data, y="y")
        assert (model.coef, model.n) == (EXPECTED, 50)
    assert "README.md" in streamfit.fit("d", y="y").notes[0]
    with pytest.warns(UserWarning, match="README.md"):
        model.predict("d")


def test_a_row_of_a_frame_and_a_model_without_predictors():
    frame = pd.DataFrame(COLUMNS)
    model = streamfit.fit(frame, y="y")
    assert model.predict(frame.iloc[3]) == pytest.approx(model.predict(frame)[3])
    for data in (pl.LazyFrame(COLUMNS), write("a.parquet", COLUMNS), write("a.csv", COLUMNS)):
        assert streamfit.fit(frame[["y"]], y="y").predict(data) == pytest.approx([Y.mean()] * 50)


def test_a_pipe():
    write("a.csv", COLUMNS)
    command = f"{' '.join(COMMAND)} fit <(cat a.csv) -y y"
    assert b"50 rows" in subprocess.check_output(["bash", "-c", command])


def test_the_summary_names_what_it_left_out():
    write("a.parquet", {**LABELLED, "when": [datetime.date(2020, 1, 1)] * 50, "tags": [[1]] * 50})
    model = streamfit.fit("a.parquet", y="y")
    assert list(model.columns_left_out) == ["label", "when", "tags"]
    assert "label (text), when (date)" in model.summary()


def test_columns_after_a_nested_one():
    write("a.parquet", {"point": [{"a": 1, "b": [2.0]}] * 50, "point.a": X[:, 0], **COLUMNS})
    assert streamfit.fit("a.parquet", y="y", x=["x0", "x1", "x2"]).coef == EXPECTED


WHOLE = np.arange(50) % 23
TYPES = {
    **{t: pa.array(WHOLE.astype(t)) for t in ["u1", "i1", "i2", "u4", "u8", "f2", "f4"]},
    "decimal": pa.array([decimal.Decimal(int(v)) for v in WHOLE], pa.decimal128(9, 3)),
    "dictionary": pa.array(WHOLE).dictionary_encode(),
    "date": pa.array(WHOLE.astype("M8[D]")),
    **{u: pa.array(WHOLE.astype("M8[D]").astype(f"M8[{u}]")) for u in ["s", "ms", "us", "ns"]},
}


@pytest.mark.parametrize("name", TYPES)
def test_numeric_types(name):
    values = pa.concat_arrays([TYPES[name], pa.nulls(1, TYPES[name].type)])
    table = pa.table({"x": values, "y": [*Y, 0]})[3:]
    expected = streamfit.fit({"x": WHOLE[3:], "y": Y[3:]}, y="y").coef
    for data in (table, write("a.parquet", table)):
        assert streamfit.fit(data, y="y", x="x", chunk_rows=9).coef == expected


def test_booleans_decimals_and_large_integers():
    cents = [decimal.Decimal(f"{v:.2f}") for v in X[:, 0]]
    table = {"flag": X[:, 1] > 0, "cents": cents, "big": WHOLE * (2**58 + 1), "y": Y}
    floats = {name: [float(v) for v in values] for name, values in table.items()}
    assert streamfit.fit(write("a.parquet", table), y="y").coef == streamfit.fit(floats, y="y").coef


@pytest.mark.parametrize("group", [100, 50_000, 300_000])
def test_row_groups_of_any_size(group):
    x, y = sample(300_000, 2)
    x[::7, 0] = np.nan
    path = write("a.parquet", pd.DataFrame(named(x, y)), row_group_size=group)
    found, expected = (streamfit.fit(d, y="y", precision="exact") for d in (path, (x, y)))
    assert found.to_dict() == expected.to_dict()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_fit_imports_no_heavy_library(suffix):
    write(f"a.{suffix}", {"x": [1, None, 3, 4], "y": [1.0, 2, 2, 5]})
    script = f"""
import sys, streamfit
model = streamfit.fit('a.{suffix}', 'y ~ log(x)', save='m.sfit', output='t.csv')
model.predict('a.{suffix}', output='p.parquet', interval='prediction', keep='y')
print(*sorted(set(sys.modules) & {{'pandas', 'polars', 'scipy', 'dask'}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
