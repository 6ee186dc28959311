"""The meat of robust and clustered errors, from one more pass.

It is Σ u·uᵀ over rows or clusters, where u = Σ w·e·q, e is the residual over its SD, and q holds
the regressors in their orthonormal basis. Multiway clusters add the meats of the intersections
of the clusterings, with alternating signs (Cameron, Gelbach and Miller).
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.indexing import indexed
from streamfit.accumulators.keyed import Held, Indexer, Keyed, summed
from streamfit.arithmetic import Floats
from streamfit.arithmetic.blas import gram_of
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import Block
from streamfit.design.families import FAMILIES
from streamfit.design.terms import Design, Grouping
from streamfit.errors import DataError
from streamfit.models.basis import Basis
from streamfit.models.linear import Regression
from streamfit.models.rows import Columns, Rows, reduction
from streamfit.sources.base import Batch

_FULL_LEVERAGE = 1 - 1e-10
_Nesting = tuple[int, Keyed]  # the splits that showed a level in two clusters; the others' pairs
_Totals = tuple[Floats, int, tuple[Keyed, ...], tuple[_Nesting, ...]]


class Meats(NamedTuple):
    """Without small-sample factors."""

    meats: Floats  # (residuals, regressors, regressors)
    clusters: dict[str, int]
    nested: list[bool]  # whether each absorbed effect's levels lie within clusters
    saturated: int  # rows of leverage 1


class _Plan(NamedTuple):
    vcov: str
    basis: Basis
    residuals: Floats  # (residuals, columns)


def intersections(clusters: Sequence[Grouping]) -> list[tuple[int, Grouping]]:
    """With their signs. The clusterings themselves come first."""
    return [
        (
            1 if size % 2 else -1,
            Grouping(
                " by ".join(c.name for c in own), tuple(sorted({k for c in own for k in c.keys}))
            ),
        )
        for size in range(1, len(clusters) + 1)
        for own in combinations(clusters, size)
    ]


def residual_weights(design: Design, fits: Sequence[Regression], offset: Floats) -> Floats:
    """The multiples of the centred columns that give each residual over its SD."""
    weights = np.array(
        [_residual(fit, at, len(offset)) for fit in fits for at in range(len(fit.targets))]
    )
    if design.intercept:
        weights[:, 0] = -weights[:, 1:] @ offset[1:]
    return weights


def meats(rows: Rows, columns: Columns, vcov: str, basis: Basis, residuals: Floats) -> Meats:
    """For a GLM, `residuals` gives the linear predictor, and the family the score at it."""
    design = columns.design
    basis = basis._replace(late=basis.late and vcov not in ("HC2", "HC3"))
    plan = _Plan(vcov, basis, residuals)
    start = partial(_Scores, columns, plan, rows.memory, Scratch())
    width = columns.width + len(residuals) * len(basis.rotation)
    work = reduction(design, start, _Totals, ("meat", columns.identity, plan), width)
    total, saturated, scores, nesting = rows.reduce(work)
    counts = {}
    for (sign, grouping), keyed in zip(intersections(design.clusters), scores, strict=True):
        index, values = keyed.table()
        total = total + sign * np.array([own @ own.T for own in np.split(values, len(residuals))])
        counts[grouping.name] = len(index)
    counts = {own.name: counts[own.name] for own in design.clusters}
    if lone := [name for name, count in counts.items() if count < 2]:
        raise DataError(
            f"{lone[0]!r} has one value, and clustered errors need two. Choose another."
        )
    within = {
        pair: not split and len(keyed.table().index) == columns.effects[pair[0]].used.sum()
        for pair, (split, keyed) in zip(_in_doubt(design), nesting, strict=True)
    }
    nested = [
        any(within.get((e, c), True) for c in range(len(counts)))
        for e in range(len(design.effects))
    ]
    return Meats(basis.rest.T @ total @ basis.rest, counts, nested, saturated)


def _residual(fit: Regression, target: int, width: int) -> Floats:
    equation, weights = fit.equations[target], np.zeros(width)
    weights[fit.targets[target]], weights[fit.columns] = 1, -equation.coef[fit.geometry.kept]
    return weights / sd if (sd := equation.goodness.residual_sd) > 0 else 0 * weights


def _in_doubt(design: Design) -> list[tuple[int, int]]:
    """The pairs of an effect and a clustering whose nesting only the rows can show."""
    return [
        (at, other)
        for at, effect in enumerate(design.effects)
        for other, cluster in enumerate(design.clusters)
        if not set(cluster.keys) <= set(effect.keys)
    ]


@np.errstate(all="ignore")
def row_factors(vcov: str, clustered: bool, rows: Block, q: Floats) -> tuple[Floats | None, int]:
    """What each row's residual is multiplied by, and how many rows have leverage 1."""
    factors, saturated = [] if rows.weights is None else [rows.weights], 0
    if rows.frequency is not None:  # copies of a row are independent, unless they share a cluster
        factors.append(rows.frequency if clustered else np.sqrt(rows.frequency))
    if vcov in ("HC2", "HC3"):
        leverage = np.einsum("ij,ij->j", q, q) * (1 if rows.weights is None else rows.weights)
        full = leverage > _FULL_LEVERAGE
        factors.append(np.where(full, 0, (1 - leverage) ** (-0.5 if vcov == "HC2" else -1)))
        saturated = int(full.sum())
    return np.prod(factors, axis=0) if factors else None, saturated


