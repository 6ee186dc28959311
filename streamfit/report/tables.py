"""Tables as CSV or Parquet files."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import orjson
import pyarrow as pa

from streamfit import files
from streamfit.arithmetic import Array
from streamfit.errors import DataError, UsageError
from streamfit.sources import arrow

_GROUP_ROWS = 1 << 18
_NEWLINE, _QUOTE, _COMMA = b'\n",'
# A spreadsheet would run a cell that starts like this, unless the cell is a number.
_FORMULA = r"^([=@\t\r]|[-+][0-9.,]*([eE][-+]?[0-9]*)?[^0-9.,eE+-]|[-+][0-9.,]*[-+])"


def check_suffix(path: str | None) -> None:
    if path is not None and not path.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"{path}: a table is written as .csv or .parquet. End the name in one.")


def write(path: str, tables: Iterable[pa.Table], computed: int = 0) -> None:
    with files.atomic(path) as file:
        if not path.lower().endswith(".csv"):
            return _write_parquet(file, tables)
        for number, table in enumerate(tables):
            file.write(b"" if number else csv_header(table.column_names))
            file.write(csv_rows(table, computed))


def csv_header(names: Iterable[str]) -> bytes:
    names, text = [re.sub(_FORMULA, r"'\1", name) for name in names], io.StringIO()
    csv.writer(text).writerow(names)
    return text.getvalue().removesuffix("\r\n").encode(errors="replace") + b"\n"


def csv_rows(table: pa.Table, computed: int) -> Any:
    """The last `computed` columns hold finite floats or null."""
    kept = table.num_columns - computed
    if not (computed and len(table)):
        return _by_arrow(table)
    # Readers skip an empty line, which would shift every later row.
    numbers = _float_rows(table.columns[kept:], '""' if table.num_columns == 1 else "")
    if not kept:
        return numbers
    first = np.frombuffer(_by_arrow(table.select(range(kept))), np.uint8).copy()
    ends = np.flatnonzero(first == _NEWLINE)
    if len(ends) > len(table):  # the others are within quotes
        ends = ends[np.searchsorted(np.flatnonzero(first == _QUOTE), ends) % 2 == 0]
    first[ends] = _COMMA
    return arrow.interleaved((first, ends), (numbers, np.flatnonzero(numbers == _NEWLINE)))


def _float_rows(columns: Sequence[pa.ChunkedArray], null: str) -> Array:
    """orjson spells floats four times as fast as Arrow, and as briefly."""
    values = np.stack(list(map(arrow.numbers, columns)), axis=1).ravel()
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if any(column.null_count for column in columns):
        text = text.replace(b"null", null.encode())
    codes = np.frombuffer(text, np.uint8)[1:].copy()
    codes[np.flatnonzero(codes == _COMMA)[len(columns) - 1 :: len(columns)]] = codes[-1] = _NEWLINE
    return codes


def _by_arrow(table: pa.Table) -> pa.Buffer:
    import pyarrow.csv

    text = pa.BufferOutputStream()
    try:
        safe = pa.Table.from_arrays(list(map(_inert, table.columns)), table.column_names)
        pyarrow.csv.write_csv(safe, text, pyarrow.csv.WriteOptions(include_header=False))
    except pa.ArrowException as error:
        raise DataError(f"A kept column has no CSV form ({error}). Write .parquet.") from None
    return text.getvalue()


def _inert(column: arrow.Values) -> arrow.Values:
    column = arrow.plain(column)
    if not (arrow.is_text(column.type) or "binary" in str(column.type)):
        return column
    import pyarrow.compute as pc

    return pc.replace_substring_regex(column.cast(pa.string()), _FORMULA, r"'\1")


def _write_parquet(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    import pyarrow.parquet as pq

    tables = iter(tables)
    first = next(tables)
    schema = first.schema
    # Dictionaries, statistics and compression gain little on computed floats, and are slow.
    plain = {field.name for field in schema if field.type == pa.float64()}
    with pq.ParquetWriter(
        file,
        schema,
        use_dictionary=[field.name for field in schema if arrow.is_text(field.type)],
        write_statistics=[name for name in schema.names if name not in plain],
        compression={name: "none" if name in plain else "snappy" for name in schema.names},
    ) as writer:
        for group in _gathered(_conformed(table, schema) for table in chain([first], tables)):
            writer.write_table(group)


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    first, *rest = tables
    return pa.concat_tables([first, *(_conformed(table, first.schema) for table in rest)])


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        return table if table.schema == schema else table.cast(schema)
    except pa.ArrowException as error:
        raise DataError(
            f"A kept column changes type between the inputs ({error}). Predict them separately."
        ) from None


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if rows >= _GROUP_ROWS or len(held) >= 1024:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)
