"""CSV as people really save it."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamfit
from streamfit.sources.text import reader, records

RNG = np.random.default_rng(0)
AREA, PRICE = (RNG.normal(size=(2, 60)) * [[300], [90_000]]).round(2)
EXPECTED = streamfit.fit({"area": AREA, "price": PRICE}, y="price")


def table(number=str, delimiter=",", header=("town", "area", "price"), town="Zürich", end="\n"):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end)
    writer.writerows(
        [header, *([town, number(a), number(p)] for a, p in zip(AREA, PRICE, strict=True))]
    )
    return text.getvalue()


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rows.csv", data)
    return buffer.getvalue()


CLEAN = table()
HEADER, *LINES = CLEAN.splitlines(keepends=True)
COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": zipped,
}
FORMS = {
    **{f"delimiter {d!r}": table(delimiter=d) for d in ";\t|"},
    **{f"line end {e!r}": table(end=e) for e in ("\r\n", "\r")},
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "cp1252")},
    **{name: compress(CLEAN.encode()) for name, compress in COMPRESSORS.items()},
    "decimal comma": table(lambda v: str(v).replace(".", ","), ";"),
    "quoted decimal comma": table(lambda v: str(v).replace(".", ",")),
    "thousands": table("{:,.2f}".format),
    "european thousands": table(european, ";"),
    "spaced thousands": table(lambda v: european(v).replace(".", "\u202f") + " €", ";"),
    "currency": table(lambda v: f"{'-' * int(v < 0)}${abs(v):,.2f}"),
    "accounting": table(lambda v: f" $({-v:,.2f})" if v < 0 else f" $ {v:,.2f} "),
    "trailing minus": table(lambda v: f"{-v}-" if v < 0 else str(v)),
    "minus sign": table(lambda v: str(v).replace("-", "\u2212"), town="a"),
    "percent": table(lambda v: f"{v * 100:.0f}%"),
    "padding": CLEAN.replace(",", " , "),
    "header case": table(header=("Town", "area ", " PRICE")),
    "titles": "Sales, 2020\nprice\n\n" + CLEAN,
    "padded titles": "Sales,,\nExported,2020,\n,,\n" + CLEAN,
    "sep line": "sep=;\n" + table(delimiter=";"),
    "blank rows": "\n" + HEADER + "\n  \n".join(LINES) + ",,\n\n",
    "repeated header": CLEAN.replace(LINES[30], HEADER + LINES[30]),
    "no final newline": CLEAN.rstrip(),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "index column": "," + HEADER + "".join(f"{at},{line}" for at, line in enumerate(LINES)),
    "row names": HEADER + "".join(f'"{at}",{line}' for at, line in enumerate(LINES, 1)),
    "quoted newlines": table(town='a "b",\n1,2\n'),
    "inch marks": CLEAN.replace("Zürich", '5" pipe'),
    "missing markers": CLEAN + "a,NA,1\na, ? ,1\na,1,#N/A\na,,1\na,null,1\na,nan,1\n",
}


def saved(content):
    Path("a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return "a.csv"


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_answer(form):
    model = streamfit.fit(saved(FORMS[form]), y="price")
    assert (model.coef, model.n) == (EXPECTED.coef, 60)


@pytest.mark.parametrize("name", COMPRESSORS)
def test_a_truncated_archive(name):
    data = COMPRESSORS[name](CLEAN.encode())
    with pytest.raises(streamfit.DataError, match=f"truncated or corrupt {name}"):
        streamfit.fit(saved(data[:-30]), y="price")


@pytest.mark.parametrize(("delimiter", "value"), [(",", '"1,234"'), (";", "1,234"), (";", "1.234")])
def test_an_ambiguous_number(delimiter, value):
    path = saved("x;y\n0;0\n0;0\nVALUE;1234\n".replace(";", delimiter).replace("VALUE", value))
    with pytest.raises(streamfit.DataError, match=r"line 4.*--decimal"):
        streamfit.fit(path, y="y")
    slopes = {streamfit.fit(path, y="y", decimal=mark).coef["x"] for mark in ".,"}
    assert slopes == {1, 1000}


def test_options_for_what_a_file_cannot_show():
    path = saved("1:2\n2:4\n-999:1\n3:6\n4:void\n")
    model = streamfit.fit(path, y="x1", no_header=True, delimiter=":", na_value=[-999, "void"])
    assert (model.coef, model.rows_dropped) == ({"Intercept": 0, "x0": 2}, 2)


def test_real_files(reference):
    for name, case in json.loads((reference / "wild/expected.json").read_text()).items():
        model = streamfit.fit(reference / "wild" / name, y=case["y"], x=case["x"])
        assert (model.n, model.coef) == (case["n"], pytest.approx(case["coef"], 1e-10))


TEXTS = st.text('a,"\n 5', max_size=6)


@given(
    st.lists(st.tuples(TEXTS, st.booleans()), min_size=1, max_size=60),
    st.integers(4, 60),
    st.booleans(),
)
def test_any_cut_equals_a_serial_read(cells, size, compressed):
    """Quoted and stray quotes, cut into pieces of a few bytes, against Python's csv module."""
    quoted = ('"' + text.replace('"', '""') + '"' if quote else text for text, quote in cells)
    text = "x,s,y\n" + "0,a,0\n" * 70 + "".join(f"{at},{c},1\n" for at, c in enumerate(quoted))
    rows = [row for row in csv.reader(io.StringIO(text + "0,end,0\n")) if row not in ([], [" "])]
    model = streamfit.fit({"x": [0, 1, 2], "y": [0, 1, 2]}, y="y")
    path = saved(gzip.compress(text.encode()) if compressed else text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_PIECE_BYTES", size)
        patch.setattr(reader, "_COLUMN_BYTES", 1)
        patch.setattr(records, "_NEAR", size // 2)
        try:
            found = model.predict(path, keep="s").to_pydict()
        except streamfit.DataError:
            found = None
    well_formed = rows[-1] == ["0", "end", "0"] and all(len(row) == 3 for row in rows)
    if found is None:
        assert not (well_formed and all(row[0].isdigit() for row in rows[1:]))
    else:
        assert well_formed
        assert found["s"] == [row[1] for row in rows[1:-1]]


@given(st.lists(st.text("0123456789.-+eE, \r\n", max_size=5), min_size=1, max_size=6))
def test_the_three_parsers_agree(cells):
    model = streamfit.fit({"x": [0, 1, 2], "y": [0, 1, 2]}, y="y")
    path = saved("x,z\n" + "0.5,1\n" * 120 + "".join(f"{cell},1\n" for cell in cells))
    outcomes = []
    for options in ({}, {"keep": "z"}, {"na_value": "-99999999"}):
        try:
            outcomes.append(
                model.predict(path, interval="confidence", **options)["prediction"].to_pylist()
            )
        except streamfit.DataError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y/%m/%d %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%Y-%m-%dT%H:%M:%S.%f%z",
    ],
)
def test_dates(form):
    zone = datetime.timezone(datetime.timedelta(hours=-3.5 * ("%z" in form)))
    step = datetime.timedelta(days=11, hours=5 * ("%M" in form))
    moments = [datetime.datetime(2019, 12, 3, tzinfo=zone) + at * step for at in range(40)]
    path = saved(
        "t,y\nNA,0\n" + "".join(f'"{m:{form}}",{m.timestamp() / 86400}\n' for m in moments)
    )
    assert streamfit.fit(path, y="y", x="t").coef == pytest.approx(
        {"Intercept": 0, "t": 1}, abs=1e-8
    )


