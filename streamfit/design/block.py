"""The rows of a batch that count, ready for an accumulator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, sub
from typing import Any, NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design import syntax
from streamfit.design.derivation import derived
from streamfit.design.families import FAMILIES
from streamfit.design.terms import Design
from streamfit.errors import DataError
from streamfit.sources.base import Batch, taken
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels


@dataclass(frozen=True)
class Tally:
    """What became of the rows."""

    n: int = 0  # observations used, counting frequencies
    dropped: int = 0  # rows with a missing value
    weightless: int = 0  # rows of weight or frequency 0
    missing: Mapping[str, int] = field(default_factory=dict)  # by column
    single: Mapping[str, int] = field(default_factory=dict)  # rows stored as float32, by column
    half: Mapping[str, int] = field(default_factory=dict)  # and as float16
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of ordered categoricals

    def __add__(self, other: Tally) -> Tally:
        fuller = {
            k: max(list(v), list(self.orders.get(k, v)), key=_fullness)
            for k, v in other.orders.items()
        }
        return self._combined(other, add, {**self.orders, **fuller})

    def __sub__(self, other: Tally) -> Tally:
        return self._combined(other, sub, self.orders)

    def _combined(self, other: Tally, sign: Any, orders: Mapping[str, Sequence[str]]) -> Tally:
        def counts(ours: Mapping[str, int], theirs: Mapping[str, int]) -> Mapping[str, int]:
            return dict(sign(Counter(ours), Counter(theirs))) if theirs else ours

        return Tally(
            sign(self.n, other.n),
            sign(self.dropped, other.dropped),
            sign(self.weightless, other.weightless),
            counts(self.missing, other.missing),
            counts(self.single, other.single),
            counts(self.half, other.half),
            orders,
        )

    def rounding(self, tree: syntax.Tree) -> float:
        """How far an expression's values may be from what they stand for, relative to their size.

        That is a few units in the last place of its coarsest column, because columns are often
        computed from others before they are stored.
        """
        names = set(syntax.columns(tree))
        return (
            2.0**-9
            if names & self.half.keys()
            else 2.0**-22
            if names & self.single.keys()
            else 1e-13
        )


def _fullness(order: list[str]) -> tuple[int, list[str]]:
    return len(order), order


class Block(NamedTuple):
    rows: int
    parts: list[Array]  # each (columns, rows); together the predictors, then the targets
    weights: Floats | None
    frequency: Floats | None
    labels: Sequence[Labels]  # of the factors
    tally: Tally
    keys: Sequence[Keys] = ()
    lost: Sequence[Keys] = ()  # with --by, the groups of the rows that were dropped

    def at(self, rows: slice | Array) -> Block:
        """Some of the rows. The tally stays that of all."""
        return self._replace(
            rows=len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows),
            parts=[
                part[:, rows] if isinstance(rows, slice) else taken(part, rows)
                for part in self.parts
            ],
            weights=None if self.weights is None else self.weights[rows],
            frequency=None if self.frequency is None else self.frequency[rows],
            labels=[own[rows] for own in self.labels],
            keys=[own[rows] for own in self.keys],
        )

    def weight(self) -> Floats | None:
        """Of each row, counting its frequency."""
        if self.weights is None or self.frequency is None:
            return self.frequency if self.weights is None else self.weights
        return self.weights * self.frequency


def block(design: Design, batch: Batch, *, drop: bool, screen: bool) -> Block:
    """The batch's usable rows. Without `drop`, a missing value is an error.

    Without `screen`, NaN and infinity may remain in the parts: the kernels find them for free,
    and the caller then asks again.
    """
    narrow, batch = _narrow(batch, design.inputs), derived(design, batch)
    parts, weights = cut(batch.numbers, len(design.predictors) + len(design.targets))
    screen = screen or not design.direct or not all(((w > 0) & (w < np.inf)).all() for w in weights)
    screen = screen or any(keys.missing is not None for keys in batch.keys)
    used, missing = complete(design, batch, drop=drop) if screen else (None, {})
    columns = dict(zip(design.weight_columns, weights, strict=True))
    check_weights(design, columns, batch)
    if (family := FAMILIES.get(design.family)) and (
        wrong := family.outside(y := parts[-1][-1])
    ).any():
        row = int(wrong.argmax())
        raise DataError(
            f"{batch.place(row)}: {design.targets[0].name!r} is {y[row]:g}, and "
            f"a {design.family} target must be {family.allowed}. Correct it, or change --family."
        )

    precision, frequency = (columns.get(name or "") for name in (design.weights, design.frequency))
    rows = Block(batch.rows, parts, precision, frequency, batch.labels, Tally(), batch.keys)
    dropped = 0
    if used is not None:
        dropped = batch.rows - int(np.count_nonzero(used))
        if dropped and design.by:
            absent = [batch.keys[at].missing for at in design.by]
            lost = ~np.any([used, *(own for own in absent if own is not None)], axis=0)
            rows = rows._replace(lost=[batch.keys[at][lost] for at in design.by])
        for weight in weights:
            used &= weight > 0
        rows = rows if used.all() else rows.at(np.flatnonzero(used))
    n = rows.rows if rows.frequency is None else int(rows.frequency.sum())
    factors = zip(design.factors, rows.labels, strict=True)
    orders = {factor.name: own.levels for factor, own in factors if own.ordered}
    tally = Tally(n, dropped, batch.rows - dropped - rows.rows, missing, *narrow, orders)
    return rows._replace(tally=tally)


def cut(parts: Sequence[Array], count: int) -> tuple[list[Array], list[Floats]]:
    """The parts that hold the first `count` columns, and each later column as float64."""
    if sum(map(len, parts)) == count:
        return list(parts), []
    first: list[Array] = []
    rest: list[Floats] = []
    for part in parts:
        if count >= len(part):
            first.append(part)
        else:
            first += [part[:count]] if count else []
            rest += list(part[count:].astype(np.float64, copy=False))
        count = max(count - len(part), 0)
    return first, rest


def complete(design: Design, batch: Batch, *, drop: bool) -> tuple[Mask, dict[str, int]]:
    """Which rows have every value, and how many values each column lacks. Infinity is an error."""
    missing: dict[str, int] = {}
    used, start = np.ones(batch.rows, bool), 0
    for part in batch.numbers:
        own = design.dense_names[start : start + len(part)]
        start = start + len(part)
        if part.dtype.kind != "f" or (finite := np.isfinite(part)).all():
            continue
        wrong = np.isinf(part) if drop else ~finite
        if wrong.any():
            row = int(wrong.any(axis=0).argmax())
            column = int(wrong[:, row].argmax())
            found = f"{batch.place(row)}: column {own[column]!r}"
            if np.isnan(part[column, row]):
                raise _no_value(found)
            raise DataError(f"{found} is infinite. Correct it, or make it missing to drop the row.")
        used &= finite.all(axis=0)
        lacking = (batch.rows - np.count_nonzero(column) for column in finite)
        missing |= {name: int(count) for name, count in zip(own, lacking, strict=True) if count}
    gaps = [*(labels.codes < 0 for labels in batch.labels), *(keys.missing for keys in batch.keys)]
    for factor, absent in zip(design.factors + design.keys, gaps, strict=True):
        if absent is not None and absent.any():
            if not drop:
                raise _no_value(f"{batch.place(int(absent.argmax()))}: column {factor.name!r}")
            used &= ~absent
            missing[factor.name] = int(np.count_nonzero(absent))
    return used, missing


def _no_value(found: str) -> DataError:
    return DataError(f"{found} has no value. Fill it in, or pass --missing drop.")


def check_weights(design: Design, columns: Mapping[str, Floats], batch: Batch) -> None:
    for name, values in columns.items():
        wrong, rule = values < 0, "A weight must be 0 or more"
        if name == design.frequency:
            wrong |= (np.floor(values) < values) | (values > 2.0**53)
            rule = "A frequency must be a whole number from 0 to 2^53; see --weights for others"
        if wrong.any():
            row = int(wrong.argmax())
            raise DataError(f"{batch.place(row)}: column {name!r} holds {values[row]:g}. {rule}.")


def _narrow(batch: Batch, names: Sequence[str]) -> tuple[dict[str, int], dict[str, int]]:
    """The rows of each float32 column, and of each float16 column."""
    found: dict[str, dict[str, int]] = {"f": {}, "e": {}}
    start = 0
    for part in batch.numbers:
        if part.dtype.char in found and part.size:
            found[part.dtype.char] |= dict.fromkeys(names[start : start + len(part)], batch.rows)
        start += len(part)
    return found["f"], found["e"]
