"""Which term each row's levels select, once the levels are known."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, count

import numpy as np

from streamfit.arithmetic import Array, Floats
from streamfit.design.terms import Design, Group
from streamfit.sources.labels import Labels, positions

UNSEEN = -2


class Coder:
    """Terms are numbered from `first`, in the order of `groups`."""

    def __init__(self, design: Design, groups: Sequence[Group], first: int) -> None:
        sizes = [math.prod(map(len, design.coded_levels(group))) for group in groups]
        *starts, self.stop = accumulate([first, *sizes])
        self.starts = list(zip(groups, starts, strict=True))
        self._codes = [dict(zip(levels, count())) for levels in design.levels]
        self._lookups = {group: list(_lookups(design, group)) for group in groups if group.factors}

    def codes(self, labels: Sequence[Labels]) -> list[Array]:
        """Of each factor. -1 is missing, and `UNSEEN` a level that the design lacks."""
        return [own.coded(codes, UNSEEN) for own, codes in zip(labels, self._codes, strict=False)]

    def cells(self, codes: Sequence[Array]) -> list[tuple[Group, Array]]:
        """For each group with factors, each row's term; -1 for none."""
        return [(g, self._terms(g, start, codes)) for g, start in self.starts if g.factors]

    def fill(self, out: Floats, dense: Sequence[Array], labels: Sequence[Labels]) -> None:
        """Write the value of each term into its row of `out`. `dense` holds the predictors."""
        out[self.starts[0][1] : self.stop] = 0
        for group, start in self.starts:
            if not group.factors:
                out[start] = dense[group.dense - 1]
        for group, terms in self.cells(self.codes(labels)):
            rows = np.flatnonzero(terms >= 0)
            out[terms[rows], rows] = dense[group.dense - 1][rows] if group.dense else 1

    def _terms(self, group: Group, start: int, codes: Sequence[Array]) -> Array:
        index, absent = np.array(start), np.array(False)
        for factor, lookup in zip(group.factors, self._lookups[group], strict=True):
            own = lookup[codes[factor]]
            index, absent = index + own, absent | (own < 0)
        return np.where(absent, -1, index)


def _lookups(design: Design, group: Group) -> Iterator[Array]:
    """For each factor, what a level adds to the index of a row's term.

    The reference level has -1, and so have the codes for missing and unseen.
    """
    stride = 1
    for factor, coded in zip(group.factors, design.coded_levels(group), strict=True):
        lookup = np.full(len(design.levels[factor]) + 2, -1)
        lookup[positions(coded, design.levels[factor])] = stride * np.arange(len(coded))
        stride *= len(coded)
        yield lookup
