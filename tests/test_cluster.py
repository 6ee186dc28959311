"""Files on dask clusters."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.config
import distributed
import numpy as np
import pandas as pd
import psutil
import pyarrow.feather
import pytest
from clusters import Cluster, wait_until
from conftest import bits, market, named, panel, process, sample, write
from hypothesis import given
from hypothesis import strategies as st

import streamfit
from streamfit.execution.checkpoint import Checkpoint
from streamfit.execution.cluster import connected
from streamfit.execution.progress import Progress
from streamfit.execution.tasks import spans
from streamfit.execution.tree import Tree
from streamfit.options import RunOptions

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as running:
        yield running


@pytest.fixture
def files(tiny_portions):
    write("data/a.parquet", market(60_000, 1), row_group_size=9000)
    write("data/b.csv", market(3000, 2, "abd"))
    write("data/c.parquet", market(0, 3))
    pyarrow.feather.write_feather(pd.DataFrame(market(5000, 4)), "data/d.arrow", chunksize=700)
    pd.DataFrame(market(3000, 5)).to_csv("data/e.csv.gz", index=False)
    return "data"


@given(st.integers(1, 300), st.integers(1, 9), st.sampled_from([1, 4, 64]), st.data())
def test_tasks_are_subtrees_of_the_one_tree(count, threads, most, data):
    tree, start = Tree(lambda left, right: [left, right]), data.draw(st.integers(0, count))
    nodes = ()
    for span in [*spans(0, start, 1, 1), *spans(start, count, threads, most)]:
        nodes = tree.pushed(nodes, tree.over(span), len(span))
    assert tree.total(nodes) == tree.over(range(count))


@pytest.mark.parametrize(
    "model", [{"y": "y"}, {"formula": "y ~ x0*g", "weights": "w", "where": "x1 > 0"}]
)
def test_the_same_bits_as_on_threads(cluster, files, model):
    expected = streamfit.fit(files, threads=1, **model)
    whole = pd.concat(
        pd.DataFrame(market(*a)) for a in [(60_000, 1), (3000, 2, "abd"), (5000, 4), (3000, 5)]
    )
    assert expected.n == streamfit.fit(whole, **model).n
    assert bits(streamfit.fit(files, threads=3, **model)) == bits(expected)
    assert bits(streamfit.fit(files, scheduler=cluster.client, **model)) == bits(expected)
    assert expected.score(files, scheduler=cluster.address) == expected.score(files)
    wait_until(lambda: not any(cluster.client.has_what().values()))


@pytest.mark.parametrize(
    "model",
    [
        {
            "formula": "y ~ a + [p ~ z + v] | firm + year",
            "cluster": ["industry", "year"],
            "weights": "w",
        },
        {"formula": "y ~ a + b", "by": "industry", "vcov": "HC1"},
        {"formula": "y ~ a*g", "vcov": "HC3"},
    ],
)
def test_sums_that_round_also_give_the_same_bits(cluster, tiny_portions, monkeypatch, model):
    write("data/a.parquet", panel(60_000), row_group_size=12_000)
    write("data/b.csv", panel(3000, 1))
    expected = bits(streamfit.fit("data", threads=1, **model))
    assert bits(streamfit.fit("data", scheduler=cluster.client, **model)) == expected
    write_it = Checkpoint.write
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        writes = []
        patch.setattr(Checkpoint, "write", lambda own: writes.append(write_it(own)))
        patch.setattr(Progress, "advance", lambda *step: writes and interrupt_midway(*step))
        streamfit.fit("data", threads=1, checkpoint="c", **model)
    assert len(os.listdir("c")) == 2
    assert bits(streamfit.fit("data", threads=3, checkpoint="c", quiet=True, **model)) == expected


def test_a_checkpoint_from_threads_resumes_on_a_cluster_and_back(cluster, files, monkeypatch):
    expected = bits(streamfit.fit(files, y="y"))
    for first, second in ({}, {"scheduler": cluster.client}), ({"scheduler": cluster.client}, {}):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr("streamfit.execution.progress.Progress.advance", interrupt_midway)
            streamfit.fit(files, y="y", checkpoint="c", threads=1, **first)
        with pytest.warns(UserWarning, match="Resuming"):
            assert bits(streamfit.fit(files, y="y", checkpoint="c", **second)) == expected


def interrupt_midway(progress, share, rows):
    progress._done += share
    if progress._done > progress._total / 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize(("output", "read"), [("p", pd.read_parquet), ("p.csv", pd.read_csv)])
def test_predict_writes_a_folder_of_parts(cli, cluster, files, output, read):
    model = streamfit.fit(files, "y ~ x0 + x2 + g", save="m.sfit")
    expected = model.predict(files)
    np.testing.assert_array_equal(model.predict(files, scheduler=cluster.client), expected)
    for data, rows in ((files, len(expected)), ("data/a.parquet", 60_000)):
        assert (
            cli("predict", "m.sfit", data, "-o", output, "--scheduler", cluster.address).status == 0
        )
        parts = sorted(Path(output).glob("predicted-*"))
        assert len(parts) > 1
        np.testing.assert_allclose(pd.concat(map(read, parts)).prediction, expected[:rows], 1e-13)
    assert sorted(os.listdir()) == ["data", "m.sfit", output]
    done = cli("predict", "m.sfit", "data/b.csv", "-o", "data", "--scheduler", cluster.address)
    assert "is not a folder of predictions" in done.err


def test_a_data_error_reads_as_it_does_locally(cli, cluster, files):
    streamfit.fit(files, y="y", save="m.sfit")
    with open("data/b.csv", "a") as file:
        file.write('1,2,oops,4,1,"a"\n')
    write("data/z.parquet", market(9) | {"x0": [np.inf] * 9})
    for command in (["fit", files, "-y", "y"], ["predict", "m.sfit", files, "-o", "p.parquet"]):
        local = cli(*command)
        assert "data/b.csv, line 3,002" in local.err
        assert cli(*command, "--scheduler", cluster.address) == local
    assert sorted(os.listdir()) == ["data", "m.sfit"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs by process")
def test_a_path_that_the_workers_cannot_see(cli, cluster):
    write("a.csv", market())
    done = cli("fit", "/proc/self/cwd/a.csv", "-y", "y", "--scheduler", cluster.address)
    assert done.status == 1
    assert "cannot see /proc/self/cwd/a.csv" in done.err


def test_rows_in_memory_stay_here(cluster):
    with pytest.warns(UserWarning, match="read here"):
        assert streamfit.fit(sample(), scheduler=cluster.client).n == 200


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_scheduler(cli, monkeypatch, listening):
    monkeypatch.setattr("streamfit.execution.cluster._CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        if listening:
            unused.listen()
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        done = cli("fit", write("a.csv", market()), "-y", "y", "--scheduler", address)
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "No dask scheduler answers" in done.err


def test_workers_that_are_absent_unfit_or_killed(cli, files, monkeypatch):
    expected = streamfit.fit(files, y="y", chunk_rows=20)
    monkeypatch.setattr("streamfit.execution.cluster._WORKERLESS_SECONDS", 0.5)
    with Cluster(workers=0) as cluster:
        command = ["fit", files, "-y", "y", "--scheduler", cluster.address]
        assert "has had no worker" in cli(*command).err
        for code, phrase in (
            ("raise ImportError", "no streamfit"),
            ("__version__='0'", "streamfit 0,"),
        ):
            Path("other").mkdir(exist_ok=True)
            Path("other/streamfit.py").write_text(code)
            worker = cluster.worker(PYTHONPATH=os.path.abspath("other"))
            cluster.client.wait_for_workers(1)
            done = cli(*command)
            assert (done.status, f"has {phrase}" in done.err) == (1, True), done.err
            worker.kill()
            wait_until(lambda: not cluster.client.nthreads())

        victim, _ = cluster.worker(), cluster.worker()
        cluster.client.wait_for_workers(2)
        with ThreadPoolExecutor() as pool:
            running = pool.submit(
                streamfit.fit, files, y="y", chunk_rows=20, scheduler=cluster.client
            )
            wait_until(lambda: all(cluster.client.has_what().values()))
            victim.kill()
            assert not running.done()
            assert bits(running.result()) == bits(expected)


def test_a_local_cluster_listens_on_loopback_only():
    with connected(RunOptions(workers=1)) as cluster:
        processes = [psutil.Process(), *map(psutil.Process, cluster.client.run(os.getpid).values())]
        sockets = [c for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {listener.laddr.ip for listener in sockets} == {"127.0.0.1"}


def test_workers_from_a_script_without_a_main_guard():
    path = write("a.parquet", named(*sample(30_000)))
    Path("s.py").write_text(
        "import streamfit\nprint(streamfit.fit('a.parquet', y='y', workers=2).coef)"
    )
    done = subprocess.run([sys.executable, "s.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout.strip(), done.stderr) == (str(streamfit.fit(path, y="y").coef), "")


def test_tls_comes_from_dasks_own_configuration(files):
    security, prefix = distributed.Security.temporary(), "DASK_DISTRIBUTED__COMM__"
    Path("tls.pem").write_text(security.tls_client_key + security.tls_client_cert)
    names = ["CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"]
    settings = {f"{prefix}TLS__{name}": os.path.abspath("tls.pem") for name in names}
    settings |= {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}DEFAULT_SCHEME": "tls"}
    with (
        dask.config.set(dask.config.merge(dask.config.config, dask.config.collect_env(settings))),
        Cluster(1, settings) as secured,
    ):
        call = "fit", "data/b.csv", "-y", "y", "--json", "--scheduler", secured.address
        assert secured.address.startswith("tls://")
        assert process(*call, env=os.environ | settings).json == process(*call[:-2]).json
        assert "must name the certificates" in process(*call).err
