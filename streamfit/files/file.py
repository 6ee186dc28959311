"""One file, wherever it is."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

from streamfit.errors import DataError, UsageError, hidden

STDIN = "-"
_SAME_STORES = {"s3a": "s3", "gcs": "gs"}
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class File(NamedTuple):
    name: str  # as the user wrote it
    path: str  # absolute, or a URI, so that it means the same on a worker
    size: int | None  # None for a pipe, which can be read only once
    modified: int = 0  # nanoseconds
    version: str = ""  # an object's ETag, or the time of any change to a local file

    @classmethod
    def local(cls, name: str, path: str) -> "File":
        status = os.stat(path)
        size = status.st_size if stat.S_ISREG(status.st_mode) else None
        return cls(name, path, size, status.st_mtime_ns, str(status.st_ctime_ns))

    @property
    def remote(self) -> bool:
        return is_remote(self.path)

    def open(self) -> IO[bytes]:
        if not self.remote:
            return open(self.path, "rb")
        from streamfit.files.remote import Ranges

        return Ranges(self)  # type: ignore[return-value]

    def read(self, start: int, stop: int) -> bytes:
        with reading(self.name), self.open() as handle:
            handle.seek(start)
            return handle.read(stop - start)


def is_remote(path: str) -> bool:
    return bool(_SCHEME.match(path))


def located(name: str) -> str:
    """The absolute path or the URI that a user's name for a file stands for."""
    if is_remote(name := name.removeprefix("file://")):
        if hidden(bare := name.partition("?")[0]) != bare:
            raise UsageError(
                f"{name} holds a password or key. Take it out, and put credentials in the "
                "environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        scheme, _, rest = name.partition("://")
        if "/../" in rest or "/./" in rest:  # as a job file's relative paths have
            rest = posixpath.normpath(rest)
        return f"{_SAME_STORES.get(scheme, scheme)}://{rest}"
    path = os.path.expanduser(name)
    # Before a .., a symbolic link decides where that leads.
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)


def reason(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno else str(error)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report the system's refusals to read as a `DataError`."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{name}: cannot be read: {reason(error)}.") from None
