"""Data that is already in Python: arrays, Arrow, pandas and polars tables, and streams of them."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, count, islice, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array
from streamfit.errors import DataError, UsageError, counted, listed
from streamfit.files import File
from streamfit.sources import arrow, batching
from streamfit.sources.base import (
    WHOLE,
    Batch,
    Column,
    Kind,
    Portion,
    Request,
    Schema,
    Source,
    Split,
)

_NAME = "the data"
_REAL = "biuf"


class _Held(NamedTuple):
    """A column: an Arrow array, or row `at` of a (columns, rows) numpy array."""

    column: Column
    values: Any
    at: int = 0


class InMemory:
    """What the sources without files have in common."""

    name = _NAME
    repeatable = True
    lazy = False
    size: int | None = None
    files: Sequence[File] = ()
    notes: Sequence[str] = ()

    def portions(self, request: Request) -> Sequence[Portion]:
        return [WHOLE]

    def reader_bytes(self, request: Request) -> int:
        return 0


class Frame(InMemory):
    """Columns of equal length, used where they lie."""

    def __init__(self, held: Sequence[_Held], targets: Sequence[_Held] = ()) -> None:
        self.held = [*held, *targets]
        self.schema = _schema(tuple([h.column for h in self.held]), len(targets)).elsewhere(_NAME)
        lengths = {
            h.values.shape[1] if isinstance(h.values, np.ndarray) else len(h.values): h.column.name
            for h in self.held
        }
        if len(lengths) > 1:
            found = listed(f"{name!r} has {counted(rows, 'row')}" for rows, name in lengths.items())
            raise DataError(f"The columns must be equally long, but {found}.")
        self.rows = self.size = next(iter(lengths), 0)

    def splits(self, request: Request, portion: Portion, first_row: int = 0) -> Iterator[Split]:
        numbers, verbatim = self.schema.positions(request)
        arrow.check_numeric(self.schema, numbers)
        columns = self._runs(numbers) + [_as_arrow(self.held[at]) for at in verbatim]
        step = max(request.split_rows // request.batch_rows, 1) * request.batch_rows
        for start in range(0, self.rows, step):
            own = slice(start, min(start + step, self.rows))
            cut = [c[:, own] if isinstance(c, np.ndarray) else c[own] for c in columns]
            rows = own.stop - start
            place = batching.row_place(self.name, first_row + start)
            yield partial(batching.batches, rows, cut, request, place, rows)

    def _runs(self, positions: list[int]) -> list[Any]:
        """The columns, with neighbours in a matrix taken together."""
        runs: list[list[Any]] = []
        for _, values, at in map(self.held.__getitem__, positions):
            if runs and runs[-1][0] is values and runs[-1][2] == at:
                runs[-1][2] += 1
            else:
                runs.append([values, at, at + 1])
        return [v[start:stop] if isinstance(v, np.ndarray) else v for v, start, stop in runs]


@lru_cache(maxsize=8)
def _schema(columns: tuple[Column, ...], targets: int) -> Schema:
    """Short batches come one after another, and share what is looked up in their columns."""
    return Schema(_NAME, columns, [column.name for column in columns[len(columns) - targets :]])


class Stream(InMemory):
    """Frames that arrive one by one, and only once.

    They form a single split, so each frame is finished with before the next is asked for: a
    generator may refill one buffer.
    """

    repeatable = False

    def __init__(self, items: Iterable[Any]) -> None:
        frames = map(as_frame, items)
        if (first := next(frames, None)) is None:
            raise DataError("The stream of batches is empty. It may have been read already.")
        self.schema = first.schema
        self._frames: Iterable[Frame] = chain([first], frames)

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        yield partial(self._read, request)

    def _read(self, request: Request) -> Iterator[Batch]:
        rows = 0
        for frame in self._frames:
            for split in frame.splits(request, WHOLE, rows):
                yield from split()
            rows += frame.rows


class LazyStream(Stream):
    """A polars query, run in batches and for the columns used only."""

    repeatable = True

    def __init__(self, query: Any) -> None:
        with _running():
            super().__init__([query.clear().collect()])
        self._query = query

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        names = [self.schema.columns[at].name for at in self.schema.used(request)]
        self._frames = map(as_frame, _collected(self._query, names))
        return super().splits(request, portion)


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except sys.modules["polars"].exceptions.PolarsError as error:
        raise DataError(f"The polars query failed: {error}") from error


def _collected(query: Any, names: Sequence[str]) -> Iterator[Any]:
    with _running():
        yield from query.select(names).collect_batches()


def in_memory(data: Any) -> Source:
    if is_a(data, "polars", "LazyFrame"):
        return LazyStream(data)
    if hasattr(type(data), "readlines") or is_a(data, "polars", "Series"):
        raise UsageError(f"streamfit cannot read a {type(data).__name__}. Pass a path or a table.")
    if is_a(data, "pandas", "Series"):
        return as_frame(data.to_dict())  # one row of a frame
    if isinstance(data, Iterator | pa.RecordBatchReader):
        return Stream(data)
    if isinstance(data, list) and _is_table(data[0]):
        return Stream(data)
    if isinstance(data, tuple) and all(map(_is_table, data)):
        first, *rest = (
            {column.name for column in as_frame(table).schema.columns} for table in data
        )
        if len(data) != 2 or first & rest[0]:
            return Stream(data)
    if not _is_table(data) and hasattr(data, "__arrow_c_stream__"):
        return Stream(pa.RecordBatchReader.from_stream(data))
    return as_frame(data)


def is_a(data: Any, module: str, name: str) -> bool:
    """An isinstance that imports nothing: an object of the class implies its module."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


