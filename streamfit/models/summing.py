"""The first half of least squares: one pass from rows to sums."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from streamfit.accumulators.cells import CellAccumulator
from streamfit.accumulators.gram import GramAccumulator, Sums, block_rows
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import block
from streamfit.design.formula import parse
from streamfit.design.terms import Design
from streamfit.errors import DataError, counted, sized
from streamfit.execution.scan import Need, Scan, budget
from streamfit.options import ModelOptions, RunOptions
from streamfit.sources.base import Batch, Kind, Request, Schema, Source

_SPLIT_VALUES = 1 << 22
_SOLVE_BYTES = 150  # for each entry of the Gram matrix


class Summer:
    """Feeds one stream of batches to the accumulators."""

    def __init__(
        self, design: Design, options: ModelOptions, run: RunOptions, scratch: Scratch, seed: int
    ) -> None:
        self._block = partial(block, design, drop=options.missing == "drop")
        self._screen = False
        # Categories can explain any share of a column, which a block's own test cannot see.
        exact = options.precision == "exact" or bool(design.factors)
        sizes = len(design.predictors), len(design.targets)
        self._gram = GramAccumulator(*sizes, exact=exact, scratch=scratch, seed=seed)
        check = partial(check_levels, design, run)
        self._cells = CellAccumulator(design, scratch, check) if design.factors else None

    def add(self, batch: Batch) -> None:
        rows = self._block(batch, screen=self._screen)
        if self._cells is not None:
            self._cells.update(rows)
        if not self._gram.update(rows):
            rows = self._block(batch, screen=True)
            self._gram.update(rows)
        self._screen = rows.tally.dropped > 0

    def sums(self) -> Sums:
        sums = self._gram.sums()
        return sums if self._cells is None else replace(sums, cells=self._cells.cells())


def check_levels(design: Design, run: RunOptions, counts: Sequence[int]) -> None:
    """Refuse categories that would make the model too large to solve."""
    if counts and (size := _SOLVE_BYTES * design.term_count(counts) ** 2) > (
        memory := budget(run, size)
    ):
        most, factor = max(zip(counts, (factor.name for factor in design.factors), strict=True))
        raise DataError(
            f"{factor!r} has at least {most:,} levels, so the model would need over {sized(size)} "
            f"of memory, and --memory allows {sized(memory)}. If it is an identifier, leave it "
            "out; otherwise merge its rare levels, or raise --memory."
        )


def sum_split(
    design: Design,
    options: ModelOptions,
    run: RunOptions,
    scratch: Scratch,
    seed: int,
    number: int,
    batches: Iterable[Batch],
) -> Sums:
    summer = Summer(design, options, run, scratch, seed=(number << 24) + seed)
    for batch in batches:
        summer.add(batch)
        del batch  # so that the next one can reuse its memory, which is still in cache
    return summer.sums()


def request(design: Design, verbatim: tuple[str, ...] = ()) -> Request:
    """The design's columns, in portions such that a split outweighs the cost of settling it."""
    width = max(len(design.inputs), len(design.dense)) + 1
    later = {f"{name}[{at}]" for name, length in design.vectors for at in range(1, length)}
    whole = {f"{name}[0]": name for name, _ in design.vectors}
    return Request(
        numbers=tuple(whole.get(name, name) for name in design.inputs if name not in later),
        verbatim=verbatim,
        batch_rows=block_rows(width),
        split_rows=max(_SPLIT_VALUES // width, 32 * width),
        labels=design.label_inputs,
        lengths=design.vectors,
        observed=bool(design.targets),
        where=design.where,
    )


def fitting_request(design: Design, options: ModelOptions, schema: Schema) -> Request:
    closed = not options.x and (options.formula is None or "." in parse(options.formula).right)
    only = frozenset(column.name for column in schema.columns) if closed else None
    wanted = request(design)
    dates = frozenset(name for name in wanted.numbers if schema[name].kind is Kind.DATE)
    return wanted._replace(only=only, dates=dates)


def need(design: Design) -> Need:
    width = 1 + len(design.predictors) + len(design.targets)
    block_bytes = 8 * width * block_rows(width)
    what = f"The sums for {counted(design.intercept + len(design.groups), 'term')}"
    return Need(what, 40 * width**2, 70 * width**2 + 3 * block_bytes)


def sums(
    design: Design,
    options: ModelOptions,
    source: Source,
    wanted: Request,
    run: RunOptions,
    seed: int = 0,
) -> Sums:
    """One pass."""
    work = partial(sum_split, design, options, run, Scratch(), seed)
    return Scan(source, wanted, run, need(design)).reduce(work)
