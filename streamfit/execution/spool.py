"""A decoded copy of a source in a temporary file, for the passes after the first.

A pipe or a stream cannot be read twice, and text or thousands of columns are far slower to decode
than the copy is to read.
"""

import json
import math
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from streamfit.arithmetic import Array
from streamfit.execution.passes import Pick
from streamfit.files.writing import writing
from streamfit.sources.base import Batch, Portion, Request, Source, Split
from streamfit.sources.batching import row_place
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels
from streamfit.storage import codec

_Stored = tuple[int, float, list[Array], list[tuple[Array, list[str], bool]], list[Keys]]
_GROWTH = 4  # the most that decoding is taken to enlarge a file
_WIDE = 2000


def is_worthwhile(source: Source) -> bool:
    slow = source.schema.dialect.get("format") == "text" or len(source.schema.columns) > _WIDE
    free = shutil.disk_usage(tempfile.gettempdir()).free
    return bool(source.files) and slow and _GROWTH * (source.size or 0) < free / 2


class Spooled:
    """The first pass writes the copy. If it leaves none that is whole, the source is read again."""

    def __init__(self, source: Source) -> None:
        self._source, self.repeatable = source, True
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock, self._size = threading.Lock(), 0
        self._request: Request | None = None
        self._portions: Sequence[Portion] = ()
        self._splits: dict[Portion, list[list[tuple[int, int, int]]]] = defaultdict(list)
        self._rows: dict[int, int] = {}  # of each batch, by its place in the copy
        self._unfinished, self._passes = 0, 0  # portions and splits that are not in the copy

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    def close(self) -> None:
        self._file.close()

    def portions(self, request: Request) -> Sequence[Portion]:
        self._passes += 1
        if self._passes == 1:
            self._request, self._portions = request, self._source.portions(request)
            self._unfinished = len(self._portions)
        return self._portions

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        if self._passes == 1:
            for split in self._source.splits(request, portion):
                self._count(1)
                self._splits[portion].append([])
                yield partial(self._copied, split, self._splits[portion][-1])
            self._count(-1)
        elif self._unfinished or self._request is None:
            yield from self._source.splits(request, portion)
        else:
            for places in self._splits[portion]:
                batches = map(self._read, places)
                own = (
                    batches
                    if request == self._request
                    else map(Pick(request, self._request), batches)
                )
                yield partial(iter, own)

    @cached_property
    def _first_rows(self) -> dict[int, int]:
        starts = [
            place[0]
            for portion in self._portions
            for split in self._splits[portion]
            for place in split
        ]
        return dict(
            zip(starts, accumulate(map(self._rows.__getitem__, starts), initial=0), strict=False)
        )

    def _count(self, change: int) -> None:
        with self._lock:
            self._unfinished += change

    def _copied(self, split: Split, places: list[tuple[int, int, int]]) -> Iterator[Batch]:
        whole = True
        for batch in split():
            try:
                places += [self._write(batch)] if whole else []
            except OSError:
                if not self._source.repeatable:
                    with writing(f"The copy of {self._source.name} in TMPDIR"):
                        raise
                whole = False
            yield batch
        self._count(-whole)

    def _write(self, batch: Batch) -> tuple[int, int, int]:
        labels = [(own.codes, own.levels, own.ordered) for own in batch.labels]
        runs = [list(run) for _, run in groupby(batch.numbers, lambda part: part.dtype)]
        numbers = [np.concatenate(run) if run[1:] else run[0] for run in runs]
        arrays: dict[str, Array] = {}
        document = codec.encode((batch.rows, batch.share, numbers, labels, batch.keys), arrays)
        header = json.dumps([document, [(a.dtype.str, a.shape) for a in arrays.values()]]).encode()
        parts: list[Any] = [
            header,
            *(np.ascontiguousarray(a).reshape(-1).view(np.uint8).data for a in arrays.values()),
        ]
        sizes = [_padded(len(part)) for part in parts]
        with self._lock:
            start = at = self._size
            self._size += sum(sizes)
            self._rows[start] = batch.rows
        for part, size in zip(parts, sizes, strict=True):
            if os.pwrite(self._file.fileno(), part, at) < len(part):
                raise OSError("the disk is full")
            at += size
        return start, len(header), sum(sizes)

    def _read(self, place: tuple[int, int, int]) -> Batch:
        start, length, size = place
        data = os.pread(self._file.fileno(), size, start)
        document, forms = json.loads(data[:length])
        at = _padded(length)
        arrays = dict[str, Array]()
        for dtype, shape in forms:
            array = arrays[str(len(arrays))] = np.frombuffer(
                data, dtype, math.prod(shape), min(at, len(data))
            ).reshape(shape)
            at += _padded(array.nbytes)
        rows, share, numbers, labels, keys = codec.decode(_Stored, document, arrays)
        where = row_place(self._source.name, self._first_rows[start])
        return Batch(rows, numbers, [], where, share, [Labels(*own) for own in labels], keys)


def _padded(size: int) -> int:
    return -(-size // 8) * 8
