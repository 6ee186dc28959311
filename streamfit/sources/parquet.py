"""Parquet files. A split is a run of row groups."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

import pyarrow as pa

# pyarrow.parquet wraps this class, and also loads three cloud SDKs: 20 ms and 18 MB a run.
from pyarrow._parquet import ParquetReader

from streamfit.errors import DataError
from streamfit.files import File
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Request, Schema, Split

# A column that is being streamed holds a dictionary and a page or two, of about 1 MB each.
# A shorter column takes less memory when it is read whole and its reader is let go.
_STREAMING_BYTES = 4_000_000
_WHOLE_ROWS = 1 << 18
_WHOLE_VALUES = 1 << 18  # read in one call


class ParquetFile:
    def __init__(self, file: File, like: "ParquetFile | None") -> None:
        self._file, self._metadata = file, None
        with self._opened() as reader:
            self._metadata = reader.metadata
            if like is not None and self._metadata.schema.equals(like._metadata.schema):
                self._types, self._leaves = like._types, like._leaves
                self.schema = Schema(file.name, like.schema.columns)
                return
            self._types = reader.schema_arrow
            self.schema = arrow.schema_of(file.name, self._types)
            counts = [_leaf_count(type) for type in self._types.types]
            self._leaves = [range(end - n, end) for n, end in zip(counts, accumulate(counts))]

    @contextmanager
    def _opened(self) -> Iterator[ParquetReader]:
        """A reader of one's own: one that threads share can crash the process."""
        reader = ParquetReader()
        try:
            with pa.OSFile(self._file.path) as handle:
                reader.open(
                    handle,
                    metadata=self._metadata,
                    pre_buffer=False,
                    buffer_size=1 << 16,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",
                )
                yield reader
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, MemoryError):
                raise
            raise DataError(
                f"{self._file.name} is not a whole Parquet file: it is truncated or corrupt "
                f"({str(error).strip().splitlines()[0].rstrip('.')}). Copy or write it again."
            ) from None

    def reader_bytes(self, request: Request) -> int:
        longest = max(self._group_rows(), default=0)
        columns = len(request.numbers) + len(request.verbatim)
        return columns * min(10 * max(longest, request.batch_rows), _STREAMING_BYTES)

    def _group_rows(self) -> list[int]:
        metadata = self._metadata
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    def splits(self, request: Request) -> Iterator[Split]:
        numbers, verbatim = self.schema.positions(request)
        arrow.check_numeric(self.schema, numbers)
        rows = self._group_rows()
        starts = [0, *accumulate(rows)]
        for groups in _runs(range(len(rows)), rows, request.split_rows):
            yield partial(self._read, request, numbers + verbatim, groups, rows, starts)

    def _read(
        self,
        request: Request,
        positions: list[int],
        groups: range,
        rows: list[int],
        starts: list[int],
    ) -> Iterator[Batch]:
        distinct = sorted(set(positions))
        order = list(map({position: at for at, position in enumerate(distinct)}.get, positions))
        row_size = (self._file.size or 0) / max(starts[-1], 1)
        with self._opened() as reader:
            for run in _runs(groups, rows, request.batch_rows):
                start, stop = starts[run.start], starts[run.stop]
                for count, columns in self._decode(reader, run, stop - start, distinct, request):
                    place = arrow.row_place(self._file.name, start)
                    picked = [columns[at] for at in order]
                    yield from arrow.batches(count, picked, request, place, count * row_size)
                    start += count
                    del columns, picked
                if start != stop:
                    raise OSError("a row group has fewer rows than its footer says")

    def _decode(
        self, reader: ParquetReader, run: range, rows: int, positions: list[int], request: Request
    ) -> Iterator[tuple[int, list[arrow.Values]]]:
        def leaves(some: Sequence[int]) -> list[int]:
            return [leaf for position in some for leaf in self._leaves[position]]

        if rows > _WHOLE_ROWS or request.verbatim and rows > request.batch_rows:
            size = max(request.batch_rows, 1024)
            for batch in reader.iter_batches(size, list(run), leaves(positions), use_threads=False):
                yield batch.num_rows, batch.columns
        elif rows:
            step = max(_WHOLE_VALUES // rows, 1)
            columns = []
            for first in range(0, len(positions), step):
                some = leaves(positions[first : first + step])
                columns += reader.read_row_groups(list(run), some, use_threads=False).columns
            yield min(map(len, columns), default=rows), columns


def _runs(groups: range, rows: list[int], enough: int) -> Iterator[range]:
    """Consecutive row groups, gathered until they have enough rows."""
    first, total = groups.start, 0
    for group in groups:
        total += rows[group]
        if total >= enough or group == groups[-1]:
            yield range(first, group + 1)
            first, total = group + 1, 0


def _leaf_count(type: pa.DataType) -> int:
    """How many Parquet columns store a field of this type."""
    type = getattr(type, "storage_type", type)
    return sum(_leaf_count(type.field(at).type) for at in range(type.num_fields)) or 1
