"""Whole CSV records as batches.

A piece is parsed in the fastest way that succeeds: as bare numbers; by Arrow's reader, with
quotes and the markers of missing values; or as text that `spelling` reads. All three give the
same values.
"""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from streamfit.errors import DataError, counted
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Request, Schema
from streamfit.sources.text import bare, spelling
from streamfit.sources.text.dialect import Dialect

_BARE, _MARKED, _SPELLED = range(3)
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
        self._numbers, self._verbatim = schema.positions(request)
        spelled = dialect.spelling
        self._fastest = _BARE
        if self._verbatim or (spelled.decimal or ("." if spelled.point_is_usual else "")) != ".":
            self._fastest = _MARKED
        # A marker such as -999 must be compared as text.
        numeric_marker = any(map(spelling.marks, spelled.missing[len(spelling.MISSING) :]))
        if numeric_marker or not self._numbers or set(self._numbers) & set(self._verbatim):
            self._fastest = _SPELLED
        self._way = self._fastest
        self._pieces = 0
        self._names = list(map(str, range(len(schema.columns))))

    def batches(self, piece: Piece) -> Iterator[Batch]:
        self._pieces += 1
        if self._pieces % _RETRY_EVERY == 0:
            self._way = self._fastest
        if piece.last:
            self._check_total(piece)
        if self._way == _BARE:
            matrix = bare.numbers(
                piece.data, piece.length, self._dialect.syntax, len(self._names), self._numbers
            )
            if matrix is not None:
                place = partial(self._place, piece)
                yield from arrow.batches(
                    matrix.shape[1], [matrix], self._request, place, piece.share
                )
                return
            self._way = _MARKED
        if self._way == _MARKED:
            try:
                table = self._table(pa.py_buffer(piece.data)[: piece.length], _MARKED)
            except pa.ArrowInvalid:
                self._way = _SPELLED
        if self._way == _SPELLED:
            piece = self._tidied(piece)
            table = self._text_table(piece)
        place = partial(self._place, piece)
        columns = dict(zip(map(int, table.column_names), table.columns, strict=True))
        numbers = [self._parsed(columns[at], at, place) for at in self._numbers]
        verbatim = [self._text(columns[at], at, place) for at in self._verbatim]
        yield from arrow.batches(len(table), numbers + verbatim, self._request, place, piece.share)

    def _table(self, data: Any, way: int) -> pa.Table:
        syntax, spelled = self._dialect.syntax, self._dialect.spelling
        types = {str(at): pa.binary() for at in self._numbers + self._verbatim or [0]}
        if way < _SPELLED:
            types.update({str(at): pa.float64() for at in self._numbers})
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=self._names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=syntax.delimiter.decode(),
                newlines_in_values=True,
                ignore_empty_lines=len(self._names) > 1,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=spelled.missing,
                # While the mark is in doubt, a mark that never occurs lets only integers through.
                decimal_point=spelled.decimal or ("." if spelled.point_is_usual else "\x01"),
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
            return self._table(piece.data, _SPELLED)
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

    def _parsed(self, column: pa.ChunkedArray, at: int, place: Callable[[int], str]) -> Any:
        if column.type == pa.float64():
            return column
        try:
            return self._dialect.spelling.numbers(self._text(column, at, place))[None]
        except spelling.Unreadable as error:
            name, text = self._schema.columns[at].name, repr(error.text[:60])
            cause = f"is not a number. Correct it, or pass --na-value {text} if it means missing."
            if error.ambiguous:
                cause = "could be a fraction or thousands. Pass --decimal '.' or --decimal ','."
            message = f"{place(error.row)}: column {name!r} holds {text}, which {cause}"
            raise DataError(message) from None

    def _text(self, column: pa.ChunkedArray, at: int, place: Callable[[int], str]) -> pa.Array:
        raw = column.combine_chunks()
        try:
            return raw.cast(pa.string())
        except pa.ArrowInvalid:
            row = next(
                r for r, v in enumerate(raw.to_pylist()) if v.decode(errors="ignore").encode() != v
            )
            raise DataError(
                f"{place(row)}: column {self._schema.columns[at].name!r} is not UTF-8 text. "
                "Pass the file's encoding, such as --encoding cp1252."
            ) from None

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
        data = piece.data[: piece.length].rstrip(b"\r\n\t ,;|")
        start = data.rfind(self._dialect.syntax.newline) + 1
        label = re.match(rb'(?i)[\s,;|"]*((?:grand )?totals?:?|sum)[ "]*[,;|\t]', data[start:])
        if label and label[1].decode() not in self._dialect.first_cells:
            line = piece.line() + data.count(self._dialect.syntax.newline)
            raise DataError(
                f"{self._schema.where}, line {line:,} looks like a row of totals, which would "
                "distort the result. Remove it, or move it up if it is data."
            )
