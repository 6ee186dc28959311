"""What every source offers: a schema, and splits that yield batches of the columns asked for."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, time
from enum import Enum
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from streamfit.arithmetic import Array, Mask
from streamfit.errors import DataError, counted, suggestion
from streamfit.files import File
from streamfit.sources.labels import Labels

if TYPE_CHECKING:
    import pyarrow as pa

    from streamfit.sources.keys import Keys


WORDED = "numbers and words"  # the type of a text file's column that is mostly numbers
UNRECORDED = "unrecorded"  # the type of a column in a model of format version 1


class Kind(Enum):
    NUMBER = "number"
    TEXT = "text"
    DATE = "date"
    MIXED = "mixed"  # numbers with something else among them
    OTHER = "other"

    __hash__ = object.__hash__  # Enum's own is slow, and schemas are looked up by their columns


class Column(NamedTuple):
    name: str
    kind: Kind
    type: str  # as the source stores it
    length: int = 0  # of a fixed-length list of numbers
    zone: str | None = None  # of a timestamp, which is UTC unless it says otherwise
    labels_rows: bool = False  # whether pandas stored it as its index

    @property
    def is_text(self) -> bool:
        return self.kind is Kind.TEXT


class Request(NamedTuple):
    """What to read, and in what portions. Nothing here depends on the number of threads."""

    numbers: tuple[str, ...]  # delivered as numpy arrays, with NaN for missing
    verbatim: tuple[str, ...]  # delivered as Arrow arrays
    batch_rows: int
    split_rows: int
    # If the model took "all numeric columns": the names that the first file has.
    only: frozenset[str] | None = None
    dates: frozenset[str] | None = None  # if fitting: which numbers the first file has as dates
    labels: tuple[str, ...] = ()  # delivered as `Labels`
    lengths: tuple[tuple[str, int], ...] = ()  # of the list columns among the numbers
    observed: bool = False  # whether the rows are taken as observations, not just predicted
    where: Any = None  # a bound condition; what cannot meet it need not be read
    keys: tuple[str, ...] = ()  # delivered as `Keys`

    @property
    def others(self) -> tuple[str, ...]:
        """The columns that come after the numbers."""
        return self.labels + self.keys + self.verbatim


class Batch(NamedTuple):
    rows: int
    numbers: list[Array]  # each (columns, rows); together the requested columns, in order
    verbatim: list[pa.ChunkedArray]
    place: Callable[[int], str]  # of a row, such as "a.csv, line 7"
    share: float  # of the source's size
    labels: Sequence[Labels] = ()
    keys: Sequence[Keys] = ()

    def columns(self) -> Iterator[Array]:
        """The numbers, one column at a time."""
        return chain.from_iterable(self.numbers)

    def select(self, wanted: Mask) -> Batch:
        if wanted.all():
            return self
        rows = np.flatnonzero(wanted)
        return self._replace(
            rows=len(rows),
            numbers=[taken(part, rows) for part in self.numbers],
            labels=[labels[rows] for labels in self.labels],
            keys=[keys[rows] for keys in self.keys],
            place=lambda row: self.place(int(rows[row])),
        )


def taken(part: Array, rows: Array) -> Array:
    """Some rows of (columns, rows). `take` is the faster, but first copies a strided array."""
    return part.take(rows, axis=1) if part.flags.c_contiguous else part[:, rows]


def days(moment: date) -> float:
    """Since 1970-01-01 UTC. A time without a zone counts as UTC."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - datetime(
        1970, 1, 1, tzinfo=UTC
    )
    return since.days + (since.seconds * 10**6 + since.microseconds) / 86400e6


Split = Callable[[], Iterator[Batch]]


class Portion(NamedTuple):
    """Some small files, or one of the equal `parts` of a large one.

    Portions follow from the files' sizes alone, so a job is planned without opening them.
    """

    files: tuple[File, ...] = ()
    part: int = 0
    parts: int = 1

    @property
    def size(self) -> float:
        return sum(file.size or 0 for file in self.files) / self.parts

    def span(self, length: int) -> range:
        """Its share of that many rows or bytes."""
        return range(length * self.part // self.parts, length * (self.part + 1) // self.parts)


WHOLE = Portion()


class Reader(Protocol):
    """Rows that can be read in parts, such as one file."""

    schema: Schema

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        """Parts that can be read at the same time, in the order of their rows."""

    def reader_bytes(self, request: Request) -> int:
        """The memory that one thread needs to read a split."""


class Source(Reader, Protocol):
    """All the rows that the user passed."""

    name: str
    size: int | None  # in the units of `Batch.share`; None if unknown
    repeatable: bool
    lazy: bool  # whether dask computes its rows
    files: Sequence[File]
    notes: Sequence[str]

    def portions(self, request: Request) -> Sequence[Portion]:
        """In the order of their rows."""


def folded(name: str) -> str:
    """A name without what people change in passing: case, padding and word separators."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def is_index(name: str) -> bool:
    """Whether this is what writers call a column of row labels."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__", name))


