"""The sums of each fold of a cross-validation."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from streamfit.accumulators.gram import Sums
from streamfit.accumulators.indexing import coded
from streamfit.arithmetic import Array
from streamfit.design.block import Block, Tally
from streamfit.design.terms import Design
from streamfit.errors import DataError
from streamfit.options import MOST_FOLDS

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class FoldSums:
    folds: Mapping[str, Sums]  # each without a tally of its own but for its rows
    tally: Tally

    def __add__(self, other: FoldSums) -> FoldSums:
        shared = {
            name: self.folds[name] + other.folds[name] for name in self.folds.keys() & other.folds
        }
        folds = dict(sorted({**self.folds, **other.folds, **shared}.items()))
        check_count(len(folds))
        return FoldSums(folds, self.tally + other.tally)

    def __sub__(self, other: FoldSums) -> FoldSums:
        left = {
            name: own - other.folds[name] if name in other.folds else own
            for name, own in self.folds.items()
        }
        return FoldSums(
            {name: own for name, own in left.items() if own.tally.n}, self.tally - other.tally
        )

    def each(self, change: Callable[[Sums], Sums]) -> FoldSums:
        return FoldSums({name: change(own) for name, own in self.folds.items()}, self.tally)

    def whole(self) -> Sums:
        total = reduce(add, self.folds.values())
        return Sums(total.gram, total.noise, total.log_weights, self.tally, total.cells)


def check_count(count: int) -> None:
    if count > MOST_FOLDS:
        raise DataError(
            f"--fold-column has over {MOST_FOLDS} values. Give each row its fold's number."
        )


def by_fold(design: Design, rows: Block) -> Iterator[tuple[str, Block]]:
    """Each fold's name and rows."""
    if design.fold_key is None:
        folds = _hashed(rows) % np.uint64(design.folds)
        names = list(range(design.folds))
    else:
        folds, distinct = coded([rows.keys[design.fold_key]])
        check_count(len(distinct))
        names = distinct.column(False).to_pylist()
    for number, name in enumerate(names):
        if (own := np.flatnonzero(folds == number)).size:
            part = rows._replace(keys=()).at(own)
            n = part.rows if part.frequency is None else int(part.frequency.sum())
            yield str(name), part._replace(tally=Tally(n))


def _hashed(rows: Block) -> Array:
    """From a row's values alone, so that neither its place nor its file matters."""
    state, spare = np.zeros((2, rows.rows), np.uint64)

    def mix(bits: Array) -> None:
        np.multiply(np.bitwise_xor(state, bits, out=state), _MIXER, out=state)
        np.bitwise_xor(state, np.right_shift(state, np.uint64(32), out=spare), out=state)

    for part in rows.parts:
        for column in part:
            mix(np.add(column, 0.0, out=spare.view(float), dtype=float).view(np.uint64))  # -0 is 0
    for labels in rows.labels:
        digests = [zlib.crc32(level.encode(errors="replace")) for level in labels.levels]
        mix(np.array(digests, np.uint64).take(labels.codes))
    mix(np.zeros(1, np.uint64))
    return state
