"""The model's terms as plain data: what to read, what to compute, and what each is called."""

import keyword
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, product
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array
from streamfit.design.syntax import Tree
from streamfit.design.syntax import columns as columns_in
from streamfit.errors import DataError, suggestion
from streamfit.sources.base import Column
from streamfit.sources.labels import level_order, positions

INTERCEPT = "Intercept"


class Numeric(NamedTuple):
    name: str
    tree: Tree


class Factor(NamedTuple):
    """A categorical variable."""

    name: str
    tree: Tree
    reference: str | None
    by_value: bool  # whether its levels sort as numbers


class Product(NamedTuple):
    factors: list[tuple[list[Numeric] | Factor, bool]]  # each with whether it has a reference level
    variables: tuple[str, ...]  # of the formula's term that it is, or is a part of


class Grouping(NamedTuple):
    """An absorbed effect or a kind of cluster: the combinations of some of a design's keys."""

    name: str
    keys: tuple[int, ...]


class Group(NamedTuple):
    """Terms that are one dense column times the indicator of each cell of some factors."""

    dense: int  # among (1, *predictors)
    factors: tuple[int, ...]
    reduced: tuple[bool, ...]
    label: tuple[str | int, ...]  # the parts of a term's name; a number stands for factors[number]
    variables: tuple[str, ...] = ()  # of the formula's term


