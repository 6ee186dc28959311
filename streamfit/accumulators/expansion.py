"""The Gram matrix of the model's terms, laid out from the dense sums and the cells."""

from itertools import accumulate
from typing import Any

import numpy as np

from streamfit.accumulators.cells import key, positions
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array
from streamfit.arithmetic.exact import Exact
from streamfit.design.terms import Design, Group


def expanded(design: Design, sums: Sums) -> tuple[Exact, Array]:
    """The sums over (1, terms after the intercept, targets), and each one's dense column."""
    first_target = 1 + len(design.predictors)
    ends = [0, *range(first_target, first_target + len(design.targets))]
    ones, *targets = (Group(at, (), (), ()) for at in ends)
    groups = [ones, *design.groups, *targets]
    if not design.factors:
        return sums.gram, np.arange(len(groups))

    cells = [_cells(design, sums, group) for group in groups]
    sizes = [len(next(iter(own.values()), [0])) for own in cells]
    spans = [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
    dense = np.repeat([group.dense for group in groups], sizes)
    tables = dict(sums.cells.tables)
    low = min(table.low for table in (sums.gram, *tables.values()))
    high = max(table.low + len(table.digits) for table in (sums.gram, *tables.values()))
    digits: Any = np.zeros((high - low, len(dense), len(dense)), np.int32)

    def places(table: Exact) -> slice:
        return slice(table.low - low, table.low - low + len(table.digits))

    plain = np.flatnonzero(np.repeat([not group.factors for group in groups], sizes))
    inner = sums.gram[np.ix_(dense[plain], dense[plain])]
    digits[places(inner), *np.ix_(plain, plain)] = inner.digits
    for a, ours, rows in zip(groups, cells, spans, strict=True):
        for b, theirs, columns in zip(groups, cells, spans, strict=True) if a.factors else ():
            if rows.start == rows.stop or columns.start == columns.stop:
                continue  # a factor with one level has no terms
            name = key(a.factors + b.factors, a.dense, b.dense)
            index = (ours[f][:, None] if f in ours else theirs[f][None, :] for f in name[0])
            picked = tables[name][tuple(index)]
            values = picked.digits
            for shared in ours.keys() & theirs.keys():  # no row is in two levels of one factor
                values = values * (ours[shared][:, None] == theirs[shared])
            digits[places(picked), rows, columns] = values
            digits[places(picked), columns, rows] = values.swapaxes(1, 2)
    return Exact(digits, low), dense


def _cells(design: Design, sums: Sums, group: Group) -> dict[int, Array]:
    """For each of the group's factors, the level of each term, as an index into the tables."""
    coded = zip(group.factors, design.coded_levels(group), strict=True)
    axes = [positions(levels, sums.cells.levels[factor]) for factor, levels in coded]
    grids = np.meshgrid(*axes, indexing="ij")
    return {factor: grid.ravel("F") for factor, grid in zip(group.factors, grids, strict=True)}
