"""The model's columns, settled from the options and the data's schema."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from streamfit.errors import DataError, UsageError
from streamfit.options import ModelOptions
from streamfit.sources.base import Kind, Schema, is_index

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    predictors: tuple[str, ...]
    targets: tuple[str, ...]
    intercept: bool
    weights: str | None
    frequency: str | None
    left_out: dict[str, str] = field(default_factory=dict, compare=False)  # column: reason

    @cached_property
    def terms(self) -> tuple[str, ...]:
        return (INTERCEPT,) * self.intercept + self.predictors

    @cached_property
    def weight_columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.weights, self.frequency) if name is not None)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns to read, in the order that `block` expects."""
        return self.predictors + self.targets + self.weight_columns

    def formula(self, target: str) -> str:
        right = " + ".join(map(_quoted, self.predictors)) or "1"
        return f"{_quoted(target)} ~ {right}{'' if self.intercept else ' - 1'}"


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d]\w*", name) else f"`{name}`"


def named_columns(options: ModelOptions) -> list[str]:
    return [*options.y, *options.x, *filter(None, (options.weights, options.frequency))]


def resolve(options: ModelOptions, schema: Schema) -> Design:
    targets = options.y or tuple(schema.targets)
    if not targets:
        raise UsageError("Name the column to predict with -y.")
    named = {schema.position(name) for name in [*targets, *named_columns(options)]}
    chosen: dict[int, str] = {}
    for name in targets + options.x:
        if schema.position(name) in chosen:
            raise UsageError(f"{name!r} is named twice among -y and -x. Name each column once.")
        chosen[schema.position(name)] = name

    predictors, left_out = list(options.x), {}
    for position, column in enumerate(() if options.x else schema.columns):
        if position in named:
            continue
        if is_index(column.name):
            left_out[column.name or f"column {position + 1}"] = "unnamed"
        elif column.kind in (Kind.NUMBER, Kind.MIXED):
            predictors.append(schema[column.name].name)
        else:
            left_out[column.name] = column.type if column.kind is Kind.OTHER else column.kind.value
    if not predictors and options.no_intercept:
        raise DataError(f"{schema.where} has no numeric column to fit on. Name one with -x.")
    if INTERCEPT in predictors and not options.no_intercept:
        raise UsageError(
            f"{schema.where} has a column called {INTERCEPT!r}, which is the name of the constant "
            "term. Pass --no-intercept to use it as that term, or name the predictors with -x."
        )
    intercept = not options.no_intercept
    return Design(
        tuple(predictors), targets, intercept, options.weights, options.frequency, left_out
    )
