"""Decoded columns, cut into the batches that a request asks for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array
from streamfit.sources.arrow import Values, labels, numbers
from streamfit.sources.base import Batch, Request
from streamfit.sources.keys import Keys
from streamfit.sources.labels import Labels

_VIEWABLE = (pa.FloatingPointArray, pa.IntegerArray)
_EVEN_ROWS = 512


def batches(
    rows: int,
    columns: Sequence[Any],
    request: Request,
    place: Callable[[int], str],
    share: float,
) -> Iterator[Batch]:
    """Cut the request's numbers, labels, keys and verbatim columns, given in that order.

    A numpy entry is (columns, rows), and may stand for several of the numbers.
    """
    last = len(columns) - len(request.verbatim)
    keyed = last - len(request.keys)
    first = keyed - len(request.labels)
    if not rows:
        return
    # A short last batch would have to wait for more rows, at the cost of a copy.
    step = request.batch_rows
    if rows > step >= _EVEN_ROWS:
        step = min(-(-rows // (-(-rows // step) * _EVEN_ROWS)) * _EVEN_ROWS, step)
    held = [c if isinstance(c, np.ndarray) else _unwrapped(c) for c in columns[:first]]
    coded = [c if isinstance(c, Labels) else labels(c) for c in columns[first:keyed]]
    keys = list(map(Keys.of, columns[keyed:last]))
    for start in range(0, rows, step):
        own = slice(start, min(start + step, rows))
        parts = (
            held
            if rows <= step
            else [c[:, own] if isinstance(c, np.ndarray) else c[own] for c in held]
        )
        parts = [c if isinstance(c, np.ndarray) else np.atleast_2d(numbers(c)) for c in parts]
        verbatim = [_kept(column[own]) for column in columns[last:]]
        count = own.stop - start
        yield Batch(
            count,
            parts,
            verbatim,
            offset(place, start),
            share * count / rows,
            [c[own] for c in coded],
            [c[own] for c in keys],
        )


def _unwrapped(values: Values) -> Values | Array:
    """A numpy view if the column allows one; if not, it is converted a batch at a time."""
    if type(values) is pa.ChunkedArray and values.num_chunks == 1:
        values = values.chunk(0)
    if isinstance(values, _VIEWABLE) and not values.null_count:
        return np.from_dlpack(values)[None]
    return values


def _kept(values: Values) -> pa.ChunkedArray:
    if pa.types.is_dictionary(type := values.type) and type.value_type == pa.string_view():
        # Arrow can neither decode nor write these, which are polars' categoricals.
        values = values.cast(pa.dictionary(type.index_type, pa.string(), type.ordered))
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def offset(place: Callable[[int], str], start: int) -> Callable[[int], str]:
    return lambda row: place(start + row)


def row_place(name: str, start: int) -> Callable[[int], str]:
    return lambda row: f"{name}, row {start + row + 1:,}"
