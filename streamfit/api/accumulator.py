"""The fit by hand: feed batches, add the parts, solve."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any

from streamfit.accumulators.expansion import expanded
from streamfit.accumulators.gram import Sums
from streamfit.api.model import Model
from streamfit.arithmetic import Floats, blas
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.resolution import named_columns
from streamfit.design.sections import sections
from streamfit.design.terms import Design
from streamfit.errors import DataError, UsageError
from streamfit.execution.runner import Runner
from streamfit.memory import affordable_threads
from streamfit.models import estimation, linear, origins, summing
from streamfit.models.result import Fitted, Ledger
from streamfit.options import ModelOptions, ReadOptions, RunOptions, check_names, parse
from streamfit.sources import open_source
from streamfit.sources.base import WHOLE
from streamfit.sources.memory import Frame


class Accumulator:
    """The sums XᵀX and Xᵀy of the rows seen so far. It takes the keywords of `fit`.

    Accumulators of the same model add up with `+` or `sum`, in any order, and can be sent
    between processes.
    """

    def __init__(self, formula: str | None = None, **options: Any) -> None:
        options["formula"] = formula
        check_names(options, ModelOptions, ReadOptions, RunOptions)
        self._options = parse(ModelOptions, options)
        self._run = parse(RunOptions, options)
        self._read = parse(ReadOptions, options)
        chosen = self._options
        absorbing = sections(chosen.formula or "").effects
        if (
            absorbing
            or chosen.by
            or chosen.cross_validated
            or estimation.needs_rows(Design((), (), True), chosen)
        ):
            raise UsageError(
                "An Accumulator holds one set of sums, which gives least squares with classical "
                "errors, or a penalty with a given alpha. Pass an iterator of the batches to `fit`."
            )
        self._named = named_columns(self._options)
        self._design: Design | None = None
        self._summer: summing.Summer | None = None  # holds the rows of short batches
        self._sums: Sums | None = None
        self._origins: tuple[origins.Origin, ...] = ()  # the files among the rows
        self._in_memory = False  # whether there are others
        self._updates = 0

    def update(self, data: Any) -> Accumulator:
        """Add the rows of anything that `fit` takes. After an error, none of them are in."""
        source = open_source(data, self._read, self._named)
        design = self._design
        if design is None:
            design = estimation.designed(self._options, source.schema)
            affordable_threads(summing.need(design), self._run)
            self._request = summing.fitting_request(design)
        self._updates += 1
        if isinstance(source, Frame) and source.rows <= self._request.batch_rows:
            self._summer = self._summer or summing.Summer(
                design, self._options, self._run.memory, Scratch(), self._updates, 0
            )
            self._design = design
            with blas.one_thread():
                for split in source.splits(self._request, WHOLE):
                    for batch in split():  # there is one at most
                        self._summer.add(batch)
        else:
            reduction = summing.first_pass(design, self._options, self._run.memory, self._updates)
            with Runner(self._run) as runner:
                self._include(sums := runner.reduce(source, reduction))
            self._design = design
            self._origins += origins.of_source(source, self._read, sums) if source.files else ()
        self._in_memory |= not source.files
        return self

    def __add__(self, other: Accumulator) -> Accumulator:
        if not isinstance(other, Accumulator):
            return NotImplemented
        designs = {design for design in (self._design, other._design) if design is not None}
        settings = {replace(part._options, x=(), y=(), formula=None) for part in (self, other)}
        if len(designs) > 1 or len(settings) > 1:
            raise UsageError(
                "These accumulators are for different models, so their sums do not add. "
                "Give both the same options, and the same predictors in the same order."
            )
        first, second = (self, other) if self._design else (other, self)
        total = copy(first)
        total._updates += second._updates
        total._origins += second._origins
        total._in_memory |= second._in_memory
        total._include(second._settled())
        return total

    def __radd__(self, other: int) -> Accumulator:
        return copy(self) if other == 0 else NotImplemented

    def solve(self) -> Model:
        """The model for the rows so far. More rows may follow."""
        design, sums = self._state()
        known = self._origins + (origins.of_rows(sums),) * self._in_memory
        ledger = Ledger(replace(design, levels=()), sums, known)
        result = estimation.finish(design, self._options, ledger, "the data", self._run.memory)
        return Model(Fitted(result, ledger))

    @property
    def n(self) -> int:
        sums = self._settled()
        return 0 if sums is None else sums.tally.n

    @property
    def terms(self) -> list[str]:
        """The names of the rows and columns of `xtx`."""
        return list(self._state()[0].terms)

    @property
    def xtx(self) -> Floats:
        """XᵀWX, rounded to float64. `solve` uses the unrounded sums."""
        design, sums = self._state()
        return linear.block_of(expanded(design, sums), linear.term_columns(design)).floats()

    @property
    def xty(self) -> Floats:
        """XᵀWy: a vector, or a column for each target if there are several."""
        design, sums = self._state()
        values = expanded(design, sums)[
            linear.term_columns(design), -len(design.targets) :
        ].floats()
        return values[:, 0] if len(design.targets) == 1 else values

    def __getstate__(self) -> dict[str, Any]:
        self._settled()
        return dict(self.__dict__)

    def __repr__(self) -> str:
        design = self._design
        formulas = [design.formula(t.name) for t in design.targets] if design else ["empty"]
        return f"<Accumulator {'; '.join(formulas)}, n={self.n:,}>"

    def _with_sums_of(self, parts: Iterable[Accumulator]) -> Accumulator:
        """Theirs may have weights or not, since a row without one has a weight of 1."""
        for part in sorted(parts, key=lambda part: bool(part._options.weights)):
            if part._design is not None:
                self._design = replace(part._design, intercept=not self._options.no_intercept)
                self._in_memory = True
                self._include(part._settled())
        return self

    def _include(self, sums: Sums | None) -> None:
        if sums is not None:
            self._sums = sums if self._sums is None else self._sums + sums

    def _settled(self) -> Sums | None:
        if self._summer is not None:
            with blas.one_thread():
                self._include(self._summer.total())
            self._summer = None
        return self._sums

    def _state(self) -> tuple[Design, Sums]:
        sums = self._settled()
        if self._design is None or sums is None or not sums.tally.n:
            raise DataError("The accumulator has no usable rows yet. Call update with some.")
        return self._design.with_levels(sums.cells.levels, sums.tally.orders), sums
