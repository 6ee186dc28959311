"""What the commands print and write."""

import io
import json
import os
import pty
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from conftest import COMMAND, ROOT, named, process, sample, write

import streamfit
from streamfit.cli import commands

HOUSES = ROOT / "data_samples/houses.csv"


def test_json_is_the_python_dict_and_the_table(cli):
    done = cli("fit", HOUSES, "-y", "price", "--json", "-o", "t.csv")
    assert done.json == streamfit.fit(HOUSES, y="price").to_dict()
    assert pyarrow.csv.read_csv("t.csv").to_pylist() == done.json["terms"]


def test_a_json_line_for_each_target(cli):
    lines = cli("fit", HOUSES, "-y", "price", "-y", "area", "--json").out.splitlines()
    assert [json.loads(line)["formula"] for line in lines] == [
        "price ~ distance",
        "area ~ distance",
    ]


def test_a_saved_model_is_the_same_model(cli):
    x, y = sample(20_000)
    columns = named(x, y, twice=2 * x[:, 0], z=np.ones(20_000), w=abs(y))
    path = write("a.parquet", columns)
    fitted = cli("fit", path, "-y", "y", "-y", "z", "--weights", "w", "--save", "m.sfit")
    assert cli("show", "m.sfit").out == fitted.out
    model, loaded = streamfit.fit(path, y=["y", "z"], weights="w"), streamfit.load("m.sfit")
    assert [m.to_dict() for m in loaded] == [m.to_dict() for m in model]
    options = {"interval": "prediction", "diagnostics": True}
    assert loaded.predict(columns, **options) == model.predict(columns, **options)
    assert loaded._fitted.ledger.sums == model._fitted.ledger.sums


def test_no_damage_to_a_saved_model_goes_unnoticed():
    expected = streamfit.fit(sample(), save="m.sfit").to_dict()
    data = Path("m.sfit").read_bytes()
    refusals = 0
    for at in range(0, len(data), 13):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]):
            Path("d.sfit").write_bytes(damaged)
            try:
                assert streamfit.load("d.sfit").to_dict() == expected
            except streamfit.DataError:
                refusals += 1
    assert refusals > 1.5 * len(data) / 13


@pytest.mark.parametrize(
    ("member", "old", "new", "phrase"),
    [
        ("model.json", b'"n": 200', b'"n": 201', "fails its checksum"),
        ("manifest.json", b'"version": 2', b'"version": 99', "Upgrade streamfit"),
    ],
)
def test_an_edited_or_newer_model(cli, member, old, new, phrase):
    streamfit.fit(sample(), save="m.sfit")
    with zipfile.ZipFile("m.sfit") as source, zipfile.ZipFile("e.sfit", "w") as edited:
        for name in source.namelist():
            data = source.read(name)
            edited.writestr(name, data.replace(old, new) if name == member else data)
    done = cli("show", "e.sfit")
    assert done.status == 1
    assert phrase in done.err


def test_predict_one_row_and_score(cli):
    model = streamfit.fit(HOUSES, y="price", save="m.sfit")
    at = ["--at", "distance=15", "--at", "area=93"]
    expected = model.predict({"distance": 15, "area": 93})[0]
    assert float(cli("predict", "m.sfit", *at).out.split()[1]) == expected
    assert cli("predict", "m.sfit", *at, "--json").json == {"prediction": expected}
    assert "Add --at area=VALUE" in cli("predict", "m.sfit", *at[:2]).err
    assert cli("score", "m.sfit", HOUSES, "--json").json["r_squared"] == pytest.approx(
        model.r_squared
    )


def test_a_missing_prediction_keeps_its_line(cli):
    streamfit.fit({"x": [1, 2, 3], "y": [2, 4, 6]}, y="y", save="m.sfit")
    Path("a.csv").write_text("x\n1\n\n5\n")
    found = pd.read_csv(io.StringIO(cli("predict", "m.sfit", "a.csv").out))
    np.testing.assert_equal(found.prediction.to_numpy(), [2, np.nan, 10])


@pytest.mark.parametrize("keep", [[], ["id"], ["note", "x0", "id"]])
def test_predictions_in_csv_are_those_in_memory(keep):
    x, y = sample()
    x[::7, 1], notes = np.nan, ['a,"b"', "two\nlines", None, '"\n"', "é"] * 40
    rows = named(x, y * 1e20, id=np.arange(200), note=notes)
    model = streamfit.fit(rows, "y ~ x0 + x1")
    options = {"keep": keep, "interval": "prediction", "chunk_rows": 64}
    model.predict(rows, output="p.csv", **options)
    found = pd.read_csv("p.csv")
    pd.testing.assert_frame_equal(
        found, model.predict(rows, **options).to_pandas(), check_exact=True
    )


def test_users_text_stays_text(cli):
    x, y = sample(20, 2)
    labels = ["=1+1", "-5", "-1e-3", "@a", "+a", "-1+1", "007"] + ["a"] * 13
    path = write("a.parquet", {"=cmd()": x[:, 0], "\x1b[2J": x[:, 1], "y": y, "label": labels})
    assert "\x1b" not in cli("fit", path, "-y", "y", "-o", "t.csv", "--save", "m.sfit").out
    assert pd.read_csv("t.csv").term[1] == "'=cmd()"
    cli("predict", "m.sfit", path, "--keep", "label", "-o", "p.csv")
    assert list(pd.read_csv("p.csv").label[:7]) == [
        "'=1+1",
        "-5",
        "-1e-3",
        "'@a",
        "'+a",
        "'-1+1",
        "007",
    ]


def test_the_summary_fits_80_columns():
    x, y = sample(100, 30)
    model = streamfit.fit(
        {f"{'long_' * 8}{at}": c * 1e-9 for at, c in enumerate(x.T)} | {"y": y}, y="y"
    )
    assert max(map(len, model.summary().splitlines())) <= 80


def test_wide_letters_keep_the_table_aligned():
    x, y = sample()
    lines = streamfit.fit({"面積": x[:, 0], "age": x[:, 1], "y": y}, y="y").summary().splitlines()
    assert len(lines[5]) + 2 == len(lines[6])


def test_a_closed_pipe_is_quiet():
    streamfit.fit(write("a.csv", named(*sample(50_000))), y="y", save="m.sfit")
    done = subprocess.run(
        f"{' '.join(COMMAND)} predict m.sfit a.csv | head -1", shell=True, capture_output=True
    )
    assert (done.stdout, done.stderr) == (b"prediction\n", b"")


@pytest.mark.parametrize("quiet", [[], ["--quiet"]])
def test_progress_shows_on_a_terminal(quiet):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "fit", "-", "-y", "y", *quiet]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=theirs
    ) as child:
        child.stdin.write(b"x,y\n" + b"1,2\n3,3\n" * 1_000_000)
        time.sleep(0.6)
        child.communicate(b"2,7\n")
    os.write(theirs, b"end")
    assert (b"rows/s" in os.read(ours, 1 << 16)) == (not quiet)


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("fit a --pen", "plain,--penalty"),
        ("fit a --family b", "plain,binomial"),
        ("fit a --save m", "file,m"),
    ],
)
def test_shell_completion(words, offered):
    asked = {
        "_STREAMFIT_COMPLETE": "bash_complete",
        "COMP_WORDS": f"streamfit {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    assert process(env=os.environ | asked).out.split() == [offered]


@pytest.mark.parametrize("command", ["", *commands.cli.commands])
def test_help_has_an_example_and_fits_80_columns(cli, command):
    text = cli(*command.split(), "--help").out
    assert f"  streamfit {command}" in text
    assert max(map(len, text.splitlines())) <= 80
