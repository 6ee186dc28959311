"""Folders named key=value, whose keys are columns of the files below them."""

import os
import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from functools import partial
from itertools import takewhile
from urllib.parse import unquote

import numpy as np

from streamfit.files import File
from streamfit.sources import arrow
from streamfit.sources.base import Batch, Column, Kind, Reader, Request, Schema, Split, days
from streamfit.sources.labels import Labels, number_or_text
from streamfit.sources.pruning import ruled_out

Value = float | str | date | None
_NULL = "__HIVE_DEFAULT_PARTITION__"


def _keys(file: File) -> dict[str, str]:
    folders = os.path.dirname(os.path.abspath(file.path)).split(os.sep)
    own = list(takewhile(lambda name: "=" in name[1:], reversed(folders)))
    return {unquote(k): unquote(v) for k, _, v in (name.partition("=") for name in reversed(own))}


class Partitions:
    """A key is a number, or a date, if all its values are."""

    def __init__(self, files: Sequence[File]) -> None:
        seen: dict[str, set[str]] = {}
        for file in files if any("=" in file.path for file in files) or "=" in os.getcwd() else ():
            for key, text in _keys(file).items():
                seen.setdefault(key, set()).update({text} - {_NULL, ""})
        self.kinds = {key: _kind(texts) for key, texts in seen.items()}

    def texts(self, file: File) -> dict[str, str]:
        return _keys(file) if self.kinds and file.size is not None else {}

    def rule_out(self, file: File, request: Request) -> bool:
        values = {key: _value(text, self.kinds[key]) for key, text in self.texts(file).items()}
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

    def splits(self, request: Request) -> Iterator[Split]:
        numbers, _ = self.schema.positions(request)
        arrow.check_numeric(
            self.schema, [at for at in numbers if at >= len(self._inner.schema.columns)]
        )
        own = {
            field: tuple(name for name in getattr(request, field) if name in self._inner.schema)
            for field in ("numbers", "labels", "verbatim")
        }
        inner = request._replace(
            numbers=own["numbers"], labels=own["labels"], verbatim=own["verbatim"]
        )
        for split in self._inner.splits(inner):
            yield partial(self._read, split, request)

    def _read(self, split: Split, request: Request) -> Iterator[Batch]:
        def keys(names: Sequence[str]) -> Iterator[tuple[int, Value]]:
            """Where each key goes among the columns, and its value."""
            at = 0
            for name in names:
                if name not in self._inner.schema:
                    key = self.schema[name]
                    # A label keeps its spelling: the design knows whether 01 is the number 1.
                    kind = Kind.TEXT if names is request.labels else key.kind
                    yield at, _value(self._texts[key.name], kind)
                at += (names is request.numbers and self.schema[name].length) or 1

        for batch in split():
            numbers = [row[None] for part in batch.numbers for row in part]
            labels, verbatim, zeros = (
                list(batch.labels),
                list(batch.verbatim),
                np.zeros(batch.rows, np.intp),
            )
            for at, value in keys(request.numbers):
                numbers.insert(at, np.full((1, batch.rows), _number(value)))
            for at, value in keys(request.labels):
                labels.insert(at, Labels.of_values(zeros, [value]))
            for at, value in keys(request.verbatim):
                kind = self.schema[request.verbatim[at]].kind
                verbatim.insert(at, arrow.repeated(value, kind, batch.rows))
            yield batch._replace(numbers=numbers, labels=labels, verbatim=verbatim)
