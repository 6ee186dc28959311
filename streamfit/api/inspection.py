"""`inspect`: how an input is understood."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from streamfit.errors import DataError
from streamfit.options import ReadOptions, check_names, parse
from streamfit.sources import open_source
from streamfit.sources.base import Batch, Column, Kind, Request, Source

_ROWS = 5


def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """The files, the first one's dialect, and each column's kind and first values as read."""
    check_names(options, ReadOptions)
    source = open_source(data, parse(ReadOptions, options), ())
    columns = source.schema.columns
    names = [column.name for column in columns]
    shown = [
        c for c in columns if c.kind is not Kind.OTHER and not c.length and names.count(c.name) == 1
    ]
    notes, values = list(source.notes), {}
    try:
        values = _first_values(source, shown)
    except DataError as error:
        notes.append(str(error))
    return {
        "files": len(source.files),
        "bytes": source.size if source.files else None,
        "dialect": source.schema.dialect,
        "columns": [
            {"name": c.name, "kind": c.kind.value, "type": c.type, "first": values.get(c.name, [])}
            for c in columns
        ],
        "notes": notes,
    }


def _first_values(source: Source, columns: list[Column]) -> dict[str, list[Any]]:
    labels = tuple(column.name for column in columns if column.is_text)
    numbers = tuple(column.name for column in columns if not column.is_text)
    with closing(_batches(source, Request(numbers, (), _ROWS, 1 << 16, labels=labels))) as batches:
        batch = next(batches, None)
    if batch is None:
        return {}
    values = {}
    for name, row in zip(numbers, batch.columns(), strict=True):
        finite = np.isfinite(row)
        if source.schema[name].kind is Kind.DATE:
            moments = np.rint(np.where(finite, row, 0) * 86400.0).astype(np.int64).view("M8[s]")
            row = np.datetime_as_string(moments, "auto")
        values[name] = [v if known else None for v, known in zip(row.tolist(), finite, strict=True)]
    for name, own in zip(labels, batch.labels, strict=True):
        values[name] = [[*own.levels, None][code] for code in own.codes]
    return values


def _batches(source: Source, request: Request) -> Generator[Batch, None, None]:
    for portion in source.portions(request):
        for split in source.splits(request, portion):
            yield from split()
