"""Single groups of a model with `--by`: their keys, what went wrong in them, and their results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.block import Tally
from streamfit.design.terms import Design, Factor
from streamfit.errors import DataError, UsageError, listed, suggestion
from streamfit.inference.goodness import Goodness
from streamfit.models import aliasing
from streamfit.models.result import Alias, Equation, Geometry, GroupedResult, Groups, Result
from streamfit.options import ModelOptions
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels


def key_columns(result: GroupedResult, which: Any = slice(None)) -> dict[str, pa.Array]:
    keys = zip(result.design.by, result.groups.index[which].columns(), strict=True)
    return {(key := result.design.keys[at]).name: own.column(key.by_value) for at, own in keys}


def find(result: GroupedResult, group: Any) -> int:
    """`group` is a value, a value for each column, or a mapping from columns to values."""
    keys = [result.design.keys[at] for at in result.design.by]
    names = [key.name for key in keys]
    if isinstance(group, Mapping):
        group = [group[name] for name in names] if set(group) == set(names) else []
    values = list(group) if isinstance(group, list | tuple) else [group]
    if len(values) != len(names):
        raise UsageError(f"A group is given by a value for each of {listed(names)}.")
    wanted = list(map(as_key, values, keys))
    if (at := int(result.groups.index.find(wanted)[0])) < 0:
        known = map(str, key_columns(result, slice(1000))[names[0]].to_pylist())
        hint = suggestion(str(values[0]), known, "groups") if len(names) == 1 else ""
        raise UsageError(f"The model has no group {listed(map(str, values))}. {hint}")
    return at


def as_key(value: Any, key: Factor) -> Keys:
    """One value of a column, as a row of the data would give it."""
    if isinstance(value, np.generic):
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    own = Keys.of(Labels.of_values(np.zeros(1, np.intp), [value]))
    return own.by_value() if key.by_value else own


def aliases(result: GroupedResult, at: int) -> list[Alias]:
    groups, terms = result.groups, result.design.terms
    arguments = groups.basis[at], groups.kept[at], groups.tolerance[at], groups.exponent[at]
    return aliasing.dependencies(terms, *arguments, groups.present[at]) if groups.n[at] else []


def modelled(groups: Groups) -> Mask:
    return np.asarray(~np.isnan(groups.coef).all(axis=(1, 2)))


def degenerate(groups: Groups) -> Array:
    few = (groups.clusters < 2).any(axis=1)
    return np.flatnonzero((groups.kept != groups.present).any(axis=1) | (groups.n == 0) | few)


def reason(
    design: Design,
    options: ModelOptions,
    n: int,
    aliased: Sequence[Alias],
    clusters: Sequence[int],
    terms: int | None = None,
) -> str | None:
    """Why a group lacks some of its numbers, if it does."""
    if not n:
        return "every row has a missing value"
    dropped = options.collinear == "drop"
    clauses = aliasing.explain(aliased, design, n, dropped=dropped, terms=terms) if aliased else []
    return listed(clauses + ["it has only one cluster"] * (1 in clusters), 3, "; ") or None


def error(result: GroupedResult, at: int) -> str | None:
    n = int(result.groups.n[at])
    clusters = result.groups.clusters[at]
    terms = result.groups.present[at]
    return reason(
        result.design, result.options, n, aliases(result, at), clusters.tolist(), int(terms.sum())
    )


def df_tests(groups: Groups) -> Array:
    if groups.clusters.shape[1]:
        return np.asarray(groups.clusters.min(axis=1) - 1)
    return np.asarray(groups.n - groups.kept.sum(axis=1))


@np.errstate(all="ignore")
def condition_numbers(groups: Groups, which: slice) -> Floats:
    kept = groups.kept[which]
    unit = groups.basis[which] * kept[:, None] * groups.norms[which, :, None]
    values = np.linalg.svd(np.nan_to_num(unit), compute_uv=False)
    return np.asarray(values[:, 0] / values[np.arange(len(kept)), kept.sum(axis=1) - 1])


def member(result: GroupedResult, at: int) -> Result:
    """One group's result, as a fit of its rows alone gives it."""
    groups, aliased = result.groups, aliases(result, at)
    group = {name: own[0].as_py() for name, own in key_columns(result, slice(at, at + 1)).items()}
    kept, present = groups.kept[at], groups.present[at]
    if np.isnan(groups.coef[at]).all():
        values = listed(map(repr, group.values()))
        raise DataError(f"The group {values} has no model: {error(result, at)}.")
    geometry = Geometry(
        kept[present],
        groups.basis[at][np.ix_(kept, kept)],
        groups.exponent[at, kept],
        aliased,
        float(condition_numbers(groups, slice(at, at + 1))[0]),
        groups.vif[at, kept],
    )
    equations = [
        Equation(
            target.name,
            groups.coef[at, own, present],
            groups.std_error[at, own, present],
            Goodness(*groups.goodness[at, own].tolist()),
            int(groups.digits[at, own]),
            None if groups.meat is None else groups.meat[at, own][np.ix_(kept, kept)],
        )
        for own, target in enumerate(result.design.targets)
    ]
    design = _own_design(result, at)
    tally = Tally(int(groups.n[at]), int(groups.dropped[at]))
    clusters = dict(
        zip((c.name for c in design.clusters), groups.clusters[at].tolist(), strict=False)
    )
    return Result(
        result.options, design, tally, geometry, equations, [], result.passes, clusters, group=group
    )


def seen_levels(result: GroupedResult, which: slice) -> list[Mask]:
    """For each factor, as (groups, levels): whether the group has the level."""
    design, groups = result.design, result.groups
    references = groups.references[which].T
    seen = [
        np.arange(len(own)) == first[:, None]
        for own, first in zip(design.levels, references, strict=True)
    ]
    ends = np.cumsum(design.sizes(design.groups), dtype=int)
    spans = np.split(groups.present[which, design.intercept :], ends, axis=1)
    for group, present in zip(design.groups, spans, strict=False):
        rows, terms = np.nonzero(present)
        for factor, levels in design.cell_levels(group, design.levels).items():
            seen[factor][rows, levels[terms]] = True
    return seen


def _own_design(result: GroupedResult, at: int) -> Design:
    design, seen = result.design, seen_levels(result, slice(at, at + 1))
    levels = tuple(
        tuple(compress(own, used[0])) for own, used in zip(design.levels, seen, strict=True)
    )
    references = zip(design.factors, design.levels, result.groups.references[at], strict=True)
    factors = tuple(factor._replace(reference=own[first]) for factor, own, first in references)
    return replace(design, levels=levels, factors=factors, by=())
