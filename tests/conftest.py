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


def estimates(model):
    return list(model.coef.values())


def errors(model):
    return list(model.std_error.values())
