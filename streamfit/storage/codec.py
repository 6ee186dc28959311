"""Plain data as JSON and arrays, and back.

A record is an object, a sequence is a list, and an array is the name of a member. Arrow text is
two arrays. Reading follows
the type annotations of what is expected, so a file names no class and cannot choose what is built.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array
from streamfit.arithmetic.exact import Exact


def encode(value: Any, arrays: dict[str, Array]) -> Any:
    """The JSON form. The arrays within are added to `arrays`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, np.generic):
        return encode(value.item(), arrays)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return name
    if isinstance(value, pa.Array):
        _, ends, text = (value := pa.concat_arrays([value])).buffers()
        parts = np.frombuffer(ends, np.int64, len(value) + 1), np.frombuffer(text or b"", np.uint8)
        return encode(parts, arrays)
    if isinstance(value, Mapping):
        return {key: encode(item, arrays) for key, item in value.items()}
    if names := _field_names(type(value)):  # type: ignore[arg-type]
        return {name: encode(getattr(value, name), arrays) for name in names}
    return [encode(item, arrays) for item in value]


def decode(kind: Any, stored: Any, arrays: Mapping[str, Array]) -> Any:
    """Raises if `stored` is not of that type. A field that is absent takes its default."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return _tuples(stored)
    if origin in (Union, UnionType):
        if stored is None and NoneType in parts:
            return None
        kinds = [part for part in parts if part is not NoneType]
        fitting = (k for k in kinds if k is type(stored) or _has_fields(k, stored))
        return decode(next(fitting, kinds[0]), stored, arrays)
    if origin is np.ndarray:
        (dtype,) = get_args(parts[1])
        array = arrays[stored]
        return array if dtype is Any else array.astype(dtype, casting="equiv", copy=False)
    if origin in (dict, Mapping):
        return {key: decode(parts[1], item, arrays) for key, item in stored.items()}
    if origin in (tuple, list, Sequence):
        each = parts if origin is tuple and ... not in parts else parts[:1] * len(stored)
        pairs = zip(each, _expected(list, stored), strict=True)
        items = [decode(part, item, arrays) for part, item in pairs]
        return tuple(items) if origin is tuple else items
    if kind is float and isinstance(stored, int):
        return stored  # a count among floats stays one
    if kind is float or issubclass(kind, Enum):
        return kind(stored)
    if kind is pa.Array:
        ends, text = (arrays[name] for name in stored)
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(text)]
        (texts := pa.Array.from_buffers(pa.large_string(), len(ends) - 1, buffers)).validate(
            full=True
        )
        return texts
    if kind is Exact:
        digits = arrays[stored["digits"]].astype(np.int32, casting="equiv", copy=False)
        return Exact(digits, _expected(int, stored["low"]))
    if _field_names(kind):
        hints = _hints(kind)
        return kind(**{name: decode(hints[name], item, arrays) for name, item in stored.items()})
    return _expected(kind, stored)


def _has_fields(kind: Any, stored: Any) -> bool:
    return isinstance(stored, dict) and stored.keys() <= set(_field_names(kind))


@cache
def _field_names(kind: type) -> Sequence[str]:
    if is_dataclass(kind):
        return [field.name for field in fields(kind)]
    return Exact.__slots__ if kind is Exact else getattr(kind, "_fields", ())


_hints = cache(get_type_hints)


def _expected(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has {type(value).__name__} where {kind.__name__} belongs")
    return value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
