"""Robust and clustered errors for each group, from one more pass. `robust` has the equations."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamfit.accumulators.indexing import Index, numbered
from streamfit.accumulators.keyed import Held, Indexer, Keyed, Table, summed
from streamfit.accumulators.tiles import Tiles, plain_grams, unpacking
from streamfit.arithmetic import Array, Floats
from streamfit.arithmetic.scratch import Scratch
from streamfit.inference.distributions import f_tail
from streamfit.inference.goodness import Goodness
from streamfit.inference.wald import correction, inflation, quadratic
from streamfit.models import linear, members
from streamfit.models.result import GroupedResult, Groups
from streamfit.models.robust import intersections, row_factors
from streamfit.models.rows import Columns, Rows, reduction
from streamfit.sources.base import Batch
from streamfit.sources.keys import Keys

_SD, _F, _P = map(Goodness._fields.index, ("residual_sd", "f_statistic", "f_p_value"))


class _Plan(NamedTuple):
    vcov: str
    factor: Floats  # (terms, terms, groups), in the columns' own units
    coef: Floats  # (targets, terms, groups)
    scale: Floats  # (targets, groups): 1 over the residual SD


@np.errstate(all="ignore")
def sandwiched(result: GroupedResult, rows: Rows) -> Groups:
    design, groups, options = result.design, result.groups, result.options
    factor, sd = groups.basis * groups.kept[:, None], groups.goodness[..., _SD]
    real = np.ldexp(factor, -groups.exponent[..., None]).transpose(1, 2, 0)
    plan = _Plan(
        options.vcov,
        real.copy(),
        np.nan_to_num(groups.coef).transpose(1, 2, 0).copy(),
        np.where(sd > 0, 1 / sd, 0).T.copy(),
    )
    columns = Columns(
        design, None, drop=options.missing == "drop", complete=not result.tally.dropped
    )
    start = partial(_Scores, columns, groups.index, plan, rows.memory, Scratch())
    identity = "group meat", columns.identity, groups.index, plan
    totals = rows.reduce(reduction(design, start, tuple[Keyed, ...], identity, 2 * columns.width))

    (count, targets, terms), sizes = groups.coef.shape, []
    packed = np.zeros((targets, unpacking(terms + 1).max() + 1, count))
    signs = [sign for sign, _ in intersections(design.clusters)] or [1]
    for sign, keyed in zip(signs, totals, strict=True):
        index, values = keyed.table()
        owners = index.columns([0])[0].values
        if design.clusters:
            sizes.append(np.bincount(owners, minlength=count))
            places, owners = numbered(owners)
            values = _grams(places, len(owners), values, targets, Scratch())
        packed[..., owners] += sign * values.reshape(targets, -1, len(owners))
    clusters = np.array(sizes[: len(design.clusters)], np.int64).reshape(-1, count).T
    rank = groups.kept.sum(axis=1)
    fewest = clusters.min(axis=1) if design.clusters else None
    scale = correction(options.vcov, groups.n, rank, fewest)
    meat = packed[:, unpacking(terms + 1)[1:, 1:]].transpose(3, 0, 1, 2)
    meat = meat * np.where(np.isfinite(scale), scale, np.nan)[:, None, None, None]
    groups = groups._replace(
        std_error=groups.std_error * inflation(factor[:, None], meat), clusters=clusters, meat=meat
    )
    return _with_wald_f(
        groups, int(design.intercept), tested=design.intercept or not design.centred
    )


def _with_wald_f(groups: Groups, first: int, *, tested: bool) -> Groups:
    """The factor is triangular, so the slopes are 0 just if their orthonormal coordinates are."""
    assert groups.meat is not None
    goodness, kept = groups.goodness.copy(), groups.kept[:, None, first:]
    scaled = np.nan_to_num(
        np.ldexp(groups.coef / goodness[..., _SD, None], groups.exponent[:, None])
    )
    scores = np.linalg.solve(groups.basis[:, None], scaled[..., None])[..., first:, 0] * kept
    meat = groups.meat[..., first:, first:] + np.eye(kept.shape[-1]) * ~kept[..., None]
    count = kept.sum(axis=-1)
    goodness[..., _F] = quadratic(scores, meat) / count if tested and kept.size else np.nan
    goodness[..., _F][~(goodness[..., _SD] > 0)] = np.nan
    goodness[..., _P] = f_tail(goodness[..., _F], count, members.df_tests(groups)[:, None])
    return groups._replace(goodness=goodness)


def _grams(places: Array, count: int, scores: Floats, targets: int, scratch: Scratch) -> Floats:
    tiles = Tiles(places, count)
    return np.vstack(
        [plain_grams(tiles, own, None, None, scratch) for own in np.split(scores, targets)]
    )


class _Scores:
    def __init__(
        self,
        columns: Columns,
        index: Index,
        plan: _Plan,
        memory: int | None,
        scratch: Scratch,
        seed: int,
    ) -> None:
        self._columns, self._index, self._plan, self._scratch = columns, index, plan, scratch
        self._held, design = Held(self._flush, scratch), columns.design
        self._groupings = [grouping for _, grouping in intersections(design.clusters)]
        names = [f"The cluster {own.name}" for own in self._groupings] or ["--by"]
        self._totals = [Keyed(name, memory) for name in names]
        self._terms = linear.term_columns(design)

    def add(self, batch: Batch) -> None:
        design, plan = self._columns.design, self._plan
        for rows, _ in self._columns.blocks(batch):
            if not rows.rows:
                continue
            group = self._index.find([rows.keys[at] for at in design.by])
            matrix = self._columns.shifted(rows)
            x, targets = matrix[self._terms], matrix[-len(design.targets) :]
            q = np.array(
                [
                    (x[: at + 1] * plan.factor[: at + 1, at].take(group, axis=1)).sum(axis=0)
                    for at in range(len(x))
                ]
            )
            factors, _ = row_factors(plan.vcov, bool(self._groupings), rows, q)
            room = self._held.room(len(targets) * len(q), [Keys(group), *rows.keys])
            for out, y, coef, scale in zip(
                np.split(room, len(targets)), targets, plan.coef, plan.scale, strict=True
            ):
                residual = (y - (x * coef.take(group, axis=1)).sum(axis=0)) * scale.take(group)
                np.multiply(q, residual if factors is None else residual * factors, out=out)

    def _flush(self, values: Floats, indexer: Indexer) -> None:
        for at, grouping in enumerate(self._groupings):
            table = summed(*indexer([0, *(key + 1 for key in grouping.keys)]), values)
            self._totals[at] = self._totals[at].plus(table)
        if not self._groupings:
            index, places = indexer([0])
            grams = _grams(places, len(index), values, len(self._plan.coef), self._scratch)
            self._totals[0] = self._totals[0].plus(Table(index, grams))

    def total(self) -> tuple[Keyed, ...]:
        self._held.close()
        return tuple(self._totals)