class _Scores:
    def __init__(
        self, columns: Columns, plan: _Plan, memory: int | None, scratch: Scratch, seed: int
    ) -> None:
        self._columns, self._plan, self._scratch, design = columns, plan, scratch, columns.design
        self._meat = np.zeros((len(plan.residuals), *plan.basis.rotation.shape))
        self._saturated, self._held = 0, Held(self._flush, scratch)
        self._groupings = [grouping for _, grouping in intersections(design.clusters)]
        self._scores = [Keyed(f"The cluster {own.name}", memory) for own in self._groupings]
        self._pairs = [
            (design.effects[e].keys, design.clusters[c].keys) for e, c in _in_doubt(design)
        ]
        self._nesting: list[_Nesting] = [(0, Keyed("An effect", memory)) for _ in self._pairs]

    def add(self, batch: Batch) -> None:
        plan, clustered = self._plan, bool(self._groupings)
        for rows, levels in self._columns.blocks(batch):
            if not rows.rows:
                continue
            matrix = self._columns.demean(self._columns.shifted(rows), levels)
            residuals = plan.residuals @ matrix
            q = plan.basis.working(matrix, self._scratch)
            if family := FAMILIES.get(self._columns.design.family):
                residuals = family.local(
                    matrix[-1], residuals[0] + self._columns.offset(rows)
                ).score[None]
            factors, saturated = row_factors(plan.vcov, clustered, rows, q)
            self._saturated += saturated
            if factors is not None:
                residuals *= factors
            if clustered:
                self._glance(rows)
                room = self._held.room(len(residuals) * len(q), rows.keys)
                for out, residual in zip(np.split(room, len(residuals)), residuals, strict=True):
                    np.multiply(q, residual, out=out)
            else:
                out = q if len(residuals) == 1 else self._scratch.matrix("scores", *q.shape)
                for meat, residual in zip(self._meat, residuals, strict=True):
                    meat += gram_of(np.multiply(q, residual, out=out))

    def _glance(self, rows: Block) -> None:
        """Where an effect is not nested, the first rows mostly show it, which saves its pairs."""
        for at, (effect, cluster) in enumerate(self._pairs):
            if not (self._nesting[at][0] or self._nesting[at][1].parts):
                alone, paired = (
                    indexed([[rows.keys[k][:2048]] for k in own])[1]
                    for own in (effect, effect + cluster)
                )
                self._nesting[at] = int(len(paired) > len(alone)), self._nesting[at][1]

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        for at, grouping in enumerate(self._groupings):
            self._scores[at] = self._scores[at].plus(summed(*indexer(grouping.keys), values))
        for at, (effect, cluster) in enumerate(self._pairs):
            if not self._nesting[at][0]:
                pairs = summed(*indexer(effect + cluster), values[:0])
                split = len(pairs.index) > len(indexer(effect)[0])
                keyed = self._nesting[at][1]
                self._nesting[at] = int(split), keyed if split else keyed.plus(pairs)

    def total(self) -> _Totals:
        self._held.close()
        return self._meat, self._saturated, tuple(self._scores), tuple(self._nesting)
