"""The sums of one design, taken from those of a design that holds them all."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamfit.accumulators.cells import Cells, Key, key, keys
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic.exact import Exact
from streamfit.design.likeness import dense_meanings, factor_meaning
from streamfit.design.terms import Design
from streamfit.errors import DataError


def projected(sums: Sums, summed: Design, wanted: Design) -> Sums:
    if replace(wanted, levels=()) == summed:
        return sums
    names = ["1", *wanted.dense_names]
    dense = _places(dense_meanings(wanted), dense_meanings(summed), names)
    factors = _places(
        list(map(factor_meaning, wanted.factors)),
        list(map(factor_meaning, summed.factors)),
        [factor.name for factor in wanted.factors],
    )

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
            raise _lacking(" by ".join(parts))
        (stored, _, _), found = min(fitting, key=lambda item: len(item[0][0]))
        axes = [*own, *(factor for factor in stored if factor not in own)]
        found = Exact(found.digits.transpose(0, *(1 + stored.index(f) for f in axes)), found.low)
        while len(found.shape) > len(own):
            found = found.sum(axis=len(own))
        return found

    levels = tuple(sums.cells.levels[at] for at in factors)
    cells = Cells(levels, tuple((name, table(name)) for name in keys(wanted)))
    orders = {
        factor.name: sums.tally.orders[summed.factors[at].name]
        for factor, at in zip(wanted.factors, factors, strict=True)
        if summed.factors[at].name in sums.tally.orders
    }
    tally = replace(sums.tally, orders=orders)
    return Sums(sums.gram[np.ix_(dense, dense)], sums.noise[dense], sums.log_weights, tally, cells)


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
