"""Job files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import bits, market, write

import streamfit
from streamfit.execution.progress import Progress

JOB = """
data = "data/*.parquet"
precision = "exact"
y = "y"
checkpoint = "kept"

[[model]]
name = "all"
where = "x0 > 0"
save = "all.sfit"

[[model]]
name = "few"
formula = "log(w) ~ x1*g + C(x0 > 1)"
output = "few.csv"

[update]
model = "all"
data = "new.csv"
remove = ["data/b.parquet"]
save = "updated.sfit"

[score]
model = "few"

[[predict]]
model = "updated.sfit"
data = "new.csv"
output = "p.csv"
"""


@pytest.fixture
def job():
    for seed, name in enumerate(["data/a.parquet", "data/b.parquet", "new.csv"]):
        write(f"j[1]/{name}", market(1000, seed))
    Path("j[1]/job.toml").write_text(JOB)
    return "j[1]/job.toml"


@pytest.fixture
def read(monkeypatch):
    rows = []
    monkeypatch.setattr(Progress, "advance", lambda _, share, count: rows.append(count))
    return rows


def test_a_job_does_what_the_calls_do(job, read):
    found = streamfit.run(job)
    assert (
        sum(read) == 2000 + 2000 + 2000 + 1000
    )  # both models, the update, the score, the prediction
    os.chdir("j[1]")
    first = streamfit.fit("data", y="y", where="x0 > 0", precision="exact")
    second = streamfit.fit("data", "log(w) ~ x1*g + C(x0 > 1)", precision="exact")
    updated = first.update("new.csv", remove="data/b.parquet")
    assert [bits(found[name]) for name in ("all", "few", "update")] == list(
        map(bits, (first, second, updated))
    )
    assert found["score"] == second.score("data")
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, updated.predict("new.csv"))
    assert os.listdir("kept") == []


def test_check_reads_no_rows_and_writes_nothing(cli, job, read):
    before = sorted(Path().rglob("*"))
    assert cli("run", job, "--check").out == f"{job}: 5 steps checked.\n"
    assert (read, sorted(Path().rglob("*"))) == ([], before)
    write("j[1]/data/c.parquet", {"y": [1.0]})
    assert "c.parquet has no column" in cli("run", job, "--check").err


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        (
            "precision",
            "precison",
            "job.toml: There is no key 'precison' here. Did you mean 'precision'?",
        ),
        ("[score]", "[scores]", "Did you mean 'score'?"),
        ('"exact"', "3", "precision takes 'auto' or 'exact', not 3"),
        ('"exact"', "exact", "is not TOML"),
        (
            'name = "few"',
            "threads = 2",
            "[model] 2: There is no key 'threads' here. It belongs at the top",
        ),
        ('name = "few"', 'name = "all"', "also called 'all'"),
        ("log(w)", "log(ww)", "[model] 2: j[1]/data/a.parquet has no column 'ww'"),
        ('model = "few"', "", "[score]: It needs model"),
        ('model = "few"', 'model = "none.sfit"', "none.sfit: no such file"),
        ('"p.csv"', '"new.csv"', "is an input"),
        ('"p.csv"', '"few.csv"', "two outputs"),
        ('"p.csv"', '"p.csv"\nkeep = "id"', "[predict]: j[1]/new.csv has no column 'id'"),
        ('output = "p.csv"', "", "nowhere to write"),
    ],
)
def test_a_wrong_job_fails_before_any_row_is_read(cli, job, read, old, new, phrase):
    Path(job).write_text(JOB.replace(old, new))
    done = cli("run", job)
    assert (done.status > 0, phrase in done.err, read) == (True, True, []), done.err
