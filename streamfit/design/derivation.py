"""A batch of input columns turned into the model's own columns."""

import re
from itertools import filterfalse, islice

import numpy as np

from streamfit.arithmetic import Mask
from streamfit.design.evaluation import Evaluator
from streamfit.design.syntax import columns
from streamfit.design.terms import Design
from streamfit.errors import DataError
from streamfit.sources.base import Batch
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels

_FEW_LEVELS, _FEW_WORDS = 20, 3
_NUMERAL = re.compile(r"[-+]?[0-9.,]+([eE][-+]?[0-9]+)?")


def derived(design: Design, batch: Batch) -> Batch:
    """The rows that `where` selects, with `design.dense` as numbers and the factors as labels."""
    if design.direct:
        return batch._replace(keys=_keys(design, batch, None)) if design.keys else batch
    if design.where is not None:
        evaluator = _evaluator(design, batch)
        verdict = evaluator.number(design.where)
        evaluator.check(lambda: np.isnan(verdict), batch.place)
        batch = batch.select(abs(verdict) > 0)
    evaluator = _evaluator(design, batch)
    numbers = [evaluator.number(column.tree)[None] for column in design.dense]
    labels = [evaluator.labels(factor.tree) for factor in design.factors]
    labels = [
        own.by_value() if f.by_value else own for f, own in zip(design.factors, labels, strict=True)
    ]
    keys = _keys(design, batch, evaluator)
    evaluator.check(lambda: _counting(design, batch), batch.place)
    for factor, own in zip(design.factors, labels, strict=True) if design.targets else ():
        if factor.tree == ("labels", factor.name):
            _check_strays(factor.name, own, batch)
    return batch._replace(numbers=numbers, labels=labels, keys=keys)


def _keys(design: Design, batch: Batch, evaluator: Evaluator | None) -> list[Keys]:
    read = iter(batch.keys)
    found = (
        Keys.of_numbers(evaluator.number(key.tree))
        if evaluator and key.tree[0] != "keys"
        else next(read)
        for key in design.keys
    )
    return [
        own.by_value() if key.by_value else own for key, own in zip(design.keys, found, strict=True)
    ]


def _check_strays(name: str, labels: Labels, batch: Batch) -> None:
    """A few words among many numbers are faults in a numeric column, unless C() says otherwise."""
    if len(labels.levels) <= _FEW_LEVELS:
        return
    words = list(islice(filterfalse(_NUMERAL.fullmatch, labels.levels), _FEW_WORDS + 1))
    if len(words) <= _FEW_WORDS and (found := labels.coded(dict.fromkeys(words, 1), 0) > 0).any():
        row = int(found.argmax())
        raise DataError(
            f"{batch.place(row)}: column {name!r} holds {labels.levels[labels.codes[row]]!r} among "
            f"numbers. Correct it or make it missing; if they are categories, write C({name})."
        )


def _evaluator(design: Design, batch: Batch) -> Evaluator:
    numbers = zip(design.inputs, batch.columns(), strict=True)
    labels = zip(design.label_inputs, batch.labels, strict=True)
    return Evaluator(batch.rows, dict(numbers), dict(labels))


def _counting(design: Design, batch: Batch) -> Mask:
    """The rows that no missing input or zero weight rules out in any case."""
    trees = [v.tree for v in design.dense] + [f.tree for f in design.factors + design.keys]
    # A column that a term tests for null may be missing in a row that counts.
    needed = {name for tree in trees if not any(columns(tree, ("null",))) for name in columns(tree)}
    counting = np.ones(batch.rows, bool)
    for name, row in zip(design.inputs, batch.columns(), strict=True):
        if name in needed:
            counting &= ~np.isnan(row) & ((row != 0) | (name not in design.weight_columns))
    for name, labels in zip(design.label_inputs, batch.labels, strict=True):
        counting &= (labels.codes >= 0) | (name not in needed)
    for keys in batch.keys:
        counting &= True if keys.missing is None else ~keys.missing
    return counting
