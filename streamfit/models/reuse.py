"""New models from saved sums: merged, updated, or solved for other terms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from streamfit.accumulators.projection import projected
from streamfit.design.likeness import difference
from streamfit.design.resolution import named_columns, resolve
from streamfit.design.terms import Design, quoted
from streamfit.errors import DataError, UsageError
from streamfit.execution.runner import Runner
from streamfit.models import combinations, estimation, hypotheses, origins, rereading
from streamfit.models.result import Fitted, GroupedResult, Ledger, Result
from streamfit.options import REPORTING, TERMS, ModelOptions
from streamfit.sources.base import Schema


def changed(options: ModelOptions, changes: Mapping[str, Any]) -> ModelOptions:
    """A new choice also drops the saved options that belonged to the old one."""
    unfolded: dict[str, Any] = {"folds": None, "fold_column": None}
    if changes.get("penalty", options.penalty) != options.penalty:
        options = replace(options, alpha=None, l1_ratio=None)
    if changes.get("penalty") == "none":
        options = replace(options, standardize=False, **unfolded)
    if changes.keys() & unfolded or isinstance(changes.get("alpha"), float):
        options = replace(options, **unfolded)
    if changes.get("family") == "gaussian":
        options = replace(options, offset=None)
    if changes.keys() & {"vcov", "cluster"}:
        options = replace(options, vcov="iid", cluster=())
    return replace(options, **changes)


def merge(
    models: Sequence[tuple[str, Fitted]], changes: Mapping[str, Any], runner: Runner | None
) -> Fitted:
    """Each model comes with its name. The result has the first one's options and order of terms.

    With a `runner`, their files are read again.
    """
    first_name, (result, ledger) = models[0]
    register, owners = origins.Register(), dict[int, str]()
    everything: list[origins.Origin] = []
    for name, (theirs, own) in models:
        unlike = difference(result.design, theirs.design) or (
            difference(ledger.design, own.design) and "saved sums, which refit keeps whole"
        )
        folds = [(d.folds, d.fold_key is None) for d in (ledger.design, own.design)]
        if unlike := unlike or ("folds" if folds[0] != folds[1] else None):
            raise DataError(
                f"{first_name} and {name} differ in their {unlike}, so their sums do not add. "
                "Fit every shard with the same options."
            )
        known = origins.identified(own.origins, everything)
        for origin in known:
            if origin.size != 0 and (twin := register.like(origin)):
                raise DataError(
                    f"{owners[id(twin)]} and {name} both hold {origin.path}"
                    f"{'' if twin.path == origin.path else f' (the same as {twin.path})'}, so its "
                    "rows would count twice. Take it out of one with `streamfit update --remove`."
                )
        register.add(known)
        owners |= dict.fromkeys(map(id, known), name)
        everything += known
    exact = all(model.result.options.precision == "exact" for _, model in models)
    options = replace(changed(result.options, changes), precision="exact" if exact else "auto")
    removed = tuple(origin for _, model in models for origin in model.ledger.removed)
    if runner is not None:
        return rereading.reread(options, everything, removed, runner)
    for _, (theirs, own) in models:
        rereading.check_sums_suffice(changed(theirs.options, changes), own)
    parts = (projected(own.sums, own.design, ledger.design) for _, (_, own) in models if own.sums)
    return solved(
        result, options, Ledger(ledger.design, reduce(add, parts), tuple(everything), removed)
    )


def solved(
    before: Result | GroupedResult,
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


def refit(model: Fitted, changes: Mapping[str, Any], runner: Runner | None) -> Fitted:
    result, ledger = model
    options = _with_saved_folds(changed(result.options, changes), ledger.design)
    design = result.design
    if changes.keys() & TERMS:
        named_columns(options := _chosen(options, changes, design, ledger.design))
    if runner is not None:
        return rereading.reread(options, ledger.origins, ledger.removed, runner)
    lacking = options.vif and isinstance(result, Result) and result.geometry.vif is None
    if changes.keys() <= set(REPORTING) and not lacking:
        combinations.check(design, options)
        return Fitted(hypotheses.checked(result._replace(options=options)), ledger)
    rereading.check_sums_suffice(options, ledger)
    if changes.keys() & TERMS:
        schema = Schema("The saved model", ledger.design.columns)
        design = replace(resolve(replace(options, where=()), schema), where=ledger.design.where)
        if design.effects:
            rereading.check_sums_suffice(options, Ledger(design, None))
    return Fitted(estimation.finish(design, options, ledger, "The model"), ledger)


def _with_saved_folds(options: ModelOptions, summed: Design) -> ModelOptions:
    if not options.cross_validated or options.folds or options.fold_column:
        return options
    column = None if summed.fold_key is None else summed.keys[summed.fold_key].name
    return replace(options, folds=summed.folds or None, fold_column=column)


def _chosen(
    options: ModelOptions, changes: Mapping[str, Any], design: Design, summed: Design
) -> ModelOptions:
    """What -y and -x leave open stays as it was. A predictor that becomes the target is fitted
    on all the other columns, as by `fit`."""
    if "formula" in changes:
        if changes.keys() & {"x", "y"}:
            raise UsageError("Give the model either as a formula or with -y and -x, not both.")
        return replace(options, x=(), y=(), no_intercept=changes.get("no_intercept", False))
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
