"""dask DataFrames and Arrays, on dask's threads and on a cluster."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import Cluster
from conftest import bits, market, sample

import streamfit

pytestmark = pytest.mark.xdist_group("collections")
FRAME = pd.DataFrame(market(3000)).sort_values("g", ascending=False, ignore_index=True)
FORMULA = "y ~ x0*g + x2"


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    return (
        {}
        if request.param == "threads"
        else {"scheduler": request.getfixturevalue("cluster").client}
    )


def test_a_frame_with_empty_partitions_and_unknown_categories(where):
    lazy = dd.from_pandas(FRAME, npartitions=9).astype({"g": "category"})
    lazy = lazy.map_partitions(lambda rows: rows[(rows.index < 500) | (rows.index > 1500)])
    assert not lazy.g.cat.known
    expected = streamfit.fit(FRAME.drop(range(500, 1501)), FORMULA, precision="exact")
    assert bits(streamfit.fit(lazy, FORMULA, precision="exact", **where)) == bits(expected)
    assert expected.score(lazy, **where) == pytest.approx(expected.score(lazy.compute()))


def test_a_persisted_frame_uses_the_default_client(cluster):
    with cluster.client.as_current(), dask.config.set(scheduler=cluster.client):
        held = cluster.client.persist(dd.from_pandas(FRAME, npartitions=4))
        assert streamfit.fit(held, FORMULA).coef == streamfit.fit(FRAME, FORMULA).coef


def test_arrays_with_unlike_chunks(where):
    x, y = sample(1000)
    expected = bits(streamfit.fit((x, y)))
    for target in (da.from_array(y, 170), y):
        assert bits(streamfit.fit((da.from_array(x, (300, 2)), target), **where)) == expected
    frame = dd.from_pandas(pd.DataFrame(x).add_prefix("x").assign(t=y), npartitions=3)
    assert bits(streamfit.fit((frame.drop(columns="t"), frame.t), **where)) == expected
    unsized = frame.to_dask_array()
    assert bits(streamfit.fit((unsized[:, :3], unsized[:, 3]), **where)) == expected


def test_each_partition_is_computed_once_with_only_the_columns_used():
    calls = []

    def part(number, columns=None):
        calls.append((number, columns and sorted(columns)))
        return FRAME.iloc[number::4][columns or FRAME.columns]

    streamfit.fit(dd.from_map(part, range(4), meta=FRAME[:0]), "y ~ x1")
    assert sorted(calls) == [(number, ["x1", "y"]) for number in range(4)]

    calls.clear()
    rows = da.from_array(np.c_[sample(90)], (30, 4))
    rows = rows.map_blocks(lambda block: calls.append(1) or block, meta=np.empty((0, 4)))
    streamfit.fit((rows[:, :3], rows[:, 3]))
    assert len(calls) == 3


def test_predictions_are_lazy_and_keep_the_index(where):
    model, lazy = streamfit.fit(FRAME, FORMULA), dd.from_pandas(FRAME[::3], npartitions=3)
    found = model.predict(lazy).compute(**where)
    pd.testing.assert_series_equal(
        found, pd.Series(model.predict(FRAME[::3]), FRAME.index[::3], name="prediction")
    )
    table = model.predict(lazy, interval="confidence", keep="g").compute(**where)
    assert list(table) == ["g", "prediction", "lower", "upper"]
    model.predict(lazy, output="parts", **where)
    np.testing.assert_array_equal(pd.read_parquet("parts").prediction, found)

    failing = model.predict(lazy.assign(g="new"))
    with pytest.raises(streamfit.DataError, match=r"partition \d, row 1: g is 'new'"):
        failing.compute(**where)

    x, y = sample()
    model = streamfit.fit((x, y))
    np.testing.assert_allclose(
        model.predict(da.from_array(x, (64, 2))).compute(**where), model.predict(x)
    )


def test_an_error_names_the_partition(where):
    frame = FRAME.assign(x0=FRAME.x0.mask(FRAME.index == 1004, np.inf))
    with pytest.raises(streamfit.DataError, match="partition 1, row 5: column 'x0' is infinite"):
        streamfit.fit(dd.from_pandas(frame, npartitions=3), y="y", **where)
