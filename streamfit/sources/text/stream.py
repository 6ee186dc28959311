"""A text file's bytes as UTF-8, whatever its compression and encoding."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import IO, Any

import pyarrow as pa

from streamfit import files
from streamfit.errors import DataError, StreamfitError, listed
from streamfit.files import File

HEAD_BYTES = 1 << 16
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"PK\x03\x04": "zip",
    **{b"BZh%d1AY" % level: "bz2" for level in range(1, 10)},
}


class TextStream:
    """Reads a file from start to end. If `plain`, offsets in the stream are offsets in the file."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self._closing = file, ExitStack()
        self._raw: IO[bytes]
        with files.reading(file.name):
            if file.path == files.STDIN:
                self._raw = sys.stdin.buffer if sys.stdin else io.BytesIO()
            else:
                self._raw = self._closing.enter_context(file.open())
        self._decoder: codecs.IncrementalDecoder | None = None
        self.encoding = encoding or "utf-8"
        with self._explained():
            magic = self._raw.read(8)
            codec = next((name for m, name in _CODECS.items() if magic.startswith(m)), None)
            self.compression = codec
            self._bytes = self._decompressed(_Rejoined(magic, self._raw))
            head = self._bytes.read(HEAD_BYTES)
            if encoding is None and (not head.isascii() or b"\0" in head):
                self.encoding = self._detected(head)
            if not self.encoding.startswith("utf-8"):
                self._decoder = codecs.getincrementaldecoder(self.encoding)()
            self._ahead = self._recoded(head)
        self.plain = file.size is not None and not codec and self._decoder is None

    def read(self, size: int) -> bytes:
        """About `size` bytes; none at the end."""
        data, self._ahead = self._ahead, b""
        with self._explained():
            return data or self._recoded(self._bytes.read(size))

    def unread(self, data: bytes) -> None:
        self._ahead = data + self._ahead

    def consumed(self) -> int:
        """The bytes of the file that have been read; 0 for a pipe."""
        return 0 if self._file.size is None else self._raw.tell()

    def close(self) -> None:
        self._closing.close()

    def _recoded(self, data: bytes) -> bytes:
        return data if self._decoder is None else self._decoder.decode(data, not data).encode()

    def _detected(self, head: bytes) -> str:
        from charset_normalizer import from_bytes

        # Cut at a line end, so as not to split a character.
        sample = head if b"\0" in head else head[: head.rfind(b"\n") + 1 or None]
        candidates = ["utf_8", "utf_16", "utf_16_le", "cp1252"]
        found = [m.encoding for m in from_bytes(sample, cp_isolation=candidates, threshold=1)]
        # Valid UTF-8 is never an accident, though as cp1252 a lone symbol can score better.
        likeliest = "utf_8" if "utf_8" in found and b"\0" not in head else [*found, "utf_8"][0]
        return codecs.lookup(likeliest).name

    def _decompressed(self, raw: Any) -> Any:
        if self.compression == "zstd":
            return pa.CompressedInputStream(pa.PythonFile(raw, "r"), "zstd")
        if self.compression == "zip":
            return self._only_member()
        if self.compression is None:
            return raw
        # ISA-L inflates about three times as fast as zlib.
        module = {"gzip": "isal.igzip", "bz2": "bz2", "xz": "lzma"}[self.compression]
        return import_module(module).open(io.BufferedReader(raw))

    def _only_member(self) -> IO[bytes]:
        import zipfile

        archive = zipfile.ZipFile(self._raw)
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            kind = (
                "a workbook" if "xl/workbook.xml" in names else f"an archive of {listed(names, 3)}"
            )
            raise DataError(f"{self._file.name} is {kind}. Pass one CSV or Parquet file from it.")
        return self._closing.enter_context(archive.open(names[0]))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name = self._file.name
        try:
            with files.reading(name):
                try:
                    yield
                except (StreamfitError, MemoryError):
                    raise
                except UnicodeError as error:
                    message = f"{name} is not {self.encoding} text ({error}). Pass --encoding."
                    raise DataError(message) from None
                except Exception as error:  # each decompressor has errors of its own
                    if not getattr(self, "compression", None):
                        raise
                    raise DataError(
                        f"{name} is a truncated or corrupt {self.compression} file ({error}). "
                        "Copy or write it again."
                    ) from None
        except BaseException:
            self.close()
            raise


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, which a pipe cannot do by seeking."""

    def __init__(self, first: bytes, rest: IO[bytes]) -> None:
        self._first, self._rest = first, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        first, self._first = self._first[:size], self._first[size:]
        return first + self._rest.read(size - len(first))
