"""The first half of least squares: one pass from rows to sums."""

from collections.abc import Iterable
from functools import partial

from streamfit.accumulators.gram import GramAccumulator, Sums, block_rows
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import block
from streamfit.design.terms import Design
from streamfit.errors import counted
from streamfit.execution.scan import Need, Scan
from streamfit.options import ModelOptions, RunOptions
from streamfit.sources.base import Batch, Request, Schema, Source

_SPLIT_VALUES = 1 << 22


class Summer:
    """Feeds one stream of batches to an accumulator."""

    def __init__(self, design: Design, options: ModelOptions, scratch: Scratch, seed: int) -> None:
        self._block = partial(block, design, drop=options.missing == "drop")
        self._screen = False
        self.accumulator = GramAccumulator(
            len(design.predictors),
            len(design.targets),
            exact=options.precision == "exact",
            scratch=scratch,
            seed=seed,
        )

    def add(self, batch: Batch) -> None:
        rows = self._block(batch, screen=self._screen)
        if not self.accumulator.update(rows):
            rows = self._block(batch, screen=True)
            self.accumulator.update(rows)
        self._screen = rows.tally.dropped > 0


def sum_split(
    design: Design,
    options: ModelOptions,
    scratch: Scratch,
    seed: int,
    number: int,
    batches: Iterable[Batch],
) -> Sums:
    summer = Summer(design, options, scratch, seed=(number << 24) + seed)
    for batch in batches:
        summer.add(batch)
        del batch  # so that the next one can reuse its memory, which is still in cache
    return summer.accumulator.sums()


def request(numbers: tuple[str, ...], verbatim: tuple[str, ...] = ()) -> Request:
    """Portions that suit this many columns: a split outweighs the cost of settling its sums."""
    width = len(numbers) + 1
    return Request(numbers, verbatim, block_rows(width), max(_SPLIT_VALUES // width, 32 * width))


def fitting_request(design: Design, options: ModelOptions, schema: Schema) -> Request:
    only = None if options.x else frozenset(column.name for column in schema.columns)
    return request(design.inputs)._replace(only=only)


def need(design: Design) -> Need:
    width = 1 + len(design.predictors) + len(design.targets)
    block_bytes = 8 * width * block_rows(width)
    what = f"The sums for {counted(len(design.terms), 'term')}"
    return Need(what, 60 * width**2, 120 * width**2 + 3 * block_bytes)


def sums(
    design: Design,
    options: ModelOptions,
    source: Source,
    wanted: Request,
    run: RunOptions,
    seed: int = 0,
) -> Sums:
    """One pass."""
    work = partial(sum_split, design, options, Scratch(), seed)
    return Scan(source, wanted, run, need(design)).reduce(work)
