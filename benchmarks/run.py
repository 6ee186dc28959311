"""Time streamfit and its peers as whole processes, in turn, and check that their answers agree.

python benchmarks/run.py               # every case but `huge`
python benchmarks/run.py tall csv      # some of them
"""

import argparse
import compileall
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from peers import FLIGHTS, PANEL

HERE = Path(__file__).parent


class Entry(NamedTuple):
    """One command. The first of a case is the one that the others are compared with."""

    label: str
    input: str
    peer: str | None = None
    options: tuple[str, ...] = ("-y", "y")
    environment: tuple[tuple[str, str], ...] = ()
    table: bool = False  # whether the estimates go to a file, and are not printed as JSON


def streamfit(name, *options, label="streamfit"):
    return Entry(label, name, options=("-y", "y", *options))


def against_loop(name):
    """The loop as people write it, and with the setting that makes it fastest."""
    serial = (("OPENBLAS_NUM_THREADS", "1"),)
    return [
        streamfit(name),
        Entry("polars + numpy loop", name, "polars_loop"),
        Entry("the loop, BLAS on one thread", name, "polars_loop", environment=serial),
    ]


def precision(name):
    plain = f"{name}.parquet"
    return [
        streamfit(plain),
        streamfit(f"{name}-ill.parquet", label="ill-conditioned"),
        streamfit(plain, "--precision", "exact", label="--precision exact"),
    ]


def flights(suffix):
    name = f"flights.{suffix}"
    ours = Entry("streamfit", name, options=("-f", FLIGHTS))
    if suffix == "parquet":
        return [ours, Entry("pandas + pyfixest", name, "pandas_pyfixest")]
    reading = Entry("polars, reading only", name, "polars_read")
    return [ours, Entry("polars + pyfixest", name, "polars_pyfixest"), reading]


def growth(name, suffix=""):
    return [
        streamfit(f"{name}-tenth{suffix}", label="a tenth of the rows"),
        streamfit(name + suffix, label="all rows"),
    ]


CASES = {
    "tall": against_loop("tall.parquet"),
    "tall-others": [
        streamfit("tall.parquet"),
        Entry("DuckDB sums", "tall.parquet", "duckdb_sums"),
        Entry("polars-ols", "tall.parquet", "polars_ols"),
        Entry("dask-ml", "tall.parquet", "dask_ml"),
    ],
    "wide": against_loop("wide.parquet"),
    "typed": against_loop("typed.parquet"),
    "csv": against_loop("tall.csv"),
    "small": [
        streamfit("small.csv"),
        Entry("pandas + statsmodels", "small.csv", "pandas_statsmodels"),
    ],
    "precision-20": precision("tall"),
    "precision-200": precision("wide"),
    "growth": growth("tall", ".parquet"),
    "growth-csv": growth("tall", ".csv"),
    "growth-one-group": growth("one-group", ".parquet"),
    "growth-files": growth("files"),
    "5000-columns": against_loop("5000-columns.parquet")[:2],
    "flights": flights("parquet"),
    "flights-csv": flights("csv"),
    "flights-gzip": flights("csv.gz"),
    "2000-levels": [streamfit("levels.parquet", "-x", "x0", "-x", "x1", "-x", "g")],
    "panel": [
        Entry("streamfit", "panel.parquet", options=("-f", PANEL, "--cluster", "firm")),
        Entry("pandas + pyfixest", "panel.parquet", "pyfixest_panel"),
    ],
    "groups": [
        Entry(
            "streamfit, to a table", "groups.parquet", options=("-y", "y", "--by", "g"), table=True
        ),
        streamfit("groups.parquet", "--by", "g", label="streamfit, as JSON"),
        Entry("polars-ols", "groups.parquet", "polars_ols_groups"),
    ],
    "many-groups": [
        Entry(
            "streamfit, to a table",
            "many-groups.parquet",
            options=("-y", "y", "--by", "g"),
            table=True,
        ),
        Entry("polars-ols", "many-groups.parquet", "polars_ols_groups"),
    ],
    "robust": [
        streamfit("tall.parquet"),
        *(streamfit("tall.parquet", "--vcov", v, label=v) for v in ("HC1", "HC3")),
    ],
    "clusters": [streamfit("clusters.parquet", "--cluster", "g")],
    **{
        name: [
            streamfit(f"{name}.parquet", "--penalty", "lasso"),
            Entry("pandas + LassoCV", f"{name}.parquet", "pandas_lasso"),
        ]
        for name in ("lasso", "lasso-1000")
    },
    **{
        name: [streamfit(file, "--family", "binomial"), Entry("pandas + glum", file, "pandas_glum")]
        for name, file in (("logit", "logit.parquet"), ("logit-csv", "logit.csv"))
    },
    "20000-columns": [streamfit("20000-columns.parquet", "--solver", "iterative")],
    "500000-levels": [
        Entry(
            "streamfit",
            "500000-levels.parquet",
            options=("-f", "y ~ x0 + x1 + x2 + x3 + x4 + C(g)", "--solver", "iterative"),
        )
    ],
    "checkpoint": [
        streamfit("tall.csv"),
        streamfit(
            "tall.csv",
            "--checkpoint",
            f"{tempfile.gettempdir()}/streamfit-checkpoints",
            label="--checkpoint",
        ),
    ],
    "huge": [streamfit("huge.parquet")],
}


