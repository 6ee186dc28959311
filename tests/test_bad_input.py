"""Bad input gets one message with the place, cause and remedy, and nothing is lost."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, named, process, sample, write

import streamfit

GOOD = "x,y\n" + "".join(f"{at},{at % 7}\n" for at in range(40))


def refused(done, *phrases, status=1):
    assert (done.status, done.out) == (status, "")
    assert "Traceback" not in done.err
    for phrase in phrases:
        assert phrase in done.err


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (GOOD + "oops,1\n", ["a.csv, line 42", "'x' holds 'oops'", "--na-value"]),
        ("x,y\n\n1,2\n\n\n2,-inf\n", ["a.csv, line 6", "'y' is infinite"]),
        (GOOD + "1e999,1\n", ["line 42", "infinite"]),
        (GOOD + "1,2,3\n4,5\n", ["line 42 has 3 fields", "header has 2"]),
        (GOOD + "1", ["line 42 has 1 field,"]),
        ('x,y,s\n1,2,"a\nb"\n2,3,c\nq,4,d\n', ["line 5", "'q'"]),
        ('x,y,s\n1,2,a\n2,3,"b\n3,5,c\n', ["line 3", "quote"]),
        ("x,x,y\n1,2,3\n", ["columns 1 and 2", "'x'"]),
        ("x,why\n1,2\n", ["no column 'y'", "'why'"]),
        ("1,2\n3,4\n", ["--no-header"]),
        ("x,y\n", ["no usable rows"]),
        ("x,y\n,1\nNA,2\n", ["no usable rows", "'x' in 2"]),
        ("", ["a.csv is empty"]),
        ("\n \n", ["a.csv is empty"]),
        ("s,x,y\na,1,2\nb,2,3\nTotal,3,5\nSource: me,,\n", ["line 4", "totals"]),
        ("s,x,y\na,1,2\nb,2,3\nc,4,4\nTotal,7,9\n", ["line 5", "totals"]),
    ],
)
def test_bad_text(cli, text, phrases):
    Path("a.csv").write_text(text)
    refused(cli("fit", "a.csv", "-y", "y"), *phrases)


@pytest.mark.parametrize("piped", [False, True])
def test_the_first_bad_line_of_a_large_file(piped):
    lines = ["0.123456789,1.23456789\n"] * 700_000
    lines[0], lines[400_000], lines[650_000] = "x,y\n", "1,twelve\n", "1,2,3\n"
    Path("a.csv").write_text("".join(lines))
    data = Path("a.csv").read_bytes() * piped
    refused(
        process("fit", "-" if piped else "a.csv", "-y", "y", stdin=data), "line 400,001", "twelve"
    )


@pytest.mark.parametrize(
    ("arguments", "status", "phrase"),
    [
        ("houses.cvs -y price", 1, "Did you mean 'houses.csv'?"),
        ("*.parquet -y price", 1, "no data files match"),
        ("houses.csv -y prcie", 1, "Did you mean 'price'?"),
        ("houses.csv -y price -x area age", 2, "-x area -x age"),
        ("houses.csv", 2, "-y"),
        ("houses.csv -y price -x price", 2, "named twice"),
        ("houses.csv -y price --level 95", 2, "between 0 and 1"),
        ("houses.csv -y price --level 0.9 --level 0.8", 2, "given 2 times"),
        ("houses.csv -y price --memory lots", 2, "500MB"),
        ("houses.csv -y price --weights age", 1, "line 3: column 'age' holds -1"),
        ("houses.csv -y price --frequency area", 1, "line 2: column 'area' holds 1.5"),
        ("houses.csv -y price --missing error", 1, "line 4: column 'age' has no value"),
        ("houses.csv -y price -o houses.csv", 2, "is an input"),
        ("houses.csv -y price --save ./houses.csv", 2, "is an input"),
        ("houses.csv -y price --save nowhere/m.sfit", 2, "does not exist"),
        ("houses.csv -y price -o table.xlsx", 2, ".csv or .parquet"),
    ],
)
def test_wrong_calls(cli, arguments, status, phrase):
    text = "area,age,price\n1.5,1,2\n2,-1,3\n3,,5\n4,2,4\n"
    Path("houses.csv").write_text(text)
    refused(cli("fit", *arguments.split()), phrase, status=status)
    assert (os.listdir(), Path("houses.csv").read_text()) == (["houses.csv"], text)


def test_an_unknown_keyword():
    with pytest.raises(streamfit.UsageError, match="Did you mean 'weights'"):
        streamfit.fit(sample(), weight="w")


def test_a_model_never_replaces_a_data_file(cli):
    Path("a.csv").write_text(GOOD)
    Path("b.csv").write_text(GOOD)
    refused(cli("fit", "-y", "y", "--save", "a.csv", "b.csv"), "not a .sfit file", status=2)
    assert Path("a.csv").read_text() == GOOD


def test_a_matrix_of_another_width():
    x, y = sample()
    with pytest.raises(streamfit.DataError, match="X has 4 columns"):
        streamfit.fit((x, y)).predict(np.c_[np.ones(200), x])


def test_text_among_numbers_in_memory():
    with pytest.raises(streamfit.DataError, match="'x' holds mixed values"):
        streamfit.fit({"x": [1, 2, "three", 4], "y": [1, 2, 3, 5]}, y="y")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("short", [0, 1])
def test_a_file_that_lacks_a_column(cli, suffix, short):
    for at in range(3):
        write(f"d/{at}.{suffix}", named(*sample(20, 2 if at == short else 3)))
    refused(cli("fit", "d", "-y", "y"), f"1.{suffix}", "'x2'")
    assert cli("fit", "d", "-y", "y", "-x", "x1", "--json").json["n"] == 60


def test_dates_in_one_file_and_numbers_in_another(cli):
    Path("a.csv").write_text("t,y\n2020-01-01,1\n2020-01-02,2\n")
    Path("b.csv").write_text("t,y\n43833,3\n")
    refused(cli("fit", "a.csv", "b.csv", "-f", "y ~ t"), "b.csv: column 't' holds numbers")
    refused(cli("fit", "b.csv", "a.csv", "-f", "y ~ t"), "a.csv: column 't' holds dates")


def test_infinity_in_a_large_parquet_file(cli):
    x, y = sample(100_000)
    x[77_776, 1] = np.inf
    path = write("a.parquet", named(x, y), row_group_size=30_000)
    refused(cli("fit", path, "-y", "y"), "a.parquet, row 77,777: column 'x1' is infinite")


@pytest.mark.parametrize("damage", ["empty", "truncated", "footer", "page"])
def test_damaged_parquet(cli, damage):
    path = write("a.parquet", named(*sample(5000)), write_page_checksum=True)
    data = path.read_bytes()
    path.write_bytes(
        {
            "empty": b"",
            "truncated": data[: len(data) // 2],
            "footer": data[:-600] + b"\xff" * 592 + data[-8:],
            "page": data[:3000] + b"\0" * 8 + data[3008:],
        }[damage]
    )
    refused(cli("fit", path, "-y", "y"), "a.parquet", "truncated or corrupt")


def test_a_model_too_large_for_memory_is_refused_before_the_scan(cli):
    columns = named(*sample(3, 3000))
    columns["x0"][0] = np.inf
    refused(
        cli("fit", write("a.csv", columns), "-y", "y", "--memory", "200MB"), "3,001 terms", "GB"
    )


def test_a_failed_prediction_leaves_the_old_output(cli):
    Path("a.csv").write_text(GOOD)
    Path("b.csv").write_text(GOOD + "oops,1\n")
    Path("out.csv").write_text("old")
    cli("fit", "a.csv", "-y", "y", "--save", "m.sfit")
    refused(cli("predict", "m.sfit", "a.csv", "b.csv", "-o", "out.csv"), "b.csv, line 42")
    refused(cli("predict", "m.sfit", "b.csv", "-o", "a.csv"), "is an input", status=2)

    # The limit would also cut short any bytecode that the child caches.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    refused(
        process("predict", "m.sfit", "a.csv", "-o", "out.csv", preexec_fn=limit, env=environment),
        "cannot be written",
    )
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == ["a.csv", "b.csv", "m.sfit", "out.csv"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_leaves_no_file(number):
    streamfit.fit({"x": [1, 2, 3], "y": [1, 2, 4]}, y="y", save="m.sfit")
    command = [*COMMAND, "predict", "m.sfit", "-", "-o", "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdin.write(b"x,y\n" + b"1,2\n" * 300_000)
        child.stdin.flush()
        while len(os.listdir()) < 2 and child.poll() is None:
            time.sleep(0.01)
        child.send_signal(number)
        assert child.wait(20) == 128 + number
        assert child.stderr.read().strip() == b"Interrupted."
    assert os.listdir() == ["m.sfit"]
