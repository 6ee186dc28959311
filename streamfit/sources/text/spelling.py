"""How people spell numbers and missing values. The patterns suit both `re` and Arrow's RE2."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Floats, Mask
from streamfit.sources import arrow

MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "NULL",
    "null",
    "None",
    "?",
    "#N/A",
    "#NA",
    "<NA>",
    ".",
    "\\N",
)
PADDING = ' \t"\u00a0\u202f'
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_GAP = "[ \u00a0\u202f]*"
_MONEY = "(?:US\\$|R\\$|[$€£¥₹₩₽]|USD|EUR|GBP|CHF)"
_MINUS = "[-\u2212\u2013]"
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_WORDS = "(?i:true|false|[-+]?inf|[-+]?infinity)"
_ACCOUNTING_ZERO = f"{_MONEY}{_GAP}-|-{_GAP}{_MONEY}"


def grammar(decimal: str) -> str:
    """A number with this decimal mark, perhaps grouped, signed, in brackets, or with a currency."""
    group, mark = f"[{',' if decimal == '.' else '.'}{_SPACERS}]", re.escape(decimal)
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    digits = f"(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+|{_GAP}%)?"
    before, after = f"(?:{_MONEY}{_GAP})?", f"(?:{_GAP}{_MONEY})?"
    signed = f"(?:\\+|{_MINUS})?{before}{digits}|{_MONEY}{_GAP}{_MINUS}{digits}"
    negative = f"{before}\\({before}{digits}{after}\\)|{before}{digits}{_MINUS}"
    return f"(?:{signed}|{negative}){after}|{_ACCOUNTING_ZERO}|{_WORDS}"


def marks(text: str) -> str:
    """The decimal marks under which this is a number: '.', ',', both or neither."""
    if re.fullmatch(r"-?[0-9]+", text):
        return ".,"
    if re.fullmatch(r"-?[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,})", text):
        return "."  # settles clean files without compiling the grammars
    return "".join(mark for mark in ".," if re.fullmatch(grammar(mark), text))


class Unreadable(Exception):  # noqa: N818
    def __init__(self, row: int, text: str, ambiguous: bool) -> None:
        self.row, self.text, self.ambiguous = row, text, ambiguous


class Spelling(NamedTuple):
    """How one file spells its values."""

    missing: Sequence[str]
    decimal: str | None  # None if the file has not shown which
    point_is_usual: bool  # whether 1.234 is a decimal when nothing else tells

    def is_missing(self, text: str) -> bool:
        return text in self.missing or text.lower() in map(str.lower, self.missing)

    def numbers(self, texts: pa.Array) -> Floats:
        """The numbers in a column of text, with NaN for missing. Raises `Unreadable`."""
        import pyarrow.compute as pc

        texts = pc.utf8_trim(texts, PADDING)
        absent = matches(texts, "(?i:" + "|".join(map(escaped, self.missing)) + ")")
        readings = [_read(texts, mark, ~absent) for mark in self.decimal or ".,"]
        first, last = readings[0], readings[-1]
        values = np.where(np.isnan(first), last, first)
        torn = (first != last) & ~np.isnan(first) & ~np.isnan(last)
        if self.point_is_usual and torn.any():
            torn &= matches(texts, ".*,.*")
        if (wrong := torn | (np.isnan(values) & ~absent)).any():
            row = int(wrong.argmax())
            raise Unreadable(row, texts[row].as_py(), bool(torn[row]))
        return values


def escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def matches(texts: pa.Array, pattern: str) -> Mask:
    import pyarrow.compute as pc

    return arrow.truths(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def rewritten(texts: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    import pyarrow.compute as pc

    for pattern, replacement in rules:
        if pc.any(pc.match_substring_regex(texts, pattern)).as_py():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _read(texts: pa.Array, decimal: str, present: Mask) -> Floats:
    """Under one decimal mark; NaN where the text is no number."""
    valid = present & matches(texts, grammar(decimal))
    texts = texts.filter(arrow.from_truths(valid))
    zero = f"^(?:{_ACCOUNTING_ZERO}|(?i:false))$"
    texts = rewritten(texts, [(zero, "0"), ("^(?i:true)$", "1"), (_MONEY, "")])
    negative = matches(texts, f"{_GAP}(?:\\(|{_MINUS}).*|.*{_MINUS}{_GAP}")
    group = "," if decimal == "." else "."
    rules = [
        (f"[(){group}{_SPACERS}]", ""),
        (f"^(?:\\+|{_MINUS})|{_MINUS}$", ""),
        (",", "."),
        ("%", "e-2"),
    ]
    sizes = arrow.numbers(rewritten(texts, rules).cast(pa.float64()))
    values = np.full(len(valid), np.nan)
    values[valid] = np.where(negative, -sizes, sizes)
    return values