class Schema:
    """The columns of one file or frame."""

    def __init__(self, where: str, columns: Sequence[Column], targets: Sequence[str] = ()) -> None:
        self.where, self.columns = where, columns
        self.dialect: dict[str, str] = {}  # how the file is read, for `inspect`
        self.matrix_width: int | None = None  # of an X whose columns have only positions
        self._found: dict[Request, tuple[list[int], list[int]]] = {}
        self.targets = targets  # the y of a pair (X, y), which the user need not name

    def elsewhere(self, where: str) -> Schema:
        """The schema of another file with the same columns. It shares what has been looked up."""
        other = object.__new__(Schema)
        vars(other).update(vars(self), where=where)
        return other

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return self._positions(str)

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return self._positions(folded)

    def _positions(self, key: Callable[[str], str]) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, column in enumerate(self.columns):
            positions[key(column.name)].append(position)
        return positions

    def __contains__(self, name: object) -> bool:
        return name in self._exact or folded(str(name)) in self._loose

    def __getitem__(self, name: str) -> Column:
        return self.columns[self.position(name)]

    def position(self, name: str) -> int:
        """Of the column with this name, or else of the only one that is spelled nearly so."""
        found = self._exact.get(name) or self._loose.get(folded(name))
        if not found:
            names = [column.name for column in self.columns]
            hint = suggestion(name, names, "columns")
            if len(names) == 1 and self.dialect:
                hint += " If that is several names, pass --delimiter."
            if names and all(re.fullmatch(r"[-+\d.,eE]*", name) for name in names):
                hint += (
                    " If the first row is data, pass --no-header; the columns are then x0, x1, ..."
                )
            raise DataError(f"{self.where} has no column {name!r}. {hint}")
        if len(found) > 1:
            raise DataError(
                f"{self.where}: columns {found[0] + 1} and {found[1] + 1} are both called "
                f"{name!r}. Rename one of them."
            )
        return found[0]

    def positions(self, request: Request) -> tuple[list[int], list[int]]:
        """Of the request's numbers, and of its other columns."""
        if request not in self._found:
            numbers = list(map(self.position, request.numbers))
            for column in self.columns if request.only is not None else ():
                if (
                    column.kind is Kind.NUMBER
                    and not column.labels_rows
                    and column.name not in (request.only or ())
                ):
                    self._check_extra(column.name, request.only or frozenset())
            others = list(map(self.position, request.others))
            lengths = dict(request.lengths)
            for name in request.numbers:
                if request.dates is not None:
                    self._check_date(name, name in request.dates)
                if self[name].length != lengths.get(name, 0):
                    raise DataError(
                        f"{self.where}: column {name!r} holds {self[name].type}, but the model "
                        f"takes {counted(lengths.get(name, 1), 'number')} a row from it."
                    )
            self._found[request] = numbers, others
        return self._found[request]

    def used(self, request: Request) -> list[int]:
        """The positions that must be read, in order. One at least, to count the rows."""
        return sorted({*chain(*self.positions(request))}) or [0]

    def _check_date(self, name: str, expected: bool) -> None:
        column = self[name]
        if column.kind is (Kind.NUMBER if expected else Kind.DATE) and column.type != "null":
            raise DataError(
                f"{self.where}: column {name!r} holds {column.kind.value}s, but earlier rows have "
                f"{'dates' if expected else 'numbers'} there. Store it the same way throughout."
            )

    def _check_extra(self, name: str, known: frozenset[str]) -> None:
        if not is_index(name) and folded(name) not in map(folded, known):
            raise DataError(
                f"{self.where} has a column {name!r} that the first file lacks. "
                "Name the predictors with -x, or add the column to every file."
            )
