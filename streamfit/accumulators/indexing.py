"""Keys turned into the numbers 0, 1, …, with no loop over rows or levels."""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamfit.arithmetic import Array
from streamfit.sources import arrow
from streamfit.sources.keys import Keys, alike

_STEP = 1 << 16
_MANY = 1 << 21  # from here on, places are kept in 32 bits
_SPARSEST = 8  # places for each key, up to which a table is better than hashing


def numbered(values: Array) -> tuple[Array, Array]:
    """Each whole number's place among the distinct ones, and those in rising order."""
    count = len(values)
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    places: Array = np.empty(count, np.intp if count < _MANY else np.int32)
    if high - low < 2 * count + _STEP:
        steps = [slice(at, at + _STEP) for at in range(0, count, _STEP)]
        seen = np.zeros(high - low + 1, bool)
        for own in steps:
            seen[np.subtract(values[own], low, out=places[own])] = True
        distinct = np.flatnonzero(seen)
        if len(distinct) < len(seen):
            table = np.empty(len(seen), np.int32)
            table[distinct] = np.arange(len(distinct), dtype=np.int32)
            for own in steps:
                places[own] = table.take(places[own])
        distinct += low
        return places, distinct
    order, ranked = ordering(values, low, high)
    first = np.append(True, ranked[1:] != ranked[:-1])
    distinct = ranked[first]
    np.cumsum(first, out=ranked)
    ranked -= 1
    places[order] = ranked
    return places, distinct


def ordering(values: Array, low: int, high: int) -> tuple[Array, Array]:
    """An order that sorts whole numbers between these bounds, and the numbers in it."""
    bits = len(values).bit_length()
    if (high - low) >> (63 - bits):
        return (order := np.argsort(values, kind="stable")), values[order]
    # numpy sorts plain numbers several times as fast as it finds their order.
    packed = np.subtract(values, low, dtype=np.int64)
    packed <<= bits
    packed |= np.arange(len(values))
    packed.sort()
    order = packed & (1 << bits) - 1
    packed >>= bits
    packed += low
    return order, packed


def coded(chunks: Sequence[Keys]) -> tuple[Array, Keys]:
    """The code of each row of the chunks, and the distinct keys. None may be missing."""
    chunks = alike([chunk for chunk in chunks if len(chunk)] or chunks[:1])
    if chunks[0].texts is None:
        codes, distinct = numbered(np.concatenate([chunk.values for chunk in chunks]))
        return codes, Keys(distinct)
    texts, places, start = list[pa.Array](), [], 0
    for chunk in chunks:
        if texts and _extends(chunk.texts, texts[-1]):
            texts[-1] = chunk.texts
        else:
            start += len(texts[-1]) if texts else 0
            texts.append(chunk.texts)
        places.append(chunk.values + start)
    rows, used = numbered(np.concatenate(places))
    codes, distinct = arrow.encoded(arrow.take(pa.concat_arrays(texts), used))
    return codes.take(rows), Keys(np.arange(len(distinct)), distinct)


def _extends(texts: Any, earlier: pa.Array) -> bool:
    """The batches of one row group share their texts, or each adds some to the last one's."""
    return texts is earlier or bool(texts[: len(earlier)].equals(earlier))


def combined(columns: Iterable[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """Each row's place among the distinct combinations of codes, and those as (columns, places).

    Every code of a lone column must occur. The columns are taken, and let go, one at a time.
    """
    columns = iter(columns)
    places, distinct = next(columns), np.arange(sizes[0], dtype=np.int32)[None]
    for size in sizes[1:]:
        wide = distinct.shape[1] * size >= 2**31
        places = np.multiply(places, size, dtype=np.int64 if wide else np.int32)
        places += next(columns)
        places, flat = numbered(places)
        earlier = distinct
        distinct = np.empty((len(distinct) + 1, len(flat)), np.int32)
        np.divmod(flat, max(size, 1), out=(flat, distinct[-1]), casting="unsafe")
        earlier.take(flat, axis=1, out=distinct[:-1], mode="clip")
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
    maps, levels = [], []
    for own in zip(*(index.levels for index in indexes), strict=True):
        codes, distinct = coded(own)
        maps.append(np.split(codes.astype(np.int32), np.cumsum(list(map(len, own)))[:-1]))
        levels.append(distinct)
    columns = (
        np.concatenate([m[index.codes[at]] for m, index in zip(own, indexes, strict=True)])
        for at, own in enumerate(maps)
    )
    if len(levels) == 1:  # an index that was cut may have levels that no entry uses
        places, used = numbered(next(columns))
        codes = used.astype(np.int32)[None]
    else:
        places, codes = combined(columns, list(map(len, levels)))
    return np.split(places, np.cumsum(list(map(len, indexes)))[:-1]), Index(tuple(levels), codes)


class _Lookup:
    """The place of each key among some distinct ones, however many those are."""

    def __init__(self, levels: Keys) -> None:
        self._levels, self._table = levels, None
        self._latest = threading.local()
        values = levels.values
        self._low, high = (int(values.min()), int(values.max())) if len(values) else (0, 0)
        if (
            levels.texts is None
            and high - self._low < _SPARSEST * len(values) + _STEP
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
        texts: Any = keys.texts
        known, places = getattr(self._latest, "pair", (None, np.empty(0)))
        if known is None or not _extends(texts, known):
            places = np.empty(0, np.intp)
        if len(places) < len(texts):
            places = np.append(places, self._texts.get_indexer(_objects(texts[len(places) :])))
            self._latest.pair = texts, places
        return np.asarray(places.take(keys.values))

    # Arrow and numpy would hash or search all the levels for each batch. pandas keeps a table.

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
