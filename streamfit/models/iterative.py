"""Least squares or ridge by conjugate gradients, where XᵀX is too large to hold.

One pass finds the levels and the means, and one the diagonal and Xᵀy. Each later pass is one
product XᵀW·X·v. Columns are centred and scaled implicitly, which is also the preconditioner.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamfit.accumulators.indexing import Index
from streamfit.accumulators.keyed import Held, Indexer, Keyed, summed
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block, Tally, block
from streamfit.design.coding import Coder
from streamfit.design.terms import Design, Factor
from streamfit.errors import DataError, sized
from streamfit.execution.passes import Reduction
from streamfit.memory import Need, budget
from streamfit.models import summing
from streamfit.models.result import Equation, Result, without_errors
from streamfit.models.rows import Rows
from streamfit.options import ModelOptions
from streamfit.sources.base import Batch, Schema
from streamfit.sources.keys import Keys
from streamfit.sources.labels import positions

ACCURACY = 1e-8
_BATCH_VALUES, _SPLIT_VALUES = 1 << 24, 1 << 23
_TERM_BYTES = 1000  # most of them for its name and its line of output
_CONSTANT = 1e-12  # of a column's norm
_FAR = 100  # standard deviations from 0, past which implicit centring would cost digits
_NOTE = "The iterative solver gives no standard errors, and does not check the rank."
First = tuple[Tally, Floats, tuple[Keyed, ...]]


class _Reading:
    """Batches as a dense matrix and the factors' keys. A factor may have very many levels, so
    where it is a plain column it is read as `Keys`."""

    def __init__(self, design: Design, options: ModelOptions, *, complete: bool) -> None:
        schema = Schema("", design.columns)

        def plain(factor: Factor) -> bool:
            return factor.tree[0] == "labels" and "ordered=1" not in schema[factor.tree[1]].type

        keys = tuple(f._replace(tree=("keys", f.tree[1])) for f in design.factors if plain(f))
        others = tuple(f for f in design.factors if not plain(f))
        self._plain = list(map(plain, design.factors))
        self.design = replace(design, groups=(), factors=others, keys=keys, levels=())
        self._drop = options.missing == "drop"
        self._screen = not complete
        self._scratch = Scratch()

    def __call__(self, batch: Batch) -> tuple[Block, Floats, list[Keys]]:
        rows = block(self.design, batch, drop=self._drop, screen=self._screen)
        dense = rows.parts[0]
        if len(rows.parts) > 1 or dense.dtype != float:
            out = self._scratch.matrix("dense", sum(map(len, rows.parts)), rows.rows)
            dense = np.concatenate(rows.parts, out=out)
        keys, labels = iter(rows.keys), map(Keys.of, rows.labels)
        return rows, dense, [next(keys if plain else labels) for plain in self._plain]

    def reduction(self, start: Any, kind: Any, identity: Any, terms: int) -> Reduction[Any]:
        width, usual = len(self.design.dense), summing.fitting_request(self.design)
        rows = min(max(_BATCH_VALUES // width // 512, 1) * 512, 1 << 15)
        request = usual._replace(batch_rows=rows, split_rows=max(_SPLIT_VALUES // width, rows))
        need = Need(f"A pass over {width:,} columns", 0, 16 * width * rows + 64 * terms)
        return Reduction(
            start, request, need, kind, (identity, self.design, self._drop), exact=False
        )


class _Surveyor:
    def __init__(
        self,
        reading: _Reading,
        names: Sequence[str],
        memory: int | None,
        scratch: Scratch,
        seed: int,
    ) -> None:
        self._reading = reading
        self._held = Held(self._flush, scratch)
        self._tally = Tally()
        self._levels = [Keyed(repr(name), memory) for name in names]
        self._sums = np.zeros(1 + len(reading.design.predictors) + 1)

    def add(self, batch: Batch) -> None:
        rows, dense, keys = self._reading(batch)
        weight = np.ones(rows.rows) if (own := rows.weight()) is None else own
        self._tally += rows.tally
        self._sums += np.append(weight.sum(), dense @ weight)
        if keys and rows.rows:
            self._held.room(0, keys)

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        self._levels = [
            own.plus(summed(*indexer([at]), values)) for at, own in enumerate(self._levels)
        ]

    def total(self) -> First:
        self._held.close()
        return self._tally, self._sums, tuple(self._levels)


def first_pass(design: Design, options: ModelOptions, memory: int | None) -> Reduction[First]:
    reading = _Reading(design, options, complete=False)
    names = [f.name for f in design.factors]
    return reading.reduction(
        partial(_Surveyor, reading, names, memory, Scratch()), First, "survey", 0
    )


class _Layout(NamedTuple):
    """Where the terms after the intercept are. One more, at the end, takes the rows of no term."""

    coder: Coder
    levels: list[tuple[Index, Array]]  # for each factor, its keys and the level that each is
    plain: Array  # for each dense column, the term that it is by itself; else -1
    shift: Floats  # of the dense columns, and last the target
    shifted: bool = False  # whether the products take it off the columns, at the cost of a copy


class _Multiplier:
    """Xᵀ·W·u and Σ w·u, where u = X·v + constant + times·y; and Σ w·u².

    Without a v, u is the shifted target, and the columns' own sums and squares are added.
    """

    def __init__(
        self,
        reading: _Reading,
        layout: _Layout,
        v: Floats | None,
        constant: float,
        times: float,
        seed: int,
    ) -> None:
        self._reading, self._layout, self._v = reading, layout, v
        self._constant, self._times = constant, times
        self._products = np.zeros((3 if v is None else 1, layout.coder.stop + 1))
        self._squares = np.zeros(2)

    def add(self, batch: Batch) -> None:
        rows, dense, keys = self._reading(batch)
        coder, levels, plain, shift, shifted = self._layout
        cells = coder.cells(
            [own[index.find([k])] for (index, own), k in zip(levels, keys, strict=True)]
        )
        factors = [
            (terms, dense[group.dense - 1] if group.dense else 1.0) for group, terms in cells
        ]
        u, x = self._times * (dense[-1] - shift[-1]) + self._constant, dense[:-1]
        x = x - shift[:-1, None] if shifted else x
        if self._v is not None:
            u += self._v[plain] @ x + sum(self._v.take(terms) * values for terms, values in factors)
        weight = np.ones(rows.rows) if (own := rows.weight()) is None else own
        weighted = u * weight
        self._squares += weighted.sum(), weighted @ u
        self._products[0, plain] += x @ weighted
        for terms, values in factors:
            np.add.at(self._products[0], terms, weighted * values)
        if self._v is None:
            for start in range(0, len(x), step := max((1 << 18) // max(rows.rows, 1), 1)):
                centred = x[start : start + step] - shift[:-1][start : start + step, None]
                self._products[1:, plain[start : start + step]] += (
                    centred @ weight,
                    centred**2 @ weight,
                )
            for terms, values in factors:
                np.add.at(self._products[1], terms, weight * values)
                np.add.at(self._products[2], terms, weight * values**2)

    def total(self) -> tuple[Floats, Floats]:
        return self._products[:, :-1], self._squares


def _layout(design: Design, first: First, memory: int | None) -> tuple[Design, _Layout]:
    tally, sums, keyed = first
    indexes = [own.table().index for own in keyed]
    texts = [index.columns()[0].as_text().column(False).to_pylist() for index in indexes]
    if (size := _TERM_BYTES * (terms := design.term_count(list(map(len, texts))))) > (
        allowed := budget(memory, size)
    ):
        raise DataError(
            f"The model has {terms:,} terms, which need {sized(size)} of memory, and --memory "
            f"allows {sized(allowed)}. Leave out an interaction, or raise --memory."
        )
    design = design.with_levels(texts, tally.orders)
    coder = Coder(design, design.groups, 0)
    plain = np.full(len(design.predictors), -1)
    for group, start in coder.starts:
        if not group.factors:
            plain[group.dense - 1] = start
    levels = list(zip(indexes, map(positions, texts, design.levels), strict=True))
    return design, _Layout(coder, levels, plain, sums[1:] / sums[0])


@np.errstate(all="ignore")
def result_of(design: Design, options: ModelOptions, first: First, rows: Rows) -> Result:
    tally, weight = first[0], first[1][0]
    reading = _Reading(design, options, complete=not tally.dropped)
    design, layout = _layout(design, first, rows.memory)
    size, centred = layout.coder.stop, design.intercept

    def multiply(v: Floats | None, constant: float, times: float) -> tuple[Floats, Floats]:
        if rows.passes >= options.max_passes:
            raise DataError(
                f"The solver did not converge in {options.max_passes} passes, so the terms "
                "are nearly collinear. Add --penalty ridge --alpha NUMBER, or raise --max-passes."
            )
        padded = None if v is None else np.append(v, 0)
        start = partial(_Multiplier, reading, layout, padded, constant, times)
        identity = "product", design.groups, design.factors, padded, constant, times
        found: tuple[Floats, Floats] = rows.reduce(
            reading.reduction(start, tuple[Floats, Floats], identity, size)
        )
        if not np.isfinite(found[1]).all():
            raise DataError("A column is too large for the iterative solver. Rescale it.")
        return found

    target = 0.0 if centred else float(layout.shift[-1])  # what the shifted target lacks
    (cross, sums, squares), (first_moment, second) = multiply(None, target, 1)
    shift = np.zeros(size + 1)
    shift[layout.plain] = layout.shift[:-1]
    means = shift[:-1] + sums / weight
    scatter = np.maximum(squares - sums**2 / weight, 0)
    raw = scatter + weight * means**2
    varied = scatter > np.maximum(_CONSTANT**2 * raw, 1e-14 * squares)
    scales = np.where(varied & options.standardize, scatter / weight, 1)
    ridge = scales * (options.alpha if isinstance(options.alpha, float) else 0)
    diagonal, means = (scatter * varied if centred else raw), means * centred
    right, whole = cross - means * first_moment, second + weight * layout.shift[-1] ** 2
    intercept = layout.shift[-1] + first_moment / weight, means
    if centred and (varied & (raw > _FAR**2 * scatter)).any():
        layout, means = layout._replace(shifted=True), sums / weight
    unit = np.where(diagonal > 0, (diagonal + ridge) ** -0.5, 0)

    def gradient(scaled: Floats, times: float) -> tuple[Floats, float]:
        """Of half the objective; or, without the target, the product with its Hessian."""
        v = scaled * unit
        (product,), (total, rss) = multiply(v, times * target - float(means @ v), times)
        return unit * (product - means * total + ridge * v), float(rss)

    scaled, rss = _solve(gradient, unit * right, second, max(1e-4 * second**0.5, 1e-6 * whole**0.5))
    coef = scaled * unit + 0.0
    notes = [_NOTE]
    if not options.alpha and (unit == 0).any():
        notes.append(f"{int((unit == 0).sum()):,} of the terms never vary, and were given 0.")
    coef = np.append([intercept[0] - intercept[1] @ coef] * centred, coef)
    total = second - first_moment**2 / weight * design.centred
    details = {"alpha": options.alpha, "l1_ratio": 0.0} if isinstance(options.alpha, float) else {}
    equation = Equation.without_errors(design.targets[0].name, coef, 1 - rss / total)
    equation = equation._replace(details=details | {"rmse": float(np.sqrt(rss / weight))})
    return without_errors(options, design, tally, [equation], notes)


def _solve(gradient: Any, right: Floats, rss: float, floor: float) -> tuple[Floats, float]:
    """The scaled estimates, and their residual sum of squares.

    A small residual proves little, so each round ends with a bound on the error: the true
    residual over the least curvature that any direction has shown. Estimates that are
    smaller than `floor` need only be right relative to that.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    least, solution, residual = 1.0, np.zeros_like(right), right

    def product(direction: Floats) -> Floats:
        nonlocal least
        image: Floats = gradient(direction, 0)[0]
        least = min(least, float(direction @ image / (direction @ direction)))
        return image

    operator = LinearOperator((len(right),) * 2, product, dtype=float)
    rtol = ACCURACY / 1000
    while (error := np.linalg.norm(residual) / max(least, 1e-300)) > 0:
        if error < (allowed := ACCURACY / 10 * max(float(np.linalg.norm(solution)), floor)):
            break
        rtol = min(allowed / error / 10, 1e-2) if solution.any() else rtol
        solution = solution + cg(operator, residual, rtol=max(rtol, 1e-13), maxiter=1 << 30)[0]
        slope, rss = gradient(solution, -1)
        residual, before = -slope, residual
        stalled = np.linalg.norm(residual) > np.linalg.norm(before) / 2
        if stalled and np.linalg.norm(residual) >= allowed * least:
            raise DataError(
                "The solver did not converge, because rounding stopped it: the terms are nearly "
                "collinear. Add --penalty ridge --alpha NUMBER, or use the normal solver."
            )
    return solution, rss
