"""Arrow IPC files, which are also Feather files. A split is a run of record batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from streamfit.files import File
from streamfit.sources import arrow, batching
from streamfit.sources.base import Batch, Portion, Request, Split

_SPLIT_BYTES = 64_000_000


class IpcFile:
    def __init__(self, file: File) -> None:
        self._file = file
        with self._opened([]) as reader:
            self.schema = arrow.schema_of(file.name, reader.schema)
            self.schema.dialect = {"format": "Arrow IPC"}
            self._batches = reader.num_record_batches
        self._batch_bytes = (file.size or 0) // max(self._batches, 1)

    @contextmanager
    def _opened(self, fields: list[int]) -> Iterator[pa.RecordBatchFileReader]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with arrow.intact(self._file.name, "Arrow"), arrow.opened(self._file) as handle:
            yield pa.ipc.open_file(handle, options=options)

    def reader_bytes(self, request: Request) -> int:
        return 2 * self._batch_bytes

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        numbers, others = self.schema.positions(request)
        arrow.check_numeric(self.schema, numbers)
        step = max(_SPLIT_BYTES // max(self._batch_bytes, 1), 1)
        own = portion.span(self._batches)
        for first in range(0, len(own), step):
            yield partial(self._read, request, numbers + others, own[first : first + step])

    def _read(self, request: Request, positions: list[int], run: range) -> Iterator[Batch]:
        fields = sorted(set(positions)) or [0]
        with self._opened(fields) as reader:
            for number in run:
                batch = reader.get_batch(number)
                batch.validate(full=True)  # the format has no checks of its own
                columns = [batch.column(fields.index(position)) for position in positions]
                place = partial(self._place, number)
                yield from batching.batches(
                    batch.num_rows, columns, request, place, self._batch_bytes
                )

    def _place(self, number: int, row: int) -> str:
        """The rows before a batch are counted only when an error needs them."""
        with self._opened([0]) as reader:
            before = sum(reader.get_batch(earlier).num_rows for earlier in range(number))
        return batching.row_place(self._file.name, before)(row)
