"""ZᵀWZ in plain float64, for blocks where a test shows that its rounding is harmless.

Each column is shifted near its mean, which removes the cancellation that offsets cause, and
the shifts are undone exactly. The shift is dithered from one run of rows to the next, so that
rounding errors average out even when the rows repeat.
docs/method.md derives the test.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE, mirrored, tile_grams, tile_rows, tiled
from streamfit.arithmetic.exact import Exact
from streamfit.arithmetic.scratch import Scratch

TOLERANCE = 1e-10  # of a coefficient, relative to its standard error
_DITHER = 2.0**-10
_STEP_VALUES = 1 << 15
_GOLDEN = (math.sqrt(5) - 1) / 2
_PREDICTOR_EIGENVALUES = (1 / 5, 1 / 16, 1 / 64, 1 / 512)


def relative_noise(rows: int, run: int) -> float:
    """A cautious size for the error of a block's Gram entry, relative to its columns' norms.

    Columns of few distinct values are the worst case: over 512 rows, their errors reach 25
    units, root mean square, and less if the dither changes more often than every 256. Adding
    up the tiles costs two more, and the whole is tripled.
    """
    in_tile = 25 * math.sqrt(min(run / 256, 1))
    return 3 * math.hypot(in_tile / math.sqrt(max(rows / TILE, 1)), 2) * 2.0**-53


class ShiftedGram:
    """The sums of the blocks that passed the test. Index 0 is the column of ones."""

    def __init__(self, width: int, targets: int, seed: int, scratch: Scratch) -> None:
        self._width, self._predictors, self._scratch = width, width - 1 - targets, scratch
        self._draw = seed * math.sqrt(2) % 1
        self._guess: Floats | None = None  # each column's centre and dither, while they hold
        self._rows = 0
        self._floors: list[float | None] = [None, *_PREDICTOR_EIGENVALUES]
        self._scatter: Floats = np.zeros((1, 1))
        self._high: Floats = self._scatter
        self._low: Floats = self._scatter
        self._edges: list[Floats] = []  # a block's shifts, first row, and noise on its diagonal

    def __len__(self) -> int:
        return len(self._edges)

    def add(self, parts: Sequence[Array], weights: Sequence[Floats]) -> bool:
        """Take in a block, or return False if it needs more than float64 or is not finite."""
        try:
            with np.errstate(all="raise"):
                weight = np.prod(weights, axis=0) if weights else None
                if self._guess is not None and self._try(parts, weight, self._guess):
                    return True
                guess = _centre_and_dither(parts, weight, self._width)
                return bool(np.isfinite(guess).all()) and self._try(parts, weight, guess)
        except FloatingPointError:
            return False

    def _try(self, parts: Sequence[Array], weight: Floats | None, guess: Floats) -> bool:
        rows, self._guess = parts[0].shape[1], None
        run = TILE if self._width <= 100 else 128 if self._width <= 500 else 32
        tile = min(tile_rows(self._width), -(-rows // run) * run)
        tile = -(-rows // (-(-rows // tile) * run)) * run  # evened out, to need little padding
        self._draw = (self._draw + math.pi) % 1
        dither = (_scattered(-(-rows // tile) * tile // run) - self._draw)[:, None] * guess[1]
        shifts = guess[0] + dither
        shifted = self._shifted(parts, weight, shifts, run)
        with np.errstate(all="ignore"):
            grams = tile_grams(tiled(shifted, tile))
            runs = tiled(shifted, run)
            firsts = grams[:, 0] if run == tile else (runs @ runs[:, 0, :, None])[..., 0]
            gram = _undithered(grams, firsts, shifts - shifts[0])
            del grams
            squares = gram.diagonal()
            if not squares.max() < 1e250 or (
                squares.min() < 1e-250 and shifted[squares < 1e-250].any()
            ):
                return False
            noise = relative_noise(rows, run)
            offsets = gram[0, 1:] / gram[0, 0] * gram[0, 1:]
            scatter = np.outer(gram[0, 1:] / -gram[0, 0], gram[0, 1:])
            scatter += gram[1:, 1:]
            scatter += self._scatter
            if not self._harmless(scatter, squares[1:], noise, rows):
                return False
            self._edges.append(np.array([shifts[0], gram[0], noise * squares]))
            self._add_compensated(gram)
        self._scatter = scatter
        self._rows += rows
        if (4 * offsets <= squares[1:]).all():
            # The sample may have missed all the variation of a sparse column.
            self._guess = np.array([guess[0], _DITHER * np.sqrt(squares / gram[0, 0])])
            self._guess[1, 0] = 0
        return True

    def _add_compensated(self, gram: Floats) -> None:
        """All but the first row and column, a few rows at a time so that they stay in cache."""
        if not self._rows:
            self._high, self._low = np.zeros(gram.shape), np.zeros(gram.shape)
        step = max(_STEP_VALUES // len(gram), 1)
        for start in range(1, len(gram), step):
            own = slice(start, start + step), slice(1, None)
            old, more = self._high[own], gram[own]
            high = old + more
            lost = high - old
            self._low[own] += (old - (high - lost)) + (more - lost)
            old[:] = high

    def total(self) -> tuple[Exact, Exact]:
        """The Gram matrix of the unshifted columns, and the variance of its diagonal's error."""
        shifts, first, noise = np.stack(self._edges, axis=1)
        weight = Exact.of(first[:, :1], -1)
        shifts[:, 0], first[:, 0] = 1, 0
        # With shifts s, shifted sums m and total weight n, a block lacks s mᵀ + m sᵀ + n s sᵀ.
        exact_shifts = Exact.of(shifts)
        moved = Exact.of(first) + weight * exact_shifts

        def tile(rows: slice, columns: slice) -> Exact:
            half = exact_shifts[:, rows].T @ moved[:, columns]
            other = half.T if rows == columns else moved[:, rows].T @ exact_shifts[:, columns]
            high, low = (Exact.of(part[rows, columns]) for part in (self._high, self._low))
            return half + other + high + low

        gram = Exact.symmetric(self._width, tile)
        mantissa, exponent = np.frexp(noise)
        return gram, Exact.of(mantissa**2, 2 * exponent).sum(axis=0)

    def _shifted(
        self, parts: Sequence[Array], weight: Floats | None, shifts: Floats, run: int
    ) -> Floats:
        """√w·(z - shift) in the reused buffer, padded with zeros to a run for each shift."""
        rows = parts[0].shape[1]
        out = self._scratch.matrix("block", self._width, len(shifts) * run)
        whole = rows // run
        body = out[:, : whole * run].reshape(self._width, whole, run)
        by_run, tail = shifts.T[:, :whole, None], slice(whole * run, rows)
        np.setbufsize(run)  # stops numpy copying runs into longer ones; errstate restores it
        start = 1
        for part in parts:
            own = slice(start, start := start + len(part))
            if tail.start < rows:
                np.subtract(part[:, tail], shifts[whole, own, None], out=out[own, tail])
                part = part[:, : tail.start]
            np.subtract(part.reshape(len(part), whole, run), by_run[own], body[own])
        out[0], out[:, rows:] = 1, 0
        if weight is not None:
            out[:, :rows] *= np.sqrt(weight)
        return out

    def _harmless(self, scatter: Floats, squares: Floats, noise: float, rows: int) -> bool:
        """Whether noise·√rows / √(λₓ·λ) is within tolerance.

        λₓ and λ are the least eigenvalues of the scatter so far, without and with the targets,
        relative to this block's squared norms. A column that has never varied has no error.
        """
        varied = np.flatnonzero(scatter.diagonal() + squares)
        if len(varied) < len(squares):
            scatter, squares = scatter[np.ix_(varied, varied)], squares[varied]

        units = squares * ((self._rows + rows) / rows)

        def exceeds(eigenvalue: float, size: int) -> bool:
            matrix = scatter[:size, :size].copy()
            matrix.flat[:: size + 1] -= eigenvalue * units[:size]
            try:
                np.linalg.cholesky(matrix.T)  # which is in LAPACK's order
            except np.linalg.LinAlgError:
                return False
            return True

        least = noise * math.sqrt(rows) / TOLERANCE
        predictors = int(np.searchsorted(varied, self._predictors))
        for floor in self._floors:
            # Without a floor for λₓ, λ stands in for it.
            holds = floor is None or exceeds(floor, predictors)
            if holds and exceeds(least**2 / (floor or least), len(varied)):
                self._floors.sort(key=lambda other: other != floor)  # the next block is alike
                return True
        return False


@lru_cache(maxsize=16)
def _scattered(count: int) -> Floats:
    """Points in [0, 1) that are evenly spread, yet follow no period."""
    return np.arange(count, dtype=np.float64) * _GOLDEN % 1


def _centre_and_dither(parts: Sequence[Array], weight: Floats | None, width: int) -> Floats:
    """(2, width), from a sample. A constant column gets its very value, and no dither."""
    picks = (_scattered(min(max(64, width), 1024)) * parts[0].shape[1]).astype(np.intp)
    sample = np.concatenate([np.zeros((1, len(picks))), *(part[:, picks] for part in parts)])
    share = np.ones(len(picks)) if weight is None else weight[picks]
    share /= share.sum()
    deviation = sample - sample[:, :1]
    return np.array([sample[:, 0] + deviation @ share, _DITHER * abs(deviation) @ share])


def _undithered(grams: Floats, firsts: Floats, dither: Floats) -> Floats:
    """The tiles' total, as if every run had the first one's shift. The correction is tiny.

    `firsts` holds the first row of each run's own Gram matrix.
    """
    half = dither.T @ (firsts + firsts[:, :1] / 2 * dither)
    half += half.T
    half += grams.sum(axis=0)
    return mirrored(half)
