"""Whether a condition can hold for any row of a partition or row group, given its bounds."""

from collections.abc import Callable
from typing import Any

# A column's least and greatest value, or None if they are not known.
Bounds = Callable[[str], tuple[Any, Any] | None]


def ruled_out(condition: tuple[Any, ...] | None, bounds: Bounds) -> bool:
    """True only if no row can meet the condition. A NaN bound compares false, so rules out none."""
    match condition:
        case ("and", *parts):
            return any(ruled_out(part, bounds) for part in parts)
        case ("or", *parts):
            return all(ruled_out(part, bounds) for part in parts)
        case ("not", ("test", "in", ("labels", name), *values)):
            return any(_excludes("!=", bounds(name), value) for value in values)
        case ("not", ("in", column, *leaves)):
            return any(ruled_out(("!=", column, leaf), bounds) for leaf in leaves)
        case ("test", operator, ("labels", name), *values):
            return all(_excludes(operator, bounds(name), value) for value in values)
        case (operator, ("column", name), *leaves) if leaves and all(
            v[0] == "number" for v in leaves
        ):
            return all(_excludes(operator, bounds(name), value) for _, value in leaves)
    return False


def _excludes(operator: str, bounds: tuple[Any, Any] | None, value: Any) -> bool:
    if bounds is None or isinstance(bounds[0], str) != isinstance(value, str):
        return False
    low, high = bounds
    outside = value < low or value > high
    verdicts = {"==": outside, "in": outside, "!=": low == high == value}
    verdicts |= {"<": low >= value, "<=": low > value, ">": high <= value, ">=": high < value}
    return bool(verdicts.get(operator, False))
