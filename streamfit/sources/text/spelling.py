"""How people spell numbers and missing values. The patterns suit both `re` and Arrow's RE2."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Floats, Mask
from streamfit.sources import arrow

MISSING = (
    *("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "?", ".", "\\N"),
    *("NaN", "nan", "-nan", "+nan", "NULL", "null", "None"),
)
PADDING = ' \t"\u00a0\u202f'
_GAP = "[ \u00a0\u202f]*"
_MONEY = "(?:US\\$|R\\$|[$€£¥₹₩₽]|USD|EUR|GBP|CHF)"
_MINUS = "[-\u2212\u2013]"
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_WORDS = "(?i:true|false|[-+]?inf|[-+]?infinity)"
_ACCOUNTING_ZERO = f"{_MONEY}{_GAP}-|-{_GAP}{_MONEY}"


def grammar(decimal: str) -> str:
    """A number with this decimal mark, perhaps grouped, signed, in brackets, or with a currency."""
    group = f"[{',' if decimal == '.' else '.'}{_SPACERS}]"
    mark = re.escape(decimal)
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
    """`cause` finishes the sentence "the column holds this text, which ..."."""

    def __init__(self, row: int, text: str, cause: str | None, expected: str = "a number") -> None:
        self.row, self.text = row, repr(text[:60])
        usual = (
            f"is not {expected}. Correct it, or pass --na-value {self.text} if it means missing."
        )
        self.cause = cause or usual


def numbers(texts: pa.Array, absent: Mask, decimal: str | None, point_is_usual: bool) -> Floats:
    """NaN where `absent`. Without a decimal mark, each value must show its own."""
    readings = [_read(texts, mark, ~absent) for mark in decimal or ".,"]
    first, last = readings[0], readings[-1]
    values = np.where(np.isnan(first), last, first)
    torn = (first != last) & ~np.isnan(first) & ~np.isnan(last)
    if point_is_usual and torn.any():
        torn &= matches(texts, ".*,.*")
    if (wrong := torn | (np.isnan(values) & ~absent)).any():
        row = int(wrong.argmax())
        text, cause = texts[row].as_py(), None
        if torn[row]:
            cause = "could be a fraction or thousands. Pass --decimal '.' or --decimal ','."
        elif marks(text):
            cause = f"does not have the decimal mark {decimal!r}. Correct it, or pass --decimal."
        raise Unreadable(row, text, cause)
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
