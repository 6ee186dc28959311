"""Counts on a grid that widens as it must, so that those of any rows merge exactly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from streamfit.arithmetic import Array, Floats


@dataclass(frozen=True)
class Bins:
    """Along each axis, bin i of `counts` starts at (start + i)·2^exponent."""

    most: int  # bins along an axis
    exponent: Array
    start: Array
    counts: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats | None, most: int) -> Bins:
        """`values` is (axes, rows), with a row at least."""
        low, high = values.min(axis=1), values.max(axis=1)
        finest = np.frexp(np.maximum(np.maximum(-low, high), 1e-200))[1] - 50
        exponent = np.maximum(np.frexp(np.maximum(high - low, 1e-300) / most)[1] - 1, finest)
        places = np.floor(np.ldexp(values, -exponent[:, None])).astype(np.int64)
        return cls._gathered(most, exponent, places, weights)

    @classmethod
    def _gathered(cls, most: int, exponent: Array, places: Array, weights: Floats | None) -> Bins:
        low = places.min(axis=1)
        high = places.max(axis=1)
        more = np.zeros_like(exponent)
        while (wide := (high >> more) - (low >> more) >= most).any():
            more += wide
        start = low >> more
        shape = tuple((high >> more) - start + 1)
        flat = np.ravel_multi_index(tuple((places >> more[:, None]) - start[:, None]), shape)
        counts = np.bincount(flat, weights, int(np.prod(shape))).reshape(shape).astype(float)
        return cls(most, exponent + more, start, counts)

    def __add__(self, other: Bins) -> Bins:
        exponent = np.maximum(self.exponent, other.exponent)
        places = [
            (np.array(own.counts.nonzero()) + own.start[:, None])
            >> np.minimum(exponent - own.exponent, 63)[:, None]
            for own in (self, other)
        ]
        weights = np.concatenate([own.counts[own.counts != 0] for own in (self, other)])
        return self._gathered(self.most, exponent, np.hstack(places), weights)

    def edges(self, axis: int) -> Floats:
        return np.asarray(
            np.ldexp(
                self.start[axis] + np.arange(self.counts.shape[axis] + 1.0), self.exponent[axis]
            )
        )
