"""The sums of one design, taken from those of a design that holds them all."""

from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from streamfit.accumulators.cells import Cells, Key, key, keys
from streamfit.accumulators.folds import FoldSums
from streamfit.accumulators.gram import Sums
from streamfit.accumulators.grouped import GroupSums
from streamfit.accumulators.indexing import united
from streamfit.accumulators.keyed import Keyed, Table
from streamfit.accumulators.keyed import summed as summed_by
from streamfit.accumulators.tiles import pairs, unpacking
from streamfit.arithmetic.exact import Exact
from streamfit.design.likeness import dense_meanings, factor_meaning
from streamfit.design.terms import Design
from streamfit.errors import DataError

S = TypeVar("S", bound=Sums | GroupSums | FoldSums)


def projected(sums: S, summed: Design, wanted: Design) -> S:
    if replace(wanted, levels=()) == summed:
        return sums
    names = ["1", *wanted.dense_names]
    dense = _places(dense_meanings(wanted), dense_meanings(summed), names)
    factors = _places(
        list(map(factor_meaning, wanted.factors)),
        list(map(factor_meaning, summed.factors)),
        [factor.name for factor in wanted.factors],
    )
    orders = {
        factor.name: sums.tally.orders[summed.factors[at].name]
        for factor, at in zip(wanted.factors, factors, strict=True)
        if summed.factors[at].name in sums.tally.orders
    }
    if isinstance(sums, GroupSums):
        found: Any = _of_groups(sums, summed, dense, factors)
    elif isinstance(sums, FoldSums):
        found = sums.each(lambda own: _of_whole(own, wanted, dense, factors))
    else:
        found = _of_whole(sums, wanted, dense, factors)
    return cast(S, replace(found, tally=replace(sums.tally, orders=orders)))


def _of_groups(sums: GroupSums, summed: Design, dense: list[int], factors: list[int]) -> GroupSums:
    """A group's sums are over all its dense columns in each cell of all its factors."""
    width, by = 1 + len(summed.predictors) + len(summed.targets), len(summed.by)
    packed = unpacking(width)[np.ix_(dense, dense)][pairs(len(dense))]
    columns = [*range(by), *(by + at for at in factors)]

    def taken(keyed: Keyed, columns: list[int], rows: Any) -> Keyed:
        if not keyed.parts:
            return keyed
        index, values = keyed.table()
        (places,), index = united([index.of(columns)])
        return replace(keyed, parts=(summed_by(index, places, values[rows]),))

    plain = tuple(Table(i, v[np.r_[dense, width + packed]]) for i, v in sums.plain.parts)
    counts = taken(sums.counts, columns, slice(None))
    digits = taken(sums.digits, [*columns, -1], packed)
    return replace(sums, counts=counts, plain=replace(sums.plain, parts=plain), digits=digits)


def _of_whole(sums: Sums, wanted: Design, dense: list[int], factors: list[int]) -> Sums:
    names = ["1", *wanted.dense_names]

    def table(name: Key) -> Exact:
        """From the smallest stored table that has its factors, summed over any others."""
        own = [factors[at] for at in name[0]]
        _, *pair = key((), dense[name[1]], dense[name[2]])
        fitting = [(k, t) for k, t in sums.cells.tables if [*k[1:]] == pair and {*own} <= {*k[0]}]
        if not fitting:
            parts = [
                *(wanted.factors[at].name for at in name[0]),
                *(names[i] for i in name[1:] if i),
            ]
            raise _lacking(":".join(dict.fromkeys(parts)))
        (stored, _, _), found = min(fitting, key=lambda item: len(item[0][0]))
        axes = [*own, *(factor for factor in stored if factor not in own)]
        found = Exact(found.digits.transpose(0, *(1 + stored.index(f) for f in axes)), found.low)
        while len(found.shape) > len(own):
            found = found.sum(axis=len(own))
        return found

    levels = tuple(sums.cells.levels[at] for at in factors)
    cells = Cells(levels, tuple((name, table(name)) for name in keys(wanted)))
    return Sums(
        sums.gram[np.ix_(dense, dense)], sums.noise[dense], sums.log_weights, sums.tally, cells
    )


def _places(wanted: list[Any], stored: list[Any], names: list[str]) -> list[int]:
    places = {item: at for at, item in enumerate(stored)}
    for item, name in zip(wanted, names, strict=False):
        if item not in places:
            raise _lacking(name)
    return list(map(places.__getitem__, wanted))


def _lacking(what: str) -> DataError:
    return DataError(
        f"The saved sums do not hold {what}. Choose among the model's own terms, or fit the data."
    )
