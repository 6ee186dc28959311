"""A column of any type names categories, clusters, effects and groups as its text would."""

import csv
import uuid
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamfit

RNG = np.random.default_rng(0)
CODES = [None, *RNG.integers(1, 5, 59).tolist()]
NUMBERS = {"x": RNG.normal(size=60), "y": RNG.normal(size=60)}
WORDS = [code and "_abcd"[code] for code in CODES]
IDS = [code and uuid.UUID(int=code * 0xABCDEF0123456789ABCDEF012345678) for code in CODES]
TIMES = [code and f"00:00:00.{code:09}" for code in CODES]


def in_polars(values, kind):
    halves = (pl.Series(own).cast(kind) for own in (values[:25], values[25:]))
    return pl.DataFrame({**NUMBERS, "g": pl.concat(halves, rechunk=False)})


def in_arrow(values, kind):
    return pa.table({**NUMBERS, "g": pa.array([None] * 11 + values, kind)[11:]})


CASES = {
    "Categorical": (in_polars(WORDS, pl.Categorical), WORDS),
    "Enum": (in_polars(WORDS, pl.Enum(list("abcdz"))), WORDS),
    "Binary": (in_polars(WORDS, pl.Binary), WORDS),
    "Time": (in_polars(CODES, pl.Time), TIMES),
    "JSON": (in_arrow(WORDS, pa.json_()), WORDS),
    "UUID": (in_arrow([i and i.bytes for i in IDS], pa.uuid()), [i and str(i) for i in IDS]),
}


@pytest.fixture(params=[(name, file) for name in CASES for file in (False, True)], ids=str)
def case(request):
    name, file = request.param
    data, texts = CASES[name]
    if file and isinstance(data, pa.Table):
        pq.write_table(data, "a.parquet", row_group_size=25)
    elif file:
        data.write_parquet("a.parquet", row_group_size=25)
    return "a.parquet" if file else data, {**NUMBERS, "g": texts}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x + C(g)", {}),
        ("y ~ x | g", {}),
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"by": "g"}),
    ],
)
def test_it_fits_and_predicts_as_text(case, formula, options):
    ours, plain = (streamfit.fit(data, formula, **options) for data in case)
    for name, values in plain.table().to_pydict().items():
        assert ours.table()[name].to_pylist() == pytest.approx(values)
    np.testing.assert_allclose(ours.predict(case[1]), plain.predict(case[1]))


def test_it_is_kept_in_a_csv(case):
    streamfit.fit(NUMBERS, y="y").predict(case[0], keep="g", output="out.csv")
    with open("out.csv") as file:
        assert [row["g"] or None for row in csv.DictReader(file)] == case[1]["g"]


def test_it_is_kept_in_parquet(case):
    streamfit.fit(NUMBERS, y="y").predict(case[0], keep="g", output="out.parquet")
    model = streamfit.fit(case[1], "y ~ C(g)")
    np.testing.assert_array_equal(
        model.predict(pq.read_table("out.parquet")), model.predict(case[1])
    )


def test_the_dot_leaves_out_a_uuid():
    assert list(streamfit.fit(CASES["UUID"][0], "y ~ .").coef) == ["Intercept", "x"]


def test_kept_bytes_are_no_formula():
    data = {"x": [1], "g": [b"=1+1"]}
    streamfit.fit(NUMBERS, y="y").predict(data, keep="g", output="out.csv")
    assert "'=1+1" in Path("out.csv").read_text()


def test_polars_objects_are_not_told_apart_by_address():
    data = pl.DataFrame({**NUMBERS, "g": pl.Series(IDS, dtype=pl.Object)})
    assert streamfit.fit(data, "y ~ x").n == 60
    with pytest.raises(streamfit.DataError, match=r"'g' holds .*Python objects"):
        streamfit.fit(data, "y ~ x", cluster="g")


def test_a_type_that_pyarrow_lacks():
    in_polars(CODES, pl.Int128).write_parquet("a.parquet")
    with pytest.raises(streamfit.DataError, match="holds what pyarrow cannot read"):
        streamfit.fit("a.parquet", "y ~ x")
