"""The accuracy promises, against exact rational arithmetic."""

import itertools
import json

import numpy as np
import pytest
import truth
from conftest import errors, estimates, named, process, sample, write
from hypothesis import given
from hypothesis import strategies as st

import streamfit


def conditioned(rows, width, condition, noise, seed=0):
    """A design with this condition number, where every other true coefficient is 0."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    x = rng.normal(size=(rows, width)) * np.geomspace(1, 1 / condition, width) @ rotation
    signal = x @ (rng.normal(size=width) * (np.arange(width) % 2))
    units = 10.0 ** rng.integers(-6, 7, width)
    return x * units, signal + noise * rng.normal(size=rows)


def check(model, exact):
    found = exact.coef_digits(estimates(model))
    assert model.aliased == []
    assert found >= model.digits >= 10
    assert exact.error_digits(errors(model)) >= min(model.digits, 12)


def stream(columns, size):
    for start in range(0, len(columns["y"]), size):
        yield {name: values[start : start + size] for name, values in columns.items()}


@pytest.mark.parametrize("condition", [1, 10, 100, 1e3, 1e5, 1e8, 1e10])
@pytest.mark.parametrize("noise", [1, 1e-2, 1e-5, 1e-12])
def test_ten_digits_from_a_stream(condition, noise):
    x, y = conditioned(40_000, 5, condition, noise)
    check(streamfit.fit(stream(named(x, y), 9000), y="y"), truth.solve(x, y))


@given(
    rows=st.integers(12, 3000),
    width=st.integers(2, 8),
    condition=st.floats(0, 9),
    noise=st.floats(-14, 1),
    chunk=st.integers(5, 4000),
    weighted=st.booleans(),
    counted=st.booleans(),
    intercept=st.booleans(),
    seed=st.integers(0, 99),
)
def test_random_designs(rows, width, condition, noise, chunk, weighted, counted, intercept, seed):
    x, y = conditioned(rows, width, 10**condition, 10**noise, seed)
    rng = np.random.default_rng(seed)
    extra = {"weights": rng.lognormal(size=rows)} if weighted else {}
    if counted:
        extra["frequency"] = rng.integers(1, 1000, rows).astype(float)
    model = streamfit.fit(
        named(x, y, **extra),
        y="y",
        no_intercept=not intercept,
        chunk_rows=chunk,
        **{name: name for name in extra},
    )
    exact = truth.solve(x, y, intercept=intercept, **extra)
    check(model, exact)
    assert estimates(model) == list(map(float, exact.coef))


@pytest.mark.parametrize("condition", [1, 30, 1e9])
@pytest.mark.parametrize("spread", [1, 8])
def test_weights(condition, spread):
    x, y = conditioned(40_000, 4, condition, 0.1)
    w = np.random.default_rng(1).lognormal(0, spread, len(y))
    check(streamfit.fit(named(x, y, w=w), y="y", weights="w"), truth.solve(x, y, weights=w))


@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9])
def test_offsets(offset):
    x, y = sample(40_000)
    x, y = x + offset, y - 3 * offset
    check(streamfit.fit((x, y)), truth.solve(x, y))


@pytest.mark.parametrize("scale", [1e2, 1e5, 1e9])
def test_data_that_turns_ill_conditioned_late(scale):
    x, y = sample(120_000)
    late = slice(100_000, None)
    x[late, 0] *= scale
    x[late, 1] += x[late, 0]
    y[late] = x[late] @ [1, 0, 3] + y[late]
    check(streamfit.fit(stream(named(x, y), 32768), y="y"), truth.solve(x, y))


@pytest.mark.parametrize("noise", [1, 1e-1, 1e-2, 4e-3, 1e-3])
@pytest.mark.parametrize("values", [2, 3, 1000])
def test_repeated_rows_of_few_values(noise, values):
    """Rounding errors that repeat would grow with the rows, while standard errors shrink."""
    rng = np.random.default_rng(values)
    x = np.array(list(itertools.product([0.1, 0.7], repeat=3)) * 64)
    x[:, 0] = np.repeat(rng.choice(rng.uniform(size=values), 64), 8)
    y = 0.3 + 1.7 * x[:, 0] + noise * np.tile([0.3, -0.3], 256) * np.repeat([1, -1], 256)
    batch = np.tile(x, (64, 1)), np.tile(y, 64)
    model = streamfit.fit(itertools.repeat(batch, 300))
    check(model, truth.solve(x, y, repeats=64 * 300))


def test_a_file_is_read_again_if_the_whole_falls_short():
    """Later rows that fit exactly shrink the standard errors below the first block's rounding."""
    rng = np.random.default_rng(0)
    half = 1 << 16  # whole blocks
    x = rng.normal(size=(2 * half, 2))
    y = x[:, 0] + 0.02 * rng.normal(size=2 * half)
    x[half:], y[half:] = 0, 0
    count = np.where(y == 0, 1e10, 1)
    columns = named(x, y, f=count)
    once = streamfit.fit(stream(columns, half), y="y", frequency="f")
    again = streamfit.fit(columns, y="y", frequency="f")
    exact = truth.solve(x, y, frequency=count)
    assert once.digits <= min(9, exact.coef_digits(estimates(once)))
    assert again.passes == 2
    check(again, exact)


