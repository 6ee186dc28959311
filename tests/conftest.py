import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hypothesis
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streamfit.cli.commands import main

# Before any client of an object store is imported, so that none looks beyond this machine.
for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
    del os.environ[name]
SECRET = "not-a-real-secret-7Hq2"
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY=SECRET,
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("STREAMFIT_EXAMPLES", "30")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "streamfit"]


@pytest.fixture
def reference():
    """Other people's data with published answers, which is kept outside the repository."""
    folder = Path(os.environ.get("STREAMFIT_REFERENCE", ROOT.parent / "shared" / "reference"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent")
    return folder


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capfd):
    """Runs a command line in this process."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        sys.stdout.flush()
        return Outcome(status, *capfd.readouterr())

    return run


def process(*arguments, stdin=b"", **settings):
    """Runs the command in a process of its own."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **settings
    )
    return Outcome(done.returncode, done.stdout.decode(), done.stderr.decode())


def write(path, columns, **settings):
    """Columns as a Parquet or CSV file."""
    path, table = Path(path), pa.table(columns)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    else:
        pq.write_table(table, path, **settings)
    return path


def named(x, y, **more):
    return {**{f"x{at}": column for at, column in enumerate(x.T)}, "y": y, **more}


def sample(rows=200, width=3, seed=0):
    """A well-conditioned problem."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width)) * 3 + 1
    return x, 2 + x @ np.arange(1, width + 1) + rng.normal(size=rows)


def market(rows=300, seed=0, levels="abc"):
    """Numbers with a few missing, a weight and a category."""
    rng = np.random.default_rng(seed)
    x, y = sample(rows, 3, seed)
    x[rng.integers(rows, size=rows // 50), 2] = np.nan
    codes = rng.integers(len(levels), size=rows)
    return named(x, y + codes, w=rng.uniform(0.5, 2, rows), g=np.array(list(levels))[codes])


@pytest.fixture
def tiny_portions(monkeypatch):
    """Small files are then divided as large ones are."""
    from streamfit.sources import dataset

    monkeypatch.setattr(dataset, "_PORTION_BYTES", 40_000)
    monkeypatch.setattr(dataset, "_small_file", lambda request: 0)


def bits(model):
    """Everything that is reported of the fit itself."""
    return [part.to_dict() | {"notes": None, "columns_left_out": None} for part in model]


def estimates(model):
    return list(model.coef.values())


def errors(model):
    return list(model.std_error.values())


def panel(rows=3000, seed=0):
    """Unbalanced, with singletons, missing values, weights, and an endogenous `p`."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    firm = (rng.exponential(rows / 40, rows)).astype(int)
    year, (a, b, z, v, u) = rng.integers(2000, 2012, rows), rng.normal(size=(5, rows))
    frame = pd.DataFrame(
        {"firm": firm, "year": year, "a": a + np.sin(firm), "b": b + 50, "z": z, "v": v}
    )
    frame["p"] = z + v / 2 + a + u + rng.normal(size=rows)
    frame["g"] = rng.choice(["north", "south", "west"], rows)
    frame["industry"] = [f"i{number % 17}" for number in firm]
    frame["w"], frame["f"] = rng.uniform(0.2, 3, rows), rng.integers(1, 4, rows)
    frame["y"] = 2 * frame.a - b + frame.p + np.cos(firm) + year % 3 + u * (1 + abs(a))
    frame.loc[rng.integers(rows, size=rows // 40), "b"] = np.nan
    return frame
