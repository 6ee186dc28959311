"""What the first lines of a text file show: its delimiter, header, decimal mark and types."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from streamfit.errors import DataError
from streamfit.options import ReadOptions
from streamfit.sources.base import WORDED, Column, Kind, folded
from streamfit.sources.text.fields import Field, fields
from streamfit.sources.text.records import MOST_ROW_BYTES, Syntax

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 100
_SAMPLE_CELLS = 20_000


class Dialect(NamedTuple):
    syntax: Syntax
    fields: Sequence[Field]
    columns: Sequence[Column]
    preamble: bytes  # everything before the first row of data
    header: bytes  # the header's line, without its end
    categories: frozenset[str]  # values that recur in the sample's text columns


class _Row(NamedTuple):
    cells: list[str]
    start: int  # offsets in the text
    stop: int
    after: int  # where the last row that was not blank ended


def sniff(name: str, head: bytes, options: ReadOptions, wanted: Sequence[str]) -> Dialect:
    """The dialect of a file that starts with these whole lines."""
    if head.startswith((b"PAR1\x15", b"ARROW1\0")) or b"\0\0" in head[:1024]:
        raise DataError(f"{name} is not CSV. Pass CSV, or the path of a Parquet or Feather file.")
    text = head.decode(errors="surrogateescape")
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_BYTES))
    declared = re.match(r'\ufeff?"?sep=(.)"?\r?\n', text)
    start = declared.end() if declared else int(text.startswith("\ufeff"))
    given = options.delimiter or (declared and declared[1])
    delimiters = given or [d for d in _DELIMITERS if d in text] or ","
    keys = set() if options.no_header else set(map(folded, wanted))

    guesses = [(*_header(text, start, d, keys, options.no_header), d) for d in delimiters]
    _, header, delimiter = max(guesses, key=lambda guess: guess[0])
    if header is None:
        raise DataError(f"{name} is empty. Check the export that made it.")
    if options.decimal == delimiter and len(header.cells) == 1:
        delimiter = ";"  # one column, whose commas are decimal marks
    body = header.after if options.no_header else header.stop
    count = min(max(_SAMPLE_CELLS // len(header.cells), 20), 1000)
    rows = [row.cells for row in islice(_rows(text, body, delimiter), count)]
    names = [f"x{at}" for at in range(len(header.cells))] if options.no_header else header.cells
    names = _aligned(names, rows, quoted=text[body:].lstrip().startswith('"'))
    sample = [
        row for row in rows if len(row) == len(names) and (options.no_header or row != header.cells)
    ]
    values = [Counter(row[at] for row in sample) for at in range(len(names))]
    found = fields(values, delimiter, options)

    def encoded(part: str) -> bytes:
        return part.encode(errors="surrogateescape")

    return Dialect(
        Syntax(delimiter.encode(), b"\r" if "\n" not in text and "\r" in text else b"\n"),
        found,
        [
            Column(
                encoded(name).decode(errors="replace"),
                f.kind,
                "null" if f.blank else WORDED if f.worded else f.kind.value,
                zone="UTC" if f.timed else None,
            )
            for name, f in zip(names, found, strict=True)
        ],
        encoded(text[:body]),
        b"" if options.no_header else encoded(text[header.start : header.stop].strip("\r\n")),
        frozenset(
            v
            for counts, f in zip(values, found, strict=True)
            if f.kind is Kind.TEXT
            for v, n in counts.items()
            if n > 1
        ),
    )


def _rows(text: str, start: int, delimiter: str) -> Iterator[_Row]:
    """The records that are not blank."""
    stop = start

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+").finditer(text, start):
            stop = line.end()
            yield line[0]

    first = after = start
    for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " "):
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield _Row(cells, first, stop, after)
            after = stop
        first = stop


def _header(
    text: str, start: int, delimiter: str, wanted: set[str], headless: bool
) -> tuple[tuple[float, ...], _Row | None]:
    """The likeliest header under this delimiter, and how well the two fit the file.

    Title rows are narrow or mostly empty, and the header holds the names that the user gave.
    """
    rows = list(islice(_rows(text, start, delimiter), _MOST_TITLE_ROWS))
    if not rows:
        return (), None
    width, agreeing = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]

    def score(row: _Row) -> tuple[int, bool, int]:
        filled = [cell for cell in row.cells if cell]
        named = len(wanted.intersection(map(folded, filled))) if wanted else 0
        fits = abs(len(row.cells) - width) <= 1 and 2 * len(filled) > width - (
            width == 2 and not row.cells[0]
        )
        fits = fits and not row.cells[0].startswith("# ")
        return named, fits, len(filled) if named else 0

    # The search ends at the first row that looks like data: full, with a number in it.
    leading: list[tuple[tuple[int, bool, int], _Row]] = []
    for at, row in enumerate(rows):
        is_data = len(row.cells) == width and any(re.match(r"-?[0-9.,]+$", c) for c in row.cells)
        full = 2 * sum(map(bool, row.cells)) > width
        if at and is_data and full and (not wanted or any(s[0] for s, _ in leading)):
            break
        leading.append((score(row), row))
    if headless:  # the data starts at the first row of full width, however little it holds
        leading = [(score(row), row) for row in rows if len(row.cells) == width][:1]
    (named, fits, _), header = max(leading, key=lambda scored: scored[0])
    # Decimal commas also divide rows evenly, but they leave the true delimiter in the cells.
    clean = not any(d in cell for cell in rows[-1].cells for d in ";\t|" if d != delimiter)
    return (named, width > 1 and fits, round(agreeing / len(rows), 1), clean, width), header


def _aligned(names: list[str], rows: list[list[str]], quoted: bool) -> list[str]:
    """The names, with a blank for a trailing delimiter or for the quoted row labels of R."""
    if rows and all(len(row) == len(names) + 1 for row in rows):
        if not any(row[-1] for row in rows):
            return [*names, ""]
        if quoted and all(row[-1] for row in rows) and len({row[0] for row in rows}) == len(rows):
            return ["", *names]
    if rows and not names[-1] and all(len(row) == len(names) - 1 for row in rows):
        return names[:-1]
    return names
