"""Time passes on a running cluster of two `dask worker` processes, and what limits their scale.

python benchmarks/cluster.py              # all three parts
python benchmarks/cluster.py speed scale gil
"""

import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import distributed
import inputs
import psutil
from peers import dask_ml

import streamfit

DATA = Path(tempfile.gettempdir()) / "streamfit-benchmarks"
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def cluster():
    """Gives a client, and the scheduler's process."""
    with tempfile.TemporaryDirectory() as folder:
        file = ["--scheduler-file", f"{folder}/scheduler.json"]
        commands = [
            ["scheduler", "--port", "0"],
            *[["worker", "--nthreads", "1", "--memory-limit", "0"]] * 2,
        ]
        processes = [
            psutil.Popen(
                [sys.executable, "-m", "dask", *own, *file, *LOOPBACK], stderr=subprocess.DEVNULL
            )
            for own in commands
        ]
        try:
            with distributed.Client(scheduler_file=file[1]) as client:
                client.wait_for_workers(2)
                yield client, processes[0]
        finally:
            for process in reversed(processes):
                process.terminate()
                process.wait()


def prepared(name):
    inputs.prepare(DATA, name)
    return str(DATA / name)


def fitted(data, **options):
    return list(streamfit.fit(data, y="y", quiet=True, **options).coef.values())


def lstsq(path):
    z = dd.read_parquet(path, split_row_groups=True).assign(one=1.0).to_dask_array(lengths=True)
    *slopes, intercept = da.linalg.lstsq(z[:, [*range(z.shape[1] - 2), -1]], z[:, -2])[0].compute()
    return [intercept, *slopes]


def speed(client, _):
    tall, csv = prepared("tall.parquet"), prepared("tall.csv")
    for path in (tall, csv):
        ways = {
            "threads": lambda path=path: fitted(path),
            "cluster": lambda path=path: fitted(path, scheduler=client),
        }
        if path == tall:
            ways["a dask DataFrame"] = lambda: fitted(dd.read_parquet(tall, split_row_groups=True))
            ways |= {"dask-ml": lambda: dask_ml(tall), "linalg.lstsq": lambda: lstsq(tall)}
        times, expected = {name: [] for name in ways}, fitted(path)
        for _ in range(4):  # the first round is not counted, because it imports
            for name, way in ways.items():
                start = time.perf_counter()
                assert math.dist(way(), expected) < 1e-6 * math.hypot(*expected), name
                times[name].append(time.perf_counter() - start)
        for name, own in times.items():
            print(
                f"| {Path(path).name} | {name} | {statistics.median(own[1:]):.2f} s |", flush=True
            )


def scale(client, scheduler):
    """Small files are not gathered here, so they make as many splits as 6 TB would."""
    from streamfit.sources import dataset

    path, own = prepared("100000-files"), psutil.Process()
    usual, dataset._small_file = dataset._small_file, lambda request: 0
    before = sum(scheduler.cpu_times()[:2]), sum(own.cpu_times()[:2]), own.memory_info().rss

    def counts(dask_scheduler):
        return dask_scheduler.n_tasks, len(dask_scheduler.tasks)

    first, start, held, memory = client.run_on_scheduler(counts)[0], time.perf_counter(), 0, 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(fitted, path, scheduler=client)
        while not wait([running], 1).done:
            held = max(held, client.run_on_scheduler(counts)[1])
            memory = max(memory, own.memory_info().rss)
    running.result()
    dataset._small_file = usual
    print(
        f"| 100,000 splits | {time.perf_counter() - start:.0f} s | "
        f"{client.run_on_scheduler(counts)[0] - first:,} tasks, {held:,} known at once | "
        f"scheduler {sum(scheduler.cpu_times()[:2]) - before[0]:.1f} s of CPU | client "
        f"{sum(own.cpu_times()[:2]) - before[1]:.1f} s of CPU, "
        f"{(memory - before[2]) / 1e6:.0f} MB more |"
    )


def gil():
    """The share of py-spy's samples of a pass on one thread in which that thread holds the GIL."""
    for name in ("tall.parquet", "wide.parquet", "tall.csv"):
        script = "import streamfit" + f"\nstreamfit.fit({prepared(name)!r}, y='y', threads=1)" * 6
        counts = []
        for only in ("--gil", "--idle"):
            with tempfile.NamedTemporaryFile("r") as file:
                spy = [
                    Path(sys.executable).with_name("py-spy"),
                    "record",
                    "--rate",
                    "400",
                    only,
                    "-f",
                    "raw",
                    "-o",
                    file.name,
                ]
                subprocess.run([*spy, "--", sys.executable, "-c", script], capture_output=True)
                stacks = [line.rsplit(" ", 1) for line in file]
            counts.append(sum(int(n) for s, n in stacks if "fit (" in s and "importlib" not in s))
        print(f"| {name} | {counts[0] / counts[1]:.0%} holds the GIL |", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["speed", "scale", "gil"]
    for part in wanted:
        if part == "gil":
            gil()
        else:
            with cluster() as (client, scheduler):
                {"speed": speed, "scale": scale}[part](client, scheduler)