@dataclass(frozen=True)
class Design:
    predictors: tuple[Numeric, ...]
    targets: tuple[Numeric, ...]
    intercept: bool
    groups: tuple[Group, ...] = ()  # the terms after the intercept
    factors: tuple[Factor, ...] = ()
    weights: str | None = None
    frequency: str | None = None
    where: Tree | None = None
    vectors: tuple[tuple[str, int], ...] = ()  # list columns, and their lengths
    levels: tuple[tuple[str, ...], ...] = ()  # of each factor, in order; known after the pass
    endogenous: int = 0  # how many of the groups, from the end
    instruments: tuple[Group, ...] = ()  # their predictors and factors come after all the others
    keys: tuple[Factor, ...] = ()
    effects: tuple[Grouping, ...] = ()
    clusters: tuple[Grouping, ...] = ()
    by: tuple[int, ...] = ()  # among the keys
    family: str = "gaussian"
    offset: bool = False  # whether the last predictor is one
    folds: int = 0  # how many the rows are dealt into by their values
    fold_key: int | None = None  # or the key that gives each row's fold
    right_side: str = field(default="", compare=False)
    left_out: dict[str, str] = field(default_factory=dict, compare=False)  # column: reason
    columns: tuple[Column, ...] = field(default=(), compare=False)  # those read, as first stored
    offered: tuple[str, ...] = field(default=(), compare=False)  # if it took all numeric columns

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + self.names(self.groups)

    def names(self, groups: Sequence[Group]) -> tuple[str, ...]:
        return tuple(name for group in groups for name in self._names(group))

    @property
    def folded(self) -> bool:
        return bool(self.folds) or self.fold_key is not None

    @property
    def all_groups(self) -> tuple[Group, ...]:
        return self.groups + self.instruments

    @property
    def centred(self) -> bool:
        """Whether the terms span a constant: an intercept, or every level of some factors."""
        whole = any(not (g.dense or any(g.reduced)) for g in self.groups)
        return self.intercept or whole or bool(self.effects)

    @cached_property
    def weight_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weights, self.frequency) if name is not None)

    @cached_property
    def dense(self) -> tuple[Numeric, ...]:
        """The numeric columns of a block, in order."""
        weights = (Numeric(name, ("column", name)) for name in self.weight_columns)
        return (*self.predictors, *self.targets, *weights)

    @cached_property
    def dense_names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.dense)

    @cached_property
    def direct(self) -> bool:
        """Whether the block is just the columns as they are read."""
        plain = all(column.tree[0] == "column" for column in self.dense)
        plain &= all(key.tree[0] == "keys" for key in self.keys)
        return plain and not self.factors and self.where is None

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The numbers to read. An entry of a list column is `name[index]`."""
        if self.direct:
            return tuple(column.tree[1] for column in self.dense)
        return self._leaves("column")

    @cached_property
    def label_inputs(self) -> tuple[str, ...]:
        return self._leaves("labels")

    @cached_property
    def key_inputs(self) -> tuple[str, ...]:
        return tuple(key.tree[1] for key in self.keys if key.tree[0] == "keys")

    @cached_property
    def number_columns(self) -> tuple[str, ...]:
        """The inputs, with a list column named once."""
        later = {f"{name}[{at}]" for name, length in self.vectors for at in range(1, length)}
        whole = {f"{name}[0]": name for name, _ in self.vectors}
        return tuple(whole.get(name, name) for name in self.inputs if name not in later)

    def _leaves(self, kind: str) -> tuple[str, ...]:
        trees = [
            *(v.tree for v in self.dense),
            *(f.tree for f in self.factors + self.keys),
            self.where or ("",),
        ]
        return tuple(dict.fromkeys(name for tree in trees for name in columns_in(tree, (kind,))))

    def formula(self, target: str) -> str:
        plain = Numeric(target, ("column", target)) in self.targets
        return f"{quoted(target) if plain else target} ~ {self.right_side}"

    def term_count(self, level_counts: Sequence[int]) -> int:
        """Counting the reference levels too."""
        return sum(math.prod(level_counts[at] for at in group.factors) for group in self.all_groups)

    def count_terms(self) -> int:
        """len(terms), without making their names."""
        return self.intercept + sum(self.sizes(self.groups))

    def sizes(self, groups: Sequence[Group]) -> list[int]:
        """How many terms each has."""
        return [
            math.prod(
                len(self.levels[at]) - cut for at, cut in zip(g.factors, g.reduced, strict=True)
            )
            for g in groups
        ]

    def dense_columns(self) -> Array:
        """For each of (1, terms, instruments, targets), its place in (1, predictors, targets)."""
        groups, first = self.all_groups, 1 + len(self.predictors)
        terms = np.repeat(np.array([group.dense for group in groups], int), self.sizes(groups))
        return np.concatenate([[0], terms, first + np.arange(len(self.targets))])

    def cell_levels(self, group: Group, among: Sequence[Sequence[str]]) -> dict[int, Array]:
        """For each of the group's factors, each term's level, as a place in `among`."""
        coded = zip(group.factors, self.coded_levels(group), strict=True)
        grids = np.meshgrid(*(positions(levels, among[at]) for at, levels in coded), indexing="ij")
        return {at: grid.ravel("F") for at, grid in zip(group.factors, grids, strict=True)}

    @property
    def reduced_factors(self) -> list[int]:
        """Those that have a reference level in some term."""
        return sorted({at for g in self.groups for at in compress(g.factors, g.reduced)})

    def with_levels(
        self, seen: Sequence[Sequence[str]], orders: Mapping[str, Sequence[str]]
    ) -> "Design":
        """`orders` has the declared order of each ordered categorical."""
        levels = []
        for factor, own in zip(self.factors, seen, strict=True):
            declared = {level: at for at, level in enumerate(orders.get(factor.name, ()))}
            ordered = sorted(own, key=level_order if factor.by_value else None)
            levels.append(tuple(sorted(ordered, key=lambda v: declared.get(v, len(declared)))))
            if factor.reference is not None and factor.reference not in own:
                hint = suggestion(factor.reference, ordered, "levels")
                raise DataError(f"No used row has {factor.name} = {factor.reference!r}. {hint}")
        return replace(self, levels=tuple(levels))

    def reference(self, factor: int) -> str:
        chosen = self.factors[factor].reference
        return self.levels[factor][0] if chosen is None else chosen

    def coded_levels(self, group: Group) -> list[list[str]]:
        """For each of the group's factors, the levels that get a term."""
        return [
            [level for level in self.levels[at] if not (reduced and level == self.reference(at))]
            for at, reduced in zip(group.factors, group.reduced, strict=True)
        ]

    def _names(self, group: Group) -> Iterator[str]:
        """The first factor varies fastest, as in formulaic."""
        coded = zip(group.factors, group.reduced, self.coded_levels(group), strict=True)
        parts = [
            [f"{self.factors[at].name}[{'T.' * cut}{v}]" for v in own] for at, cut, own in coded
        ]
        for cell in product(*reversed(parts)):
            yield ":".join(
                part if isinstance(part, str) else cell[-1 - part] for part in group.label
            )


def quoted(name: str) -> str:
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and not keyword.iskeyword(name)
    return name if plain else f"`{name}`"
