"""A model for each group: one pass, and then all the groups solved together."""

from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from streamfit.accumulators import tiles
from streamfit.accumulators.grouped import GroupAccumulator, GroupSums, shifted_width
from streamfit.accumulators.indexing import Index, united
from streamfit.accumulators.keyed import Keyed, Table
from streamfit.arithmetic import Array, Floats, Mask
from streamfit.arithmetic.double import Double
from streamfit.arithmetic.exact import BITS, Exact
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import block
from streamfit.design.coding import Coder
from streamfit.design.terms import Design
from streamfit.errors import DataError, sized
from streamfit.execution.passes import Reduction
from streamfit.inference.goodness import statistics
from streamfit.inference.rounding import correct_digits
from streamfit.memory import budget
from streamfit.models import linear
from streamfit.models.result import Groups
from streamfit.models.rows import reduction
from streamfit.options import ModelOptions
from streamfit.solvers import batched
from streamfit.sources.base import Batch
from streamfit.sources.labels import Labels

_STEP_VALUES = 1 << 15  # entries of the Gram matrices that are solved at a time
_MARGIN = 100  # by which a squared residual must exceed the noise, for its term to be kept
_DOUBTFUL_DIGITS = 5
_RESULT_BYTES = 24  # for each entry of each group's Gram matrix


class _Summer:
    def __init__(
        self,
        design: Design,
        options: ModelOptions,
        only: Index | None,
        memory: int | None,
        scratch: Scratch,
        seed: int,
    ) -> None:
        self._design, self._drop, self._only = design, options.missing == "drop", only
        self._sums = GroupAccumulator(design, memory, scratch, exact=options.precision == "exact")

    def add(self, batch: Batch) -> None:
        rows = block(self._design, batch, drop=self._drop, screen=True)
        if self._only is not None:
            places = self._only.find([rows.keys[at] for at in self._design.by])
            rows = rows.at(np.flatnonzero(places >= 0))
        self._sums.update(rows)

    def total(self) -> GroupSums:
        return self._sums.sums()


def first_pass(
    design: Design, options: ModelOptions, memory: int | None, only: Index | None = None
) -> Reduction[GroupSums]:
    start = partial(_Summer, design, options, only, memory, Scratch())
    identity = "groups", design, options.missing, options.precision, only
    return reduction(design, start, GroupSums, identity, len(design.dense) + 1)


def replaced(sums: GroupSums, groups: Index, exact: GroupSums) -> GroupSums:
    """With the sums of these groups taken from `exact`."""

    def without(keyed: Any) -> Any:
        own = range(len(groups.levels))
        parts = (t.at(np.flatnonzero(groups.find(t.index.columns(own)) < 0)) for t in keyed.parts)
        return replace(keyed, parts=tuple(part for part in parts if len(part.index)))

    return replace(sums, plain=without(sums.plain), digits=without(sums.digits) + exact.digits)


