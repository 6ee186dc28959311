"""Parquet files. A split is a run of row groups."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import pyarrow as pa

# pyarrow.parquet wraps this class, and also loads three cloud SDKs: 20 ms and 18 MB a run.
from pyarrow._parquet import ParquetReader

from streamfit import cores
from streamfit.arithmetic.scratch import Scratch
from streamfit.files import File
from streamfit.sources import arrow, batching
from streamfit.sources.base import Batch, Portion, Request, Schema, Split, days
from streamfit.sources.pruning import ruled_out

# A column that is being streamed holds a dictionary and a page or two, of about 1 MB each.
# A shorter column takes less memory when it is read whole and its reader is let go.
_STREAMING_BYTES = 4_000_000
_WHOLE_ROWS = 1 << 18
_WHOLE_VALUES = 1 << 18  # read in one call
_DOUBLE = {pa.float64()}
_TEXT = {pa.string(), pa.large_string()}
_TINY_FILE = 1 << 20
_FETCHED_BYTES = 48_000_000  # from an object store, for all the columns that are streamed


class ParquetFile:
    schema: Schema
    _leaves: list[range]  # the Parquet columns of each field
    _metadata: Any

    def __init__(self, file: File, like: "ParquetFile | None") -> None:
        self._file, self._metadata = file, None
        self._scratch: Scratch = like._scratch if like else Scratch()
        self._spare: list[ParquetReader] = []
        with self._opened() as reader:
            self._metadata, self._types = reader.metadata, reader.schema_arrow
            if like is not None and self._types.equals(like._types):
                self.schema = like.schema.elsewhere(file.name)
                self._leaves = like._leaves
                return
            self.schema = arrow.schema_of(file.name, self._types)
            self.schema.dialect = {"format": "Parquet"}
            counts = [_leaf_count(type) for type in self._types.types]
            self._leaves = [
                range(end - n, end) for n, end in zip(counts, accumulate(counts), strict=True)
            ]

    @contextmanager
    def _opened(self, coded: Sequence[int] = (), buffer: int = 1 << 14) -> Iterator[ParquetReader]:
        """A reader of one's own: one that threads share can crash the process.

        With a `buffer` of 0, each call fetches its columns whole, neighbours in one request.
        """
        with arrow.intact(self._file.name, "Parquet"):
            # A tiny file is read into memory, and its first split reuses the first reader.
            tiny = (self._file.size or 0) < _TINY_FILE
            try:
                reader = ([] if coded else self._spare).pop()
            except IndexError:
                reader, handle = ParquetReader(), arrow.opened(self._file)
                reader.open(
                    pa.BufferReader(handle.read_buffer()) if tiny else handle,
                    metadata=self._metadata,
                    read_dictionary=list(coded) or None,
                    pre_buffer=not (tiny or buffer),
                    buffer_size=0 if tiny else buffer,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",
                )
                if tiny and self._metadata is None:
                    self._spare.append(reader)
            yield reader

    def reader_bytes(self, request: Request) -> int:
        longest = max(self._rows, default=0)
        columns = len(request.numbers + request.others) + sum(n for _, n in request.lengths)
        return columns * min(10 * max(longest, request.batch_rows), _STREAMING_BYTES)

    @cached_property
    def _rows(self) -> list[int]:
        metadata = self._metadata
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self._rows)]

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        """A row group belongs to the portion that has its first row."""
        numbers, verbatim = self.schema.positions(request)
        arrow.check_numeric(self.schema, numbers)
        span = portion.span(self._starts[-1])
        own = range(bisect_left(self._starts, span.start), bisect_left(self._starts, span.stop))
        wanted = [g for g in own if not ruled_out(request.where, partial(self._bounds, g))]
        for groups in _runs(wanted, self._rows, request.split_rows):
            yield partial(self._read, request, numbers + verbatim, groups)

    def _bounds(self, group: int, name: str) -> tuple[Any, Any] | None:
        """From the writer's statistics, for the types whose order is the same as ours."""
        if name not in self.schema or self.schema[name].length:
            return None
        position = self.schema.position(name)
        found = self._metadata.row_group(group).column(self._leaves[position].start).statistics
        if found is None or not found.has_min_max:
            return None
        try:
            low, high = found.min, found.max
        except (ValueError, OverflowError):
            return None
        if isinstance(low, date):
            return days(low) - 1e-9, days(high) + 1e-9
        if isinstance(low, int | float):
            return float(low), float(high)
        return (low, high) if self._types.field(position).type in _TEXT else None

    def _read(self, request: Request, positions: list[int], groups: range) -> Iterator[Batch]:
        rows, starts = self._rows, self._starts
        row_size = (self._file.size or 0) / max(starts[-1], 1)
        # Text decodes fastest as codes. Asking that of a stored dictionary would lose its order.
        texts = [
            p
            for p in map(self.schema.position, request.labels + request.keys)
            if self._types.field(p).type in _TEXT
        ]
        verbatim = set(map(self.schema.position, request.verbatim))
        coded = sorted({self._leaves[p].start for p in texts if p not in verbatim})
        buffer = 1 << 14
        if self._file.remote:
            long = max(rows[groups.start : groups.stop]) > _WHOLE_ROWS
            buffer = max(_FETCHED_BYTES // max(len(positions), 1), 1 << 18) if long else 0
        with self._opened(coded, buffer) as reader:
            for run in _runs(groups, rows, request.batch_rows):
                start, stop = starts[run.start], starts[run.stop]
                for count, columns in self._decode(reader, run, stop - start, positions, request):
                    place = batching.row_place(self._file.name, start)
                    yield from batching.batches(count, columns, request, place, count * row_size)
                    start += count
                    del columns
                if start != stop:
                    raise OSError("a row group has fewer rows than its footer says")
        if groups.stop == len(rows):
            self._scratch.shrink()

    def _decode(
        self, reader: ParquetReader, run: range, rows: int, positions: list[int], request: Request
    ) -> Iterator[tuple[int, list[Any]]]:
        """The row groups' columns, in one portion or several."""
        if rows > _WHOLE_ROWS or (request.verbatim and rows > request.batch_rows):
            leaves, order = self._selection(positions)
            size = max(request.batch_rows, 1024)
            batches = reader.iter_batches(size, list(run), leaves, use_threads=False)
            for batch in cores.ahead(batches):
                yield batch.num_rows, list(map(batch.column, order))
                del batch
        elif rows:
            columns = self._whole_columns(reader, run, rows, positions)
            if (
                rows > request.batch_rows
                and not request.others
                and {self._types.field(p).type for p in positions} == _DOUBLE
            ):
                # Arrow would round each column's memory up by a third, and could not reuse it.
                matrix = self._scratch.matrix("row group", len(positions), rows)
                for own, column in zip(matrix, columns, strict=True):
                    own[:] = arrow.numbers(column)
                yield rows, [matrix]
            else:
                yield rows, list(columns)

    def _whole_columns(
        self, reader: ParquetReader, run: range, rows: int, positions: list[int]
    ) -> Iterator[arrow.Values]:
        step = max(_WHOLE_VALUES // rows, 1)
        for first in range(0, len(positions), step):
            leaves, order = self._selection(positions[first : first + step])
            table = reader.read_row_groups(list(run), leaves, use_threads=False)
            if table.num_rows != rows:
                raise OSError("a row group has fewer rows than its footer says")
            yield from map(table.column, order)

    def _selection(self, positions: list[int]) -> tuple[list[int], list[int]]:
        """The Parquet columns to read, and where each position is among the fields read."""
        index = {position: at for at, position in enumerate(sorted(set(positions)))}
        leaves = [leaf for position in index for leaf in self._leaves[position]]
        return leaves, [index[position] for position in positions]


def _runs(groups: Sequence[int], rows: list[int], enough: int) -> Iterator[range]:
    """Consecutive row groups, gathered until they have enough rows."""
    count = total = 0
    for group, following in pairwise([*groups, -1]):
        count, total = count + 1, total + rows[group]
        if total >= enough or following != group + 1:
            yield range(group + 1 - count, group + 1)
            count = total = 0


def _leaf_count(type: pa.DataType) -> int:
    """How many Parquet columns store a field of this type."""
    type = getattr(type, "storage_type", type)
    return sum(_leaf_count(type.field(at).type) for at in range(type.num_fields)) or 1
