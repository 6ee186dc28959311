"""Working memory that each thread reuses from block to block."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streamfit.arithmetic import Floats

_LINE = 8  # float64 values in a cache line
_IDLE_BYTES = 100_000_000
_KEPT_BYTES = 30_000_000
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # of mallopt
_holders: list[None] = []


def keep_freed_memory() -> None:
    """Stop glibc from handing numpy's temporaries back to the system after each use.

    It raises its thresholds for that to the size of the largest mapping that has been freed.
    """
    np.empty(_KEPT_BYTES, np.uint8)


def release_freed_memory() -> None:
    """glibc keeps what each thread has freed for that thread, unless it is asked to let go."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


@contextmanager
def freed_memory_kept() -> Iterator[None]:
    """The same where the environment has fixed the thresholds, as dask does for its workers."""
    fixed = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (
        fixed.isdigit()
        and sys.platform == "linux"
        and hasattr(libc := ctypes.CDLL(None), "mallopt")
    ):
        keep_freed_memory()
        yield
        return
    mallopt = libc.mallopt
    mallopt(_MMAP_THRESHOLD, _KEPT_BYTES)
    mallopt(_TRIM_THRESHOLD, 2 * _KEPT_BYTES)
    _holders.append(None)
    try:
        yield
    finally:
        _holders.pop()
        if not _holders:
            mallopt(_TRIM_THRESHOLD, int(fixed))


class Scratch(threading.local):
    """Fresh pages cost the system more to clear than the kernels spend in them."""

    def __init__(self) -> None:
        self._buffers: dict[str, Floats] = {}

    def matrix(self, name: str, columns: int, rows: int) -> Floats:
        """(columns, rows) of this thread's buffer. Asking for more columns keeps the earlier ones.

        Each column starts a cache line, and no two are a power of two apart, where they would
        compete for the same lines.
        """
        stride = (-(-rows // _LINE) | 1) * _LINE
        old = self._buffers.get(name, np.empty(0))
        if old.size < columns * stride:
            raw = np.empty(columns * stride + _LINE)
            self._buffers[name] = raw[-raw.ctypes.data // 8 % _LINE :][: columns * stride]
            self._buffers[name][: old.size] = old
        return self._buffers.get(name, old)[: columns * stride].reshape(columns, stride)[:, :rows]

    def shrink(self) -> None:
        """Let go of the buffers that are too large to keep idle."""
        self._buffers = {name: b for name, b in self._buffers.items() if b.nbytes < _IDLE_BYTES}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scratch, ()
