"""Identifiers, of which there may be millions: clusters, absorbed effects and groups.

Unlike `Labels`, they never become Python objects. Whole numbers stay an array, and anything else
is coded into Arrow text, spelled as its label would be.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.sources import arrow
from streamfit.sources.labels import Labels, level_order

_TEXT = pa.large_string()


@dataclass(frozen=True)
class Keys:
    values: Array  # each row's whole number; or, with `texts`, its place among them
    texts: pa.Array | None = None  # they may be unused, and may repeat
    missing: Mask | None = None

    @classmethod
    def of(cls, column: arrow.Values | Labels | Keys) -> Keys:
        if isinstance(column, Keys):
            return column
        if isinstance(column, Labels):
            return cls.of_codes(column.codes, arrow.from_texts(column.levels))
        if pa.types.is_uint64(column.type):
            return cls.of(arrow.cast(column, _TEXT)).by_value()
        if pa.types.is_integer(column.type):
            return cls(*arrow.integers(column))
        if pa.types.is_float64(column.type):
            return cls.of_numbers(arrow.numbers(column))
        if arrow.is_text(column.type):
            codes, texts = arrow.encoded(column)
            if not texts.null_count:
                return cls.of_codes(codes, texts)
        return cls.of(arrow.labels(column))

    @classmethod
    def of_codes(cls, codes: Array, texts: pa.Array) -> Keys:
        """Code -1 is missing."""
        missing = codes < 0
        if not len(texts):
            return cls(codes, None, missing)
        if not missing.any():
            return cls(codes, arrow.cast(texts, _TEXT))
        return cls(np.maximum(codes, 0), arrow.cast(texts, _TEXT), missing)

    @classmethod
    def of_numbers(cls, numbers: Floats) -> Keys:
        missing = np.isnan(numbers)
        known = np.where(missing, 0, numbers)
        if not ((np.rint(known) == known) & (abs(known) < 2.0**63)).all():
            return cls.of(Labels.of_numbers(numbers, float))
        return cls(known.astype(np.int64), None, missing if missing.any() else None)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Array) -> Keys:
        missing = None if self.missing is None else self.missing[rows]
        return Keys(self.values[rows], self.texts, missing if np.any(missing) else None)

    def as_text(self) -> Keys:
        if self.texts is not None:
            return self
        return Keys(np.arange(len(self)), arrow.cast(self._numbers(), _TEXT), self.missing)

    def by_value(self) -> Keys:
        """With one spelling for each number, so that 01, 1 and 1.0 are one key."""
        if self.texts is None:
            return self
        import pyarrow.compute as pc

        for pattern in (None, r"^\+|\.0*$"):
            texts = pc.replace_substring_regex(self.texts, pattern, "") if pattern else self.texts
            with suppress(pa.ArrowInvalid):
                whole = arrow.view(arrow.cast(texts, pa.int64()), "i8")
                return Keys(whole.take(self.values), None, self.missing)
        levels = Labels(self.values, self.texts.to_pylist()).by_value().levels
        return Keys(self.values, arrow.cast(arrow.from_texts(levels), _TEXT), self.missing)

    def column(self, by_value: bool) -> pa.Array:
        """Each row's key, as numbers if all of them are. None may be missing."""
        if self.texts is None:
            return self._numbers()
        texts = arrow.take(self.texts, self.values)
        if by_value:
            import pyarrow.compute as pc

            # A whole number that is too long for a float stays text.
            kinds = {pa.bool_(): "True|False", pa.float64(): r"-?\d{1,15}(\.\d+)?(e-\d+)?"}
            for kind, pattern in kinds.items():
                if arrow.truths(pc.match_substring_regex(self.texts, f"^({pattern})$")).all():
                    return arrow.cast(texts, kind)
        return arrow.cast(texts, pa.string())

    def ranks(self, by_value: bool) -> Array:
        """Numbers that sort as levels do."""
        if self.texts is None:
            return self.values
        import pyarrow.compute as pc

        order: Any = arrow.view(pc.sort_indices(self.texts), "u8")
        if by_value:
            levels = list(map(level_order, self.texts.to_pylist()))
            order = sorted(range(len(levels)), key=levels.__getitem__)
        return np.argsort(order).take(self.values)

    def _numbers(self) -> pa.Array:
        return arrow.from_integers(self.values)


def alike(chunks: Sequence[Keys]) -> Sequence[Keys]:
    """All as numbers or all as text: one file may have as text what another has as numbers."""
    mixed = any(chunk.texts is not None for chunk in chunks)
    return [chunk.as_text() for chunk in chunks] if mixed else chunks
