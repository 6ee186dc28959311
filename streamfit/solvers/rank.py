"""The rank check, and the inverse Cholesky factor of the terms that it keeps.

Terms are taken in order. Term j is aliased when its residual r on the kept terms before it has
‖r‖ ≤ τⱼ‖xⱼ‖ + Σ|bₖ|τₖ‖xₖ‖, where b is that regression's coefficients and τ is the rounding of
the stored values: the dependency then holds as exactly as the data can show.

A float64 factorisation of G = XᵀX resolves residuals down to about 1e-5. So each round works
in the basis W left by the last one, on WᵀGW computed exactly, and gains five more digits.
"""

from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.exact import BITS, Exact

_KEPT, _ALIASED, _UNSURE = 0, 1, 2
_PANEL = 256
_RESOLVED = 1e10  # the largest growth ‖u‖² at which float64 still gives a pivot five digits
_BASIS_PLACES, _GRAM_PLACES = 3, 7


class Factor(NamedTuple):
    """An upper triangular W.

    The kept columns have WᵀGW = I. An aliased column w has Xw ≈ 0, and uses no other aliased term.
    """

    basis: Floats
    kept: Mask


def factor(gram: Exact, rounded: Floats, tolerance: Floats) -> Factor:
    """Factor G, given exactly and as floats, whose diagonal is near 1 or is 0.

    `tolerance` is τₖ‖xₖ‖, and is positive.
    """
    if not (size := len(tolerance)):
        return Factor(rounded, np.empty(0, bool))
    # Growth costs the standard errors digits, and another round costs little on a small matrix.
    harmless = 16 if size <= 100 else 1000
    basis, metric = None, rounded
    settled = np.empty(0, np.int8)
    while True:
        sweep = _Sweep(metric, basis, tolerance, settled)
        basis, status = sweep.basis, sweep.status
        kept = status == _KEPT
        tainted = _purge(basis, np.flatnonzero(status == _ALIASED))
        doubtful = np.flatnonzero(tainted | (status == _UNSURE))
        if not doubtful.size and (sweep.growth[kept] <= harmless).all():
            return Factor(basis, kept)
        # Verdicts before the first doubt stand, so that each round makes progress.
        settled = status[: doubtful[0] if doubtful.size else size]
        rough = np.flatnonzero((_squares(basis) > harmless) | ~kept)
        basis, metric = _measured(gram, rounded, basis, rough)
        lengths = np.maximum(np.sqrt(abs(metric.diagonal())), tolerance @ abs(basis))
        scale = np.ldexp(1.0, -np.frexp(lengths)[1])
        basis *= scale
        metric *= np.outer(scale, scale)


class _Sweep:
    """One Gram-Schmidt pass over a basis, whose inner products are `metric`."""

    def __init__(
        self, metric: Floats, basis: Floats | None, tolerance: Floats, settled: Array
    ) -> None:
        size = len(metric)
        self._metric, self._old, self._tolerance, self._settled = metric, basis, tolerance, settled
        self._pivots = np.zeros((size, size))  # the kept columns, in terms of the old basis
        self.basis = np.zeros((size, size))
        self.status = np.full(size, _KEPT, np.int8)
        self.growth = np.zeros(size)
        for start in range(0, size, _PANEL):
            stop = min(start + _PANEL, size)
            self._take(0, start, np.eye(stop, stop - start, -start), metric[start:stop, start:stop])

    def _take(self, since: int, start: int, vectors: Floats, inner: Floats) -> None:
        """Judge the columns from `start` on, which are orthogonal to the pivots before `since`.

        `vectors` gives them in the old basis, and `inner` holds their inner products.
        """
        stop = len(vectors)
        pivots = self._pivots[:start, since:start]
        overlap = pivots.T @ self._metric[:start, start:stop]
        vectors[:start] -= pivots @ overlap
        inner = inner - overlap.T @ overlap
        own = slice(start, stop)

        unit = self._orthonormal(vectors, inner)
        if unit is not None:
            basis, growth = self._in_terms(unit), _squares(unit)
            kept = self._verdict(own, self._tolerance[:stop] @ abs(basis) < 1, _KEPT)
            if (kept & (growth < _RESOLVED)).all():
                self._pivots[:stop, own], self.basis[:stop, own] = unit, basis
                self.growth[own] = growth
                return

        basis, growth = self._in_terms(vectors), _squares(vectors)
        unresolved = inner.diagonal() * _RESOLVED <= growth
        longest = np.sqrt(abs(inner.diagonal()) + 1e-14 * growth)
        aliased = self._verdict(own, longest <= self._tolerance[:stop] @ abs(basis), _ALIASED)
        if stop - start == 1 or (aliased | unresolved).all():
            self.basis[:stop, own] = basis
            self.status[own] = np.where(aliased | ~unresolved, _ALIASED, _UNSURE)
            return
        half = (stop - start) // 2
        self._take(start, start, vectors[: start + half, :half], inner[:half, :half])
        self._take(start, start + half, vectors[:, half:], inner[half:, half:])

    def _verdict(self, own: slice, found: Mask, status: int) -> Mask:
        """`found`, overruled where an earlier round has settled the term."""
        settled = self._settled[own]
        found[: len(settled)] = settled == status
        return found

    def _in_terms(self, vectors: Floats) -> Floats:
        size = len(vectors)
        return vectors if self._old is None else self._old[:size, :size] @ vectors

    @staticmethod
    def _orthonormal(vectors: Floats, inner: Floats) -> Floats | None:
        try:
            return vectors @ np.linalg.inv(np.linalg.cholesky(inner).T)
        except np.linalg.LinAlgError:
            return None


def _squares(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", vectors, vectors))


def _purge(basis: Floats, aliased: Array) -> Mask:
    """Clear the aliased terms out of other columns, and tell which columns had any.

    That happens when a term looked independent while an earlier one was still in doubt.
    """
    tainted = np.zeros(len(basis), bool)
    for term in aliased[np.count_nonzero(basis[aliased], axis=1) > 1]:
        later = slice(term + 1, None)
        tainted[later] |= basis[term, later] != 0
        basis[:, later] -= np.outer(basis[:, term], basis[term, later] / basis[term, term])
        basis[term, later] = 0
    return tainted


def _measured(gram: Exact, rounded: Floats, basis: Floats, rough: Array) -> tuple[Floats, Floats]:
    """W, with the rough columns cut to 66 bits, and WᵀGW. float64 serves for the other columns."""
    unit = np.frexp(abs(basis[:, rough]).max(axis=0))[1] + 2 - BITS * _BASIS_PLACES
    whole = np.rint(np.ldexp(basis[:, rough], -unit))
    # A diagonal entry is its column's claim on the term, and must survive the cut.
    whole[rough, np.arange(len(rough))] += whole[rough, np.arange(len(rough))] == 0
    basis[:, rough] = np.ldexp(whole, unit)
    vectors = Exact.of(whole)
    images = gram.truncated(_GRAM_PLACES) @ vectors

    smooth = np.setdiff1d(np.arange(len(basis)), rough, assume_unique=True)
    others = basis[:, smooth]
    metric = np.empty_like(basis)
    metric[np.ix_(smooth, smooth)] = others.T @ (rounded @ others)
    metric[np.ix_(smooth, rough)] = cross = others.T @ images.floats(unit)
    metric[np.ix_(rough, smooth)] = cross.T
    inner = vectors.T @ images.truncated(_GRAM_PLACES - _BASIS_PLACES)
    metric[np.ix_(rough, rough)] = inner.floats(unit[:, None] + unit)
    return basis, metric
