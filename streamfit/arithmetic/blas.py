"""How BLAS is called: on one thread, in the shapes that it multiplies fastest."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from streamfit.arithmetic import Array, Floats

TILE = 1024
# With AVX-512, OpenBLAS multiplies up to a million scalars without first repacking them.
_UNPACKED_SIZE = 1_000_000
_UNPACKED_CORES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_STRIP = 12

_lock = threading.Lock()
_holders = 0
_limit = ExitStack()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _multiplies_unpacked() -> bool:
    return any(library.get("architecture") in _UNPACKED_CORES for library in _libraries().info())


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold BLAS to one thread: its threads change the order of sums, and so the last bits.

    The limit is process-wide, so overlapping holders share it and the last one lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


def tiled(columns: Floats, tile: int = TILE) -> Floats:
    """A view of (width, tiles · tile) as (tiles, width, tile)."""
    return columns.reshape(len(columns), -1, tile).swapaxes(0, 1)


def tile_grams(tiles: Floats) -> Floats:
    """Z Zᵀ for each Z in (tiles, width, rows), right in the upper triangle only."""
    count, width, rows = tiles.shape
    if _STRIP * width * rows > _UNPACKED_SIZE or width < 2 or not _multiplies_unpacked():
        return tiles @ tiles.swapaxes(1, 2)
    # Unpacked products of narrow strips take half the time of one syrk. numpy calls syrk when
    # both sides are the same view, so there are two strips or more, and each later one starts
    # a column early.
    grams = np.zeros((count, width, width))
    height = min(_STRIP, (width + 1) // 2)
    for start in range(0, width, height):
        strip, rest = slice(start, start + height), slice(max(start - 1, 0), None)
        np.matmul(tiles[:, strip], tiles[:, rest].swapaxes(1, 2), out=grams[:, strip, rest])
    return grams


def mirrored(upper: Array) -> Array:
    """The symmetric matrix that has this upper triangle."""
    return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)
