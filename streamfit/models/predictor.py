"""A fitted model evaluated on one batch."""

import math
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.cells import positions
from streamfit.arithmetic import Array, Floats
from streamfit.design.block import check_weights, complete, cut
from streamfit.design.derivation import derived
from streamfit.design.syntax import leaf
from streamfit.design.terms import Design, Group, Numeric
from streamfit.errors import DataError, listed
from streamfit.execution.memory import Need
from streamfit.models.result import Result
from streamfit.models.summing import request
from streamfit.sources.base import Batch, Schema

BACKLOG = 32  # batches that a thread may be ahead of the writer
_VARIANCE_VALUES = 1 << 20


class Rows(NamedTuple):
    """A batch as the model sees it. A row that cannot be predicted has NaN in `fitted`."""

    x: Floats  # (predictors, rows)
    cells: list[tuple[Group, Array]]  # for each group with factors, each row's term; -1 for none
    fitted: Floats  # (targets, rows)
    observed: Floats
    weights: dict[str, Floats]


def reading(
    design: Design, schema: Schema, *, observed: bool, weighted: bool, aliased: Container[str] = ()
) -> Design:
    """What a model reads from new rows.

    With `observed`, that includes the targets, and with `weighted` the weights that the rows have.
    """
    # An aliased column adds nothing, so new data need not have it.
    spare = aliased if not (design.factors or design.vectors) else ()
    predictors = tuple(
        Numeric(
            name, leaf(0) if name in spare and tree[1:] == (name,) and name not in schema else tree
        )
        for name, tree in design.predictors
    )
    weights, frequency = (
        name if weighted and name is not None and name in schema else None
        for name in (design.weights, design.frequency)
    )
    targets = design.targets if observed else ()
    return replace(
        design,
        predictors=predictors,
        targets=targets,
        weights=weights,
        frequency=frequency,
        where=None,
    )


