"""Arrays of binary fractions of any size, with arithmetic that never rounds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from streamfit import cores
from streamfit.arithmetic import Array, Floats

BITS = 22
# A digit is at most 2²¹ in size, so this many products of digits sum to at most 2⁵³:
# BLAS adds them without rounding, in whatever order it likes.
EXACT_TERMS = 2048
_HALF = 1 << (BITS - 1)
_FEW = 4096  # digits, up to which calls cost more than arithmetic, so layers are taken together
_PANEL_ROWS, _TILE = 256, 192
_EXPONENT_OF_ZERO = -(1 << 20)


class Exact:
    """An array with the value Σₖ digits[k] · 2^(22·(low + k)).

    Digits are int32 in [-2²¹, 2²¹), and the first and last layers are not all zero. Equal
    values therefore have equal digits, whatever order of additions produced them.
    """

    __slots__ = ("digits", "low")

    def __init__(self, digits: Array, low: int) -> None:
        while len(digits) > 1 and _is_zero(digits[-1]):
            digits = digits[:-1]
        while len(digits) > 1 and _is_zero(digits[0]):
            digits, low = digits[1:], low + 1
        self.digits: Array = digits
        self.low: int = low if len(digits) > 1 or digits.any() else 0

    @classmethod
    def zeros(cls, *shape: int) -> Exact:
        return cls(np.zeros((1, *shape), np.int32), 0)

    @classmethod
    @np.errstate(under="ignore")
    def of(cls, values: Array, exponent: Array | int = 0) -> Exact:
        """values · 2^exponent, for finite floats."""
        rest, power = np.frexp(np.asarray(values, float))
        power += exponent
        if not (used := power[rest != 0]).size:
            return cls.zeros(*rest.shape)
        low, top = (int(used.min()) - 53) // BITS, int(used.max()) // BITS
        power -= BITS * top
        layers = np.empty((top + 1 - low, *rest.shape), np.int32)
        for layer in layers[::-1]:
            layer[:] = whole = np.trunc(np.ldexp(rest, power))
            rest -= np.ldexp(whole, -power)
            power += BITS
        return cls.from_layers(layers, low)

    @classmethod
    def symmetric(cls, size: int, tile: Callable[[slice, slice], Exact]) -> Exact:
        """A matrix from the tiles of its upper triangle, each of which is worked out in cache."""
        spans = [slice(start, start + _TILE) for start in range(0, size, _TILE)]
        places = list(combinations_with_replacement(spans, 2))
        tiles = cores.shared(lambda place: tile(*place), places)
        if len(tiles) == 1:
            return tiles[0]
        low = min(own.low for own in tiles)
        digits = np.zeros((max(t.low + len(t.digits) for t in tiles) - low, size, size), np.int32)
        for (rows, columns), own in zip(places, tiles, strict=True):
            layers = digits[own.low - low :][: len(own.digits)]
            layers[:, rows, columns], layers[:, columns, rows] = own.digits, own.T.digits
        return cls(digits, low)

    @classmethod
    def near(cls, values: Array) -> Exact:
        """A vector of fractions of any size, to 53 bits."""
        sizes = [value.numerator.bit_length() - value.denominator.bit_length() for value in values]
        scaled = [value / Fraction(2) ** size for value, size in zip(values, sizes, strict=True)]
        return cls.of(np.array(scaled, float), np.array(sizes, np.int32))

    @classmethod
    def from_layers(cls, layers: Iterable[Array], low: int) -> Exact:
        """Σₖ layers[k] · 2^(22·(low + k)), for integer layers of any size."""
        if isinstance(layers, np.ndarray) and layers.size <= _FEW:
            return cls(_carried_at_once(layers), low)
        carried = list(_carried(layers))
        digits = np.empty((len(carried), *np.shape(carried[0])), np.int32)
        while carried:  # unlike np.stack, this never holds two copies
            digits[len(carried) - 1] = carried[-1]
            carried.pop()
        return cls(digits, low)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.digits.shape[1:]

    @property
    def T(self) -> Exact:  # noqa: N802
        return Exact(self.digits.swapaxes(-1, -2), self.low)

    def __getitem__(self, index: Any) -> Exact:
        index = index if isinstance(index, tuple) else (index,)
        return Exact(self.digits[(slice(None), *index)], self.low)

    def diagonal(self) -> Exact:
        return Exact(self.digits.diagonal(axis1=-2, axis2=-1), self.low)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Exact):
            return NotImplemented
        return self.low == other.low and np.array_equal(self.digits, other.digits)

    def __add__(self, other: Exact) -> Exact:
        return self._combined(other, np.add)

    def __sub__(self, other: Exact) -> Exact:
        return self._combined(other, np.subtract)

    def _combined(self, other: Exact, operation: np.ufunc) -> Exact:
        shape = np.broadcast_shapes(self.shape, other.shape)
        low = min(self.low, other.low)
        high = max(self.low + len(self.digits), other.low + len(other.digits))
        if self.shape == other.shape and (high - low) * self.digits[0].size <= _FEW:
            both = np.zeros((2, high - low, *shape), np.int64)
            for own, number in zip(both, (self, other), strict=True):
                own[number.low - low :][: len(number.digits)] = number.digits
            return Exact.from_layers(operation(*both), low)
        zero = np.broadcast_to(np.int32(0), shape)

        def layer(number: Exact, place: int) -> Array:
            inside = 0 <= place - number.low < len(number.digits)
            return np.broadcast_to(number.digits[place - number.low], shape) if inside else zero

        layers = (operation(layer(self, k), layer(other, k)) for k in range(low, high))
        return Exact.from_layers(layers, low)

    def __mul__(self, other: Exact) -> Exact:
        """The product entry by entry. Both sides have the same number of axes."""
        shape = np.broadcast_shapes(self.shape, other.shape)
        layers = np.zeros((len(self.digits) + len(other.digits) - 1, *shape), np.int64)
        for place, digit in enumerate(self.digits):
            layers[place : place + len(other.digits)] += digit.astype(np.int64) * other.digits
        return Exact.from_layers(layers, self.low + other.low)

    def sum(self, axis: int) -> Exact:
        return Exact.from_layers(self.digits.sum(axis=axis + 1, dtype=np.int64), self.low)

    def __matmul__(self, other: Exact) -> Exact:
        """The product of two matrices, by float64 BLAS on their digits."""
        (rows, inner), columns = self.shape, other.shape[1]
        ours, theirs = len(self.digits), len(other.digits)
        # With our digits side by side and theirs stacked in reverse, all the pairs that land
        # on one place are a single product of two contiguous windows.
        right = other.digits[::-1].reshape(theirs * inner, columns).astype(np.float64)

        def layers(panel: Array) -> Iterator[Array]:
            height = panel.shape[1]
            left = panel.swapaxes(0, 1).astype(np.float64, order="C").reshape(height, -1)
            for place in range(ours + theirs - 1):
                stop = min(ours, place + 1) * inner
                offset = (theirs - 1 - place) * inner
                total = np.zeros((height, columns), np.int64)
                for a in range(max(0, place - theirs + 1) * inner, stop, EXACT_TERMS):
                    b = min(a + EXACT_TERMS, stop)
                    total += (left[:, a:b] @ right[a + offset : b + offset]).astype(np.int64)
                yield total

        digits = np.zeros((ours + theirs + 1, rows, columns), np.int32)
        for start in range(0, rows, _PANEL_ROWS):
            panel = slice(start, start + _PANEL_ROWS)
            for place, digit in enumerate(_carried(layers(self.digits[:, panel]))):
                digits[place, panel] = digit
        return Exact(digits, self.low + other.low)

    def scaled(self, exponent: Array | int) -> Exact:
        """self · 2^exponent, where each entry may have its own exponent."""
        whole = np.asarray(exponent, np.int32) // BITS
        part = exponent - whole * BITS
        few = self.digits.size <= _FEW
        layers = (
            self.digits.astype(np.int64) << part
            if few
            else (d.astype(np.int64) << part for d in self.digits)
        )
        shifted = Exact.from_layers(layers, self.low)
        nonzero = shifted.digits.any(axis=0)
        used = np.broadcast_to(whole, self.shape)[nonzero]
        least, most = (int(used.min()), int(used.max())) if used.size else (0, 0)
        if least == most:
            return Exact(shifted.digits, shifted.low + least)
        size = nonzero.size
        target = ((whole - least) * nonzero).ravel() * np.int64(size) + np.arange(size)
        digits = np.zeros((len(shifted.digits) + most - least, *self.shape), np.int32)
        for place, digit in enumerate(shifted.digits):
            digits[place:].reshape(-1)[target] = digit.ravel()
        return Exact(digits, shifted.low + least)

    def truncated(self, places: int) -> Exact:
        """Without the digits below 2^(-22·places)."""
        cut = min(max(-places - self.low, 0), len(self.digits) - 1)
        return Exact(self.digits[cut:], self.low + cut)

    def exponents(self) -> Array:
        """For each entry an e with 2^(e-2) ≤ |entry| ≤ 2^e; hugely negative for a zero."""
        top = len(self.digits) - 1 - (self.digits[::-1] != 0).argmax(axis=0)
        leading = np.take_along_axis(self.digits, top[None], axis=0)[0]
        exponent = np.frexp(leading)[1] + BITS * (top + self.low)
        return np.where(leading != 0, exponent, _EXPONENT_OF_ZERO).astype(np.int32)

    def floats(self, exponent: Array | int = 0) -> Floats:
        """self · 2^exponent to within about an ulp; infinite where float64 cannot hold it."""
        total = np.zeros(self.shape)
        with np.errstate(all="ignore"):
            for place, digit in enumerate(self.digits, self.low):
                term = np.ldexp(digit, exponent + BITS * place)
                np.add(total, term, out=term, where=np.isfinite(term))
                total = term
        return total

    def fractions(self) -> Array:
        """The entries as an array of `Fraction`. Slow: for vectors and for tests."""
        whole = sum(digit.astype(object) << (BITS * k) for k, digit in enumerate(self.digits))
        return np.asarray(whole * Fraction(2) ** (BITS * self.low), object)


def _is_zero(layer: Array) -> bool:
    return not (np.count_nonzero(layer) if layer.size <= _FEW else layer.any())


def _carried_at_once(layers: Array) -> Array:
    total = np.zeros((len(layers) + 3, *layers.shape[1:]), np.int64)
    total[: len(layers)] = layers
    while np.count_nonzero(carry := (total + _HALF) >> BITS):
        total -= carry << BITS
        total[1:] += carry[:-1]
    return total.astype(np.int32)


def _carried(layers: Iterable[Array]) -> Iterator[Array]:
    """The digits of Σₖ layers[k] · 2^(22k), lowest first."""
    remaining = iter(layers)
    total = next(remaining)
    while True:
        carry = (total + _HALF) >> BITS
        yield (total - (carry << BITS)).astype(np.int32, copy=False)
        layer = next(remaining, None)
        if layer is None and not carry.any():
            return
        total = carry if layer is None else carry + layer
