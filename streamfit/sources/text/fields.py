"""What each column of a text file holds: judged from a sample, and converted accordingly."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Floats
from streamfit.options import ReadOptions
from streamfit.sources import arrow
from streamfit.sources.base import Kind
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels, number_or_text
from streamfit.sources.text import dates, spelling

# Among words, these are words too.
_ALSO_WORDS = {"None", "."}


class Field(NamedTuple):
    kind: Kind
    missing: tuple[str, ...]
    decimal: str | None = None  # None if the file has not shown which
    point_is_usual: bool = True  # whether 1.234 is a decimal when nothing else tells
    date_order: str | None = None
    timed: bool = False  # whether its dates have times
    blank: bool = False  # whether the sample has no value
    worded: bool = False  # whether it has words among its numbers

    @property
    def plain_mark(self) -> str | None:
        """The mark with which a number can be taken at face value."""
        return self.decimal or ("." if self.point_is_usual else None)

    def numbers(self, texts: pa.Array) -> Floats:
        """With NaN for missing. Raises `Unreadable`."""
        import pyarrow.compute as pc

        texts = pc.utf8_trim(texts, spelling.PADDING)
        absent = spelling.matches(
            texts, "(?i:" + "|".join(map(spelling.escaped, self.missing)) + ")"
        )
        if self.kind is Kind.DATE:
            return dates.days(texts, absent, self.date_order)
        return spelling.numbers(texts, absent, self.decimal, self.point_is_usual)

    def labels(self, codes: Any, levels: Sequence[str]) -> Labels:
        missing = set(self.missing)
        values: list[Any] = [
            None if (text := normalize("NFC", level.strip(spelling.PADDING))) in missing else text
            for level in levels
        ]
        if self.kind is Kind.NUMBER and self.decimal == ",":
            values = [text and text.replace(",", ".") for text in values]
        return Labels.of_values(codes, values)

    def keys(self, codes: Any, texts: pa.Array) -> Keys:
        """As `labels`, but without a loop where the texts are plain."""
        import pyarrow.compute as pc

        commas = self.kind is Kind.NUMBER and self.decimal == ","
        odd = spelling.matches(texts, r"(?s:.*,.*)").any() if commas else False
        if odd or not arrow.truths(pc.string_is_ascii(texts)).all():
            return Keys.of(self.labels(codes, texts.to_pylist()))
        texts = pc.utf8_trim(texts, spelling.PADDING)
        known = ~arrow.truths(pc.is_in(texts, arrow.from_texts(self.missing)))
        if known.all():
            return Keys.of_codes(codes, texts)
        codes = np.where(known, np.cumsum(known) - 1, -1).take(codes)
        return Keys.of_codes(codes, arrow.take(texts, np.flatnonzero(known)))


def fields(samples: Sequence[Counter[str]], delimiter: str, options: ReadOptions) -> list[Field]:
    """A column's own values settle its decimal mark. Other columns only confirm the usual one."""
    missing = (*spelling.MISSING, *options.na_value)
    absent = set(map(str.lower, missing))
    present = [
        Counter({v: n for v, n in sample.items() if v.lower() not in absent}) for sample in samples
    ]
    judged = list(map(_judged, present))
    shown = {mark for _, mark, *_ in judged if mark}
    usual = {",": {"."}, ";": {","}}.get(delimiter, shown)
    shared = next(iter(shown)) if len(shown) == 1 and shown == usual else None
    point = "," not in shown and (delimiter != ";" or "." in shown)

    found = []
    for values, (kind, mark, parts, strays) in zip(present, judged, strict=True):
        own = missing
        if kind is Kind.TEXT:
            namibia = all(re.fullmatch("[A-Z]{2}", value) for value in values)
            words = _ALSO_WORDS | ({"NA"} if namibia else set())
            own = (*(m for m in spelling.MISSING if m not in words), *options.na_value)
        order = options.date_order or dates.order_of(parts)
        timed = any(p["H"] for p in parts)
        worded = kind is Kind.NUMBER and strays
        found.append(
            Field(
                kind,
                own,
                options.decimal or mark or shared,
                point,
                order,
                timed,
                not values,
                worded,
            )
        )
    return found


def _judged(counts: Counter[str]) -> tuple[Kind, str | None, list[dict[str, str | None]], bool]:
    """A column's kind, its decimal mark, its dates, and whether it has words.

    A column that is numbers by most of its rows, or by most of its distinct values, stays
    numeric, so that a stray word in it is reported.
    """
    marks = dict(zip(counts, map(spelling.marks, counts), strict=True))
    words = [text for text in counts if not marks[text]]
    if 2 * len(words) <= len(counts) or 2 * sum(map(counts.__getitem__, words)) <= counts.total():
        votes = Counter(mark for mark in marks.values() if len(mark) == 1)
        return Kind.NUMBER, votes.most_common(1)[0][0] if votes else None, [], bool(words)
    if 2 * len(parts := list(filter(None, map(dates.found, words)))) > len(words):
        return Kind.DATE, None, parts, True
    units = {re.sub(r"^[-+]?[0-9][0-9.,]*", "#", text) for text in words}
    with_unit = len(units) == 1 and len(words) >= 10 and bool(re.fullmatch(r"#\D+", min(units)))
    return Kind.NUMBER if with_unit else Kind.TEXT, None, [], True


def numeric_markers(field: Field) -> list[float]:
    """Markers such as -999, which also stand for -999.0."""
    values = (number_or_text(text, field.plain_mark or ".") for text in field.missing)
    return [float(value) for value in values if not isinstance(value, str) and math.isfinite(value)]