def test_standard_input():
    x, y = conditioned(50_000, 4, 1e9, 1e-6)
    done = process("fit", "-", "-y", "y", "--json", stdin=write("a.csv", named(x, y)).read_bytes())
    assert truth.solve(x, y).coef_digits([t["estimate"] for t in done.json["terms"]]) >= 15


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e160, 1e305])
@pytest.mark.parametrize("rows", [50, 20_000])
def test_values_whose_squares_leave_the_range(scale, rows):
    x, y = sample(rows)
    x[:, 0] *= scale
    check(streamfit.fit((x, y)), truth.solve(x, y))
    x, y = sample(rows)
    model = streamfit.fit((x * scale, y * scale))
    check(model, truth.solve(x * scale, y * scale))
    assert model.r_squared == pytest.approx(streamfit.fit((x, y)).r_squared)


def test_a_coefficient_beyond_the_range_is_an_error():
    x, y = sample()
    for scale in (1e-200, 1e200):
        with pytest.raises(streamfit.DataError, match="'x0' for 'y' is beyond the range"):
            streamfit.fit((x * scale, y / scale))


def test_nist(reference):
    worst = []
    for name, certified in json.loads((reference / "nist/certified.json").read_text()).items():
        table = np.loadtxt(reference / f"nist/{name}.csv", delimiter=",", skiprows=1)
        y, x = table[:, 0], table[:, 1:]
        if certified["degree"]:
            x = x ** np.arange(1, certified["degree"] + 1)
        model = streamfit.fit((x, y), no_intercept=not certified["intercept"])
        assert model.aliased == [], name
        relative = np.array(estimates(model)) / np.array(certified["coef"], float) - 1
        worst.append(min(truth.digits(abs(relative).max()), 15))
        assert errors(model) == pytest.approx(np.array(certified["std_error"], float), 1e-7, 1e-13)
        assert model.r_squared == pytest.approx(float(certified["r_squared"]), 1e-9)
    assert len(worst) == 11
    assert np.mean(worst) >= 13.8


def test_house_prices(reference):
    model = streamfit.fit(reference / "house_prices.csv", y="price")
    assert estimates(model) == pytest.approx(
        [46.235258613838, -2.0184092853092, 5.0553334751128], 1e-13
    )
    assert model.predict({"distance": 15, "area": 93}) == pytest.approx([486.10513251969], 1e-13)


class TestExactPrecision:
    @pytest.mark.parametrize("condition", [1, 1e10])
    def test_the_same_bits_for_any_order_and_split(self, condition):
        x, y = conditioned(70_000, 4, condition, 1e-3)
        x[:, 3] *= np.exp(-np.random.default_rng(0).exponential(30, len(y)))
        w = np.random.default_rng(1).lognormal(size=len(y))
        expected = list(map(float, truth.solve(x, y, weights=w, errors=False).coef))
        for seed, (chunk, files) in enumerate([(None, 1), (999, 3), (20_000, 7)]):
            order = np.random.default_rng(seed).permutation(len(y))
            for at, rows in enumerate(np.array_split(order, files)):
                suffix = "csv" if at % 2 else "parquet"
                write(f"{seed}/{at}.{suffix}", named(x[rows], y[rows], w=w[rows]))
            model = streamfit.fit(
                str(seed), y="y", weights="w", precision="exact", chunk_rows=chunk
            )
            assert estimates(model) == expected

    def test_correct_rounding_at_200_terms(self):
        x, y = conditioned(400, 199, 1e9, 1e-3)
        model = streamfit.fit((x, y), precision="exact")
        assert estimates(model) == list(map(float, truth.solve(x, y, errors=False).coef))

    @pytest.mark.parametrize("condition", [20, 1e10])
    def test_standard_errors_of_a_wide_model(self, condition):
        """Against FLINT's ball arithmetic, since an exact inverse of this size is too slow."""
        from flint import arb, arb_mat, ctx

        x, y = conditioned(900, 420, condition, 1e-3)
        model = streamfit.fit((x, y), precision="exact", no_intercept=True)
        with ctx.workprec(256):
            design = arb_mat((x / 2.0 ** np.frexp(x.std(axis=0))[1]).tolist())
            inverse = (design.transpose() * design).solve(
                arb_mat(np.eye(420).tolist()), algorithm="approx"
            )
            spread = [float(arb(inverse[at, at]).sqrt()) for at in range(420)]
        expected = np.array(spread) / 2.0 ** np.frexp(x.std(axis=0))[1] * model.residual_sd
        assert errors(model) == pytest.approx(expected, rel=1e-12, abs=0)
        unit = x / np.linalg.norm(x, axis=0)
        assert model.condition_number == pytest.approx(np.linalg.cond(unit), rel=0.01)

    def test_ties_and_zeros(self):
        up = np.nextafter(1, 2)
        for pair, mean in [((1, up), 1), ((up, np.nextafter(up, 2)), np.nextafter(up, 2))]:
            x = np.array([[-0.3], [0.3], [-0.3], [0.3]])
            model = streamfit.fit((x, np.repeat(pair, 2)), precision="exact")
            assert estimates(model) == [mean, 0]

    def test_a_column_that_spans_all_of_float64(self):
        x, y = sample(40)
        x[:3, 0] = 1e300, 5e-324, -1e-310
        model = streamfit.fit((x, y), precision="exact")
        assert estimates(model) == list(map(float, truth.solve(x, y).coef))


@pytest.mark.parametrize("precision", ["auto", "exact"])
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_threads_change_no_bit(precision, suffix):
    x, y = sample(400_000, 24)
    path = write(f"a.{suffix}", named(x, y), row_group_size=50_000)
    first, *others = (
        streamfit.fit(path, y="y", threads=threads, precision=precision).to_dict()
        for threads in (1, 2, 5)
    )
    assert others == [first, first]
