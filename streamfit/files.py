"""Finding input files, and writing outputs so that nothing is lost."""

import glob
import os
import re
import stat
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from streamfit.errors import DataError, UsageError, counted, listed, suggestion

STDIN = "-"
_DATA_NAME = re.compile(
    r"(?i:.*\.(parquet|parq|pq|csv|tsv|arrow|feather|ipc|zip)(\.(gz|zst|bz2|xz))?)|[^.]*\d[^.]*"
)

_partials: set[str] = set()
_creating = threading.Lock()


class File(NamedTuple):
    path: str
    size: int | None  # None for a pipe, which can be read only once
    modified: int = 0  # nanoseconds

    @property
    def name(self) -> str:
        return "standard input" if self.path == STDIN else self.path


def find(patterns: Sequence[str]) -> tuple[list[File], list[str]]:
    """The files that the paths, folders and globs name, each once; and notes on what was passed."""
    found: dict[str, File] = {}
    passed: list[str] = []
    for pattern in patterns:
        if pattern == STDIN:
            found[STDIN] = File(STDIN, None)
            continue
        with reading(pattern):
            for path in _matches(os.path.expanduser(pattern), passed):
                status = os.stat(path)
                size = status.st_size if stat.S_ISREG(status.st_mode) else None
                found.setdefault(os.path.realpath(path), File(path, size, status.st_mtime_ns))
    note = (
        f"Not read, for want of a data suffix: {counted(len(passed), 'file')} ({listed(passed)})."
    )
    return list(found.values()), [note] if passed else []


def _matches(pattern: str, passed: list[str]) -> list[str]:
    if os.path.exists(pattern):
        paths = [pattern]
    elif glob.escape(pattern) == pattern:
        folder, name = os.path.split(pattern)
        siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        hint = suggestion(name, siblings, None) or "Check the path."
        raise DataError(f"{pattern}: no such file or folder. {hint}")
    else:
        paths = sorted(glob.glob(pattern, recursive=True))
        if not os.path.basename(pattern).startswith("_"):
            paths = [path for path in paths if not os.path.basename(path).startswith("_")]
    files = [f for path in paths for f in (_walk(path, passed) if os.path.isdir(path) else [path])]
    if not files:
        raise DataError(f"{pattern}: no data files match. Check the path.")
    return files


def _walk(folder: str, passed: list[str]) -> list[str]:
    """The data files below a folder. Names that start with . or _ are writers' markers."""

    def fail(error: OSError) -> None:
        raise error

    paths, seen = [], set()
    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] not in "._" or "=" in name)
        paths += [os.path.join(root, name) for name in sorted(names) if name[0] not in "._"]
    data = [path for path in paths if _DATA_NAME.fullmatch(os.path.basename(path))]
    if data:
        passed += sorted(set(paths).difference(data))
    return data or paths


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report the system's refusals to read as a `DataError`."""
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise DataError(f"{error.filename or name}: cannot be read: {reason}.") from None


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy data."""
    wanted = [os.path.expanduser(path) for path in outputs if path is not None]
    if len({os.path.realpath(path) for path in wanted}) < len(wanted):
        raise UsageError(f"{wanted[0]} is given for two outputs. Give each its own name.")
    existing = [path for path in wanted if os.path.exists(path)]
    for source in inputs if existing else ():
        with suppress(OSError):
            status = os.fstat(0) if source == STDIN else os.stat(source)
            for path in existing:
                if os.path.samestat(status, os.stat(path)):
                    raise UsageError(
                        f"{path} is an input, so it is not overwritten. Use a new name."
                    )
    for path in wanted:
        folder = os.path.dirname(path) or "."
        if path in existing and not os.path.isfile(path):
            raise UsageError(f"{path} is not a regular file. Give a file name for the output.")
        if not os.path.isdir(folder):
            raise UsageError(f"{path}: the folder {folder} does not exist. Create it first.")
        if not os.access(folder, os.W_OK):
            raise UsageError(f"{path}: the folder {folder} is not writable. Choose another.")


@contextmanager
def atomic(path: str) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole, once the block ends, or not at all."""
    target = os.path.realpath(os.path.expanduser(path))
    partial = os.path.join(os.path.dirname(target), f".streamfit-{os.urandom(6).hex()}.partial")
    try:
        with _creating:
            _partials.add(partial)
            file = open(partial, "xb")  # noqa: SIM115
        with file:
            with suppress(FileNotFoundError):
                os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise DataError(f"{path}: cannot be written: {reason}. Nothing was changed.") from None
    finally:
        with suppress(OSError):
            os.unlink(partial)
        _partials.discard(partial)


def abandon_outputs() -> None:
    """Remove the unfinished outputs and start no more, because the process is about to end."""
    _creating.acquire(timeout=0.2)
    for partial in list(_partials):
        with suppress(OSError):
            os.unlink(partial)
