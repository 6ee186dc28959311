"""Folders named key=value, whose keys are columns of the files below them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from functools import partial
from itertools import accumulate, count, takewhile
from urllib.parse import unquote

import numpy as np

from streamfit.files import File
from streamfit.sources import arrow
from streamfit.sources.base import (
    Batch,
    Column,
    Kind,
    Portion,
    Reader,
    Request,
    Schema,
    Split,
    days,
)
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels, number_or_text
from streamfit.sources.pruning import ruled_out

Value = float | str | date | None
_NULL = "__HIVE_DEFAULT_PARTITION__"


def keys_of(path: str) -> dict[str, str]:
    folders = os.path.dirname(path).replace(os.sep, "/").split("/")
    own = list(takewhile(lambda name: "=" in name[1:], reversed(folders)))
    return {unquote(k): unquote(v) for k, _, v in (name.partition("=") for name in reversed(own))}


class Partitions:
    """A key is a number, or a date, if all its values are."""

    def __init__(self, files: Sequence[File]) -> None:
        seen: dict[str, set[str]] = {}
        for file in files:
            for key, text in keys_of(file.path).items() if "=" in file.path else ():
                seen.setdefault(key, set()).update({text} - {_NULL, ""})
        self.kinds = {key: _kind(texts) for key, texts in seen.items()}

    def texts(self, file: File) -> dict[str, str]:
        return keys_of(file.path) if self.kinds and file.size is not None else {}

    def rule_out(self, file: File, request: Request, stored: Schema) -> bool:
        """A key says nothing of a `stored` column of the same name, such as a day of its times."""
        texts = {key: text for key, text in self.texts(file).items() if key not in stored}
        values = {key: _value(text, self.kinds[key]) for key, text in texts.items()}
        known = {key: v if isinstance(v, str) else _number(v) for key, v in values.items()}
        return ruled_out(request.where, lambda name: (known[name],) * 2 if name in known else None)


def _kind(texts: set[str]) -> Kind:
    if not any(isinstance(number_or_text(text), str) for text in texts):
        return Kind.NUMBER
    try:
        dated = all(
            re.match(r"\d{4}-\d\d-", text) and datetime.fromisoformat(text) for text in texts
        )
    except ValueError:
        dated = False
    return Kind.DATE if dated else Kind.TEXT


def _value(text: str, kind: Kind) -> Value:
    if text in (_NULL, "") or kind is Kind.TEXT:
        return None if text in (_NULL, "") else text
    if kind is Kind.DATE:
        return datetime.fromisoformat(text) if text[10:] else date.fromisoformat(text)
    return number_or_text(text)


def _number(value: Value) -> float:
    return np.nan if value is None else days(value) if isinstance(value, date) else float(value)


def _labels(text: str, rows: int) -> Labels:
    """A label keeps its spelling: the design knows whether 01 is the number 1."""
    return Labels.of_values(np.zeros(rows, np.intp), [_value(text, Kind.TEXT)])


class Partitioned:
    """A file with its keys as more columns. A column of the file itself takes precedence."""

    def __init__(self, inner: Reader, texts: dict[str, str], kinds: dict[str, Kind]) -> None:
        self._inner = inner
        self._texts = {key: text for key, text in texts.items() if key not in inner.schema}
        keys = [Column(key, kinds[key], f"{kinds[key].value} (folder)") for key in self._texts]
        self.schema = Schema(inner.schema.where, [*inner.schema.columns, *keys])
        self.schema.dialect = inner.schema.dialect

    def reader_bytes(self, request: Request) -> int:
        return self._inner.reader_bytes(request)

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        numbers, _ = self.schema.positions(request)
        arrow.check_numeric(
            self.schema, [at for at in numbers if at >= len(self._inner.schema.columns)]
        )

        def own(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(filter(self._inner.schema.__contains__, names))

        inner = request._replace(
            numbers=own(request.numbers),
            labels=own(request.labels),
            keys=own(request.keys),
            verbatim=own(request.verbatim),
        )
        for split in self._inner.splits(inner, portion):
            yield partial(self._read, split, request)

    def _read(self, split: Split, request: Request) -> Iterator[Batch]:
        widths = [self.schema[name].length or 1 for name in request.numbers]
        number_keys = self._keys_among(request.numbers, accumulate(widths, initial=0))
        label_keys = self._keys_among(request.labels, count())
        key_keys = self._keys_among(request.keys, count())
        verbatim_keys = self._keys_among(request.verbatim, count())
        for batch in split():
            numbers = [column[None] for column in batch.columns()]
            labels = list(batch.labels)
            keys = list(batch.keys)
            verbatim = list(batch.verbatim)
            for at, text, kind in number_keys:
                numbers.insert(at, np.full((1, batch.rows), _number(_value(text, kind))))
            for at, text, _ in label_keys:
                labels.insert(at, _labels(text, batch.rows))
            for at, text, _ in key_keys:
                keys.insert(at, Keys.of(_labels(text, batch.rows)))
            for at, text, kind in verbatim_keys:
                verbatim.insert(at, arrow.repeated(_value(text, kind), kind, batch.rows))
            yield batch._replace(numbers=numbers, labels=labels, keys=keys, verbatim=verbatim)

    def _keys_among(
        self, names: Sequence[str], places: Iterable[int]
    ) -> list[tuple[int, str, Kind]]:
        """The place, text and kind of each name that is a key."""
        named = zip(places, names, strict=False)
        keys = [(at, self.schema[name]) for at, name in named if name not in self._inner.schema]
        return [(at, self._texts[key.name], key.kind) for at, key in keys]
