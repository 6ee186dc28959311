"""A text file as splits of whole records.

A plain file is cut by byte range, and any other as it streams.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from streamfit.errors import DataError, sized
from streamfit.files import File
from streamfit.options import ReadOptions
from streamfit.sources.base import Batch, Kind, Portion, Request, Schema, Split
from streamfit.sources.text.dialect import Dialect, sniff
from streamfit.sources.text.parser import Parser, Piece
from streamfit.sources.text.records import MOST_ROW_BYTES
from streamfit.sources.text.stream import HEAD_BYTES, TextStream

_PIECE_BYTES = 1 << 21
_COLUMN_BYTES = 1 << 13  # a piece gives each column this much, to outweigh the cost of a call
_PAIR_BYTES = 80  # a split gives each pair of columns this much, to outweigh settling its sums
_STREAM_PIECES = 4  # in a split


class TextFile:
    dialect: Dialect
    schema: Schema

    def __init__(
        self, file: File, options: ReadOptions, wanted: Sequence[str], like: "TextFile | None"
    ) -> None:
        self._file = file
        stream = TextStream(file, options.encoding)
        try:
            head, known = _head(stream), like and like.dialect
            # Small files of one export would spend longer on sniffing than on parsing.
            if like and known and _is_standard(known) and head.startswith(known.preamble):
                self.dialect, self.schema = known, like.schema.elsewhere(file.name)
            else:
                self.dialect = sniff(file.name, head, options, wanted)
                self.schema = Schema(file.name, self.dialect.columns)
                self.schema.dialect = _described(self.dialect, stream)
        finally:
            if file.size is not None:
                stream.close()
        self._encoding, self._plain = stream.encoding, stream.plain
        self._pipe = stream if file.size is None else None
        self._cut = lru_cache(maxsize=1)(self._record_after)  # a portion starts where one ended
        self._lines, self._counting = [1], threading.Lock()  # the line at each multiple of a piece
        self._piece_bytes = min(
            max(_PIECE_BYTES, _COLUMN_BYTES * len(self.schema.columns)), 16 << 20
        )

    def reader_bytes(self, request: Request) -> int:
        return self._piece_bytes * (8 if self._plain else 8 + 2 * _STREAM_PIECES)

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        """A file that cannot be cut belongs wholly to its first portion."""
        self.schema.positions(request)
        parts = self._ranges(portion, request) if self._plain else self._streamed()
        for pieces in parts if self._plain or not portion.part else ():
            yield partial(self._parse, pieces, request)

    def _parse(self, pieces: Iterable[Piece], request: Request) -> Iterator[Batch]:
        parser = Parser(self.schema, self.dialect, request)
        for piece in pieces:
            yield from parser.batches(piece)

    def _ranges(self, portion: Portion, request: Request) -> Iterator[Iterable[Piece]]:
        span = portion.span(size := self._file.size or 0)
        least = max(2 * self._piece_bytes, _PAIR_BYTES * len(request.numbers) ** 2)
        count = max(round(len(span) / max(size // 24, least)), 1)
        targets = (span.start + len(span) * at // count for at in range(count + 1))
        for start, stop in pairwise(map(self._cut, targets)):
            yield self._range(start, stop)

    def _record_after(self, target: int) -> int:
        first, size = len(self.dialect.preamble), self._file.size or 0
        if not first < target < size:
            return max(first, target)
        return self.dialect.syntax.next_start(self._file.read, first, target) or size

    def _range(self, start: int, stop: int) -> Iterator[Piece]:
        size = self._piece_bytes
        while start < stop:
            data = self._file.read(start, min(start + size, stop))
            ended = len(data) < size or start + size == stop
            line = partial(self._line_at, start)
            length = self._whole(data, ended, line)
            if length:
                yield Piece(data, length, line, length, last=ended and stop == self._file.size)
            if ended:
                return
            start, size = start + length, self._piece_bytes if length else 4 * size

    def _line_at(self, offset: int) -> int:
        """Counted only when a message needs it, and each piece only once."""
        whole = offset // _PIECE_BYTES
        with self._counting:
            for at in range(len(self._lines) - 1, whole):
                data = self._file.read(at * _PIECE_BYTES, (at + 1) * _PIECE_BYTES)
                self._lines.append(self._lines[-1] + self._breaks(data))
        return self._lines[whole] + self._breaks(self._file.read(whole * _PIECE_BYTES, offset))

    def _breaks(self, data: bytes, length: int = -1) -> int:
        codes = np.frombuffer(data, np.uint8, length)
        return int(np.count_nonzero(codes == self.dialect.syntax.newline[0]))

    def _streamed(self) -> Iterator[Iterable[Piece]]:
        stream = self._pipe or TextStream(self._file, self._encoding)
        try:
            preamble = self.dialect.preamble
            data = b""
            while len(data) < len(preamble) and (more := stream.read(HEAD_BYTES)):
                data += more
            data = data[len(preamble) :]
            line = 1 + self._breaks(preamble)
            consumed = 0
            pieces: list[Piece] = []
            ahead = stream.read(self._piece_bytes)
            while data := data + ahead:
                ahead = stream.read(self._piece_bytes)
                first_line = partial(int, line)
                length = self._whole(data, not ahead, first_line)
                if length:
                    share = stream.consumed() - consumed
                    consumed = stream.consumed()
                    pieces.append(Piece(data, length, first_line, share, last=not ahead))
                data, line = data[length:], line + self._breaks(data, length)
                if len(pieces) == _STREAM_PIECES:
                    yield pieces
                    pieces = []
            yield pieces
        finally:
            stream.close()

    def _whole(self, data: bytes, ended: bool, line: Callable[[], int]) -> int:
        """The length of the whole records at the start of `data`."""
        syntax = self.dialect.syntax
        length = syntax.last_end(data)
        if length == len(data) or (not ended and len(data) - length <= MOST_ROW_BYTES):
            return length
        if (quote := syntax.unclosed(data[length:])) is not None:
            raise DataError(
                f"{self._file.name}, line {line() + self._breaks(data, length + quote):,}: a quote "
                f"opens here and is not closed within {sized(MOST_ROW_BYTES)}. Close or remove it."
            )
        if not ended:
            raise DataError(
                f"{self._file.name}, line {line() + self._breaks(data, length):,} is longer than "
                f"the limit of {sized(MOST_ROW_BYTES)}. Store such data as Parquet."
            )
        return len(data)


def _is_standard(dialect: Dialect) -> bool:
    """Whether the header alone shows that another file is to be read the same way."""
    settled = all(f.decimal == "." and f.date_order is None for f in dialect.fields)
    return settled and bool(dialect.header) and dialect.syntax.delimiter == b","


def _described(dialect: Dialect, stream: TextStream) -> dict[str, str]:
    marks = {field.plain_mark for field in dialect.fields if field.kind is Kind.NUMBER}
    header = str(dialect.preamble.count(dialect.syntax.newline)) if dialect.header else "none"
    return {
        "format": "text",
        "compression": stream.compression or "none",
        "encoding": stream.encoding,
        "delimiter": repr(dialect.syntax.delimiter.decode()),
        "decimal mark": " and ".join(sorted(map(repr, marks - {None}))) or "unknown",
        "header line": header,
    }


def _head(stream: TextStream) -> bytes:
    """The first whole lines, enough to show the dialect. The stream keeps them."""
    data = stream.read(HEAD_BYTES)
    while more := stream.read(len(data) or 1):
        lines = max(data.count(b"\n"), data.count(b"\r"))
        if lines > 30 or len(data) > 2 * MOST_ROW_BYTES:
            stream.unread(data + more)
            return data[: data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1 or None]
        data += more
    stream.unread(data)
    return data
