"""Keys turned into the numbers 0, 1, …, with no loop over rows or levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array
from streamfit.sources import arrow
from streamfit.sources.keys import Keys, alike

_SPARSEST = 8  # places for each number, up to which a table is faster than sorting or hashing


def _is_compact(low: int, high: int, count: int) -> bool:
    return high - low < _SPARSEST * count + (1 << 16)


def numbered(values: Array) -> tuple[Array, Array]:
    """Each whole number's place among the distinct ones, and those in rising order."""
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if not _is_compact(low, high, len(values)):
        codes, distinct = arrow.encoded(arrow.from_integers(values))
        order = np.argsort(found := arrow.view(distinct, "i8"))
        places = np.empty(len(order), np.intp)
        places[order] = np.arange(len(order))
        return places.take(codes), found[order]
    offsets, seen = np.subtract(values, low, dtype=np.intp), np.zeros(high - low + 1, bool)
    seen[offsets] = True
    distinct = np.flatnonzero(seen)
    if len(distinct) < len(seen):
        places = np.empty(len(seen), np.int32)
        places[distinct] = np.arange(len(distinct), dtype=np.int32)
        offsets[:] = places.take(offsets)
    return offsets, distinct + low


def coded(chunks: Sequence[Keys]) -> tuple[Array, Keys]:
    """The code of each row of the chunks, and the distinct keys. None may be missing."""
    chunks = alike([chunk for chunk in chunks if len(chunk)] or chunks[:1])
    if chunks[0].texts is None:
        codes, distinct = numbered(np.concatenate([chunk.values for chunk in chunks]))
        return codes, Keys(distinct)
    texts, places, start = list[pa.Array](), [], 0
    for chunk in chunks:  # the batches of one row group share their texts
        if not (texts and (chunk.texts is texts[-1] or texts[-1].equals(chunk.texts))):
            start += len(texts[-1]) if texts else 0
            texts.append(chunk.texts)
        places.append(chunk.values + start)
    rows, used = numbered(np.concatenate(places))
    codes, distinct = arrow.encoded(arrow.take(pa.concat_arrays(texts), used))
    return codes.take(rows), Keys(np.arange(len(distinct)), distinct)


