"""Files, folders and globs as one source. The first file gives the schema."""

from collections.abc import Iterator, Sequence
from functools import partial

from streamfit import files
from streamfit.errors import DataError, listed
from streamfit.files import File
from streamfit.options import ReadOptions
from streamfit.sources.base import Batch, Reader, Request, Schema, Split
from streamfit.sources.hive import Partitioned, Partitions

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_MOST_SCHEMAS = 100
_SMALL_FILE = 8_000_000


class Dataset:
    files: Sequence[File]
    notes: Sequence[str]

    def __init__(self, patterns: Sequence[str], options: ReadOptions, wanted: Sequence[str]):
        self._options, self._wanted = options, wanted
        self.files, self.notes = files.find(patterns)
        # Writers leave an empty text file for an empty partition.
        self._files = [file for file in self.files if file.size != 0 or _named_parquet(file)]
        if not self._files:
            raise DataError(f"{self.files[0].name} is empty. Check the export that made it.")
        self.name = self._files[0].name if len(self._files) == 1 else listed(patterns, 3)
        self.repeatable = all(file.size is not None for file in self._files)
        self.size = sum(file.size or 0 for file in self._files) if self.repeatable else None
        self._first: Reader | None = None
        self._partitions = Partitions(self._files)
        self.schema = self._schema()

    def _schema(self) -> Schema:
        """The first file's. A column that is empty there takes its kind from a later file."""
        first = self._open(self._files[0]).schema
        columns = list(first.columns)
        for file in self._files[1:_MOST_SCHEMAS]:
            blank = [at for at, c in enumerate(columns) if c.type == "null" and c.name]
            if not blank or file.size is None:
                break
            later = self._open(file).schema
            for at in blank:
                if (name := columns[at].name) in later:
                    columns[at] = later[name]._replace(name=name)
        schema = Schema(first.where, columns)
        schema.dialect = first.dialect
        return schema

    def reader_bytes(self, request: Request) -> int:
        return self._open(self._files[0]).reader_bytes(request)

    def splits(self, request: Request) -> Iterator[Split]:
        """Large files split themselves. Small ones are gathered, and opened by their thread."""
        enough = 8 * request.split_rows * max(len(request.numbers), 1)
        stored = (self._first or self).schema
        small: list[File] = []
        size = 0
        for file in self._files:
            if request.where and self._partitions.rule_out(file, request, stored):
                continue
            large = file.size is None or file.size > max(_SMALL_FILE, enough // 4)
            if small and (large or size >= enough):
                yield partial(self._read_whole, small, request)
                small, size = [], 0
            if large:
                yield from self._open(file).splits(request)
            else:
                small.append(file)
                size += max(file.size or 0, 100_000)  # opening a file costs as much as reading this
        if small:
            yield partial(self._read_whole, small, request)

    def _read_whole(self, small: list[File], request: Request) -> Iterator[Batch]:
        for file in small:
            for split in self._open(file).splits(request):
                yield from split()

    def _open(self, file: File) -> Reader:
        reader = self._first if self._first and file is self._files[0] else self._reader(file)
        self._first = self._first or reader
        keys = self._partitions.texts(file)
        return Partitioned(reader, keys, self._partitions.kinds) if keys else reader

    def _reader(self, file: File) -> Reader:
        like, magic = self._first, _magic(file)
        # The byte after the magic number tells Parquet from a CSV whose first column is PAR1.
        if magic.startswith(b"PAR1\x15") or (_named_parquet(file) and file.size is not None):
            from streamfit.sources.parquet import ParquetFile

            return ParquetFile(file, like if isinstance(like, ParquetFile) else None)
        if magic == b"ARROW1\0\0":
            from streamfit.sources.ipc import IpcFile

            return IpcFile(file)
        from streamfit.sources.text.reader import TextFile

        return TextFile(
            file, self._options, self._wanted, like if isinstance(like, TextFile) else None
        )


def _named_parquet(file: File) -> bool:
    return file.path.lower().endswith(_PARQUET_SUFFIXES)


def _magic(file: File) -> bytes:
    if file.size is None:
        return b""
    with files.reading(file.name), open(file.path, "rb", buffering=0) as handle:
        return handle.read(8)
