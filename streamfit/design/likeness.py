"""Whether two designs mean the same, whatever the order and spelling of their columns."""

from itertools import zip_longest
from typing import Any

from streamfit.design.syntax import Tree
from streamfit.design.terms import Design, Factor
from streamfit.sources.base import folded


def meaning(tree: Tree | None) -> Any:
    match tree:
        case ("column" | "labels" | "keys" as kind, name):
            return kind, folded(name)
        case ("*" | "and" as operation, *operands):
            return operation, *sorted(map(meaning, operands), key=repr)
        case tuple():
            return tuple(map(meaning, tree))
    return tree


def factor_meaning(factor: Factor) -> Any:
    return meaning(factor.tree), factor.by_value


def dense_meanings(design: Design) -> list[Any]:
    """Of the columns of the sums: ones, predictors and targets."""
    return [None, *(meaning(column.tree) for column in design.predictors + design.targets)]


def difference(one: Design, other: Design) -> str | None:
    """The first thing in which they differ."""
    ours, theirs = _aspects(one), _aspects(other)
    return next((aspect for aspect in ours if ours[aspect] != theirs[aspect]), None)


def _aspects(design: Design) -> dict[str, Any]:
    dense = dense_meanings(design)
    factors = [(factor_meaning(factor), factor.reference) for factor in design.factors]
    keys = list(map(factor_meaning, design.keys))
    roles = [0] * (len(design.groups) - design.endogenous) + [1] * design.endogenous
    terms = {
        (
            role,
            dense[g.dense],
            frozenset(zip(map(factors.__getitem__, g.factors), g.reduced, strict=True)),
        )
        for g, role in zip_longest(design.all_groups, roles)
    }
    return {
        "targets": set(dense[1 + len(design.predictors) :]),
        "terms, or in their columns' types": (design.intercept, terms),
        "weights": [name and folded(name) for name in (design.weights, design.frequency)],
        "absorbed effects": {frozenset(keys[at] for at in e.keys) for e in design.effects},
        "groups": [keys[at] for at in design.by],
        "family": design.family,
        "--where": meaning(design.where),
    }
