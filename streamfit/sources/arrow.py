"""Arrow columns as numpy arrays.

Buffers are viewed directly, because `to_numpy`, `pa.array` and compute calls with Python
scalars all import pandas, which takes longer than many fits.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.errors import DataError
from streamfit.files import File
from streamfit.sources.base import Column, Kind, Schema
from streamfit.sources.labels import Labels

Values: TypeAlias = pa.Array | pa.ChunkedArray
_PER_DAY = {"s": 86400, "ms": 86400e3, "us": 86400e6, "ns": 86400e9}


def kind_of(type: pa.DataType) -> Kind:
    if pa.types.is_dictionary(type):
        return kind_of(type.value_type)
    if _dtype(type) or pa.types.is_decimal(type) or type in (pa.bool_(), pa.null()):
        return Kind.NUMBER
    if pa.types.is_fixed_size_list(type) and _dtype(type.value_type) and type.list_size:
        return Kind.NUMBER
    if pa.types.is_date(type) or pa.types.is_timestamp(type):
        return Kind.DATE
    if type in (pa.string(), pa.large_string(), pa.string_view(), pa.uuid()):
        return Kind.TEXT
    return Kind.OTHER


def schema_of(where: str, schema: pa.Schema) -> Schema:
    index = re.search(rb'"index_columns": \[([^]]*)\]', (schema.metadata or {}).get(b"pandas", b""))
    stored = index[1].decode(errors="replace") if index and b"{" not in index[1] else ""
    columns = (column_of(field.name, field.type) for field in schema)
    return Schema(where, [c._replace(labels_rows=f'"{c.name}"' in stored) for c in columns])


def opened(file: File) -> pa.NativeFile:
    return pa.PythonFile(file.open(), "r") if file.remote else pa.OSFile(file.path)


@contextmanager
def intact(name: str, format: str) -> Iterator[None]:
    """Report Arrow's failures to decode a file as a `DataError`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        if isinstance(error, pa.ArrowNotImplementedError):
            raise DataError(
                f"{name} is corrupt, or holds what pyarrow cannot read ({reason}). "
                "Write it again, with common column types."
            ) from None
        raise DataError(
            f"{name} is not a whole {format} file: it is truncated or corrupt ({reason}). "
            "Copy or write it again."
        ) from None


def column_of(name: str, type: pa.DataType) -> Column:
    kind = kind_of(type)
    length = getattr(type, "list_size", 0) if kind is Kind.NUMBER else 0
    return Column(
        name, kind, str(type), length, (type.tz or "UTC") if pa.types.is_timestamp(type) else None
    )


def check_numeric(schema: Schema, positions: Sequence[int]) -> None:
    for column in map(schema.columns.__getitem__, positions):
        if column.kind not in (Kind.NUMBER, Kind.DATE):
            raise DataError(
                f"{schema.where}: column {column.name!r} holds {column.type}, not numbers. "
                "Store it as numbers, leave it out, or write it in C() if it holds categories."
            )


@lru_cache(maxsize=256)
def _dtype(type: pa.DataType) -> str | None:
    if pa.types.is_floating(type):
        return f"f{type.byte_width}"
    if pa.types.is_integer(type):
        return f"{'i' if pa.types.is_signed_integer(type) else 'u'}{type.byte_width}"
    return None


def numbers(values: Values) -> Array:
    """The values, with NaN for null; dates as days since 1970. A view where that is possible."""
    if isinstance(values, pa.ChunkedArray):
        chunks = [numbers(chunk) for chunk in values.chunks]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks or [np.empty(0)], axis=-1)
    type = values.type
    if pa.types.is_fixed_size_list(type):
        size = type.list_size
        items = numbers(values.values.slice(values.offset * size, len(values) * size))
        matrix = items.reshape(len(values), size).T
        return np.where(_bits(values, 0), matrix, np.nan) if values.null_count else matrix
    if not len(values) or values.null_count == len(values):
        return np.full(len(values), np.nan)
    if dtype := _dtype(type):
        result = view(values, dtype)
    elif pa.types.is_boolean(type):
        result = _bits(values, 1)
    elif pa.types.is_dictionary(type):
        return numbers(values.dictionary_decode())
    elif pa.types.is_decimal(type):
        # Arrow's direct cast is not correctly rounded; its parser is.
        return numbers(values.cast(pa.string()).cast(pa.float64()))
    elif type == pa.date32():
        result = view(values, "i4")
    else:
        days, rest = np.divmod(view(values, "i8"), int(_PER_DAY[getattr(type, "unit", "ms")]))
        result = days + rest / _PER_DAY[getattr(type, "unit", "ms")]
    return np.where(_bits(values, 0), result, np.nan) if values.null_count else result


def integers(values: Values) -> tuple[Array, None, Mask | None]:
    """The fields of `Keys`, for a column of whole numbers."""
    values = _single(values)
    if not len(values):
        return np.empty(0, np.int64), None, None
    found = view(values, str(_dtype(values.type))).astype(np.int64, copy=False)
    return found, None, ~_bits(values, 0) if values.null_count else None


