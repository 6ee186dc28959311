"""Files, folders and globs as one source. The first file gives the schema."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from streamfit.errors import DataError
from streamfit.files import File
from streamfit.options import ReadOptions
from streamfit.sources.base import WHOLE, Batch, Portion, Reader, Request, Schema, Split
from streamfit.sources.hive import Partitioned, Partitions

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_MOST_SCHEMAS = 100
_SMALL_FILE = 8_000_000
_PORTION_BYTES = 64_000_000


class Dataset:
    files: Sequence[File]
    notes: Sequence[str]
    lazy = False

    def __init__(
        self,
        files: Sequence[File],
        notes: Sequence[str],
        name: str,
        options: ReadOptions,
        wanted: Sequence[str],
    ) -> None:
        self.files, self.notes = files, notes
        # Writers leave an empty text file for an empty partition.
        self._files = [file for file in files if file.size != 0 or _named_parquet(file)]
        if not self._files:
            raise DataError(f"{files[0].name} is empty. Check the export that made it.")
        self.name = self._files[0].name if len(self._files) == 1 else name
        self.repeatable = all(file.size is not None for file in self._files)
        self.size = sum(file.size or 0 for file in self._files) if self.repeatable else None
        self.opener = Opener(self._files[0], Partitions(self._files), options, wanted)
        self.schema = self._schema()

    def _schema(self) -> Schema:
        """The first file's. A column that is empty there takes its kind from a later file."""
        first = self.opener.open(self._files[0]).schema
        columns = list(first.columns)
        for file in self._files[1:_MOST_SCHEMAS]:
            blank = [at for at, c in enumerate(columns) if c.type == "null" and c.name]
            if not blank or file.size is None:
                break
            later = self.opener.open(file).schema
            for at in blank:
                if (name := columns[at].name) in later:
                    columns[at] = later[name]._replace(name=name)
        schema = Schema(first.where, columns)
        schema.dialect = first.dialect
        return schema

    def schemas(self) -> Iterator[Schema]:
        """Of each file that can be opened twice."""
        return (self.opener.open(file).schema for file in self._files if file.size is not None)

    def reader_bytes(self, request: Request) -> int:
        return self.opener.first().reader_bytes(request)

    def portions(self, request: Request) -> list[Portion]:
        """Large files are divided, and small ones gathered."""
        enough = 4 * _small_file(request)
        stored, partitions = self.opener.first().schema, self.opener.partitions
        portions, small, size = list[Portion](), list[File](), 0
        for file in self._files:
            if request.where and partitions.rule_out(file, request, stored):
                continue
            large = file.size is None or file.size > enough // 4
            if small and (large or size >= enough):
                portions.append(Portion(tuple(small)))
                small, size = [], 0
            if large:
                parts = -(-(file.size or 1) // max(_PORTION_BYTES, enough))
                own = (file,)
                portions += (Portion(own, part, parts) for part in range(parts))
            else:
                small.append(file)
                size += max(file.size or 0, 100_000)  # opening a file costs as much as reading this
        return portions + [Portion(tuple(small))] * bool(small)

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        return self.opener.splits(request, portion)


class Opener:
    """Reads any portion of a dataset. This is all that a worker is sent of the dataset."""

    def __init__(
        self, first: File, partitions: Partitions, options: ReadOptions, wanted: Sequence[str]
    ) -> None:
        self.first_file, self.partitions, self.options = first, partitions, options
        self._wanted = wanted
        self._first: Reader | None = None
        self._latest: tuple[File, Reader] | None = None  # for the next portion of a large file

    def __reduce__(self) -> tuple[Any, ...]:
        return Opener, (self.first_file, self.partitions, self.options, self._wanted)

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        """Small files make one split together, and are opened by the thread that reads it."""
        if len(portion.files) > 1:
            yield partial(self._read_whole, portion.files, request)
            return
        (file,), latest = portion.files, self._latest
        if latest is None or latest[0] != file:
            latest = self._latest = file, self.open(file)
        yield from latest[1].splits(request, portion)

    def _read_whole(self, small: Sequence[File], request: Request) -> Iterator[Batch]:
        for file in small:
            for split in self.open(file).splits(request, WHOLE):
                yield from split()

    def first(self) -> Reader:
        if self._first is None:
            self._first = self._reader(self.first_file, None)
        return self._first

    def open(self, file: File) -> Reader:
        reader = self.first() if file == self.first_file else self._reader(file, self.first())
        keys = self.partitions.texts(file)
        return Partitioned(reader, keys, self.partitions.kinds) if keys else reader

    def _reader(self, file: File, like: Reader | None) -> Reader:
        named = _named_parquet(file) and file.size is not None
        magic = b"" if file.size is None or (named and file.remote) else file.read(0, 8)
        # The byte after the magic number tells Parquet from a CSV whose first column is PAR1.
        if named or magic.startswith(b"PAR1\x15"):
            from streamfit.sources.parquet import ParquetFile

            return ParquetFile(file, like if isinstance(like, ParquetFile) else None)
        if magic == b"ARROW1\0\0":
            from streamfit.sources.ipc import IpcFile

            return IpcFile(file)
        from streamfit.sources.text.reader import TextFile

        return TextFile(
            file, self.options, self._wanted, like if isinstance(like, TextFile) else None
        )


def _small_file(request: Request) -> int:
    """The bytes of a quarter of a split."""
    return max(_SMALL_FILE, 2 * request.split_rows * len(request.numbers))


def _named_parquet(file: File) -> bool:
    return file.name.lower().endswith(_PARQUET_SUFFIXES)