def combined(columns: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """Each row's place among the distinct combinations of codes, and those as (columns, places).

    Every code of a lone column must occur.
    """
    if len(columns) == 1:
        return columns[0], np.arange(sizes[0], dtype=np.int32)[None]
    places, distinct = columns[0], np.arange(sizes[0], dtype=np.int32)[None]
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        places, flat = numbered(np.multiply(places, size, dtype=np.int64) + column)
        earlier = flat // max(size, 1)
        distinct = np.vstack(
            [distinct.take(earlier, axis=1), flat - earlier * size], dtype=np.int32
        )
    return places, distinct


@dataclass(frozen=True)
class Index:
    """Distinct combinations of the keys of some columns."""

    levels: tuple[Keys, ...]  # the distinct keys of each column
    codes: Array  # (columns, entries), places among the levels

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __getitem__(self, entries: slice | Array) -> "Index":
        return Index(self.levels, self.codes[:, entries])

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, (self.levels, self.codes)

    def of(self, columns: Sequence[int]) -> "Index":
        """Of some of the columns. Its entries may repeat, until it is `united`."""
        return Index(tuple(self.levels[at] for at in columns), self.codes[list(columns)])

    def columns(self, columns: Sequence[int] | None = None) -> list[Keys]:
        own = range(len(self.levels)) if columns is None else columns
        return [self.levels[at][self.codes[at]] for at in own]

    def order(self, by_value: Sequence[bool]) -> Array:
        """The entries in the order of their levels."""
        ranks = [keys.ranks(own) for keys, own in zip(self.columns(), by_value, strict=True)]
        return np.lexsort(ranks[::-1])

    def find(self, columns: Sequence[Keys]) -> Array:
        """The entry of each row; -1 for one that is missing or not here."""
        lookups, pairs, entries = self._lookups
        places, *others = (lookup(keys) for lookup, keys in zip(lookups, columns, strict=True))
        for codes, levels, lookup in zip(others, self.levels[1:], pairs, strict=True):
            flat = np.where((places < 0) | (codes < 0), -1, places * len(levels) + codes)
            places = lookup(Keys(flat))
        return places if entries is None else entries.take(places)

    @cached_property
    def _lookups(self) -> tuple[list["_Lookup"], list["_Lookup"], Array | None]:
        places, count, pairs = self.codes[0], len(self.levels[0]), []
        for codes, levels in zip(self.codes[1:], self.levels[1:], strict=True):
            places, distinct = numbered(places.astype(np.int64) * len(levels) + codes)
            count = len(distinct)
            pairs.append(_Lookup(Keys(distinct)))
        entries = np.full(count + 1, -1)
        entries[places] = np.arange(len(self))
        plain = np.array_equal(entries[:-1], np.arange(count))
        return list(map(_Lookup, self.levels)), pairs, None if plain else entries


def indexed(columns: Sequence[Sequence[Keys]]) -> tuple[Array, Index]:
    """Each row's entry in the index of these columns, each given in chunks."""
    codes, levels = zip(*map(coded, columns), strict=True)
    places, distinct = combined(codes, list(map(len, levels)))
    return places, Index(levels, distinct)


def united(indexes: Sequence[Index]) -> tuple[list[Array], Index]:
    """The index of all their entries, and where each one's entries are in it."""
    columns, levels = [], []
    for at in range(len(indexes[0].levels)):
        own = [index.levels[at] for index in indexes]
        codes, distinct = coded(own)
        maps = np.split(codes.astype(np.int32), np.cumsum(list(map(len, own)))[:-1])
        columns.append(np.concatenate([m[i.codes[at]] for m, i in zip(maps, indexes, strict=True)]))
        levels.append(distinct)
    if len(columns) == 1:  # an index that was cut may have levels that no entry uses
        places, used = numbered(columns[0])
        codes = used.astype(np.int32)[None]
    else:
        places, codes = combined(columns, list(map(len, levels)))
    return np.split(places, np.cumsum(list(map(len, indexes)))[:-1]), Index(tuple(levels), codes)


class _Lookup:
    """The place of each key among some distinct ones, at a cost that their number does not raise."""

    def __init__(self, levels: Keys) -> None:
        self._levels, self._table = levels, None
        self._latest: tuple[pa.Array, Array] | None = None
        values = levels.values
        self._low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        if (
            levels.texts is None
            and _is_compact(self._low, high, len(values))
            and self._low > -(2**62)
        ):
            self._table = np.full(high - self._low + 3, -1)  # the ends stand for all that is beyond
            self._table[values - self._low + 1] = np.arange(len(values))

    def __call__(self, keys: Keys) -> Array:
        if keys.texts is not None or self._levels.texts is not None:
            places = self._of_texts(keys.as_text())
        elif self._table is not None:
            offsets = np.subtract(keys.values, self._low - 1, dtype=np.int64)
            places = self._table.take(offsets, mode="clip")
        else:
            places = self._numbers.get_indexer(keys.values)
        return places if keys.missing is None else np.where(keys.missing, -1, places)

    def _of_texts(self, keys: Keys) -> Array:
        texts, latest = keys.texts, self._latest
        assert texts is not None
        if latest is None or not (latest[0] is texts or latest[0].equals(texts)):
            latest = self._latest = texts, self._texts.get_indexer(_objects(texts))
        return latest[1].take(keys.values)

    # Arrow and numpy would hash or search all the levels again for each batch. pandas keeps a table.

    @cached_property
    def _numbers(self) -> Any:
        return _hashed(self._levels.values)

    @cached_property
    def _texts(self) -> Any:
        levels = self._levels.as_text()
        return _hashed(_objects(arrow.take(levels.texts, levels.values)).to_numpy())


def _objects(texts: pa.Array) -> Any:
    import pandas as pd

    return pd.Index(texts.to_numpy(zero_copy_only=False), object)


def _hashed(values: Array) -> Any:
    import pandas as pd

    index = pd.Index(values, values.dtype)
    index.get_indexer(index[:1])  # builds the table, which two threads must not do at once
    return index