def is_text(type: pa.DataType) -> bool:
    return kind_of(type) is Kind.TEXT


def take(values: pa.Array, rows: Array) -> pa.Array:
    from pyarrow._compute import call_function

    return call_function("take", [values, from_integers(rows)])


def _single(values: Values) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def cast(values: Values, type: pa.DataType) -> Values:
    """As `values.cast`, which would spend 30 ms on importing all of pyarrow.compute."""
    from pyarrow._compute import CastOptions, call_function

    return call_function("cast", [values], CastOptions.safe(type))


def plain(values: Values) -> Values:
    """An extension type as what it stores, and a UUID as it is spelled."""
    if not isinstance(values.type, pa.BaseExtensionType):
        return values
    stored = _single(values).storage
    if values.type != pa.uuid():
        return stored
    first, skip = divmod(stored.offset, 8)  # a byte of the validity bits serves 8 rows
    valid, data = stored.buffers()
    digits = np.frombuffer(data.slice(128 * first, 16 * (skip + len(stored))).hex().lower(), "u1")
    text = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    buffers = [valid and valid[first:], pa.py_buffer(text.ravel())]
    spelled = pa.Array.from_buffers(pa.binary(36), len(stored), buffers, offset=skip)
    return cast(spelled, pa.large_string())


def encoded(values: Values) -> tuple[Array, pa.Array]:
    """Codes, with -1 for null, and the distinct values."""
    from pyarrow._compute import call_function

    values = _single(plain(values))
    if pa.types.is_float16(values.type) or pa.types.is_null(values.type):
        values = cast(values, pa.float32())
    if not pa.types.is_dictionary(values.type):
        values = call_function("dictionary_encode", [values])
    codes = view(values.indices, str(_dtype(values.indices.type))).astype(np.intp)
    return np.where(_bits(values, 0), codes, -1) if values.null_count else codes, values.dictionary


def labels(values: Values) -> Labels:
    try:
        codes, distinct = encoded(values)
    except pa.ArrowNotImplementedError:
        raise DataError(f"A column of {values.type} cannot be a category. Leave it out.") from None
    if distinct.type == pa.float32():
        distinct = cast(distinct, pa.string())  # so that it is 0.1 here as in a float64 file
        return Labels.of_values(codes, [None if v == "nan" else v for v in distinct.to_pylist()])
    if distinct.type == pa.time64("ns"):  # which Python would cut to microseconds
        times = cast(distinct, pa.string()).to_pylist()
        return Labels.of_values(codes, [t and re.sub(r"(\.0{6})?000$", "", t) for t in times])
    return Labels.of_values(codes, distinct.to_pylist(), getattr(values.type, "ordered", False))


def wall_clock(micros: Array, zone: str) -> Array:
    """Microseconds since 1970 UTC, as the clocks in a zone show them."""
    import pyarrow.compute as pc

    buffers = [None, pa.py_buffer(micros)]
    return view(
        pc.local_timestamp(pa.Array.from_buffers(pa.timestamp("us", zone), len(micros), buffers)),
        "i8",
    )


def view(values: pa.Array, dtype: str) -> Array:
    """The data buffer of a fixed-width array. Entries under nulls are arbitrary."""
    return np.frombuffer(values.buffers()[1], dtype, len(values), values.offset * int(dtype[1:]))


def truths(values: pa.Array) -> Mask:
    """Of a boolean array; null is false."""
    return _bits(values, 1) & _bits(values, 0) if values.null_count else _bits(values, 1)


def _bits(values: pa.Array, buffer: int) -> Mask:
    first, skip = divmod(values.offset, 8)
    packed = np.frombuffer(values.buffers()[buffer], np.uint8)[first:]
    return np.unpackbits(packed, count=skip + len(values), bitorder="little")[skip:].view(bool)


def from_floats(values: Floats) -> pa.Array:
    """With null for NaN."""
    known = values == values
    validity = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    data = pa.py_buffer(np.ascontiguousarray(values, np.float64))
    return pa.Array.from_buffers(pa.float64(), len(values), [validity, data])


def from_integers(values: Array) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [None, data])


def from_truths(values: Mask) -> pa.Array:
    bits = pa.py_buffer(np.packbits(values, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(values), [None, bits])


def repeated(value: Any, kind: Kind, rows: int) -> pa.ChunkedArray:
    null = pa.scalar(None, {Kind.TEXT: pa.string(), Kind.DATE: pa.date32()}.get(kind, pa.int64()))
    return pa.chunked_array([pa.repeat(null if value is None else value, rows)])


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def interleaved(*texts: tuple[Array, Array]) -> pa.Buffer:
    """A piece of each text in turn. Each is given as its bytes, and each piece's last byte."""
    from pyarrow._compute import call_function

    def pieces(data: Array, ends: Array) -> pa.Array:
        buffers = [None, pa.py_buffer(np.append(0, ends + 1)), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)

    nothing = pieces(np.empty(0, np.uint8), np.array([-1]))[0]
    joined = call_function("binary_join_element_wise", [*starmap(pieces, texts), nothing])
    return joined.buffers()[2][: sum(len(data) for data, _ in texts)]
