"""A folder of parts that many workers write, and that replaces only such a folder."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from streamfit import shutdown
from streamfit.errors import DataError, UsageError
from streamfit.files.file import is_remote
from streamfit.files.writing import (
    atomic,
    check_place,
    names_in,
    partial_beside,
    real,
    remove,
    writing,
)

_DONE = "_SUCCESS"
_OURS = re.compile(rf"{_DONE}|predicted-\d+\.(csv|parquet)")


def part_name(number: int, suffix: str) -> str:
    return f"predicted-{number:07}{suffix}"


def check_folder(name: str, inputs: Iterable[str]) -> None:
    path = real(name)
    check_place(name)
    if os.path.isfile(path) or not all(map(_OURS.fullmatch, names := names_in(path))):
        raise UsageError(
            f"{name} exists and is not a folder of predictions, so it is kept. Use a new name."
        )
    if names and any(real(source).startswith(os.path.join(path, "")) for source in inputs):
        raise UsageError(f"{name} holds an input, so it is not overwritten. Use a new name.")


@contextmanager
def staged(name: str) -> Iterator[tuple[str, list[str]]]:
    """A place for the parts, and a list for their names. They are published when the block ends."""
    target = real(name)
    stage, parts = partial_beside(target), list[str]()
    with writing(name), shutdown.on_signal(lambda: _discard(stage)):
        try:
            if not is_remote(stage):
                os.mkdir(stage)
            yield stage, parts
            if not set(parts) <= set(names_in(stage)):
                raise DataError(
                    f"{name}: the workers wrote elsewhere. Use a folder that all share."
                )
            (_copy if is_remote(stage) else _swap)(stage, parts, target)
        finally:
            _discard(stage)


def _swap(stage: str, parts: list[str], target: str) -> None:
    for stray in set(names_in(stage)).difference(parts):  # of a worker that was killed
        remove(os.path.join(stage, stray))
    _mark(stage)
    with shutdown.creating:
        old = partial_beside(target)
        if os.path.isdir(target):
            os.rename(target, old)
        os.rename(stage, target)
    _discard(old)


def _copy(stage: str, parts: list[str], target: str) -> None:
    """A store cannot rename a folder, so the marker is absent while the parts change."""
    from streamfit.files import remote

    remove(f"{target}/{_DONE}")
    stale = set(names_in(target)).difference(parts)
    remote.each(lambda part: remote.copy(f"{stage}/{part}", f"{target}/{part}"), parts)
    remote.each(lambda part: remove(f"{target}/{part}"), stale)
    _mark(target)


def _mark(folder: str) -> None:
    with atomic(os.path.join(folder, _DONE)):
        pass


def _discard(folder: str) -> None:
    if not is_remote(folder):
        with suppress(OSError):  # under another name, no worker can still add to it
            os.rename(folder, gone := partial_beside(folder))
            shutil.rmtree(gone)
        return
    from streamfit.files import remote

    remote.each(lambda name: remove(f"{folder}/{name}"), names_in(folder))