def measure(entry, folder):
    """(seconds, peak MB, estimates) of one run."""
    path = str(folder / entry.input)
    if entry.peer:
        command = [sys.executable, HERE / "peers.py", entry.peer, path]
    else:
        command = [
            Path(sys.executable).with_name("streamfit"),
            "fit",
            path,
            *entry.options,
            *(["-o", folder / "estimates.csv"] if entry.table else ["--json"]),
        ]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | dict(entry.environment)
    ) as process:
        output = process.stdout.readline()
        deque(process.stdout, 0)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{entry.label} failed on {entry.input}")
    if entry.table:
        with open(folder / "estimates.csv") as file:
            _, terms = next(groupby(csv.DictReader(file), lambda row: row["g"]))
            estimates = [float(term["estimate"]) for term in terms]
    else:
        answer = json.loads(output)
        estimates = answer if entry.peer else [term["estimate"] for term in answer["terms"]]
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), estimates


def run_case(name, folder, repeats):
    entries = CASES[name]
    # A child starts with its parent's peak memory, so this process must stay small.
    inputs = dict.fromkeys(entry.input for entry in entries)
    subprocess.run([sys.executable, HERE / "inputs.py", folder, *inputs], check=True)
    measure(entries[0], folder)  # warms the file cache
    runs = [[measure(entry, folder) for entry in entries] for _ in range(repeats)]
    first = statistics.median(run[0][0] for run in runs)
    for entry, own in zip(entries, zip(*runs, strict=True), strict=True):
        seconds, peak = statistics.median(r[0] for r in own), max(r[1] for r in own)
        agreement = ""
        if entry is not entries[0] and entry.input == entries[0].input and own[0][2]:
            theirs, ours = own[0][2], runs[0][0][2]
            ours = ours if len(ours) == len(theirs) else ours[1 : 1 + len(theirs)]  # the slopes
            gap = math.dist(theirs, ours) / math.hypot(*ours)
            if not gap < 1e-6:
                sys.exit(f"{entry.label} disagrees on {entry.input} by {gap:.1e}")
            agreement = f"{gap:.0e}"
        row = f"{name} | {entry.label} | {seconds:.2f} | {seconds / first:.2f} | {peak:,.0f}"
        print(f"| {row} | {agreement} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=5)
    default = Path(tempfile.gettempdir()) / "streamfit-benchmarks"
    parser.add_argument("--data", type=Path, default=default, help="where the inputs are kept")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    compileall.compile_dir(Path(find_spec("streamfit").origin).parent, quiet=1)
    print("| case | command | median seconds | ratio | peak MB | difference |")
    print("|---|---|--:|--:|--:|--:|")
    for name in arguments.cases or [name for name in CASES if name != "huge"]:
        run_case(name, arguments.data, arguments.repeats)


if __name__ == "__main__":
    main()
