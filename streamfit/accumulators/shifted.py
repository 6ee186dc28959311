"""ZᵀWZ in plain float64, for blocks where a test shows that its rounding is harmless.

Each column is shifted near its mean, which removes the cancellation that offsets cause, and
the shifts are undone exactly. Each tile's shift is dithered, so that rounding errors average
out even when the rows repeat. docs/method.md derives the test.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.blas import TILE, mirrored, tile_grams, tiled
from streamfit.arithmetic.exact import Exact

TOLERANCE = 1e-10  # of a coefficient, relative to its standard error
_DITHER = 2.0**-10
_GOLDEN = (math.sqrt(5) - 1) / 2
_PREDICTOR_EIGENVALUES = (1 / 4, 1 / 32, 1 / 512)


def relative_noise(tiles: int) -> float:
    """A cautious size for the error of a block's Gram entry, relative to its columns' norms.

    Columns of few distinct values are the worst case: their errors reach 25 units in a tile,
    root mean square. Adding the tiles costs two more, and the whole is tripled.
    """
    return 3 * math.hypot(25 / math.sqrt(tiles), 2) * 2.0**-53


class ShiftedGram:
    """The sums of the blocks that passed the test. Index 0 is the column of ones."""

    def __init__(self, width: int, targets: int, seed: int) -> None:
        self._width, self._predictors = width, width - 1 - targets
        self._tile = TILE * -(-width // 256)  # keeps the tiles' Grams smaller than the block
        self._draw = seed * _GOLDEN
        self._buffer = np.empty((width, 0))
        self._rows = 0
        self._scatter = self._high = self._low = np.zeros((1, 1))
        self._edges: list[Floats] = []  # a block's shifts, first row, and noise on its diagonal

    def __len__(self) -> int:
        return len(self._edges)

    def add(self, parts: Sequence[Array], weights: Sequence[Floats]) -> bool:
        """Take in a block, or return False if it needs more than float64 or is not finite."""
        rows = parts[0].shape[1]
        tile = min(self._tile, rows)
        try:
            with np.errstate(all="raise"):
                weight = np.prod(weights, axis=0) if weights else None
                shifts = self._shifts(parts, weight, -(-rows // tile))
                if not np.isfinite(shifts[0]).all():
                    return False
                shifted = self._shifted(parts, weight, shifts, tile)
        except FloatingPointError:
            return False
        with np.errstate(all="ignore"):
            gram = _undithered(tile_grams(tiled(shifted, tile)), shifts - shifts[0])
            squares = gram.diagonal()
            tiny = squares < 1e-250
            if not (squares < 1e250).all() or (tiny.any() and shifted[tiny].any()):
                return False
            inner, noise = gram[1:, 1:], relative_noise(len(shifts))
            scatter = self._scatter + (inner - np.outer(gram[0, 1:] / gram[0, 0], gram[0, 1:]))
            if not self._harmless(scatter * (rows / (self._rows + rows)), squares[1:], noise, rows):
                return False
            high = self._high + inner
            lost = high - self._high
            self._low = self._low + ((self._high - (high - lost)) + (inner - lost))
        self._high, self._scatter = high, scatter
        self._rows += rows
        self._edges.append(np.array([shifts[0], gram[0], noise * squares]))
        return True

    def total(self) -> tuple[Exact, Exact]:
        """The Gram matrix of the unshifted columns, and the variance of its diagonal's error."""
        shifts, first, noise = np.stack(self._edges, axis=1)
        weight = Exact.of(first[:, :1], -1)
        shifts[:, 0], first[:, 0] = 1, 0
        # With shifts s, shifted sums m and total weight n, a block lacks s mᵀ + m sᵀ + n s sᵀ.
        exact_shifts = Exact.of(shifts)
        gram = exact_shifts.T @ (Exact.of(first) + weight * exact_shifts)
        gram += gram.T
        for part in (self._high, self._low):
            gram += Exact.of(np.pad(part, (1, 0)))
        mantissa, exponent = np.frexp(noise)
        return gram, Exact.of(mantissa**2, 2 * exponent).sum(axis=0)

    def _shifts(self, parts: Sequence[Array], weight: Floats | None, tiles: int) -> Floats:
        """(tiles, width): a sample's mean, dithered. A constant column gets its very value."""
        rows = parts[0].shape[1]
        picks = (np.arange(max(32, self._width)) * _GOLDEN % 1 * rows).astype(np.intp)
        sample = np.concatenate([part[:, picks] for part in parts], dtype=np.float64)
        share = np.ones(len(picks)) if weight is None else weight[picks]
        share /= share.sum()
        deviation = sample - sample[:, :1]
        self._draw += tiles
        dither = _DITHER * np.sin(self._draw + np.arange(tiles))
        shifts = np.zeros((tiles, self._width))
        shifts[:, 1:] = sample[:, 0] + deviation @ share + np.outer(dither, abs(deviation) @ share)
        return shifts

    def _shifted(
        self, parts: Sequence[Array], weight: Floats | None, shifts: Floats, tile: int
    ) -> Floats:
        """√w·(z - shift) in the reused buffer, padded with zeros to whole tiles."""
        rows, padded = parts[0].shape[1], len(shifts) * tile
        if self._buffer.shape[1] < padded:
            # Columns a power of two apart would compete for the same cache lines.
            self._buffer = np.empty((self._width, padded + 8))
        out = self._buffer[:, :padded]
        whole = rows // tile
        body = out[:, : whole * tile].reshape(self._width, whole, tile)
        by_tile, tail = shifts.T[:, :whole, None], slice(whole * tile, rows)
        np.setbufsize(TILE)  # stops numpy copying tiles into longer runs; errstate restores it
        start = 1
        for part in parts:
            own = slice(start, start := start + len(part))
            source = part[:, : tail.start].reshape(len(part), whole, tile)
            np.subtract(source, by_tile[own], out=body[own])
            if rows < padded:
                np.subtract(part[:, tail], shifts[-1, own, None], out=out[own, tail])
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

        def exceeds(eigenvalue: float, size: int) -> bool:
            matrix = scatter[:size, :size].copy()
            matrix.flat[:: size + 1] -= eigenvalue * squares[:size]
            try:
                np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                return False
            return True

        least = noise * math.sqrt(rows) / TOLERANCE
        if exceeds(least, len(varied)):
            return True
        predictors = int(np.searchsorted(varied, self._predictors))
        for floor in _PREDICTOR_EIGENVALUES:
            if exceeds(floor, predictors):
                return exceeds(least**2 / floor, len(varied))
        return False


def _undithered(grams: Floats, dither: Floats) -> Floats:
    """The tiles' total, as if all had the first tile's shift. The correction is tiny."""
    half = dither.T @ (grams[:, 0] + grams[:, 0, :1] / 2 * dither)
    return mirrored(grams.sum(axis=0) + (half + half.T))
