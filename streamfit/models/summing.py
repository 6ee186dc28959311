"""The first half of least squares: one pass from rows to sums."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from streamfit.accumulators.cells import CellAccumulator
from streamfit.accumulators.folds import FoldSums, by_fold, check_count
from streamfit.accumulators.gram import GramAccumulator, Sums, block_rows
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, Tally, block
from streamfit.design.terms import Design
from streamfit.errors import DataError, counted, sized
from streamfit.execution.passes import Reduction
from streamfit.memory import Need, budget
from streamfit.options import ModelOptions
from streamfit.sources.base import UNRECORDED, Batch, Kind, Request, Schema

_SPLIT_VALUES = 1 << 22
_NARROW = 30  # columns
_SOLVE_BYTES = 150  # for each entry of the Gram matrix


class Summer:
    """Feeds one stream of batches to the accumulators."""

    def __init__(
        self,
        design: Design,
        options: ModelOptions,
        memory: int | None,
        scratch: Scratch,
        salt: int,
        seed: int,
        lane: tuple[int, int] = (0, 1),
    ) -> None:
        self._block = partial(block, design, drop=options.missing == "drop")
        self._screen = False
        # Categories can explain any share of a column, which a block's own test cannot see.
        exact = options.precision == "exact" or bool(design.factors)
        sizes = len(design.predictors), len(design.targets)
        self._gram = GramAccumulator(
            *sizes, exact=exact, scratch=scratch, seed=101 * seed + salt, lane=lane
        )
        check = partial(check_levels, design, memory)
        self._cells = CellAccumulator(design, scratch, check) if design.factors else None

    def add(self, batch: Batch) -> Block:
        """Gives the rows that it took."""
        if not self.take(rows := self._block(batch, screen=self._screen)):
            self.take(rows := self._block(batch, screen=True))
        self._screen = rows.tally.dropped > 0
        return rows

    def take(self, rows: Block) -> bool:
        """False if the rows were not screened, and need to be."""
        if self._cells is not None:
            self._cells.update(rows)
        return self._gram.update(rows)

    def total(self) -> Sums:
        sums = self._gram.sums()
        return sums if self._cells is None else replace(sums, cells=self._cells.cells())


class _FoldSummer:
    def __init__(
        self,
        design: Design,
        options: ModelOptions,
        memory: int | None,
        scratch: Scratch,
        salt: int,
        seed: int,
    ) -> None:
        self._design = design
        self._drop = options.missing == "drop"
        self._tally = Tally()
        self._new: Callable[[int], Summer] = lambda at: Summer(
            design, options, memory, scratch, salt + 1009 * at, seed, (at, design.folds or 5)
        )
        self._folds: dict[str, Summer] = {}

    def add(self, batch: Batch) -> None:
        rows = block(self._design, batch, drop=self._drop, screen=True)
        self._tally += rows.tally
        for name, own in by_fold(self._design, rows) if rows.rows else ():
            if name not in self._folds:
                check_count(len(self._folds) + 1)
                self._folds[name] = self._new(len(self._folds))
            self._folds[name].take(own)

    def total(self) -> FoldSums:
        return FoldSums(
            {name: self._folds[name].total() for name in sorted(self._folds)}, self._tally
        )


def first_pass(
    design: Design, options: ModelOptions, memory: int | None, salt: int = 0
) -> Reduction[Any]:
    """Passes whose sums will be added take different salts, so that their errors differ."""
    start = partial(
        _FoldSummer if design.folded else Summer, design, options, memory, Scratch(), salt
    )
    identity = ("sums", design, options.missing, options.precision, salt)
    kind = FoldSums if design.folded else Sums
    wanted, needed = fitting_request(design), need(design)
    if len(design.dense) <= _NARROW and not design.folded:
        # What is done once for each batch holds the GIL, and would be a sixth of this light pass.
        # Folds and the other passes keep the shorter batches, for the sake of their memory.
        wanted = wanted._replace(batch_rows=2 * wanted.batch_rows)
        needed = needed._replace(each_thread=2 * needed.each_thread)
    return Reduction(start, wanted, needed, kind, identity, exact=True)


def check_levels(design: Design, memory: int | None, counts: Sequence[int]) -> None:
    """Refuse categories that would make the model too large to solve."""
    if counts and (size := _SOLVE_BYTES * design.term_count(counts) ** 2) > (
        allowed := budget(memory, size)
    ):
        most, factor = max(zip(counts, (factor.name for factor in design.factors), strict=True))
        raise DataError(
            f"{factor!r} has at least {most:,} levels, so the model would need over {sized(size)} "
            f"of memory, and --memory allows {sized(allowed)}. If it is an identifier, leave it "
            "out, or merge its rare levels. In least squares, absorb it after a |, or pass "
            "--solver iterative."
        )


def request(design: Design) -> Request:
    """The design's columns, in portions such that a split outweighs the cost of settling it."""
    width = max(len(design.inputs), len(design.dense)) + 1
    return Request(
        numbers=design.number_columns,
        verbatim=(),
        batch_rows=block_rows(width),
        split_rows=max(_SPLIT_VALUES // width, 32 * width * (1 + design.folded)),
        labels=design.label_inputs,
        keys=design.key_inputs,
        lengths=design.vectors,
        observed=bool(design.targets),
        where=design.where,
    )


def fitting_request(design: Design) -> Request:
    """Every file must have the kinds of column that the first one had."""
    first, wanted = Schema("", design.columns), request(design)
    if any(column.type == UNRECORDED for column in design.columns):
        return wanted
    dates = frozenset(name for name in wanted.numbers if first[name].kind is Kind.DATE)
    return wanted._replace(only=frozenset(design.offered) or None, dates=dates)


def need(design: Design) -> Need:
    width = 1 + len(design.predictors) + len(design.targets)
    block_bytes = 8 * width * block_rows(width)
    what = f"The sums for {counted(design.intercept + len(design.groups), 'term')}"
    copies = design.folds or (5 if design.folded else 1)
    shared, each = 40 * width**2, 70 * width**2 + 3 * block_bytes
    return Need(
        what, copies * shared, copies * each, "in least squares or ridge pass --solver iterative"
    )
