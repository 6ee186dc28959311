"""The one row that `predict --at` describes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.errors import UsageError, listed, suggestion
from streamfit.models.predictor import Predictor
from streamfit.models.result import GroupedResult, Result
from streamfit.models.summing import request
from streamfit.sources.arrow import from_floats, from_texts
from streamfit.sources.base import days
from streamfit.sources.labels import number_or_text
from streamfit.sources.memory import as_frame


def described(
    assignments: Sequence[str], result: Result | GroupedResult, keep: Sequence[str]
) -> dict[str, Any]:
    """Each value is a number, a date or a list of numbers, unless the model takes it as text."""
    row: dict[str, Any] = {}
    wanted = request(design := result.design)
    known = wanted.numbers + wanted.labels + wanted.keys + tuple(keep)
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or name in row:
            raise UsageError(f"--at takes COL=VALUE once for each column, not {assignment!r}.")
        if name not in known:
            hint = suggestion(name, known, "columns")
            raise UsageError(f"The model has no column {name!r}. {hint}")
        if name in dict(design.vectors):
            items = np.array([_number(name, item) for item in text.split(",")])
            row[name] = pa.FixedSizeListArray.from_arrays(from_floats(items), len(items))
        else:
            row[name] = (
                np.array([_number(name, text)]) if name in wanted.numbers else from_texts([text])
            )
    _check_complete(row, result)
    return row


def _check_complete(row: dict[str, Any], result: Result | GroupedResult) -> None:
    schema = as_frame(row).schema
    needed = Predictor(result, schema, observed=False, weighted=False).request
    if lacking := [name for name in needed.numbers + needed.others if name not in schema]:
        more = listed((f"--at {name}=VALUE" for name in lacking), separator=" ")
        raise UsageError(f"The model needs a value of each of its columns. Add {more}")


def _number(name: str, text: str) -> float:
    value = number_or_text(text.strip())
    try:
        return days(datetime.fromisoformat(text)) if isinstance(value, str) else float(value)
    except ValueError:
        raise UsageError(f"--at {name} takes a number or a date, not {text!r}.") from None
