"""The sums of least squares, and the accumulator that picks a kernel for each block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from streamfit.accumulators.cells import Cells
from streamfit.accumulators.shifted import ShiftedGram
from streamfit.accumulators.sliced import SlicedGram
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import tile_rows
from streamfit.arithmetic.exact import BITS, Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, Tally

_MOST_PENDING_BLOCKS = 1024
_LONGEST_PAUSE = 16
_CHEAPLY_EXACT_WIDTH = 64


@dataclass(frozen=True)
class Sums:
    """Sums over rows z = (1, predictors, targets). Addition is exact, so its order is free."""

    gram: Exact  # Σ w·z zᵀ
    noise: Exact  # the variance of each diagonal entry's rounding error; zero if exact
    log_weights: Exact  # Σ frequency · log(weight), with shape (1,)
    tally: Tally
    cells: Cells

    def __add__(self, other: Sums) -> Sums:
        return Sums(
            self.gram + other.gram,
            self.noise + other.noise,
            self.log_weights + other.log_weights,
            self.tally + other.tally,
            self.cells + other.cells,
        )

    def __sub__(self, other: Sums) -> Sums:
        """The rows go, but the rounding errors that they brought do not."""
        return Sums(
            self.gram - other.gram,
            self.noise + other.noise,
            self.log_weights - other.log_weights,
            self.tally - other.tally,
            self.cells - other.cells,
        )


class LogSum:
    """Σ frequency · log(weight), with each logarithm on a grid so that their order is free."""

    def __init__(self) -> None:
        self._units = 0

    def add(self, weights: Floats | None, frequency: Floats | None) -> None:
        if weights is not None:
            for shift, part in zip((BITS, 0), log_digits(weights), strict=True):
                self._units += int(np.sum(part if frequency is None else part * frequency)) << shift

    def total(self) -> Exact:
        places = range(0, self._units.bit_length() + 1, BITS)
        digits = [self._units >> place & (1 << BITS) - 1 for place in places]
        digits.append(self._units >> places[-1] + BITS)
        return Exact.from_layers(np.array(digits)[:, None], -2)


def log_digits(weights: Floats) -> tuple[Floats, Floats]:
    """log(weights) as whole multiples of 2⁻²² and of 2⁻⁴⁴."""
    logs = np.log(weights) * 2.0**BITS
    high = np.rint(logs)
    return high, np.rint((logs - high) * 2.0**BITS)


def block_rows(width: int) -> int:
    """Rows to reduce at a time: few enough for the cache, and well above the width."""
    tile = tile_rows(width)
    return tile * -(-max(min(1 << 15, (1 << 21) // width), 4 * width, 1 << 13) // tile)


class GramAccumulator:
    """Reduces blocks to `Sums`. Short blocks wait in a buffer until there are enough rows.

    A `Scratch` serves one accumulator a thread at a time; or several that share out each batch,
    if each is told its `lane` among them.
    """

    def __init__(
        self,
        predictors: int,
        targets: int,
        *,
        exact: bool,
        scratch: Scratch,
        seed: int = 0,
        lane: tuple[int, int] = (0, 1),
    ) -> None:
        self._width, self._targets = 1 + predictors + targets, targets
        self._exact, self._seed, self._scratch = exact, seed, scratch
        self._lane = lane[0]
        self._block_rows = max(block_rows(self._width) // lane[1], 4 * self._width)
        self._enough_rows = max(self._block_rows // 4, 3 * self._width)
        self._shifted = ShiftedGram(self._width, targets, seed, scratch)
        self._sliced = SlicedGram(self._width, scratch)
        self._pause = self._next_pause = 0
        self._waiting, self._waiting_rows = np.empty((0, 0)), 0
        self._tally = Tally()
        self._log_weights = LogSum()
        self._gram: Exact | None = None
        self._noise = Exact.zeros(self._width)

    def update(self, block: Block) -> bool:
        """Take in a block; or, if it holds NaN or infinity, take nothing and return False."""
        weights = [w for w in (block.weights, block.frequency) if w is not None]
        if block.rows >= self._enough_rows:
            if not self._reduce(block.parts, weights):
                return False
        elif block.rows and not self._hold(block.parts, weights):
            return False
        self._tally += block.tally
        self._log_weights.add(block.weights, block.frequency)
        return True

    def sums(self) -> Sums:
        """The sums of all the rows so far."""
        if not self._shifted and self._width <= _CHEAPLY_EXACT_WIDTH:
            self._pause = 1  # a few short columns cost next to nothing to sum exactly
        self._flush()
        self._waiting = np.empty((0, 0))
        self._scratch.shrink()
        self._settle()
        grams = [gram for gram in (self._gram, self._sliced.total()) if gram is not None]
        gram = reduce(add, grams) if grams else Exact.zeros(self._width, self._width)
        return Sums(gram, self._noise, self._log_weights.total(), self._tally, Cells())

    def _hold(self, parts: Sequence[Array], weights: Sequence[Floats]) -> bool:
        if not self._waiting.size:
            shape = self._width - 1 + len(weights), self._block_rows + self._enough_rows
            self._waiting = self._scratch.matrix(f"waiting {self._lane}", *shape)
        stop = self._waiting_rows + parts[0].shape[1]
        room = self._waiting[:, self._waiting_rows : stop]
        np.concatenate([*parts, *(w[None] for w in weights)], out=room)
        if not np.isfinite(room).all():
            return False
        self._waiting_rows = stop
        if stop >= self._block_rows - self._enough_rows // 8:
            self._flush()
        return True

    def _flush(self) -> None:
        if self._waiting_rows:
            held = self._waiting[:, : self._waiting_rows]
            self._reduce([held[: self._width - 1]], list(held[self._width - 1 :]))
            self._waiting_rows = 0

    def _reduce(self, parts: Sequence[Array], weights: Sequence[Floats]) -> bool:
        tried = not (self._exact or self._pause)
        if tried and self._shifted.add(parts, weights):
            self._next_pause = 0
            if len(self._shifted) >= _MOST_PENDING_BLOCKS:
                self._settle()
            return True
        if not self._sliced.add(parts, weights):
            return False
        # Ill-conditioned blocks come in runs, so each failed attempt doubles the wait.
        self._pause = self._next_pause if tried else max(self._pause - 1, 0)
        if tried:
            self._next_pause = min(2 * self._next_pause + 1, _LONGEST_PAUSE)
        return True

    def _settle(self) -> None:
        if self._shifted:
            gram, noise = self._shifted.total()
            self._seed += 1 << 20
            self._shifted = ShiftedGram(self._width, self._targets, self._seed, self._scratch)
            self._gram = gram if self._gram is None else self._gram + gram
            self._noise += noise
