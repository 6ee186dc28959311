"""What the first lines of a text file show: its delimiter, header, decimal mark and types."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from streamfit.errors import DataError
from streamfit.options import ReadOptions
from streamfit.sources.base import Column, Kind, folded
from streamfit.sources.text import spelling
from streamfit.sources.text.records import MOST_ROW_BYTES, Syntax
from streamfit.sources.text.spelling import Spelling

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 100
_SAMPLE_CELLS = 20_000


class Dialect(NamedTuple):
    syntax: Syntax
    spelling: Spelling
    columns: Sequence[Column]
    preamble: bytes  # everything before the first row of data
    header: bytes  # the header's line, without its end
    first_cells: frozenset[str]  # values seen in the sample's text columns


class _Row(NamedTuple):
    cells: list[str]
    start: int  # offsets in the text
    stop: int


def sniff(name: str, head: bytes, options: ReadOptions, wanted: Sequence[str]) -> Dialect:
    """The dialect of a file that starts with these whole lines."""
    if head.startswith((b"PAR1\x15", b"ARROW1\0")) or b"\0\0" in head[:1024]:
        raise DataError(f"{name} is not CSV text. Pass CSV, or the path of a Parquet file.")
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
    body = header.start if options.no_header else header.stop
    count = min(max(_SAMPLE_CELLS // len(header.cells), 20), 1000)
    rows = [row.cells for row in islice(_rows(text, body, delimiter), count)]
    names = [f"x{at}" for at in range(len(header.cells))] if options.no_header else header.cells
    names = _aligned(names, rows)

    sample = [
        row for row in rows if (len(row) == len(names) and row != header.cells) or options.no_header
    ]
    missing = (*spelling.MISSING, *options.na_value)
    usual = Spelling(missing, options.decimal, point_is_usual=delimiter != ";")
    values = [Counter(row[at] for row in sample if at < len(row)) for at in range(len(names))]
    kinds, votes = zip(*(_kind(counts, usual) for counts in values), strict=True)
    tally: Counter[str] = sum(votes, Counter())
    decimal = options.decimal or (max(".,", key=tally.__getitem__) if tally else None)

    def encoded(part: str) -> bytes:
        return part.encode(errors="surrogateescape")

    return Dialect(
        Syntax(delimiter.encode(), b"\r" if "\n" not in text and "\r" in text else b"\n"),
        usual._replace(decimal=decimal),
        [
            Column(encoded(n).decode(errors="replace"), k, k.value)
            for n, k in zip(names, kinds, strict=True)
        ],
        encoded(text[:body]),
        b"" if options.no_header else encoded(text[header.start : header.stop].strip("\r\n")),
        frozenset(
            v
            for counts, k in zip(values, kinds, strict=True)
            for v, n in counts.items()
            if k is Kind.TEXT and n > 1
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

    first = start
    for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " "):
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield _Row(cells, first, stop)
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
        return named, fits, len(filled) if named else 0

    # The search ends at the first row that looks like data: full, with a number in it.
    leading: list[tuple[tuple[int, bool, int], _Row]] = []
    for at, row in enumerate(rows):
        is_data = len(row.cells) == width and any(re.match(r"-?[0-9.,]+$", c) for c in row.cells)
        full = 2 * sum(map(bool, row.cells)) > width
        if at and is_data and full and (not wanted or any(s[0] for s, _ in leading)):
            break
        leading.append((score(row), row))
    if headless:
        leading = [(s, row) for s, row in leading if len(row.cells) == width] or leading
    (named, fits, _), header = max(leading, key=lambda scored: scored[0])
    # Decimal commas also divide rows evenly, but they leave the true delimiter in the cells.
    clean = not any(d in cell for cell in rows[-1].cells for d in ";\t|" if d != delimiter)
    return (named, width > 1 and fits, round(agreeing / len(rows), 1), clean, width), header


def _aligned(names: list[str], rows: list[list[str]]) -> list[str]:
    """The names, with a blank for the row labels that R writes or for a trailing delimiter."""
    if rows and all(len(row) == len(names) + 1 for row in rows):
        if not any(row[-1] for row in rows):
            return [*names, ""]
        labels = [row[0] for row in rows]
        counted = all(map(str.isdigit, labels)) and labels[:2] == ["1", "2"]
        if len(set(labels)) == len(labels) and (counted or not any(map(spelling.marks, labels))):
            return ["", *names]
    if rows and not names[-1] and all(len(row) == len(names) - 1 for row in rows):
        return names[:-1]
    return names


def _kind(counts: Counter[str], usual: Spelling) -> tuple[Kind, Counter[str]]:
    """A column's kind, and its votes for the decimal mark.

    A column that is numbers by most of its rows, or by most of its distinct values, stays
    numeric, so that a stray word in it is reported.
    """
    votes: Counter[str] = Counter()
    numbers, words = [], []
    for text in counts:
        if marks := spelling.marks(text):
            numbers.append(text)
            votes[marks] += 1
        elif not usual.is_missing(text):
            words.append(text)
    del votes[".,"]
    by_rows = sum(map(counts.__getitem__, numbers)) >= sum(map(counts.__getitem__, words))
    if by_rows or len(numbers) >= len(words):
        return Kind.NUMBER, votes
    units = {re.sub(r"^[-+]?[0-9][0-9.,]*", "#", text) for text in words}
    with_unit = len(units) == 1 and len(words) >= 10 and bool(re.fullmatch(r"#\D+", *units))
    return Kind.NUMBER if with_unit else Kind.TEXT, Counter()
