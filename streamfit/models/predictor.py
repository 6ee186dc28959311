"""A fitted model evaluated on one batch."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.block import check_weights, complete, cut
from streamfit.design.coding import UNSEEN, Coder
from streamfit.design.derivation import derived
from streamfit.design.families import FAMILIES
from streamfit.design.syntax import leaf
from streamfit.design.terms import Design, Group, Numeric
from streamfit.errors import DataError, listed
from streamfit.inference.goodness import Goodness
from streamfit.memory import Need
from streamfit.models import members
from streamfit.models.result import Absorbed, GroupedResult, Result
from streamfit.models.summing import request
from streamfit.sources.base import Batch, Schema
from streamfit.sources.keys import Keys

BACKLOG = 32  # batches that a thread may be ahead of the writer
_VARIANCE_VALUES = 1 << 20
_UNDETERMINED = 1e-5


class Rows(NamedTuple):
    """A batch as the model sees it. A row that cannot be predicted has NaN in `fitted`."""

    x: Floats  # (predictors, rows)
    cells: list[tuple[Group, Array]]  # for each group with factors, each row's term; -1 for none
    member: Array | None  # with --by, each row's group
    linear: Floats  # (targets, rows)
    fitted: Floats  # the same on the scale of the response
    observed: Floats
    weights: dict[str, Floats]
    keys: Sequence[Keys]
    place: Callable[[int], str]


def reading(
    design: Design, schema: Schema, *, observed: bool, weighted: bool, aliased: Container[str] = ()
) -> Design:
    """What a model reads from new rows: neither its instruments nor its clusters.

    With `observed`, that includes the targets, and with `weighted` the weights that the rows have.
    """
    # An aliased column adds nothing, so new data need not have it.
    spare = aliased if not (design.factors or design.vectors) else ()
    predictors = tuple(
        Numeric(
            name, leaf(0) if name in spare and tree[1:] == (name,) and name not in schema else tree
        )
        for name, tree in design.predictors[
            : max((group.dense for group in design.groups), default=0)
        ]
    )
    predictors += design.predictors[-1:] * design.offset
    factors = 1 + max((at for group in design.groups for at in group.factors), default=-1)
    weights, frequency = (
        name if weighted and name is not None and name in schema else None
        for name in (design.weights, design.frequency)
    )
    keys = sorted({*design.by, *(at for effect in design.effects for at in effect.keys)})
    return replace(
        design,
        predictors=predictors,
        targets=design.targets if observed else (),
        factors=design.factors[:factors],
        weights=weights,
        frequency=frequency,
        where=None,
        instruments=(),
        keys=tuple(design.keys[at] for at in keys),
        effects=tuple(e._replace(keys=tuple(map(keys.index, e.keys))) for e in design.effects),
        clusters=(),
        fold_key=None,
        by=tuple(map(keys.index, design.by)),
    )


class Predictor:
    """Evaluates a model on the batches of one source.

    Its arrays have a last axis of groups, and a spare term of zeros that -1 picks.
    """

    def __init__(
        self,
        result: Result | GroupedResult,
        schema: Schema,
        *,
        observed: bool,
        weighted: bool,
        unseen: str = "error",
        as_fitted: bool = False,
    ) -> None:
        """With `as_fitted`, rows are read and filtered just as the fit did."""
        self.result, self._unseen, fitted = result, unseen, result.design
        aliased = {a.term for a in result.geometry.aliased} if isinstance(result, Result) else ()
        self.design = reading(fitted, schema, observed=observed, weighted=weighted, aliased=aliased)
        self.design = fitted if as_fitted else self.design
        self.request = request(self.design)
        each = 8 * self.request.batch_rows * (3 * len(self.design.dense) + 8 * BACKLOG)
        self.need = Need("Predicting", 0, each)

        self._coder = Coder(fitted, fitted.groups, int(fitted.intercept))
        self._own = np.full(len(self.design.predictors), -1)  # the term that a predictor is alone
        for group, start in self._coder.starts:
            if not group.factors:
                self._own[group.dense - 1] = start
        coef = (
            result.groups.coef
            if isinstance(result, GroupedResult)
            else [[e.coef for e in result.equations]]
        )
        self._coef = _padded(np.moveaxis(np.nan_to_num(coef), 0, -1))

    def evaluate(self, batch: Batch) -> Rows:
        design, result = self.design, self.result
        batch = derived(design, batch)
        parts, rest = cut(batch.numbers, len(design.predictors))
        x = _matrix(parts, batch.rows)
        codes, void = self._coder.codes(batch.labels), np.zeros(batch.rows, bool)
        for at, own in enumerate(codes):
            void |= self._unknown(
                batch, own == UNSEEN, "a level that was not fitted", factors=[at]
            ) | (own < 0)
        for keys in batch.keys:
            void |= False if keys.missing is None else keys.missing
        member = (
            self._members(result, batch, codes, void) if isinstance(result, GroupedResult) else None
        )
        weights = dict(zip(design.weight_columns, rest[len(design.targets) :], strict=True))
        rows = Rows(
            x,
            self._coder.cells(codes),
            member,
            x,
            x,
            np.array(rest[: len(design.targets)]),
            weights,
            batch.keys,
            batch.place,
        )

        fitted = self._combined(self._coef, rows)
        slopes = self._coef[:, self._own, 0]
        if design.offset:
            fitted += x[-1]
        if not (np.isfinite(fitted).all() and np.isfinite(rest).all() and slopes.all()):
            complete(design, batch, drop=True)  # refuses infinity
            void |= np.isnan(x).any(axis=0)
            if (lost := ~void & ~np.isfinite(fitted).all(axis=0)).any():
                raise _beyond_range(batch, lost)
        if isinstance(result, Result) and result.absorbed:
            fitted += self._effects(result, result.absorbed, batch, void)
        if self._dependency is not None:
            # A row that breaks a dependency is in a cell about which the fit knows nothing.
            gap = self._combined(self._dependency, rows)
            size = self._combined(abs(self._dependency), rows._replace(x=abs(x)))
            unknown = (abs(gap[0]) > _UNDETERMINED * size[0]) & ~void
            void |= self._unknown(batch, unknown, "", range(len(codes)), design.by)
        if void.any():
            fitted[:, void] = np.nan
        check_weights(design, weights, batch)
        with np.errstate(over="ignore"):
            mean = FAMILIES[design.family].mean(fitted) if design.family in FAMILIES else fitted
        if mean is not fitted and np.isinf(mean).any():
            raise _beyond_range(batch, np.isinf(mean[0]))
        return rows._replace(linear=fitted, fitted=mean)

    def _members(
        self, result: GroupedResult, batch: Batch, codes: list[Array], void: Mask
    ) -> Array:
        by = self.design.by
        member = result.groups.index.find([batch.keys[at] for at in by])
        void |= self._unknown(
            batch, ~self._modelled[member] & ~void, "a group that has no model", keys=by
        )
        for at, (own, seen) in enumerate(zip(codes, self._seen, strict=True)):
            void |= self._unknown(batch, ~seen[member, np.maximum(own, 0)] & ~void, "", [at], by)
        return member

    def _effects(self, result: Result, absorbed: Absorbed, batch: Batch, void: Mask) -> Floats:
        total = np.zeros((len(result.equations), batch.rows))
        slack = np.zeros(batch.rows)
        for (_, keys), effect in zip(self.design.effects, absorbed.effects, strict=True):
            level = effect.index.find([batch.keys[at] for at in keys])
            void |= self._unknown(
                batch, (level < 0) & ~void, "a level that was not fitted", keys=keys
            )
            total += [effect.values[equation.target].take(level) for equation in result.equations]
            slack += effect.slack.take(level)
        void |= self._unknown(
            batch, (abs(slack) > 100 * _UNDETERMINED) & ~void, "", keys=range(len(batch.keys))
        )
        return total

    def _unknown(
        self,
        batch: Batch,
        rows: Mask,
        cause: str,
        factors: Iterable[int] = (),
        keys: Iterable[int] = (),
    ) -> Mask:
        """These rows have no prediction, which is an error unless null was asked for."""
        if self._unseen != "error" or not rows.any():
            return rows
        row, design = int(rows.argmax()), self.design
        values = [
            (design.factors[at].name, batch.labels[at].levels[batch.labels[at].codes[row]])
            for at in factors
        ]
        values += [
            (design.keys[at].name, batch.keys[at][row : row + 1].column(False)[0].as_py())
            for at in keys
        ]
        found = listed(f"{name} {'is' if cause else '='} {value!r}" for name, value in values)
        problem = (
            f"{found}, {cause}. Correct it"
            if cause
            else f"the fitted rows do not determine a prediction for {found}. Simplify the model"
        )
        raise DataError(
            f"{batch.place(row)}: {problem}, or pass --unseen null to predict such rows as missing."
        )

    @np.errstate(all="ignore")
    def _combined(self, coef: Floats, rows: Rows) -> Floats:
        """Each row's terms times each row of `coef`, which is (sums, terms, groups)."""
        x, member, first = rows.x, rows.member, 0 if self.design.intercept else -1
        if member is None:
            total: Floats = coef[:, self._own, 0] @ x + coef[:, first]
        else:
            total = coef[:, first].take(member, axis=1)
            for term, column in zip(self._own, x, strict=True):
                total += coef[:, term].take(member, axis=1) * column
        for group, terms in rows.cells:
            total += coef[:, terms, 0 if member is None else member] * (
                x[group.dense - 1] if group.dense else 1
            )
        return total

    @cached_property
    def spreads(self) -> tuple[Floats, Array]:
        """For each group, each target's residual SD, and the rank."""
        if isinstance(result := self.result, GroupedResult):
            sd = result.groups.goodness[..., Goodness._fields.index("residual_sd")].T
            return sd, result.groups.kept.sum(axis=1)
        own = [
            e.goodness.residual_sd if result.has_errors else e.details.get("rmse", 1)
            for e in result.equations
        ]
        return np.array(own, float)[:, None], np.array([result.rank])

    @cached_property
    def _modelled(self) -> Mask:
        assert isinstance(self.result, GroupedResult)
        return np.append(members.modelled(self.result.groups), False)

    @cached_property
    def _seen(self) -> list[Mask]:
        assert isinstance(self.result, GroupedResult)
        return members.seen_levels(self.result, slice(None))

    @cached_property
    def _dependency(self) -> Floats | None:
        """A mix of the aliased categorical terms' dependencies, which is 0 on every fitted row."""
        result, size = self.result, self._coder.stop
        weights = 2 + np.sin(np.arange(size))
        weights[self._own[self._own >= 0]] = 0
        if not self.design.factors or self.design.effects:
            return None
        if isinstance(result, GroupedResult):
            groups = result.groups
            basis = np.where(abs(groups.basis) > 1e-9, groups.basis, 0)
            mixed = np.einsum("gij,gj->ig", basis, (groups.present & ~groups.kept) * weights)
            mix = np.ldexp(mixed, -groups.exponent.T)
        else:
            index = dict(zip(result.design.terms, count()))
            mix = np.zeros((size, 1))
            for term, equals in result.geometry.aliased:
                own = [index[term], *map(index.__getitem__, equals)]
                mix[own, 0] += weights[own[0]] * np.array([-1, *equals.values()])
        return _padded(mix[None]) if mix.any() else None

    @cached_property
    def _factor(self) -> Floats:
        """Fᵀ, where (XᵀWX)⁻¹ = F Fᵀ. It has zeros for aliased terms."""
        if isinstance(self.result, GroupedResult):
            groups = self.result.groups
            return _padded(
                np.ldexp(groups.basis * groups.kept[:, None], -groups.exponent[..., None]).T
            )
        kept, factor, exponent, *_ = self.result.geometry
        full = np.zeros((len(factor), len(kept), 1))
        full[:, kept, 0] = np.ldexp(factor, -exponent[:, None]).T
        return _padded(full)

    def variances(self, rows: Rows, meats: Sequence[Any]) -> Floats:
        """For each row, qᵀq = xᵀ(XᵀWX)⁻¹x; and then qᵀMq for each meat M."""
        size = len(self._factor)
        each = 1 if rows.member is None or not len(meats) else len(self._factor)
        total = np.zeros((1 + len(meats), 1)) * rows.fitted[0]
        step = max(_VARIANCE_VALUES // (size * each), 1)
        for start in range(0, total.shape[1], step):
            own = slice(start, start + step)
            member = None if rows.member is None else rows.member[own]
            cells = [(group, terms[own]) for group, terms in rows.cells]
            q = self._combined(
                self._factor, rows._replace(x=rows.x[:, own], cells=cells, member=member)
            )
            images = (
                m @ q if member is None else np.einsum("nij,jn->in", m[member], q) for m in meats
            )
            total[:, own] += [np.einsum("ij,ij->j", q, image) for image in (q, *images)]
        return np.asarray(total)


def _matrix(parts: Sequence[Array], rows: int) -> Floats:
    if len(parts) == 1:
        return np.asarray(parts[0], float)
    return np.concatenate(parts, dtype=float) if parts else np.empty((0, rows))


def _beyond_range(batch: Batch, rows: Mask) -> DataError:
    place = batch.place(int(rows.argmax()))
    return DataError(f"{place}: the prediction is beyond float64's range. Check the row.")


def _padded(values: Floats) -> Floats:
    return np.concatenate([values, np.zeros((len(values), 1, values.shape[2]))], axis=1)
