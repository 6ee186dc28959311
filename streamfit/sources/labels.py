"""Categorical values: a code for each row, and each level as text."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import compress, count, repeat
from typing import Any

import numpy as np

from streamfit.arithmetic import Array, Floats


class Labels:
    """Code -1 is missing. Levels may be unused, and may repeat."""

    def __init__(self, codes: Array, levels: Sequence[str], ordered: bool = False) -> None:
        self.codes, self.levels, self.ordered = codes, levels, ordered

    @classmethod
    def of_values(cls, codes: Array, values: Sequence[Any], ordered: bool = False) -> Labels:
        """Values that are None or NaN are missing."""
        known = np.array([value is not None and value == value for value in values], bool)
        if not known.all():
            codes = np.append(np.where(known, np.cumsum(known) - 1, -1), -1)[codes]
        return cls(codes, list(map(level_text, compress(values, known))), ordered)

    @classmethod
    def of_numbers(cls, numbers: Floats, kind: type) -> Labels:
        values, codes = np.unique(numbers, return_inverse=True)
        return cls.of_values(codes, [kind(v) if v == v else None for v in values.tolist()])

    def by_value(self) -> Labels:
        """With one spelling for each number, so that 01, 1 and 1.0 are one level."""
        return Labels(self.codes, list(map(_respelled, self.levels)), self.ordered)

    def __getitem__(self, rows: slice | Array) -> Labels:
        return Labels(self.codes[rows], self.levels, self.ordered)

    def used(self) -> list[str]:
        """The distinct levels that occur. No code may be missing."""
        return list(dict.fromkeys(compress(self.levels, np.bincount(self.codes).tolist())))

    def compact(self) -> Labels:
        """Without the levels that no row has. No code may be missing."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return Labels(codes, list(map(self.levels.__getitem__, used.tolist())), self.ordered)

    def coded(self, codes: Mapping[str, int], unknown: int) -> Array:
        """Each row's code under another coding. Missing stays -1."""
        return np.array([*map(codes.get, self.levels, repeat(unknown)), -1]).take(self.codes)


def positions(some: Sequence[str], among: Sequence[str]) -> Array:
    return np.fromiter(map(dict(zip(among, count())).__getitem__, some), np.intp, len(some))


def level_text(value: Any) -> str:
    """One spelling for each value, so that 2 in one file is 2.0 in another."""
    if isinstance(value, str):
        return value
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if hasattr(value, "as_integer_ratio") and not isinstance(value, bool) and math.isfinite(value):
        return str(int(value)) if value == int(value) else repr(float(value))
    return str(value)


@lru_cache(maxsize=1 << 14)
def _respelled(level: str) -> str:
    return level_text(number_or_text(level))


def level_order(level: str) -> tuple[int, float, str]:
    """Numbers by value, then anything else by code point."""
    try:
        return 0, float(level), level
    except ValueError:
        return 1, 0, level


def number_or_text(text: str, decimal: str = ".") -> float | str:
    """A plainly written number or truth value. Integers stay exact: they may be identifiers."""
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    plain = re.fullmatch(
        rf"[-+]?([0-9]+[{decimal}]?[0-9]*|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?", text
    )
    return float(text.replace(",", ".")) if plain else text
