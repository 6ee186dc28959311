"""Dates and times in text, as days since 1970-01-01 UTC."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.sources import arrow
from streamfit.sources.text.spelling import Unreadable, rewritten

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = "(?i:" + "|".join(_MONTHS) + ")[a-z]*"
_DAYS = (
    r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    r"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/](?P<y>\d{4})",
    r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})",  # with points, the day is always first
    rf"(?P<d>\d\d?)[- ](?P<m>{_NAME})[- ](?P<y>\d{{4}})",
    rf"(?P<m>{_NAME})\.? (?P<d>\d\d?),? (?P<y>\d{{4}})",
)
_TIME = (
    r"(?:[T ](?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?P<F>\.\d+)?)? ?(?P<half>[AaPp][Mm])?"
    r"(?P<zone> ?(?:Z|UTC|(?P<sign>[-+])(?P<ZH>\d\d):?(?P<ZM>\d\d)?))?)?"
)
_SHORT_YEAR = re.compile(rf"\d\d?(/\d\d?/|-{_NAME}-)\d\d( \d\d?:.*)?")


def found(text: str) -> dict[str, str | None] | None:
    """The parts of a date, if this is one."""
    if _SHORT_YEAR.fullmatch(text):
        return {"H": None}
    if not re.search(r"\d{4}", text):
        return None
    return next((m.groupdict() for day in _DAYS if (m := re.fullmatch(day + _TIME, text))), None)


def order_of(dates: Iterable[dict[str, str | None]]) -> str | None:
    """'dmy' or 'mdy', if a day past the 12th shows which."""
    for parts in dates:
        if max(int(parts.get("a") or 0), int(parts.get("b") or 0)) > 12:
            return "dmy" if int(parts["a"] or 0) > 12 else "mdy"
    return None


def days(texts: pa.Array, absent: Mask, order: str | None) -> Floats:
    """NaN where `absent`. Raises `Unreadable` at the first text that is no date or could be two."""
    import pyarrow.compute as pc

    values, torn = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    for day in _DAYS:
        if not (np.isnan(values) & ~absent).any():
            break
        parts = pc.extract_regex(texts, f"^{day}{_TIME}$")
        matched = arrow.truths(parts.is_valid())
        if matched.any():
            values[matched], torn[matched] = _days(parts.drop_null(), order)
    if (wrong := torn | (np.isnan(values) & ~absent)).any():
        row = int(wrong.argmax())
        text, cause = texts[row].as_py(), None
        if torn[row]:
            cause = "could have the day or the month first. Pass --date-order dmy or mdy."
        elif _SHORT_YEAR.fullmatch(text):
            cause = "does not show its century. Export the dates with four-digit years."
        raise Unreadable(row, text, cause, "a date")
    return values


def _days(parts: pa.StructArray, order: str | None) -> tuple[Floats, Mask]:
    def number(name: str, *rules: tuple[str, str]) -> Array:
        return arrow.numbers(rewritten(parts.field(name), [*rules, ("^$", "0")]).cast(pa.float64()))

    torn = np.zeros(len(parts), bool)
    if "a" in parts.type.names:
        a, b = number("a"), number("b")
        day_first = a > 12 if order is None else order == "dmy"
        day, month = np.where(day_first, a, b), np.where(day_first, b, a)
        torn = (a != b) & (a <= 12) & (b <= 12) & (order is None)
    else:
        names = ((f"^(?i:{name}).*", str(at)) for at, name in enumerate(_MONTHS, 1))
        day, month = number("d"), number("m", *names)
    months = ((number("y") - 1970) * 12 + month - 1).astype(np.int64).view("M8[M]")
    first, following = (m.astype("M8[D]").view(np.int64) for m in (months, months + 1))
    hour, minute, second = number("H"), number("M"), number("S")
    half = number("half", ("^[Aa].", "1"), ("^[Pp].", "2"))
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first)
    valid &= (hour <= np.where(half, 12, 24)) & (minute < 60) & (second <= 60)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    ahead = number("sign", ("^-$", "-1"), (r"^\+$", "1")) * (60 * number("ZH") + number("ZM"))
    micros = ((hour * 60 + minute - ahead) * 60 + second) * 1e6 + np.rint(number("F") * 1e6)
    extra, micros = np.divmod(micros, 86400e6)
    return np.where(valid, (first + day - 1 + extra) + micros / 86400e6, np.nan), torn
