"""The errors that users see. Each message names the place, the cause and the remedy."""

import re
from collections.abc import Iterable


class StreamfitError(Exception):
    """The base of every error that streamfit raises on purpose."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(hidden(message))


class DataError(StreamfitError):
    """An input cannot be read, or its rows cannot give the answer asked for."""


class UsageError(StreamfitError):
    """The call is wrong, whatever the data."""

    exit_status = 2


class RankError(StreamfitError):
    """The terms are linearly dependent, and `collinear="error"` forbids leaving any out."""

    exit_status = 3


def listed(names: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """Names joined by commas, cut short after `most`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """'1 row', '2,500 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sized(size: float) -> str:
    """'320 MB', '4.2 GB'."""
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f}".removesuffix(".0") + f" {unit}"


def suggestion(name: str, known: Iterable[str], plural: str | None) -> str:
    """A sentence that offers the nearest known name, or else lists them as the `plural`."""
    import difflib

    folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"The {plural} are {listed(map(repr, folded.values()))}." if plural and folded else ""


def hidden(text: str) -> str:
    """The text without what may be secret in a URI: a password, or a signed query."""
    text = re.sub(r"(?<=://)[^\s/:@]+:(?!\d+(?:/|\s|$))[^\s@]+@", "***@", text)
    return re.sub(r"(://[^\s?]+)\?[^\s=/]+=[^\s'\"]*?(?=[:.,]?(?:[\s'\"]|$))", r"\1", text)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal cannot act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
