"""How BLAS is called: on one thread, in the shapes that it multiplies fastest."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from itertools import combinations_with_replacement, product

import numpy as np
from threadpoolctl import ThreadpoolController

from streamfit import cores
from streamfit.arithmetic import Array, Floats, Mask

TILE = 512
# With AVX-512, OpenBLAS multiplies small matrices without first repacking them.
_UNPACKED_CORES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_STRIP = 8
_MOST_UNPACKED_WIDTH = 100
_MOST_SERIAL_WIDTH, _PANEL = 300, 1280  # wider products are worth sharing out, in panels
_MOST_DOTTED_WIDTH = 7  # for so few columns, packing them costs more than plain dot products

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


def tile_rows(width: int) -> int:
    """Narrow tiles stay in cache. Wide ones are longer, to outweigh their Grams."""
    return TILE if width <= _MOST_UNPACKED_WIDTH else 4 * TILE * -(-width // 512)


def tiled(columns: Floats, tile: int) -> Floats:
    """A view of (width, tiles · tile) as (tiles, width, tile)."""
    return columns.reshape(len(columns), -1, tile).swapaxes(0, 1)


def tile_grams(tiles: Floats) -> Floats:
    """Z Zᵀ for each Z in (tiles, width, rows), right in the upper triangle only."""
    count, width, rows = tiles.shape
    if width > _MOST_SERIAL_WIDTH:
        return _in_panels(tiles)
    unpacked = 1 < width <= _MOST_UNPACKED_WIDTH and rows <= TILE and _multiplies_unpacked()
    if not unpacked and width > _MOST_DOTTED_WIDTH:
        return tiles @ tiles.swapaxes(1, 2)
    grams = np.zeros((count, width, width))
    if not unpacked:
        for at in range(width):
            np.vecdot(tiles[:, at:], tiles[:, at, None], out=grams[:, at, at:])
        return grams
    # Unpacked products of narrow strips take half the time of one syrk. numpy calls syrk when
    # both sides are the same view, so there are two strips or more, and each later one starts
    # a column early.
    height = min(_STRIP, (width + 1) // 2)
    for start in range(0, width, height):
        strip, rest = slice(start, start + height), slice(max(start - 1, 0), None)
        np.matmul(tiles[:, strip], tiles[:, rest].swapaxes(1, 2), out=grams[:, strip, rest])
    return grams


def _in_panels(tiles: Floats) -> Floats:
    count, width, _ = tiles.shape
    grams = np.zeros((count, width, width))
    step = -(-width // -(-width // _PANEL))
    panels = [slice(start, start + step) for start in range(0, width, step)]

    def multiply(job: tuple[int, tuple[slice, slice]]) -> None:
        at, (left, right) = job
        np.matmul(tiles[at, left], tiles[at, right].T, out=grams[at, left, right])

    cores.shared(multiply, list(product(range(count), combinations_with_replacement(panels, 2))))
    return grams


def gram_of(columns: Floats) -> Floats:
    """Z Zᵀ, for Z as (width, rows)."""
    tile = tile_rows(len(columns))
    whole, rest = np.split(columns, [columns.shape[1] // tile * tile], axis=1)
    total = rest @ rest.T
    return mirrored(total + tile_grams(tiled(whole, tile)).sum(axis=0)) if whole.size else total


def mirrored(upper: Array) -> Array:
    """The symmetric matrix that has this upper triangle."""
    return np.where(_lower_triangle(len(upper)), upper.T, upper)


@lru_cache(maxsize=4)
def _lower_triangle(size: int) -> Mask:
    return np.tri(size, dtype=bool)
