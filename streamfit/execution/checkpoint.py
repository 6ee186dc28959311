"""The position of each pass, kept in a folder so that a run that was killed can resume.

A checkpoint is named by a digest of everything that its sums depend on. One for other inputs or
options therefore has another name, and is never read.
"""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streamfit import __version__, shutdown
from streamfit.arithmetic import Array
from streamfit.errors import DataError
from streamfit.execution.tree import Position
from streamfit.files.file import is_remote
from streamfit.files.writing import check_place, names_in, real, remove, writing
from streamfit.storage import archive, codec

_SUFFIX = ".checkpoint"
_SECONDS = 1.0  # between writes, unless they are slow
_SHARE = 0.03  # of the time that writing may take


class Checkpoints:
    """The folder. This run's checkpoints are removed once it has succeeded."""

    def __init__(self, folder: str, quiet: bool) -> None:
        self._name, self._folder, self._quiet = folder, real(folder), quiet
        self._own: list[str] = []

    def __enter__(self) -> "Checkpoints":
        if not is_remote(self._folder):
            with writing(self._name):
                os.makedirs(self._folder, exist_ok=True)
        check_place(os.path.join(self._name, _SUFFIX))
        self._found = [name for name in names_in(self._folder) if name.endswith(_SUFFIX)]
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        for name in names_in(self._folder) if failure is None else ():
            if name.lstrip(".").startswith(tuple(self._own)):  # also what a kill left half written
                remove(os.path.join(self._folder, name))

    @contextmanager
    def of(self, identity: Any, kind: Any) -> Iterator["Checkpoint"]:
        name = _digest((__version__, identity)) + _SUFFIX
        checkpoint = Checkpoint(os.path.join(self._folder, name))
        if name in self._found:
            try:
                checkpoint.restore(kind)
                self._note(f"Resuming from the checkpoint in {self._name}.")
            except DataError:
                self._note(f"The checkpoint in {self._name} is damaged, so its pass starts afresh.")
        elif self._found and not self._own:
            self._note(
                f"The checkpoints in {self._name} are for other inputs or options, so this run "
                "starts afresh. Delete them if they are not needed."
            )
        self._own.append(name)
        with shutdown.on_signal(checkpoint.write):
            try:
                yield checkpoint
            finally:
                checkpoint.write()

    def _note(self, text: str) -> None:
        if not self._quiet:
            warnings.warn(text, stacklevel=2)


class Checkpoint:
    def __init__(self, path: str) -> None:
        self.position = Position()
        self._path = path
        self._due = time.monotonic() + _SECONDS
        self._failed = False
        self._unwritten: Callable[[], Position] | None = None

    def restore(self, kind: Any) -> None:
        nodes = tuple[tuple[int, kind | None], ...]
        with archive.read(self._path) as (_, document, arrays):
            stored = codec.decode(tuple[int, nodes, int, nodes], document, arrays)
        self.position = Position(*stored)

    def offer(self, position: Callable[[], Position]) -> None:
        """The position is asked for only when it is to be written: a cluster must send it."""
        self._unwritten = position
        if (start := time.monotonic()) >= self._due:
            self.write()
            self._due = start + max(_SECONDS, (time.monotonic() - start) / _SHARE)

    def write(self) -> None:
        """A failure leaves the last checkpoint as it was, and does not stop the run."""
        try:
            position = self._unwritten and self._unwritten()
        except DataError:  # the cluster is lost, which the pass itself reports
            return
        if position is None:
            return
        try:
            archive.write(self._path, list(position))
            self._unwritten = None
        except DataError as error:
            if not self._failed:
                warnings.warn(f"{error} The run goes on without a new checkpoint.", stacklevel=2)
            self._failed = True


def _digest(value: Any) -> str:
    arrays: dict[str, Array] = {}
    digest = hashlib.sha256(json.dumps(codec.encode(value, arrays)).encode())
    for array in arrays.values():
        digest.update(array.tobytes())
    return digest.hexdigest()[:32]
