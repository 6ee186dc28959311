"""Object stores and other URIs, through fsspec.

Only URIs are kept or sent anywhere. A file system is built where it is used, from that process's
environment, so credentials never travel.
"""

import glob
import io
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, TypeVar

from streamfit.errors import DataError, StreamfitError, UsageError, hidden
from streamfit.files.file import File

T = TypeVar("T")

_WAITS = (0.2, 1.0)  # seconds, before each further try; s3fs also retries by itself
_FINAL = (FileNotFoundError, PermissionError, NotImplementedError, StreamfitError, MemoryError)
_WORTH_A_LISTING = 8  # files in one folder
_REQUESTS = 16  # at a time


def _system(uri: str) -> tuple[Any, str]:
    scheme = uri.partition(":")[0]
    try:
        from fsspec import url_to_fs

        return url_to_fs(uri, use_listings_cache=False)  # type: ignore[no-any-return]
    except ImportError as error:
        remedy = "Install streamfit's extra `s3`" if scheme.startswith("s3") else str(error)
        raise UsageError(f"{uri}: {scheme}:// needs another package. {remedy}.") from None
    except ValueError:
        raise UsageError(f"{uri}: no file system is known as {scheme}://. Check the URI.") from None


@contextmanager
def _explained(uri: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (StreamfitError, MemoryError):
        raise
    except Exception as error:  # each store has errors of its own
        cause = "it does not exist" if isinstance(error, FileNotFoundError) else str(error)
        raise DataError(
            f"{uri}: cannot be {verb}: {cause.rstrip('.') or type(error).__name__}. Check the "
            "address, and the endpoint and credentials in the environment."
        ) from None


def _asked(uri: str, request: Callable[[Any, str], T], verb: str = "read") -> T:
    """The answer to a request, which gets the file system and the path within it."""
    with _explained(uri, verb):
        for wait in _WAITS:
            try:
                return request(*_system(uri))
            except _FINAL:
                raise
            except Exception:
                time.sleep(wait)
        return request(*_system(uri))


def _uri(like: str, path: str) -> str:
    """A path that a listing gave, with the scheme and host of the URI that was listed."""
    own = _system(like)[1]
    return like[: like.rindex(own.strip("/"))] + path.strip("/") if own != like else path


def _file(uri: str, info: dict[str, Any]) -> File:
    if info.get("size") is None:
        raise DataError(f"{uri}: the server does not give its size. Download it first.")
    when = next((info[key] for key in ("LastModified", "mtime", "created") if info.get(key)), 0)
    seconds = when.timestamp() if isinstance(when, datetime) else when
    modified = int(seconds) * 10**9 if isinstance(seconds, int | float) else 0
    version = str(info.get("ETag") or info.get("etag") or info.get("Last-Modified") or when)
    return File(hidden(uri), uri, int(info["size"]), modified, version.strip('"'))


def _files(like: str, infos: dict[str, dict[str, Any]]) -> dict[str, File]:
    # Consoles stand for a folder by an empty object whose name ends in a slash.
    own = {p: i for p, i in infos.items() if i["type"] == "file" and not p.endswith("/")}
    return {(uri := _uri(like, path)): _file(uri, info) for path, info in own.items()}


def one(uri: str) -> File | None:
    def request(system: Any, path: str) -> File | None:
        with suppress(FileNotFoundError):
            if (info := system.info(path))["type"] == "file":
                return _file(uri, info)
        return None

    return None if uri.endswith("/") else _asked(uri, request)


def matches(pattern: str) -> tuple[dict[str, File], list[str]]:
    """The files and the folders that a pattern names. A folder's own name is no pattern."""
    if not glob.has_magic(pattern) or _asked(pattern, lambda system, path: system.isdir(path)):
        return {}, [pattern]
    infos = _asked(pattern, lambda system, path: system.glob(path, detail=True))
    folders = [_uri(pattern, path) for path, info in infos.items() if info["type"] == "directory"]
    return _files(pattern, infos), sorted(folders)


def below(folder: str) -> dict[str, File]:
    return _files(folder, _asked(folder, lambda system, path: system.find(path, detail=True)))


def again(files: Sequence[File]) -> dict[str, File | None]:
    """The files as they are now."""

    def now(folder: str, paths: list[str]) -> dict[str, Any]:
        if len(paths) < _WORTH_A_LISTING or folder.startswith("http"):
            return {path: one(path) for path in paths}
        infos = _asked(folder, lambda system, path: system.ls(path, detail=True))
        return _files(folder, {info["name"]: info for info in infos})

    folders = defaultdict(list)
    for file in files:
        folders[file.path.rpartition("/")[0]].append(file.path)
    parts = each(lambda folder: now(folder, folders[folder]), folders)
    return {path: file for part in parts for path, file in part.items()}


def each(request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Requests spend their time waiting, so several are made at once."""
    with ThreadPoolExecutor(_REQUESTS) as pool:
        return list(pool.map(request, items))


def copy(source: str, target: str) -> None:
    _asked(target, lambda system, path: system.cp_file(_system(source)[1], path), "written")


def remove(uri: str) -> None:
    def request(system: Any, path: str) -> None:
        with suppress(FileNotFoundError):
            system.rm_file(path)

    _asked(uri, request, "removed")


def check_bucket(uri: str) -> None:
    """Whether the store answers, and knows the bucket. Only a write shows that it allows one."""

    def exists(system: Any, path: str) -> bool:
        try:
            return bool(system.info(path))
        except (FileNotFoundError, PermissionError) as error:
            return isinstance(error, PermissionError)

    bucket = "/".join(uri.split("/")[:3])
    if uri.startswith(("s3:", "gs:")) and not _asked(bucket, exists, "written"):
        raise UsageError(f"{uri}: the bucket does not exist. Create it first.")


@contextmanager
def atomic(uri: str) -> Iterator[IO[bytes]]:
    with _explained(uri, "written"):
        system, path = _system(uri)
        file = system.open(path, "wb", autocommit=False)
        try:
            with file:
                yield file
        except BaseException:
            with suppress(Exception):
                file.discard()
            raise
        file.commit()


class Ranges(io.RawIOBase):
    """A remote file. Each read is one request for exactly those bytes."""

    def __init__(self, file: File) -> None:
        self._uri, self._size, self._at = file.path, file.size or 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def read(self, size: int = -1) -> bytes:
        start = self._at
        stop = self._size if size < 0 else min(self._at + size, self._size)

        def request(system: Any, path: str) -> bytes:
            if len(data := system.cat_file(path, start=start, end=stop)) != stop - start:
                raise OSError(f"{len(data):,} bytes came where {stop - start:,} were asked for")
            return bytes(data)

        self._at = max(start, stop)
        return _asked(self._uri, request) if start < stop else b""