def solve(design: Design, sums: GroupSums, memory: int | None) -> tuple[Design, Groups, Mask]:
    """The design with its levels, the results, and the groups that exact sums would improve."""
    counts, by = sums.counts.table(), range(len(design.by))
    counts = counts.at(np.flatnonzero(counts.values[0]))
    lost = [table.at(np.flatnonzero(table.values[0])) for table in sums.lost.aligned().parts]
    index = united([table.index.of(by) for table in (counts, *lost)])[1]
    index = index[index.order([design.keys[at].by_value for at in design.by])]
    owners, size = index.find(counts.index.columns(by)), len(index)
    n, high, low = (np.bincount(owners, row, size) for row in counts.values)
    dropped = np.zeros(size, np.int64)
    for table in lost:
        dropped[index.find(table.index.columns())] = table.values[0]

    labels = _labels(design, counts.index)
    design = design.with_levels([own.used() for own in labels], sums.tally.orders)
    _check_size(size, width := len(design.dense_columns()), memory)
    coder = Coder(design, design.groups, 1)
    present, references = _present(design, coder.codes(labels), owners, size)
    grams = _Grams(design, coder, index, sums)
    rounding = linear.rounding(design, sums.tally)[:, None]
    log_weights = np.ldexp(high, -BITS) + np.ldexp(low, -2 * BITS)
    step = max(_STEP_VALUES // width**2, 1)
    spans = [slice(start, min(start + step, size)) for start in range(0, size, step)]
    with np.errstate(all="ignore"):
        parts = [
            _solved(design, grams, own, present[own].T, rounding, n[own], log_weights[own])
            for own in spans
        ]
    found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    doubtful, clusters = found.pop("doubtful"), np.zeros((size, 0), np.int64)
    return (
        design,
        Groups(index, n.astype(np.int64), dropped, present, references, clusters=clusters, **found),
        doubtful,
    )


def _check_size(groups: int, width: int, memory: int | None) -> None:
    if (size := _RESULT_BYTES * (groups + 20) * width**2) > (allowed := budget(memory, size)):
        raise DataError(
            f"{groups:,} groups of {width:,} columns would need {sized(size)} of memory, and "
            f"--memory allows {sized(allowed)}. Raise --memory, or use fewer terms or groups."
        )


def _labels(design: Design, index: Index) -> list[Labels]:
    """The level of each factor in each entry."""
    own = slice(len(design.by), len(design.by) + len(design.factors))
    return [
        Labels(levels.values[codes], levels.texts.to_pylist() if levels.texts else [])
        for levels, codes in zip(index.levels[own], index.codes[own], strict=True)
    ]


def _present(design: Design, codes: list[Array], owners: Array, size: int) -> tuple[Mask, Array]:
    """The terms that a fit of each group alone would have, and its reference levels."""
    seen, references = [], np.zeros((size, len(codes)), np.int64)
    for at, (own, levels) in enumerate(zip(codes, design.levels, strict=True)):
        seen.append(np.zeros((size, len(levels)), bool))
        seen[at][owners, own] = True
        usual = levels.index(design.reference(at))
        references[:, at] = np.where(seen[at][:, usual], usual, seen[at].argmax(axis=1))
    columns = [np.ones((size, int(design.intercept)), bool)]
    for group, count in zip(design.groups, design.sizes(design.groups), strict=True):
        columns.append(np.ones((size, count), bool))
        for (at, level), cut in zip(
            design.cell_levels(group, design.levels).items(), group.reduced, strict=True
        ):
            columns[-1] &= seen[at][:, level] & ~(cut & (references[:, at, None] == level))
    return np.hstack(columns), references


class _Grams:
    """The Gram matrices of the groups, over (1, terms, targets)."""

    def __init__(self, design: Design, coder: Coder, index: Index, sums: GroupSums) -> None:
        self._dense, self._index = design.dense_columns(), index
        self._plain, self._plain_owners = self._sorted(sums.plain)
        self._digits, self._owners = self._sorted(sums.digits)
        # For each group of terms, its dense column, and the term that each entry has there.
        first = 1 + len(design.predictors)
        self._slots: list[tuple[int, Any]] = [
            (0, 0),
            *((g.dense, at) for g, at in coder.starts if not g.factors),
        ]
        self._slots += [(first + at, coder.stop + at) for at in range(len(design.targets))]
        if self._digits and design.factors:
            cells = coder.cells(coder.codes(_labels(design, self._digits.index)))
            self._slots += [(group.dense, terms) for group, terms in cells]
        self._packed = tiles.unpacking(first + len(design.targets))

    def _sorted(self, keyed: Keyed) -> tuple[Table | None, Array]:
        if not keyed.parts:
            return None, np.empty(0, np.intp)
        table = keyed.table()
        owners = self._index.find(table.index.columns(range(len(self._index.levels))))
        order = np.argsort(owners, kind="stable")
        return table.at(order), owners[order]

    def __call__(self, groups: slice) -> tuple[Double, Array, Floats]:
        """Scaled by 2^-exponent; the exponents; and the rounding errors of the diagonal."""
        width, count = len(self._dense), groups.stop - groups.start
        diagonal = (np.arange(width),) * 2
        plain, shift, squares = self._unshifted(groups)
        exact = self._exact(groups)
        sizes = np.where(plain.high[diagonal] > 0, np.frexp(plain.high[diagonal])[1], -(1 << 20))
        sizes = sizes if exact is None else np.maximum(sizes, exact[diagonal].exponents())
        exponent = np.where(sizes > -(1 << 19), sizes // 2, 0).astype(np.int32)
        units = -exponent[:, None] - exponent
        gram = Double(np.ldexp(plain.high, units), np.ldexp(plain.low, units))
        if exact is not None:
            gram += Double.of(exact, units)
        # Rounding errors are relative to the squares about the shift, and grow with its distance
        # from the mean: a group's rows may since have been joined by others, or taken out.
        mean = np.ldexp((gram[0] / gram[0, :1]).high, exponent - exponent[0])
        gap = np.where(abs(mean - shift) > 1e-15 * abs(shift), mean - shift, 0).reshape(
            width, count
        )
        noise = np.nan_to_num(tiles.NOISE * np.ldexp(squares + squares[0] * gap**2, -2 * exponent))
        return gram, exponent, noise

    def _unshifted(self, groups: slice) -> tuple[Double, Floats, Floats]:
        """The plain sums; their shifts; and their squares about those."""
        width, count = len(self._dense), groups.stop - groups.start
        own = slice(*np.searchsorted(self._plain_owners, [groups.start, groups.stop]))
        if self._plain is None or own.start == own.stop:
            zeros = np.zeros((width, width, count))
            return Double(zeros), zeros[0], zeros[0]
        values = np.zeros((len(self._plain.values), count))
        values[:, self._plain_owners[own] - groups.start] = self._plain.values[:, own]
        shift = Double(values[self._dense])
        sums = Double(
            values[shifted_width(values) + self._packed[np.ix_(self._dense, self._dense)]]
        )
        moved = sums[0] + shift * sums[0, :1]
        gram = sums + shift[:, None] * moved[None] + sums[0, :, None] * shift[None]
        return gram, shift.high, sums.high[np.arange(width), np.arange(width)]

    def _exact(self, groups: slice) -> Exact | None:
        own = slice(*np.searchsorted(self._owners, [groups.start, groups.stop]))
        if self._digits is None or own.start == own.stop:
            return None
        (index, values), width = self._digits.at(own), len(self._dense) + 1
        place = index.columns([-1])[0].values
        layers = np.zeros((np.ptp(place) + 1, width, width, groups.stop - groups.start))
        start = (place - place.min()) * layers[0].size + (self._owners[own] - groups.start)
        # An entry without a term in some slot has -1, and so goes to a spare last row.
        slots = [
            (dense, (terms[own] if np.ndim(terms) else terms) % width)
            for dense, terms in self._slots
        ]
        for one, other in combinations_with_replacement(slots, 2):
            at = start + (one[1] * width + other[1]) * layers.shape[-1]
            np.add.at(layers.reshape(-1), at, values[self._packed[one[0], other[0]]])
        whole = layers[:, :-1, :-1].astype(np.int64)
        whole += whole.swapaxes(1, 2) * ~np.eye(width - 1, dtype=bool)[..., None]
        return Exact.from_layers(whole, int(place.min()))


def _solved(
    design: Design,
    grams: _Grams,
    groups: slice,
    present: Mask,
    rounding: Floats,
    n: Array,
    log_weights: Floats,
) -> dict[str, Array]:
    """The fields of `Groups` for some groups."""
    gram, exponent, noise = grams(groups)
    width, terms, skip = len(exponent), len(present), int(not design.intercept)
    diagonal = (np.arange(width),) * 2
    squares, mean_noise = gram[diagonal], noise[0] / gram.high[0, 0]
    spread = squares + -(gram[0] * gram[0] / gram[0, :1]) if design.centred else squares
    spread = spread.times(spread.high > batched.ROUNDING * squares.high)
    norms = np.sqrt(np.maximum(squares.high, 0))[skip:]
    noise[0] = 0
    noise, exponent, spread = noise[skip:], exponent[skip:], spread[skip:]
    used = np.vstack([present, np.ones((len(design.targets), len(n)), bool)]) & (n > 0)
    tolerance = rounding[skip:] * np.where(norms > 0, norms, 1)
    blur = np.sqrt(_MARGIN * noise) * used
    found = batched.solve(gram[skip:, skip:].times(used[:, None] & used), terms, tolerance, blur, n)

    kept, rank, power = found.kept.T, found.kept.sum(axis=0), exponent[terms:]
    basis = np.ascontiguousarray(found.basis.transpose(2, 0, 1))
    factor = basis * kept[:, None]
    variance = np.einsum("gij,gij->gi", factor, factor)
    explained = np.maximum((spread[terms:] + -found.rss).high, 0)
    fit = statistics(found.rss.high, explained, power, n, rank, design.centred, log_weights)
    coef, rss = found.coef.high.transpose(1, 2, 0), found.rss.high
    # With no residual, an estimate that should be 0 would otherwise show the solver's rounding.
    floor = batched.ROUNDING * variance * (1 + abs(coef).sum(axis=2, keepdims=True))
    coef = np.where(abs(coef) > floor, coef, 0)
    errors = noise[:terms].T + batched.ROUNDING * (rss > 0)[..., None]
    digits = np.array(
        [
            correct_digits(b, factor, own, n - rank, error, target, mean_noise)
            for b, own, error, target in zip(coef, rss, errors, noise[terms:], strict=True)
        ]
    ).T
    digits[found.doubtful] = np.minimum(digits[found.doubtful], _DOUBTFUL_DIGITS)
    units = power[..., None] - exponent[:terms].T
    aliased = np.where(kept, 0, np.nan)
    sd = np.sqrt(rss / np.where(n > rank, n - rank, np.nan))[..., None]
    vif = variance * spread.high[:terms].T
    return {
        "kept": kept,
        "basis": basis,
        "exponent": exponent[:terms].T,
        "norms": norms[:terms].T,
        "tolerance": (tolerance + blur)[:terms].T,
        "vif": np.where(vif > 0, vif, np.nan),
        "coef": (np.ldexp(coef, units) + aliased).swapaxes(0, 1),
        "std_error": (np.ldexp(sd * np.sqrt(variance), units) + aliased).swapaxes(0, 1),
        "goodness": np.where(rank[:, None] > 0, fit, np.nan).swapaxes(0, 1),
        "digits": digits,
        "doubtful": (digits.min(axis=1) < linear.PROMISED_DIGITS) & noise.any(axis=0) & (n > 0),
    }
