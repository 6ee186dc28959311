"""Small inputs of the kinds that break regression tools, through every way in."""

import numpy as np
import pyarrow as pa
import pytest
from conftest import errors, estimates, write

import streamfit

X = np.arange(1.0, 9)
E = np.array([1.0, -1, -1, 1, 1, -1, -1, 1])
Z = np.array([1.0, 1, -1, -1, -1, -1, 1, 1])
Y = 3 + 2 * X + E


@pytest.fixture(params=["arrays", "parquet", "csv", "accumulator"])
def way(request):
    return request.param


@pytest.fixture(params=[1, 3, None])
def fit(request, way):
    def run(columns, **options):
        table = pa.table(columns)
        rows = request.param if len(table) < 1000 else request.param and 7001 * request.param
        if way == "accumulator":
            sums = streamfit.Accumulator(y="y", **options)
            for batch in table.to_batches(rows):
                sums.update(batch)
            return sums.solve()
        data = columns if way == "arrays" else write(f"a.{way}", table, row_group_size=rows)
        return streamfit.fit(data, y="y", chunk_rows=rows, **options)

    return run


def assert_base(model):
    assert estimates(model)[:2] == [3, 2]
    assert errors(model)[:2] == pytest.approx([0.8997354108, 0.1781741613], 1e-9)
    assert (model.n, model.df_resid, model.r_squared) == (8, 6, 21 / 22)


def test_base(fit):
    assert_base(fit({"x": X, "y": Y}))


def test_float32(fit):
    u = 1e6 + X
    model = fit({"u": u.astype("f4"), "y": (3 + 2 * u + E).astype("f4")})
    assert estimates(model) == [3, 2]


@pytest.mark.parametrize("repeats", [1, 100_000])
def test_scale_gap(fit, repeats):
    columns = {"x": 1e7 * X, "z": Z, "y": Y + 5 * Z}
    model = fit({name: np.tile(values, repeats) for name, values in columns.items()})
    assert estimates(model) == pytest.approx([3, 2e-7, 5], rel=1e-13, abs=0)


def test_large_offset(fit):
    model = fit({"t": 1.7e9 + X, "y": Y})
    assert estimates(model) == [-3399999997, 2]
    assert model.residual_sd**2 * 6 == pytest.approx(8, 1e-14)


def test_tiny_units(fit):
    slope = fit({"x": 1e-8 * X, "y": Y}).to_dict()["terms"][1]
    assert (slope["estimate"], slope["statistic"]) == pytest.approx((2e8, 11.22497216), 1e-9)


def test_duplicate_and_constant(fit):
    model = fit({"x": X, "d": 2 * X, "k": np.full(8, 7), "y": Y})
    assert_base(model)
    assert model.notes == ["d = 2·x, so d was left out.", "k is constant (7), so it was left out."]


def test_curved_is_not_collinear(fit):
    assert fit({"x": X, "square": X**2, "y": Y}).rank == 3


@pytest.mark.parametrize("length", [3, 32_768])
def test_constant_in_each_chunk(fit, length):
    step, e = np.repeat([0.1, 0.2, 0.4], length), np.tile(np.arange(length) % 3 - 1, 3)
    assert fit({"step": step, "y": 10 * step + e}).coef["step"] == pytest.approx(10, 1e-12)


@pytest.mark.parametrize("gap", [None, np.nan])
def test_half_missing_rows(fit, gap):
    model = fit({"x": [*X, 100, gap], "y": [*Y, gap, 1000]})
    assert_base(model)
    assert (model.rows_dropped, model.missing) == (2, {"x": 1, "y": 1})


@pytest.mark.parametrize("role", ["weights", "frequency"])
def test_zero_weights(fit, role):
    columns = {"x": [*X, 9, 10], "y": [*Y, 1000, -1000], "w": [1] * 8 + [0, 0]}
    assert_base(fit(columns, **{role: "w"}))


def test_constant_target(fit):
    model = fit({"x": X, "y": np.full(8, 17)})
    assert (estimates(model), model.r_squared, model.residual_sd) == ([17, 0], None, 0)


def test_no_intercept(fit):
    model = fit({"x": X, "y": Y}, no_intercept=True)
    assert model.coef == {"x": 43 / 17}
    assert model.r_squared == pytest.approx(0.9828136074, 1e-9)
    assert "R² (uncentred)" in model.summary()


def test_type_changes_late():
    x = [*range(200), 200.5]
    with open("a.csv", "w") as file:
        file.writelines(["x,y\n", *(f"{v},{3 + 2 * v:g}\n" for v in x)])
    model = streamfit.fit("a.csv", y="y", chunk_rows=7)
    assert (estimates(model), model.n) == ([3, 2], 201)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_empty_parts(suffix):
    base = pa.table({"x": X, "y": Y})
    nulls = pa.table({"x": pa.nulls(2), "y": pa.nulls(2)})
    parts = [base[:0], base[:4], nulls, base[4:], base[:0]]
    paths = [write(f"{at}.{suffix}", part) for at, part in enumerate(parts)]
    assert_base(streamfit.fit(paths, y="y"))
    assert_base(streamfit.fit(iter(parts), y="y"))
    for empty in (paths[::4], parts[::4], paths[::2]):
        with pytest.raises(streamfit.DataError, match="no usable rows"):
            streamfit.fit(empty, y="y")
