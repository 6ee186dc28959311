"""The design, settled from the options and the data's schema."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import chain, product

from streamfit.design import formula
from streamfit.design.binding import Binder
from streamfit.design.syntax import Expression, Tree, columns
from streamfit.design.terms import (
    INTERCEPT,
    Design,
    Factor,
    Group,
    Grouping,
    Numeric,
    Product,
    quoted,
)
from streamfit.errors import DataError, UsageError
from streamfit.options import ModelOptions
from streamfit.sources.base import Kind, Schema, is_index


def named_columns(options: ModelOptions) -> list[str]:
    """The columns that the options mention. This checks their text before any file is read."""
    if options.formula is not None and (options.x or options.y):
        raise UsageError("Give the model either as a formula or with -y and -x, not both.")
    mentioned = [] if options.formula is None else formula.parse(options.formula).columns()
    conditions = [name for text in options.where for name in columns(Expression(text).tree())]
    return [*options.y, *options.x, *mentioned, *_other_roles(options), *conditions]


def _other_roles(options: ModelOptions, schema: Container[str] = ()) -> list[str]:
    weights = list(filter(None, (options.weights, options.frequency, options.fold_column)))
    weights += columns(_offset(options.offset, schema)) if options.offset else ()
    return [*weights, *options.by, *(n for text in options.cluster for n in _crossed(text, schema))]


def _offset(text: str, schema: Container[str]) -> Tree:
    """A column; or, if none has that name and it has brackets, an expression."""
    with suppress(UsageError):
        if text not in schema and "(" in text:
            return Expression(text).tree()
    return "column", text


def _crossed(text: str, schema: Container[str]) -> list[str]:
    """A column; or, if none has that name, the columns of an interaction a^b."""
    return [text] if text in schema else [name.strip() for name in re.split("[:^]", text)]


def resolve(options: ModelOptions, schema: Schema) -> Design:
    binder = Binder(schema, options.timezone)
    left_out: dict[str, str] = {}
    endogenous = list[Product]()
    instruments = list[Product]()
    effects = list[list[Factor]]()
    if options.formula is None:
        names = options.y or schema.targets
        if not names:
            raise UsageError("Name the column to predict with -y, or give a formula with -f.")
        if twice := _repeated([schema[name].name for name in [*names, *options.x]]):
            raise UsageError(f"{twice!r} is named twice among -y and -x. Name each column once.")
        targets = [Numeric(name, ("column", name)) for name in names]
        chosen = options.x or _others(
            schema, [*names, *_other_roles(options, schema)], _NUMERIC, left_out
        )
        intercept = not options.no_intercept
        products = _main_effects(chosen, binder, options)
        right_side = (" + ".join(map(quoted, chosen)) or "1") + " - 1" * options.no_intercept
    else:
        parsed = formula.parse(options.formula)
        targets = [_target(expression, binder) for expression in parsed.targets]
        named = [*parsed.columns(right=False), *_other_roles(options, schema)]
        others = (
            _others(schema, named, (*_NUMERIC, Kind.TEXT), left_out) if "." in parsed.right else []
        )
        no_intercept = options.no_intercept and not parsed.effects
        intercept, products = formula.expand(parsed, parsed.right, binder, others, no_intercept)
        endogenous, instruments = _instrumented(parsed, binder, others, no_intercept, products)
        effects = [[formula.key(key, binder) for key in effect] for effect in parsed.effects]
        if (
            effects and not intercept
        ):  # the effects stand in for it, so each factor keeps a reference
            products = formula.expand(parsed, [*parsed.right, "+", "1"], binder, others, False)[1]
        intercept &= not effects
        right_side = options.formula.partition("~")[2].strip() + " - 1" * no_intercept
    if not (products or intercept or endogenous or effects):
        raise DataError(f"The model has no term to fit on {schema.where}. Name one with -x.")

    predictors, factors, (exogenous, instrumented, excluded) = _grouped(
        products, endogenous, instruments
    )
    groups = exogenous + instrumented
    clusters = [
        [formula.key(n, binder) for n in _crossed(text, schema)] for text in options.cluster
    ]
    by = [formula.key(name, binder) for name in options.by]
    folds = [formula.key(options.fold_column, binder)] if options.fold_column else []
    keys = tuple(dict.fromkeys(chain(*effects, *clusters, by, folds)))
    if options.offset:
        tree = _offset(options.offset, schema)
        bound = tree if tree[0] == "column" else binder.number(tree, Expression(options.offset))
        predictors += (Numeric(options.offset, bound),)
    if twice := _repeated(
        [
            *[INTERCEPT] * intercept,
            *(g.label[0] for g in groups if len(g.label) == 1 and not g.factors),
        ]
    ):
        raise UsageError(
            f"Two terms would be called {twice!r}. Rename the column; if it is the constant term, "
            "pass --no-intercept."
        )
    for _, tree in targets if options.family == "binomial" else ():
        if tree[0] == "column" and schema[tree[1]].is_text:
            raise DataError(
                f"{schema.where}: the target {tree[1]!r} is text. Say which value counts as 1, "
                f"as in -f \"I({quoted(tree[1])} == 'yes') ~ ...\"."
            )
    if both := [target.name for target in targets if target in predictors]:
        raise UsageError(f"{both[0]!r} is on both sides of the formula. Take it off the right.")
    conditions = [binder.number(e.tree(), e) for e in map(Expression, options.where)]
    mentioned = [
        *(name for name in named_columns(options) if name in schema),
        *(column.name for column in schema.columns if column.length),
    ]
    vectors = {name: schema[name].length for name in mentioned if schema[name].length}
    closed = not options.x and (options.formula is None or "." in parsed.right)
    design = Design(
        predictors=predictors,
        targets=tuple(dict.fromkeys(targets)),
        intercept=intercept,
        groups=groups,
        factors=factors,
        weights=options.weights,
        frequency=options.frequency,
        where=("and", *conditions) if conditions else None,
        vectors=tuple(vectors.items()),
        endogenous=len(instrumented),
        instruments=excluded,
        keys=keys,
        effects=_groupings(effects, keys),
        clusters=_groupings(clusters, keys),
        by=tuple(dict.fromkeys(map(keys.index, by))),
        family=options.family,
        offset=bool(options.offset),
        folds=(options.folds or 5) if options.cross_validated and not folds else 0,
        fold_key=keys.index(folds[0]) if folds else None,
        right_side=right_side,
        left_out=left_out,
        offered=tuple(column.name for column in schema.columns if closed),
    )
    read = sorted(
        set(map(schema.position, design.number_columns + design.label_inputs + design.key_inputs))
    )
    return replace(design, columns=tuple(schema.columns[at] for at in read))


_NUMERIC = (Kind.NUMBER, Kind.MIXED)


def _repeated(names: Sequence[str | int]) -> str | int | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _others(
    schema: Schema, named: Sequence[str], kinds: Sequence[Kind], left_out: dict[str, str]
) -> list[str]:
    """The columns of these kinds that are not named. The rest go into `left_out`."""
    taken, chosen = set(map(schema.position, named)), []
    for position, column in enumerate(schema.columns):
        if position in taken:
            continue
        if is_index(column.name):
            left_out[column.name or f"column {position + 1}"] = "unnamed"
        elif column.labels_rows:
            left_out[column.name] = "index"
        elif column.type == "extension<arrow.uuid>":
            left_out[column.name] = "UUID"
        elif column.kind in kinds:
            chosen.append(schema[column.name].name)
        else:
            left_out[column.name] = column.type if column.kind is Kind.OTHER else column.kind.value
    return chosen


def _main_effects(names: Sequence[str], binder: Binder, options: ModelOptions) -> list[Product]:
    """Without an intercept, the first categorical keeps all its levels."""
    factors = [formula.column_factor(name, binder) for name in names]
    full = next((f for f in factors if options.no_intercept and isinstance(f, Factor)), None)
    return [Product([(f, f is not full)], (name,)) for f, name in zip(factors, names, strict=True)]


def _target(expression: Expression, binder: Binder) -> Numeric:
    tree = expression.tree()
    if tree[0] == "column":
        return Numeric(tree[1], tree)
    return Numeric(expression.name(), binder.number(tree, expression))


def _instrumented(
    parsed: formula.Formula,
    binder: Binder,
    others: Sequence[str],
    no_intercept: bool,
    exogenous: Sequence[Product],
) -> tuple[list[Product], list[Product]]:
    """The endogenous terms and the instruments, each coded beside the exogenous terms."""
    if not parsed.endogenous:
        return [], []
    sides = (
        formula.expand(parsed, [*parsed.right, "+", *side], binder, others, no_intercept)[1]
        for side in (parsed.endogenous, parsed.instruments)
    )
    known = {frozenset(own.variables) for own in exogenous}
    endogenous, instruments = (
        [p for p in side if frozenset(p.variables) not in known] for side in sides
    )
    stated = formula.expand(parsed, parsed.endogenous, binder, others, False)[1]
    known |= {frozenset(own.variables) for own in instruments}
    if twice := [own.variables for own in stated if frozenset(own.variables) in known]:
        raise UsageError(
            f"{':'.join(twice[0])!r} is endogenous, so it cannot also be a term or an instrument. "
            "Name it only before the ~ in the brackets."
        )
    if not (endogenous and instruments):
        raise UsageError(
            "The brackets need an endogenous term, and an instrument that is not one of the terms."
        )
    return endogenous, instruments


def _groupings(crossed: Sequence[Sequence[Factor]], keys: Sequence[Factor]) -> tuple[Grouping, ...]:
    found: dict[frozenset[Factor], Grouping] = {}
    for own in map(dict.fromkeys, crossed):
        name = ":".join(key.name for key in own)
        found.setdefault(frozenset(own), Grouping(name, tuple(map(keys.index, own))))
    return tuple(found.values())


def _grouped(
    *sections: Sequence[Product],
) -> tuple[tuple[Numeric, ...], tuple[Factor, ...], list[tuple[Group, ...]]]:
    """The distinct dense columns and factors, and each section's terms in terms of them."""
    dense: dict[Numeric, int] = {}
    factors: dict[Factor, int] = {}

    def groups(term: Product) -> Iterator[Group]:
        coded = [(f, reduced) for f, reduced in term.factors if isinstance(f, Factor)]
        indices = tuple(factors.setdefault(factor, len(factors)) for factor, _ in coded)
        choices: list[Sequence[Numeric | int]] = [
            [indices.index(factors[f])] if isinstance(f, Factor) else f
            for f, _ in reversed(term.factors)
        ]
        for backwards in product(*choices):
            numbers = [part for part in reversed(backwards) if isinstance(part, Numeric)]
            column = dense.setdefault(reduce(_times, numbers), len(dense) + 1) if numbers else 0
            label = tuple(p.name if isinstance(p, Numeric) else p for p in reversed(backwards))
            yield Group(column, indices, tuple(cut for _, cut in coded), label, term.variables)

    found = [tuple(chain.from_iterable(map(groups, section))) for section in sections]
    return tuple(dense), tuple(factors), found


def _times(first: Numeric, second: Numeric) -> Numeric:
    return Numeric(f"{first.name}:{second.name}", ("*", first.tree, second.tree))
