"""A run that is stopped at any moment resumes, and gives the same bits."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from clusters import wait_until
from conftest import bits, market, write

import streamfit
from streamfit.execution.progress import Progress

# The command, with small portions and a checkpoint as often as one is asked for.
SCRIPT = """
import sys
from streamfit.cli import run
from streamfit.execution import checkpoint, progress
from streamfit.sources import dataset
dataset._PORTION_BYTES, dataset._small_file = 40_000, lambda request: 0
checkpoint._SECONDS, checkpoint._SHARE, progress._FIRST_LINE = float(sys.argv.pop(1)), 1, 0.05
run()
"""
MODEL = {"formula": "y ~ x0 + x1", "chunk_rows": 40}
ARGUMENTS = [
    "fit",
    "a.csv",
    "-f",
    "y ~ x0 + x1",
    "--chunk-rows",
    "40",
    "--checkpoint",
    "c",
    "--json",
]


@pytest.fixture
def expected(tiny_portions):
    return streamfit.fit(write("a.csv", market(60_000)), **MODEL).to_dict()


def start(seconds, **settings):
    command = [sys.executable, "-c", SCRIPT, str(seconds), *ARGUMENTS]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings
    )


def stamp():
    return [path.stat().st_mtime_ns for path in Path("c").glob("*.checkpoint")]


def test_kills_at_random_moments(expected):
    kills, moments = 0, random.Random(0)
    while True:
        before, child = stamp(), start(0)
        wait_until(lambda: stamp() != before or child.poll() is not None)  # noqa: B023
        time.sleep(moments.uniform(0, 0.05))
        if kills < 6:
            child.kill()
        out, err = child.communicate()
        if not child.returncode:
            break
        kills += 1
    assert kills
    assert "Resuming" in err
    assert json.loads(out) == expected
    assert os.listdir("c") == []


def test_sigterm_writes_a_checkpoint_and_logs_are_plain_lines(expected):
    child = start(1000)
    assert child.stderr.readline().startswith("progress: ")
    child.terminate()
    _, err = child.communicate()
    assert (child.returncode, "\r" in err, len(stamp())) == (128 + signal.SIGTERM, False, 1)
    assert json.loads(start(1000).communicate()[0]) == expected


def test_a_full_disk_costs_only_the_checkpoints(expected):
    def full():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    out, err = start(
        0, preexec_fn=full, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    ).communicate()
    assert err.count("The run goes on without a new checkpoint") == 1
    assert json.loads(out) == expected
    assert os.listdir("c") == []


@pytest.fixture
def read(monkeypatch):
    """The rows of each batch that is read. Batch number 500 is interrupted."""
    rows = []

    def advance(_, share, count):
        rows.append(count)
        if len(rows) == 500:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", advance)
    return rows


@pytest.fixture
def interrupted(expected, read):
    with pytest.raises(KeyboardInterrupt):
        streamfit.fit("a.csv", **MODEL, checkpoint="c", threads=1)


def test_finished_work_is_not_done_again(expected, interrupted, read):
    assert streamfit.fit("a.csv", **MODEL, checkpoint="c", quiet=True).to_dict() == expected
    assert sum(read) < 61_000


@pytest.mark.parametrize("change", ["rows", "option", "reading", "damage"])
def test_nothing_stale_is_mixed_in(interrupted, change):
    options = MODEL | {"option": {"where": "x0 > 0"}, "reading": {"na_value": "1"}}.get(change, {})
    if change == "rows":
        status, data = os.stat("a.csv"), Path("a.csv").read_bytes()
        Path("a.csv").write_bytes(data[:100] + data[100:].replace(b"1", b"2", 50))
        os.utime("a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    if change == "damage":
        os.truncate(next(Path("c").iterdir()), 700)
    with pytest.warns(UserWarning, match="starts afresh"):
        found = streamfit.fit("a.csv", **options, checkpoint="c")
    assert bits(found) == bits(streamfit.fit("a.csv", **options))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("change", ["append", "truncate", "delete"])
def test_a_file_that_changes_while_it_is_read(monkeypatch, tiny_portions, name, change):
    def advance(*_):
        with open(name, "ab") as file:
            file.write(b"1,2,3,4,5,a\n") if change == "append" else file.truncate(9000)
        if change == "delete":
            os.unlink(name)

    write(name, market(5000), row_group_size=500)
    monkeypatch.setattr(Progress, "advance", advance)
    with pytest.raises(streamfit.DataError, match=f"{name} (changed|was deleted) while"):
        streamfit.fit(name, y="y", threads=1)


def test_rows_that_cannot_be_recognised_have_no_checkpoint():
    with pytest.raises(streamfit.UsageError, match="needs files"):
        streamfit.fit(market(), y="y", checkpoint="c")
