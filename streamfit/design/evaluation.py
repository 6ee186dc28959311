"""Bound expressions evaluated on a batch.

Numbers and truth values are float64 with NaN for null, so a null stays null through every
operation. `and` and `or` follow SQL: false and null is false, and true or null is true.
"""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.syntax import DATE_PARTS, FUNCTIONS, Tree, columns
from streamfit.errors import DataError, listed, suggestion
from streamfit.sources.labels import Labels

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in FUNCTIONS},
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "//": np.floor_divide,
    "%": np.mod,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, *choices: reduce(
        operator.or_, (value == c for c in choices), value != value
    ),
}
_CONDITIONS = (*_COMPARISONS, "and", "or", "not", "null", "test", "same")


class Evaluator:
    """A value that is infinite, or that a function cannot give, becomes null and is a `fault`."""

    def __init__(self, rows: int, numbers: Mapping[str, Array], labels: Mapping[str, Labels]):
        self._rows, self._numbers, self._labels = rows, numbers, labels
        self._known: dict[Tree, Floats] = {}
        self._faults: list[tuple[Mask, str]] = []

    def number(self, tree: Tree) -> Floats:
        if tree not in self._known:
            with np.errstate(all="ignore"):
                self._known[tree] = np.asarray(self._compute(*tree), np.float64)
        values = self._known[tree]
        return values if values.ndim else np.full(self._rows, values)

    def labels(self, tree: Tree) -> Labels:
        if tree[0] == "labels":
            return self._labels[tree[1]]
        return Labels.of_numbers(self.number(tree), bool if tree[0] in _CONDITIONS else float)

    def check(self, matter: Callable[[], Mask], place: Callable[[int], str]) -> None:
        """Raise the first fault in a row that matters."""
        if not self._faults:
            return
        rows = matter()
        found = [(int(m.argmax()), text) for mask, text in self._faults if (m := mask & rows).any()]
        if found:
            row, text = min(found, key=lambda fault: fault[0])
            raise DataError(f"{place(row)}: {text}. Correct the row, or leave it out with --where.")

    def _compute(self, operation: str, *operands: Any) -> Any:
        match operation:
            case "number":
                return float(operands[0])
            case "column":
                values = self._numbers[operands[0]]
                return self._without(
                    values, np.isinf(values), f"column {operands[0]!r} is infinite"
                )
            case "null" if operands[0][0] == "labels":
                return self.labels(operands[0]).codes < 0
            case "test":
                return self._test(*operands)
            case "same":
                first, second = map(self.labels, operands)
                codes = first.coded({level: at for at, level in enumerate(second.levels)}, -2)
                return np.where((codes == -1) | (second.codes < 0), np.nan, codes == second.codes)
            case "spline":
                return self.number(("splines", *operands[1:]))[:, operands[0]]
            case "splines":
                return self._splines(*operands)
            case _ if operation in DATE_PARTS:
                return _date_part(operation, self.number(operands[0]), operands[1])
        return self._apply(operation, operands)

    def _test(self, comparison: str, tree: Tree, *texts: str) -> Floats:
        labels = self.labels(tree)
        levels, constants = np.array(labels.levels, object), list[Any](texts)
        if labels.ordered and comparison in ("<", "<=", ">", ">="):
            if texts[0] not in labels.levels:
                hint = suggestion(texts[0], labels.levels, "levels")
                raise DataError(f"{tree[1]!r} is ordered, and has no level {texts[0]!r}. {hint}")
            levels = np.arange(len(levels))
            constants = [labels.levels.index(texts[0])]
        verdicts = _COMPARISONS[comparison](levels, *constants)
        return np.append(verdicts.astype(float), np.nan).take(labels.codes)

    def _apply(self, operation: str, operands: tuple[Tree, ...]) -> Any:
        values = [self.number(operand) for operand in operands]
        null = reduce(operator.or_, map(np.isnan, values))
        if operation == "null":
            return null
        if operation == "not":
            return np.where(null, np.nan, values[0] == 0)
        if operation in ("and", "or"):
            deciding = (value == 0 if operation == "and" else abs(value) > 0 for value in values)
            otherwise = np.where(null, np.nan, operation == "and")
            return np.where(reduce(operator.or_, deciding), operation == "or", otherwise)
        if operation in _COMPARISONS:
            return np.where(null, np.nan, _COMPARISONS[operation](*values))
        if operation not in _ARITHMETIC:
            raise DataError(f"The model uses {operation!r}, which is not allowed. Fit it again.")
        result = _ARITHMETIC[operation](*values)
        result[null] = np.nan  # numpy has NaN ** 0 = 1
        names = listed(map(repr, dict.fromkeys(columns(("", *operands))))) or "a constant"
        fault = f"{operation} has no finite value for {names}"
        return self._without(result, ~(np.isfinite(result) | null), fault)

    def _without(self, values: Array, wrong: Mask, text: str) -> Array:
        if not wrong.any():
            return values
        self._faults.append((wrong, text))
        return np.where(wrong, np.nan, values)

    def _splines(self, argument: Tree, degree: int, *knots: float) -> Floats:
        from scipy.interpolate import BSpline

        x = self.number(argument)
        text = f"{listed(map(repr, columns(argument)))} is outside the bounds of its spline"
        x = self._without(x, (x < knots[0]) | (x > knots[-1]), text)
        return np.asarray(BSpline(knots, np.eye(len(knots) - degree - 1), degree)(x))


def _date_part(part: str, days: Floats, zone: str | None) -> Floats:
    # Days in float64 hold a time to under a microsecond; rounding puts it back on the hour.
    micros = np.rint(np.nan_to_num(days) * 8.64e9).astype(np.int64) * 10
    if zone not in (None, "UTC"):
        from streamfit.sources.arrow import wall_clock

        micros = wall_clock(micros, str(zone))
    if part in ("year", "month"):
        months = micros.view("M8[us]").astype("M8[M]").view(np.int64)
        values = 1970 + months // 12 if part == "year" else months % 12 + 1
    else:
        hours = micros // 3_600_000_000
        values = hours % 24 if part == "hour" else (hours // 24 + 3) % 7  # 1970 began on Thursday
    return np.where(np.isnan(days), np.nan, values)
