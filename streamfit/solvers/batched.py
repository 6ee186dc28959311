"""The rank check and the solve for many small systems at once. The last axis is of systems.

This is Gauss-Jordan elimination in 32 digits, with the rule of `rank` at each pivot.
"""

from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Floats, Mask
from streamfit.arithmetic.double import Double

ROUNDING = 2.0**-100  # of an entry of the system, by the end


class Solutions(NamedTuple):
    kept: Mask  # (terms, systems)
    basis: Floats  # (terms, terms, systems), as `rank.Factor` has it
    coef: Double  # (terms, targets, systems); 0 for an aliased term
    rss: Double  # (targets, systems)
    doubtful: Mask  # (systems,): whether noise, and not the data, decided some term or fit


def solve(gram: Double, terms: int, tolerance: Floats, noise: Floats, rows: Floats) -> Solutions:
    """`gram` is over the terms and then the targets, and is used up.

    For each column, `tolerance` is τ‖x‖, and `noise` is the length that errors in the sums could
    give a residual.
    """
    count = gram.high.shape[-1]
    kept, basis = np.zeros((terms, count), bool), np.zeros((terms, terms, count))
    doubtful = np.zeros(count, bool)

    def vanishes(at: int, allowed: Floats) -> Mask:
        """Whether column `at` has no residual. Above its diagonal are its coefficients so far."""
        before = min(at, terms)
        times = abs(gram.high[:before, at]) * kept[:before]
        own, blur = (w[at] + (times * w[:before]).sum(axis=0) for w in (allowed, noise))
        full = kept.sum(axis=0) >= rows
        found = gram.high[at, at] <= (own + blur) ** 2
        doubtful[found & (blur > own) & ~full] = True
        return np.asarray(found | full)

    for at in range(terms):
        keep = kept[at] = ~vanishes(at, tolerance)
        pivot, later = gram[at, at], slice(at + 1, None)
        pivot = Double(np.where(keep, pivot.high, 1), pivot.low * keep)
        basis[:at, at], basis[at, at] = -gram.high[:at, at], 1
        basis[:, at] /= np.sqrt(pivot.high)
        row = (gram[at, later] / pivot[None]).times(keep)
        gram[:, later] += -gram[:, at, None] * row[None]
        gram[at, later] = row

    targets = np.arange(terms, len(gram.high))
    floor = np.full_like(tolerance, np.sqrt(ROUNDING))
    exact = np.array([vanishes(at, floor) for at in targets.tolist()])
    return Solutions(
        kept, basis, gram[:terms, terms:], gram[targets, targets].times(~exact), doubtful
    )
