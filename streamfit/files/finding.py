"""The files that paths, folders, globs and URIs name."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from streamfit.errors import DataError, counted, listed, suggestion
from streamfit.files.file import STDIN, File, is_remote, located, reading

_DATA_NAME = re.compile(
    r"(?i:.*\.(parquet|parq|pq|csv|tsv|arrow|feather|ipc|zip)(\.(gz|zst|bz2|xz))?)|[^.]*\d[^.]*"
)


def find(patterns: Sequence[str]) -> tuple[list[File], list[str]]:
    """The files, each once; and notes on what was passed over."""
    found: dict[str, File] = {}
    passed: list[str] = []
    for pattern in patterns:
        if pattern == STDIN:
            found[STDIN] = File("standard input", STDIN, None)
            continue
        remote = is_remote(place := located(pattern))
        files = _remote(place, passed) if remote else _local(pattern, passed)
        if not files:
            raise DataError(f"{pattern}: no data files match. Check the path.")
        for file in files:
            found.setdefault(file.path if remote else os.path.realpath(file.path), file)
    note = (
        f"Not read, for want of a data suffix: {counted(len(passed), 'file')} ({listed(passed)})."
    )
    return list(found.values()), [note] if passed else []


def one(name: str) -> File | None:
    """The file of exactly this name, if there is one."""
    if is_remote(path := located(name)):
        from streamfit.files import remote

        return remote.one(path)
    with reading(name), suppress(FileNotFoundError, NotADirectoryError):
        return File.local(name, path)
    return None


def check_unchanged(files: Sequence[File]) -> None:
    """Rows from before and after a change would make a model of no real data."""
    regular = [file for file in files if file.size is not None]
    now: dict[str, File | None] = {}
    if objects := [file for file in regular if file.remote]:
        from streamfit.files import remote

        now |= remote.again(objects)
    for file in regular:
        found = now.get(file.path) if file.remote else one(file.path)
        if found is None or found._replace(name=file.name) != file:
            raise DataError(
                f"{file.name} {'changed' if found else 'was deleted'} while it was being read. "
                "Run this again when nothing writes to it."
            )


def _local(pattern: str, passed: list[str]) -> list[File]:
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    if os.path.exists(pattern):
        matches = [pattern]
    elif glob.escape(pattern) == pattern:
        folder, name = os.path.split(pattern)
        with reading(folder or "."):
            siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        hint = suggestion(name, siblings, None) or "Check the path."
        raise DataError(f"{pattern}: no such file or folder. {hint}")
    else:
        matches = _unmarked(sorted(glob.glob(pattern, recursive=True)), pattern)
    files = []
    for match in matches:
        for name in _data(_walk(match), passed) if os.path.isdir(match) else [match]:
            with reading(name):
                files.append(File.local(name, located(name)))
    return files


def _walk(folder: str) -> list[str]:
    def fail(error: OSError) -> None:
        with reading(error.filename):
            raise error

    paths, seen = [], set()
    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(root)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(filter(_holds_data, folders))
        paths += [os.path.join(root, name) for name in sorted(names)]
    return paths


def _remote(pattern: str, passed: list[str]) -> list[File]:
    from streamfit.files import remote

    if file := remote.one(pattern):
        return [file]
    files, folders = remote.matches(pattern)
    found = [files[path] for path in _unmarked(sorted(files), pattern)]
    for folder in _unmarked(folders, pattern):
        below = remote.below(folder)
        parts = {path: path.removeprefix(folder).strip("/").split("/") for path in below}
        visible = [path for path in below if all(map(_holds_data, parts[path][:-1]))]
        visible.sort(key=lambda path: (parts[path][:-1], path))  # as a walk on disk goes
        found += map(below.__getitem__, _data(visible, passed))
    return found


def _holds_data(folder: str) -> bool:
    return not folder.startswith((".", "_")) or "=" in folder


def _unmarked(paths: list[str], pattern: str) -> list[str]:
    """Names that start with . or _ are writers' markers, unless the pattern asks for them."""
    if os.path.basename(pattern.rstrip("/")).startswith((".", "_")):
        return paths
    return [path for path in paths if not os.path.basename(path).startswith((".", "_"))]


def _data(paths: Iterable[str], passed: list[str]) -> list[str]:
    """Of the files in a folder, those named as data; or, if none is, all."""
    paths = _unmarked(list(paths), "")
    data = [path for path in paths if _DATA_NAME.fullmatch(os.path.basename(path))]
    if data:
        passed += sorted(set(paths).difference(data))
    return data or paths
