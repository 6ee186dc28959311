"""New models from saved sums: merged, updated, or solved for other terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from streamfit.accumulators.gram import Sums
from streamfit.accumulators.projection import projected
from streamfit.design.likeness import difference
from streamfit.design.resolution import named_columns, resolve
from streamfit.design.terms import Design, quoted
from streamfit.errors import DataError, UsageError
from streamfit.models import estimation, origins
from streamfit.models.result import Fitted, Ledger, Result
from streamfit.options import TERMS, ModelOptions
from streamfit.sources.base import Schema


def merge(models: Sequence[tuple[str, Fitted]], changes: Mapping[str, Any]) -> Fitted:
    """Each model comes with its name. The result has the first one's options and order of terms."""
    first_name, (result, ledger) = models[0]
    register, owners, parts = origins.Register(), dict[int, str](), list[Sums]()
    everything: list[origins.Origin] = []
    for name, (theirs, own) in models:
        unlike = difference(result.design, theirs.design) or (
            difference(ledger.design, own.design) and "saved sums, which refit keeps whole"
        )
        if unlike:
            raise DataError(
                f"{first_name} and {name} differ in their {unlike}, so their sums do not add. "
                "Fit every shard with the same options."
            )
        known = origins.identified(own.origins, everything)
        for origin in known if own.sums.tally.n else ():
            if origin.size != 0 and (twin := register.like(origin)):
                raise DataError(
                    f"{owners[id(twin)]} and {name} both hold {origin.path}"
                    f"{'' if twin.path == origin.path else f' (the same as {twin.path})'}, so its "
                    "rows would count twice. Take it out of one with `streamfit update --remove`."
                )
        register.add(known)
        owners |= dict.fromkeys(map(id, known), name)
        everything += known
        parts.append(projected(own.sums, own.design, ledger.design))
    exact = all(model.result.options.precision == "exact" for _, model in models)
    options = replace(result.options, **changes, precision="exact" if exact else "auto")
    removed = tuple(origin for _, model in models for origin in model.ledger.removed)
    return solved(
        result, options, Ledger(ledger.design, reduce(add, parts), tuple(everything), removed)
    )


def solved(
    before: Result,
    options: ModelOptions,
    ledger: Ledger,
    notes: Sequence[str] = (),
    memory: int | None = None,
) -> Fitted:
    """The same terms on other sums."""
    result = estimation.finish(before.design, options, ledger, "The model", memory)
    old, new = before.design, result.design
    moved = [
        f"The reference level of {new.factors[at].name} is now {new.reference(at)!r}, not "
        f"{old.reference(at)!r}, so its coefficients have another meaning. "
        "C(column, ref=...) fixes it."
        for at in new.reduced_factors
        if new.reference(at) != old.reference(at)
    ]
    return Fitted(result._replace(notes=[*notes, *moved, *result.notes]), ledger)


def refit(model: Fitted, changes: Mapping[str, Any]) -> Fitted:
    result, ledger = model
    options, design = replace(result.options, **changes), result.design
    if changes.keys() & TERMS:
        options = _chosen(options, changes, result, ledger.design)
        schema = Schema("The saved model", ledger.design.columns)
        named_columns(options)
        design = replace(resolve(replace(options, where=()), schema), where=ledger.design.where)
    return Fitted(estimation.finish(design, options, ledger, "The model"), ledger)


def _chosen(
    options: ModelOptions, changes: Mapping[str, Any], before: Result, summed: Design
) -> ModelOptions:
    """What -y and -x leave open stays as it was. A predictor that becomes the target is fitted
    on all the other columns, as by `fit`."""
    if "formula" in changes:
        if changes.keys() & {"x", "y"}:
            raise UsageError("Give the model either as a formula or with -y and -x, not both.")
        return replace(options, x=(), y=(), no_intercept=changes.get("no_intercept", False))
    design = before.design
    targets = options.y if "y" in changes else tuple(target.name for target in design.targets)
    schema = Schema("The saved model", summed.columns)
    saved = {target.name for target in summed.targets}
    if "x" in changes:
        predictors = options.x
    elif saved.issuperset(targets) and options.formula is not None:
        left = " + ".join(summed.formula(name).partition(" ~ ")[0] for name in targets)
        return replace(options, y=(), formula=f"{left} ~ {options.formula.partition('~')[2]}")
    elif saved.issuperset(targets) and options.x:
        predictors = options.x
    else:
        pool = (
            design.predictors if saved.issuperset(targets) else summed.predictors + summed.targets
        )
        plain = {column.tree[1] for column in pool if column.tree[0] == "column"}
        held = {
            schema.position(name) for name in summed.number_columns if {name, f"{name}[0]"} & plain
        }
        others = sorted(held.difference(map(schema.position, targets)))
        predictors = tuple(schema.columns[at].name for at in others)
    if predictors and all(name in schema for name in targets):
        return replace(options, y=targets, x=predictors, formula=None)
    left = " + ".join(quoted(name) if name in schema else name for name in targets)
    right = " + ".join(map(quoted, predictors)) or "1"
    return replace(options, y=(), x=(), formula=f"{left} ~ {right}")
