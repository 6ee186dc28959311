"""The kinds of value that options take, and how each is checked."""

import codecs
import operator
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple


class Type(NamedTuple):
    """How a value, typed or given from Python, is checked. `parse` raises if it is wrong."""

    metavar: str
    expected: str
    parse: Callable[[Any], Any]
    choices: tuple[str, ...] = ()


def _checked(value: Any, valid: object) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def choice(*choices: str) -> Type:
    expected = " or ".join(map(repr, choices))
    spelled = {own.lower(): own for own in choices}
    return Type("|".join(choices), expected, lambda value: spelled[str(value).lower()], choices)


def _text(value: Any) -> str:
    return str(_checked(value, isinstance(value, str | int | float)))


def count(least: int, most: int | None = None, metavar: str = "N") -> Type:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        return int(_checked(number, least <= number <= (most or 2**63)))

    span = f"from {least} to {most:,}" if most else f"of {least} or more"
    return Type(metavar, f"a whole number {span}", parse)


def _alpha(value: Any) -> float | str:
    return "cv" if str(value).lower() == "cv" else float(_checked(value, 0 < float(value) < 1e300))


def _size(value: Any) -> int:
    match = re.fullmatch(r"([\d.e+]+) *([kmgt]?)(i?)b?", str(value).strip().lower())
    number, prefix, binary = _checked(match, match).groups()
    size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    return int(_checked(size, size > 0))


def _delimiter(value: Any) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    return str(_checked(text, len(text) == 1 and text.isascii() and text not in '"\r\n\0'))


def _encoding(value: Any) -> str:
    "".encode(value)  # refuses codecs that are not text encodings
    return codecs.lookup(value).name


def _zone(value: Any) -> str:
    from zoneinfo import ZoneInfo

    return ZoneInfo(value).key


def _scheduler(value: Any) -> Any:
    known = hasattr(value, "submit") or hasattr(value, "scheduler_address")  # a client, a cluster
    return _checked(value, (value and isinstance(value, str)) or known)


def path_to(metavar: str) -> Type:
    return Type(metavar, PATH, lambda value: _checked(os.fsdecode(value), os.fsdecode(value)))


PATH = "a path"
FLAG = Type("", "True or False", lambda value: bool(_checked(value, value in (True, False))))
TEXT = Type("TEXT", "text", _text)
EXPRESSION = Type("EXPR", "text", _text)
COLUMN = Type("COL", "a column name", _text)
LEVEL = Type("P", "a number between 0 and 1", lambda v: _checked(float(v), 0 < float(v) < 1))
RATIO = Type("R", "a number above 0, up to 1", lambda v: _checked(float(v), 0 < float(v) <= 1))
ALPHA = Type("cv|NUMBER", "'cv' or a number above 0", _alpha)
SIZE = Type("SIZE", "a size such as '500MB' or '8GiB'", _size)
DELIMITER = Type("CHAR", "one character or 'tab'", _delimiter)
ENCODING = Type("NAME", "an encoding such as 'cp1252'", _encoding)
ZONE = Type("ZONE", "a zone such as 'Europe/Paris'", _zone)
SCHEDULER = Type("ADDRESS", "an address or a dask Client", _scheduler)