class Predictor:
    """Evaluates a model on the batches of one source."""

    def __init__(
        self,
        result: Result,
        schema: Schema,
        *,
        observed: bool,
        weighted: bool,
        unseen: str = "error",
    ) -> None:
        fitted, self._result, self._unseen = result.design, result, unseen
        sizes = [math.prod(map(len, fitted.coded_levels(group))) for group in fitted.groups]
        starts = dict(zip(fitted.groups, accumulate([int(fitted.intercept), *sizes]), strict=False))
        self._starts = {group: start for group, start in starts.items() if group.factors}
        self._level_codes = [dict(zip(levels, count())) for levels in fitted.levels]
        self._lookups = {group: list(_lookups(fitted, group)) for group in self._starts}
        # The term that each predictor is by itself. -1 picks a coefficient of 0.
        self._own = np.full(len(fitted.predictors), -1)
        for group in starts.keys() - self._starts.keys():
            self._own[group.dense - 1] = starts[group]
        self._coef = np.pad(np.nan_to_num([e.coef for e in result.equations]), [(0, 0), (0, 1)])

        aliased = {alias.term for alias in result.geometry.aliased}
        self.design = reading(fitted, schema, observed=observed, weighted=weighted, aliased=aliased)
        self.request = request(self.design)
        each = 8 * self.request.batch_rows * (3 * len(self.design.dense) + 8 * BACKLOG)
        self.need = Need("Predicting", 0, each)

    def evaluate(self, batch: Batch) -> Rows:
        design = self.design
        batch = derived(design, batch)
        parts, rest = cut(batch.numbers, len(design.predictors))
        x = np.concatenate(parts, dtype=np.float64) if parts else np.empty((0, batch.rows))
        codes = [self._codes(batch, factor) for factor in range(len(design.factors))]
        cells = [(group, self._terms(group, start, codes)) for group, start in self._starts.items()]
        fitted, slopes = self._combined(self._coef, x, cells), self._coef[:, self._own]
        if not (np.isfinite(fitted).all() and np.isfinite(rest).all() and slopes.all()):
            complete(design, batch, drop=True)  # refuses infinity
            known = ~np.isnan(x).any(axis=0)
            if (lost := known & ~np.isfinite(fitted).all(axis=0)).any():
                place = batch.place(int(lost.argmax()))
                raise DataError(
                    f"{place}: the prediction is beyond float64's range. Check the row."
                )
            fitted[:, ~known] = np.nan
        for own in codes:
            fitted[:, own < 0] = np.nan
        if self._dependency is not None:
            self._check_cells(self._dependency, batch, x, cells, fitted)
        weights = dict(zip(design.weight_columns, rest[len(design.targets) :], strict=True))
        check_weights(design, weights, batch)
        return Rows(x, cells, fitted, np.array(rest[: len(design.targets)]), weights)

    @np.errstate(all="ignore")
    def _combined(self, coef: Floats, x: Floats, cells: list[tuple[Group, Array]]) -> Floats:
        """Each row's terms times each row of `coef`."""
        total: Floats = coef[:, self._own] @ x + coef[:, [0 if self.design.intercept else -1]]
        for group, terms in cells:
            total += coef[:, terms] * (x[group.dense - 1] if group.dense else 1)
        return total

    @cached_property
    def _dependency(self) -> Floats | None:
        """A mix of the aliased categorical terms' dependencies, which is 0 on every fitted row."""
        index = dict(zip(self._result.design.terms, count()))
        mix = np.zeros((1, len(index) + 1))
        for number, (term, equals) in enumerate(
            self._result.geometry.aliased if self._starts else ()
        ):
            if index[term] not in self._own:
                terms, times = (
                    [index[term], *map(index.__getitem__, equals)],
                    [-1, *equals.values()],
                )
                mix[0, terms] += (2 + math.sin(number)) * np.array(times)
        return mix if mix.any() else None

    def _check_cells(
        self, mix: Floats, batch: Batch, x: Floats, cells: list[tuple[Group, Array]], fitted: Floats
    ) -> None:
        """A row that breaks a dependency is in a cell about which the fit knows nothing."""
        gap, size = self._combined(mix, x, cells), self._combined(abs(mix), abs(x), cells)
        unknown = (abs(gap[0]) > 1e-5 * size[0]) & ~np.isnan(fitted[0])
        if self._unseen == "error" and unknown.any():
            row = int(unknown.argmax())
            pairs = zip(self.design.factors, batch.labels, strict=True)
            cell = listed(
                f"{factor.name} = {own.levels[own.codes[row]]!r}" for factor, own in pairs
            )
            raise DataError(
                f"{batch.place(row)}: the fitted rows do not determine a prediction for {cell}. "
                "Simplify the model, or pass --unseen null to predict such rows as missing."
            )
        fitted[:, unknown] = np.nan

    def _codes(self, batch: Batch, factor: int) -> Array:
        labels = batch.labels[factor]
        codes = labels.coded(self._level_codes[factor], -2)
        if self._unseen == "error" and (codes == -2).any():
            row = int((codes == -2).argmax())
            level, name = labels.levels[labels.codes[row]], self.design.factors[factor].name
            raise DataError(
                f"{batch.place(row)}: {name} is {level!r}, a level that was not fitted. "
                "Correct it, or pass --unseen null to predict such rows as missing."
            )
        return codes

    def _terms(self, group: Group, start: int, codes: list[Array]) -> Array:
        index, absent = np.array(start), np.array(False)
        for factor, lookup in zip(group.factors, self._lookups[group], strict=True):
            own = lookup[codes[factor]]
            index, absent = index + own, absent | (own < 0)
        return np.where(absent, -1, index)

    @cached_property
    def _factor(self) -> Floats:
        """F with (XᵀWX)⁻¹ = F Fᵀ. It has zeros for aliased terms, and for term -1."""
        kept, factor, exponent, *_ = self._result.geometry
        full = np.zeros((len(kept) + 1, len(factor)))
        full[:-1][kept] = np.ldexp(factor, -exponent[:, None])
        return full

    def variance(self, rows: Rows) -> Floats:
        """xᵀ(XᵀWX)⁻¹x for each row."""
        total: Floats = rows.fitted[0] * 0
        factor = self._factor
        slopes, step = factor[self._own], max(_VARIANCE_VALUES // factor.shape[1], 1)
        for start in range(0, len(total), step):
            own = slice(start, start + step)
            rotated = rows.x[:, own].T @ slopes + factor[0 if self.design.intercept else -1]
            for group, terms in rows.cells:
                rotated += factor[terms[own]] * (
                    rows.x[group.dense - 1, own, None] if group.dense else 1
                )
            total[own] += np.einsum("ij,ij->i", rotated, rotated)
        return total


def _lookups(design: Design, group: Group) -> Iterator[Array]:
    """For each factor, what a level adds to the index of a row's term.

    The reference level has -1, and so have the codes for missing and unseen, -1 and -2.
    """
    stride = 1
    for factor, coded in zip(group.factors, design.coded_levels(group), strict=True):
        lookup = np.full(len(design.levels[factor]) + 2, -1)
        lookup[positions(coded, design.levels[factor])] = stride * np.arange(len(coded))
        stride *= len(coded)
        yield lookup
