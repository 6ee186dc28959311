"""The Gram matrix of the model's terms, laid out from the dense sums and the cells."""

from itertools import accumulate
from typing import Any

import numpy as np

from streamfit.accumulators.cells import key
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic.exact import Exact
from streamfit.design.terms import Design, Group


def expanded(design: Design, sums: Sums) -> Exact:
    """The sums over (1, terms after the intercept, instruments, targets)."""
    first_target = 1 + len(design.predictors)
    ends = [0, *range(first_target, first_target + len(design.targets))]
    ones, *targets = (Group(at, (), (), ()) for at in ends)
    groups = [ones, *design.all_groups, *targets]
    dense = design.dense_columns()
    if not design.factors:
        plain = np.array_equal(dense, np.arange(sums.gram.shape[0]))
        return sums.gram if plain else sums.gram[np.ix_(dense, dense)]

    cells = [design.cell_levels(group, sums.cells.levels) for group in groups]
    sizes = [len(next(iter(own.values()), [0])) for own in cells]
    spans = [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]
    tables = dict(sums.cells.tables)
    low = min(table.low for table in (sums.gram, *tables.values()))
    high = max(table.low + len(table.digits) for table in (sums.gram, *tables.values()))
    digits: Any = np.zeros((high - low, len(dense), len(dense)), np.int32)

    def places(table: Exact) -> slice:
        return slice(table.low - low, table.low - low + len(table.digits))

    own = np.flatnonzero(np.repeat([not group.factors for group in groups], sizes))
    inner = sums.gram[np.ix_(dense[own], dense[own])]
    digits[places(inner), *np.ix_(own, own)] = inner.digits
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
    return Exact(digits, low)