def test_an_ambiguous_or_impossible_date():
    path = saved("t,y\n01/01/2020,1\n03/04/2020,4\n")
    with pytest.raises(streamfit.DataError, match=r"line 3.*'03/04/2020'.*--date-order"):
        streamfit.fit(path, "y ~ month(t)")
    assert streamfit.fit(path, "y ~ month(t)", date_order="dmy").coef["month(t)"] == 1
    with pytest.raises(streamfit.DataError, match="four-digit years"):
        streamfit.fit(saved("t,y\n03-Jan-20,1\n04-Jan-20,4\n"), "y ~ t")
    with pytest.raises(streamfit.DataError, match=r"line 3.*not a date"):
        streamfit.fit(saved("t,y\n2021-01-01,1\n2021-02-29,4\n"), "y ~ t")


@pytest.mark.parametrize("lead", [0, 3000])
def test_a_stray_word_never_makes_a_category(lead):
    lines = ["unknown,1\n"] * lead + [f"{at}.5,2\n" for at in range(50)] + ["unknown,3\n"]
    with pytest.raises(
        streamfit.DataError, match=rf"line {2 if lead else 52}: column 'x' holds 'unknown'"
    ):
        streamfit.fit(saved("x,y\n" + "".join(lines)), "y ~ x")


@pytest.mark.parametrize(("others", "levels"), [(("DE", "FR"), 3), (("red", "None"), 2)])
def test_na_is_missing_unless_it_is_namibia(others, levels):
    rows = "".join(f"{label},{at}\n" for at, label in enumerate([*others, "NA", f" {others[0]} "]))
    assert streamfit.fit(saved("g,y\n" + rows), "y ~ g").rank == levels


def test_one_column_does_not_set_the_decimal_mark_of_another():
    Path("first.csv").write_text("x;y\n1;2.5\n2;4.5\n")
    for text, before in [
        ("day;x;y\n01.02;1;1,250\n02.02;2;2,500\n", []),
        ("x;y\n4;8,125\n", ["first.csv"]),
    ]:
        with pytest.raises(streamfit.DataError, match="--decimal"):
            streamfit.fit([*before, saved(text)], y="y", x="x")


def test_an_extra_field_in_every_row_is_not_a_row_label():
    with pytest.raises(streamfit.DataError, match="line 2 has 3 fields"):
        streamfit.fit(saved("x,y\n1,2,5\n2,4,1\n3,5,9\n"), y="y")
    model = streamfit.fit({"x": [0, 1], "y": [0, 1]}, y="y")
    assert list(model.predict(saved("x\n1,5\n2,5\n"), decimal=",")) == [1.5, 2.5]


def test_a_numeric_marker_matches_by_value():
    assert (
        streamfit.fit(saved("x,y\n1,2\n2,4\n4,-999.00\n"), y="y", na_value=-999).rows_dropped == 1
    )


def test_leading_missing_rows_without_a_header():
    assert streamfit.fit(saved(",\n2,3\n3,5\n"), y="x1", no_header=True).rows_dropped == 1
    path = saved("1,,\nNA,NA,NA\n2,3,1\n3,5,1\n")
    assert streamfit.fit(path, y="x1", no_header=True).rows_dropped == 2
