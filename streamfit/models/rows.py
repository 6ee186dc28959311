"""A model's later passes: the same rows again, as one dense matrix with a row for each column."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import chain
from operator import iadd
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamfit.accumulators.gram import block_rows
from streamfit.accumulators.indexing import Index
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, block
from streamfit.design.coding import Coder
from streamfit.design.terms import Design
from streamfit.execution.passes import Accumulator, Reduction
from streamfit.execution.runner import Runner
from streamfit.memory import Need
from streamfit.models import summing
from streamfit.sources.base import Batch, Source

T = TypeVar("T")
_STEP_VALUES = 1 << 15


class Rows:
    """Runs passes for one model, and counts them."""

    def __init__(self, source: Source, runner: Runner) -> None:
        self._source, self._runner = source, runner
        self.memory, self.passes = runner.options.memory, 1

    def reduce(self, reduction: Reduction[T]) -> T:
        self.passes += 1
        return self._runner.reduce(self._source, reduction)


def reduction(
    design: Design, start: Callable[[int], Accumulator[T]], kind: Any, identity: Any, width: int
) -> Reduction[T]:
    """A pass with `width` dense columns, whose sums round."""
    need = Need(f"A pass over {width:,} columns", 0, 40 * width * (width + block_rows(width)))
    return Reduction(start, summing.fitting_request(design), need, kind, identity, exact=False)


class Demeaning(NamedTuple):
    """What one absorbed effect contributes to every column."""

    index: Index  # type: ignore[assignment]
    used: Mask  # the levels that have rows other than singletons
    values: Floats  # (levels, columns after the ones)
    correction: Floats | None = None  # to the values, which is too small to be added to them

    def whole(self) -> Floats:
        return self.values if self.correction is None else self.values + self.correction


class Columns:
    """Makes (1, terms, instruments, targets) of a batch, less a shift and any absorbed effects.

    Unless the rows are known to be `complete`, they are screened for missing values.
    """

    def __init__(
        self,
        design: Design,
        shift: Floats | None,
        effects: Sequence[Demeaning] = (),
        *,
        drop: bool,
        complete: bool,
    ) -> None:
        self.design, self.shift, self.effects = design, shift, effects
        self._drop, self._screen, self._scratch = drop, not complete, Scratch()
        self._singletons = [at for at, effect in enumerate(effects) if not effect.used.all()]
        self.width = len(design.dense_columns())

    @property
    def identity(self) -> Any:
        return self.design, self._drop, self.shift, self.effects

    def blocks(self, batch: Batch) -> Iterator[tuple[Block, list[Array]]]:
        """Parts small enough for the cache, and each row's level of each effect."""
        rows = block(self.design, batch, drop=self._drop, screen=self._screen)
        pairs = zip(self.design.effects, self.effects, strict=False)
        levels = [own.index.find([rows.keys[at] for at in effect.keys]) for effect, own in pairs]
        if self._singletons:
            kept = np.flatnonzero(
                np.all([self.effects[at].used[levels[at]] for at in self._singletons], axis=0)
            )
            rows, levels = rows.at(kept), [own[kept] for own in levels]
        step = block_rows(self.width) if self.design.factors else max(rows.rows, 1)
        for start in range(0, max(rows.rows, 1), step):
            own = slice(start, start + step)
            part = rows.at(own) if step < rows.rows else rows
            yield (
                part._replace(tally=rows.tally if not start else type(rows.tally)()),
                [a[own] for a in levels],
            )

    def shifted(
        self, rows: Block, shift: Floats | None = None, out: Floats | None = None
    ) -> Floats:
        """Unless `out` is given, the matrix is valid until this thread asks for the next."""
        shift, design = self.shift if shift is None else shift, self.design
        out = self._scratch.matrix("columns", self.width, rows.rows) if out is None else out
        dense = [column for part in rows.parts for column in part]
        if design.factors:
            self._coder.fill(out, dense, rows.labels)
            out[self._coder.stop :] = dense[len(design.predictors) :]
            out -= 0 if shift is None else shift[:, None]
        else:
            for at, source in enumerate(self._sources, 1):
                np.subtract(dense[source], 0 if shift is None else shift[at], out[at], dtype=float)
        out[0] = 1
        return out

    def codes(self, rows: Block) -> list[Array]:
        return self._coder.codes(rows.labels) if rows.labels else []

    def offset(self, rows: Block) -> Floats | float:
        if not self.design.offset:
            return 0.0
        return np.asarray(
            [column for part in rows.parts for column in part][len(self.design.predictors) - 1],
            float,
        )

    def demean(self, matrix: Floats, levels: Sequence[Array]) -> Floats:
        """A level's values lie together, so a row costs one or two cache misses for each effect."""
        step = max(_STEP_VALUES // self.width, 1)
        for start in range(0, matrix.shape[1], step) if self.effects else ():
            own = slice(start, start + step)
            taken = (
                e.values.take(at[own], 0, mode="clip")
                for e, at in zip(self.effects, levels, strict=True)
            )
            if self.effects[0].correction is None:
                matrix[1:, own] -= reduce(iadd, taken).T
                continue
            pairs = zip(self.effects, levels, strict=True)
            for part in chain(
                taken, (e.correction[at[own]] for e, at in pairs if e.correction is not None)
            ):
                matrix[1:, own] -= part.T
        return matrix

    @cached_property
    def _coder(self) -> Coder:
        return Coder(self.design, self.design.all_groups, 1)

    @cached_property
    def _sources(self) -> list[int]:
        return [at - 1 for at in self.design.dense_columns()[1:].tolist()]
