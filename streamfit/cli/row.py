"""The one row that `predict --at` describes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streamfit.design.terms import Design
from streamfit.errors import UsageError, suggestion
from streamfit.sources.base import days
from streamfit.sources.labels import number_or_text


def described(assignments: Sequence[str], design: Design, keep: Sequence[str]) -> dict[str, Any]:
    """Each value is a number or a date, unless the model takes its column as text."""
    row: dict[str, Any] = {}
    known = [*design.inputs, *design.label_inputs, *keep]
    by_value = [factor.tree[1] for factor in design.factors if factor.by_value]
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or name in row:
            raise UsageError(f"--at takes COL=VALUE once for each column, not {assignment!r}.")
        if name not in known:
            hint = suggestion(name, known, "columns")
            raise UsageError(f"The model has no column {name!r}. {hint}")
        value = number_or_text(text)
        if name not in design.inputs:
            row[name] = [value if name in by_value else text]
            continue
        try:
            number = days(datetime.fromisoformat(text)) if isinstance(value, str) else value
        except ValueError:
            raise UsageError(f"--at {name} takes a number or a date, not {text!r}.") from None
        row[name] = np.array([number], float)
    return row