def _is_table(data: Any) -> bool:
    return (
        isinstance(data, pa.Table | pa.RecordBatch | Mapping)
        or is_a(data, "pandas", "DataFrame")
        or is_a(data, "polars", "DataFrame")
        or (isinstance(data, tuple) and len(data) == 2 and not np.isscalar(data[0]))
    )


def as_frame(data: Any) -> Frame:
    if isinstance(data, tuple) and len(data) == 2:
        x, y = data
        targets = as_frame(y).held if _is_table(y) else _matrix(y, "y")
        if len(targets) == 1 and not _is_table(y):
            targets = [targets[0]._replace(column=targets[0].column._replace(name="y"))]
        return Frame(as_frame(x).held, targets) if _is_table(x) else _positional(x, targets)
    if isinstance(data, pa.Table | pa.RecordBatch):
        named = zip(data.column_names, data.columns, strict=True)
    elif isinstance(data, Mapping) or is_a(data, "pandas", "DataFrame"):
        named = data.items()
    elif is_a(data, "polars", "DataFrame"):
        named = zip(data.columns, data.get_columns(), strict=True)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        named = zip(data.dtype.names, map(data.__getitem__, data.dtype.names), strict=True)
    elif isinstance(data, np.ndarray | list):
        return _positional(data, [])
    else:
        raise UsageError(
            f"streamfit cannot read a {type(data).__name__}. Pass a path, a pair (X, y), a dict "
            "of columns, or a pandas, polars or Arrow table."
        )
    return Frame([_column(str(name), values) for name, values in named])


def _positional(x: Any, targets: list[_Held]) -> Frame:
    frame = Frame(held := _matrix(x, "x"), targets)
    frame.schema.matrix_width = len(held)
    return frame


def _column(name: str, values: Any) -> _Held:
    if isinstance(values, str) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
        values = [values[()] if isinstance(values, np.ndarray) else values]
    if hasattr(getattr(values, "dtype", None), "fill_value"):
        values = np.asarray(values)  # a sparse pandas column
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in _REAL and np.ndim(values) == 1:
        return _Held(Column(name, Kind.NUMBER, _named(dtype)), _unmasked(values)[None])
    of_levels = getattr(getattr(dtype, "categories", None), "dtype", dtype)
    if str(of_levels).startswith(("period", "interval")):
        # Arrow has only their storage, so they go by their names, in their own order.
        values = sys.modules["pandas"].Categorical(values, ordered=True).rename_categories(str)
    try:
        if is_a(values, "polars", "Series"):
            if str(dtype) == "Object":  # Arrow would get their addresses
                raise TypeError("Python objects")
            values = pa.chunked_array(values)
        elif not isinstance(values, arrow.Values):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        # Harmless unless the column is used.
        kind = Kind.MIXED if _mostly_numbers(values) else Kind.OTHER
        return _Held(Column(name, kind, f"mixed values ({error})"), pa.nulls(len(values)))
    return _Held(arrow.column_of(name, values.type), values)


def _mostly_numbers(values: Any) -> bool:
    sample = list(islice(values, 100))
    return 2 * sum(isinstance(value, Real) for value in sample) > len(sample)


def _matrix(values: Any, prefix: str) -> list[_Held]:
    """The columns x0, x1, ... of a matrix, or the one column of a vector."""
    try:
        matrix = _unmasked(values)
        if matrix.dtype.kind in "OU":
            matrix = matrix.astype(np.float64)
        if matrix.dtype.kind not in _REAL or matrix.ndim not in (1, 2):
            raise ValueError(f"it is {matrix.dtype} with shape {matrix.shape}")
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{prefix} must be a dense vector or matrix of numbers: {error}.") from None
    matrix = np.atleast_2d(matrix.T)
    return list(map(_Held, _numbered(prefix, len(matrix), matrix.dtype), repeat(matrix), count()))


@lru_cache(maxsize=8)
def _numbered(prefix: str, width: int, dtype: np.dtype[Any]) -> list[Column]:
    return [Column(f"{prefix}{at}", Kind.NUMBER, _named(dtype)) for at in range(width)]


_named = lru_cache(str)  # numpy takes microseconds to name a type


def _unmasked(values: Any) -> Array:
    if is_a(values, "numpy.ma", "MaskedArray"):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    array = np.asarray(values)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array.astype(np.float64) if array.itemsize > 8 and array.dtype.kind == "f" else array


def _as_arrow(held: _Held) -> arrow.Values:
    if held.column.type.startswith("mixed"):
        raise DataError(f"Column {held.column.name!r} holds {held.column.type}. Give it one type.")
    values = held.values
    return pa.array(values[held.at], from_pandas=True) if isinstance(values, np.ndarray) else values
