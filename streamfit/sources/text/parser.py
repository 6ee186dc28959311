"""Whole CSV records as batches.

A piece is parsed in the fastest way that succeeds: as bare numbers; by Arrow's reader, with
quotes and the markers of missing values; or as text that `spelling` reads. All three give the
same values.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfit.arithmetic import Array
from streamfit.errors import DataError, counted
from streamfit.sources import arrow, batching
from streamfit.sources.base import Batch, Kind, Request, Schema
from streamfit.sources.labels import Labels
from streamfit.sources.text import bare
from streamfit.sources.text.dialect import Dialect
from streamfit.sources.text.fields import numeric_markers
from streamfit.sources.text.spelling import Unreadable

_BARE, _MARKED, _SPELLED = range(3)
_CODED = pa.dictionary(pa.int32(), pa.binary())
_RETRY_EVERY = 8  # pieces, after which a faster way is tried again


class Piece(NamedTuple):
    data: bytes
    length: int  # of the whole records at the start of `data`
    line: Callable[[], int]  # the number of its first line in the file
    share: int
    last: bool


class Parser:
    def __init__(self, schema: Schema, dialect: Dialect, request: Request) -> None:
        self._schema, self._dialect, self._request = schema, dialect, request
        self._numbers, self._others = schema.positions(request)
        own = [dialect.fields[at] for at in self._numbers]
        # Dates, and columns that are also wanted as text, are always converted from text.
        self._floats = [
            at
            for at, field in zip(self._numbers, own, strict=True)
            if field.kind is not Kind.DATE and at not in self._others
        ]
        self._coded = set(self._numbers + self._others) - set(
            self._others[len(request.labels + request.keys) :]
        )
        # Where the mark is in doubt, one that never occurs lets only integers through.
        marks = {dialect.fields[at].plain_mark for at in self._floats}
        self._mark = (marks.pop() if len(marks) == 1 else None) or "\x01"
        self._fastest = _MARKED if self._floats else _SPELLED
        if self._mark == "." and self._floats == self._numbers and not self._others:
            self._fastest = _BARE
        self._way, self._pieces = self._fastest, 0
        self._markers = numeric_markers(own[0]) if own else []
        self._names = list(map(str, range(len(schema.columns))))

    def batches(self, piece: Piece) -> Iterator[Batch]:
        self._pieces += 1
        if self._pieces % _RETRY_EVERY == 0:
            self._way = self._fastest
        if piece.last and self._request.observed:
            self._check_total(piece)
        piece, rows, numbers, others = self._parsed(piece)
        if self._markers:
            numbers = [c if isinstance(c, np.ndarray) else arrow.numbers(c)[None] for c in numbers]
            numbers = [np.where(np.isin(part, self._markers), np.nan, part) for part in numbers]
        place = partial(self._place, piece)
        yield from batching.batches(rows, numbers + others, self._request, place, piece.share)

    def _parsed(self, piece: Piece) -> tuple[Piece, int, list[Any], list[Any]]:
        """The piece as it was parsed, its rows, its numbers, and its other columns."""
        if self._way == _BARE:
            syntax, width = self._dialect.syntax, len(self._names)
            matrix = bare.numbers(piece.data, piece.length, syntax, width, self._numbers)
            if matrix is not None:
                return piece, matrix.shape[1], [matrix], []
            self._way = _MARKED
        if self._way == _MARKED:
            try:
                table = self._table(pa.py_buffer(piece.data)[: piece.length], self._floats)
            except pa.ArrowInvalid:
                self._way = _SPELLED
        if self._way == _SPELLED:
            piece = self._tidied(piece)
            table = self._text_table(piece)
        columns = dict(zip(map(int, table.column_names), table.columns, strict=True))
        request = self._request
        ways: list[Any] = [self._as_labels] * len(request.labels) + [self._as_keys] * len(
            request.keys
        )
        try:
            numbers, others = [], []
            for at in self._numbers:
                numbers.append(self._as_numbers(columns[at], at))
            for number, at in enumerate(self._others):
                others.append(
                    ways[number](columns[at], at) if ways[number:] else _text(columns[at])
                )
        except Unreadable as error:
            found = f"{self._place(piece, error.row)}: column {self._schema.columns[at].name!r}"
            raise DataError(f"{found} holds {error.text}, which {error.cause}") from None
        return piece, len(table), numbers, others

    def _table(self, data: Any, floats: Sequence[int]) -> pa.Table:
        types = {str(at): pa.binary() for at in self._numbers + self._others or [0]}
        types.update({str(at): _CODED for at in self._coded})
        types.update({str(at): pa.float64() for at in floats})
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self._names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._delimiter(),
                newlines_in_values=True,
                ignore_empty_lines=len(self._names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=self._dialect.fields[floats[0]].missing if floats else [],
                decimal_point=self._mark,
            ),
        )

    def _tidied(self, piece: Piece) -> Piece:
        """Without lines of spaces and repeats of the header. Their line ends stay."""
        data, header = piece.data[: piece.length], self._dialect.header
        junk = [rb"[ \t]+"] if len(self._names) > 1 else []
        if self._dialect.syntax.delimiter == b"\t" and junk:
            junk = [rb" +"]
        if header and header in data:
            junk.append(rb"(?:\xef\xbb\xbf)?" + re.escape(header))
        if junk:
            newline = self._dialect.syntax.newline
            pattern = newline + rb"(?:" + b"|".join(junk) + rb")(?=[\r\n]|\Z)"
            data = re.sub(pattern, newline, newline + data)[1:] or newline
        return piece._replace(data=data, length=len(data))

    def _text_table(self, piece: Piece) -> pa.Table:
        try:
            return self._table(piece.data, ())
        except pa.ArrowInvalid as error:
            reason = str(error)
        lines = piece.data.decode(errors="replace").splitlines(keepends=True)
        reader = csv.reader(
            re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", "".join(lines)),
            delimiter=self._delimiter(),
        )
        line, width = 0, len(self._names)
        for cells in reader:
            if cells and len(cells) != width:
                raise DataError(
                    f"{self._schema.where}, line {piece.line() + line:,} has "
                    f"{counted(len(cells), 'field')}, but the header has {width:,}. Mend or remove "
                    f"the line; a value that holds {self._delimiter()!r} needs quotes."
                )
            line = reader.line_num
        raise DataError(
            f"{self._schema.where} cannot be read after line {piece.line():,}: {reason}."
        )

    def _delimiter(self) -> str:
        return self._dialect.syntax.delimiter.decode()

    def _as_numbers(self, column: pa.ChunkedArray, at: int) -> Any:
        if column.type == pa.float64():
            return column
        codes, distinct = arrow.encoded(column)
        field = self._dialect.fields[at]
        with _in_rows(codes, " If the column holds categories, write it in C()." * field.blank):
            return field.numbers(_text(distinct))[codes][None]

    def _as_labels(self, column: pa.ChunkedArray, at: int) -> Labels:
        codes, distinct = arrow.encoded(column)
        with _in_rows(codes):
            return self._dialect.fields[at].labels(codes, _text(distinct).to_pylist())

    def _as_keys(self, column: pa.ChunkedArray, at: int) -> Any:
        codes, distinct = arrow.encoded(column)
        with _in_rows(codes):
            return self._dialect.fields[at].keys(codes, _text(distinct))

    def _place(self, piece: Piece, row: int) -> str:
        syntax, data = self._dialect.syntax, piece.data[: piece.length]
        starts = np.concatenate([[0], syntax.ends(data)])
        starts = starts[starts < len(data)]
        if len(self._names) > 1:
            starts = starts[~np.isin(np.frombuffer(data, np.uint8)[starts], (10, 13))]
        before = data.count(syntax.newline, 0, starts[min(row, len(starts) - 1)])
        return f"{self._schema.where}, line {piece.line() + before:,}"

    def _check_total(self, piece: Piece) -> None:
        """A spreadsheet's closing row of totals would pass for one more observation."""
        newline = self._dialect.syntax.newline
        data = piece.data[: piece.length].rstrip(b"\r\n\t ,;|")
        for back, line in enumerate(reversed(data.rsplit(newline, 6)[-6:])):
            label = re.match(rb'(?i)[\s,;|"]*((?:grand )?totals?:?|sum)[ "]*[,;|\t]', line)
            if label and label[1].decode() not in self._dialect.categories:
                number = piece.line() + data.count(newline) - back
                raise DataError(
                    f"{self._schema.where}, line {number:,} looks like a row of totals, which "
                    "would distort the result. Remove it, or move it up if it is data."
                )
            if re.search(rb'[,;|\t][ "]*[-+$(]?[0-9]', line):
                return  # only notes can follow the totals


def _text(raw: arrow.Values) -> arrow.Values:
    try:
        return arrow.cast(raw, pa.string())
    except pa.ArrowInvalid:
        values = raw.to_pylist()
        row = next(at for at, v in enumerate(values) if v.decode(errors="ignore").encode() != v)
        cause = "is not UTF-8 text. Pass the file's encoding, such as --encoding cp1252."
        raise Unreadable(row, values[row].decode(errors="replace"), cause) from None


@contextmanager
def _in_rows(codes: Array, hint: str = "") -> Iterator[None]:
    """Turn the place of an unreadable value among the distinct ones into its first row."""
    try:
        yield
    except Unreadable as error:
        error.row = int((codes == error.row).argmax())
        error.cause += hint
        raise
