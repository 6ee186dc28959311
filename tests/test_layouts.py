"""Hive folders, Arrow files, list columns, skipped row groups, and `inspect`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from conftest import estimates, named, sample, write

import streamfit

X, Y = sample(120)
FRAME = pd.DataFrame(
    named(X, Y, year=np.repeat([2019, 2020, 2021], 40), town=["a/b", "c", "d", None] * 30)
)


@pytest.fixture
def hive():
    pq.write_to_dataset(pa.table(FRAME), "d", ["year", "town"])
    Path("d/_SUCCESS").touch()


@pytest.mark.parametrize("formula", ["y ~ x0 + year + x1 + town", "y ~ C(year):x2", "year ~ town"])
def test_hive_keys_are_columns(hive, formula):
    assert streamfit.fit("d", formula).to_dict() == streamfit.fit(FRAME, formula).to_dict()


def test_a_named_subfolder_keeps_its_key(hive):
    assert (
        streamfit.fit(["d/year=2019", "d/year=2021"], y="y").coef
        == streamfit.fit(FRAME[FRAME.year != 2020], y="y").coef
    )
    kept = streamfit.fit(FRAME, y="y").predict("d/year=2020", keep=["town", "year"]).to_pandas()
    assert (set(kept.year), kept.town.count()) == ({2020}, 30)


def test_what_where_rules_out_is_not_read(hive):
    next(Path("d/year=2021/town=c").iterdir()).write_bytes(b"damaged")
    assert streamfit.fit("d", y="y", where="year < 2021 or town in ['d']").n == 90
    path = write("a.parquet", FRAME, row_group_size=40, write_page_checksum=True)
    at = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset + 100
    path.write_bytes(path.read_bytes()[:at] + b"damaged" + path.read_bytes()[at + 7 :])
    assert streamfit.fit(path, y="y", where="year != 2020").n == 80
    with pytest.raises(streamfit.DataError, match="corrupt"):
        streamfit.fit(path, y="y", where="year <= 2020")


def test_timestamps_and_truth_values_as_keys():
    rows = FRAME.assign(t=pd.to_datetime(FRAME.year.astype(str)), big=FRAME.x0 > 1)
    rows.to_parquet("d", partition_cols=["t", "big"])
    found, expected = (
        streamfit.fit(d, "y ~ t", where="big and t <= '2020-01-01'") for d in ("d", rows)
    )
    assert found.coef == expected.coef


def test_a_key_does_not_rule_out_the_column_that_takes_its_place():
    for day in ("2020-01-01", "2020-01-02"):
        write(f"d/t={day}/a.parquet", {"t": pd.date_range(day, periods=24, freq="h"), "y": Y[:24]})
    assert streamfit.fit("d", "y ~ 1", where="t >= '2020-01-01 12:00'").n == 36


def test_files_whose_types_differ_in_width():
    narrow = FRAME[:60].astype({"x0": "f4", "year": "i2"})
    paths = [write("a.parquet", narrow), write("b.parquet", FRAME[60:].iloc[:, ::-1])]
    whole = pd.concat([narrow, FRAME[60:]])
    assert streamfit.fit(paths, y="y").coef == streamfit.fit(whole, y="y").coef


def test_feather():
    pyarrow.feather.write_feather(FRAME, "a.feather", chunksize=50)
    assert (
        streamfit.fit("a.feather", "y ~ town + x1").coef
        == streamfit.fit(FRAME, "y ~ town + x1").coef
    )
    with pytest.raises(streamfit.DataError, match=r"a\.feather, row 81: log"):
        streamfit.fit("a.feather", "y ~ log(2021 - year)")


@pytest.mark.parametrize("formula", [None, "y ~ e", "y ~ I(2 * k) + e"])
def test_embeddings(formula, cli):
    lists = pa.FixedSizeListArray.from_arrays(pa.array(X.astype("f4").ravel()), 3)
    table = pa.table({"e": lists, "y": Y, "k": np.arange(120) % 7})
    for data in (table, write("a.parquet", table, row_group_size=50)):
        model = streamfit.fit(data, formula, y=None if formula else "y", chunk_rows=30)
        assert [model.coef[f"e[{at}]"] for at in range(3)] == pytest.approx([1, 2, 3], abs=0.1)
        assert np.corrcoef(model.predict(data), Y)[0, 1] ** 2 == pytest.approx(model.r_squared)
    model.save("m.sfit")
    at = ["--at", "e=" + ",".join(map(str, X[0])), *["--at", "k=0"] * (formula != "y ~ e")]
    assert cli("predict", "m.sfit", *at, "--json").json["prediction"] == pytest.approx(
        model.predict(table)[0]
    )
    with pytest.raises(streamfit.DataError, match="takes 3 numbers"):
        model.predict({"e": [1.0], "k": [1]})


def test_a_stored_pandas_index_is_no_predictor():
    FRAME[["x0", "y"]].set_axis(pd.Index(np.arange(120) ** 2, name="id")).to_parquet("a.parquet")
    assert streamfit.fit("a.parquet", y="y").columns_left_out == {"id": "index"}


def test_files_of_other_writers(reference):
    """Each numeric column's mean, as pyarrow reads it."""
    checked = 0
    for path in sorted((reference / "parquet-testing").glob("*.parquet")):
        for column in streamfit.inspect(path)["columns"]:
            if column["kind"] != "number":
                continue
            stored = pq.read_table(path, columns=[column["name"]])[0].to_pylist()
            values = np.array([np.nan if v is None else float(v) for v in stored])
            if np.isinf(values).any() or np.isnan(values).all():
                with pytest.raises(streamfit.DataError, match=r"infinite|no usable rows"):
                    streamfit.fit(path, f"`{column['name']}` ~ 1")
                continue
            model = streamfit.fit(path, f"`{column['name']}` ~ 1")
            assert estimates(model) == pytest.approx(
                [np.nanmean(values)], 1e-9, 1e-12 * np.nanmax(abs(values))
            )
            checked += 1
    assert checked > 100


def test_inspect(cli):
    Path("a.csv").write_text("Sales\nday;town;price\n31/01/2020;Köln;1.200,5\n01/02/2020;;NA\n")
    assert cli("inspect", "a.csv", "--json").json["columns"] == [
        {"name": "day", "kind": "date", "type": "date", "first": ["2020-01-31", "2020-02-01"]},
        {"name": "town", "kind": "text", "type": "text", "first": ["Köln", None]},
        {"name": "price", "kind": "number", "type": "number", "first": [1200.5, None]},
    ]
    assert "delimiter: ';'\ndecimal mark: ','\nheader line: 2" in cli("inspect", "a.csv").out
