"""Tables as CSV or Parquet files."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from streamfit import files
from streamfit.errors import DataError, UsageError
from streamfit.sources import arrow
from streamfit.sources.base import Kind

_GROUP_ROWS = 1 << 18
# A spreadsheet would run a cell that starts like this, unless the cell is a number.
_FORMULA = r"^([=@\t\r]|[-+][0-9.,]*([eE][-+]?[0-9]*)?[^0-9.,eE+-]|[-+][0-9.,]*[-+])"


def check_suffix(path: str | None) -> None:
    if path is not None and not path.lower().endswith((".csv", ".parquet")):
        raise UsageError(f"{path}: a table is written as .csv or .parquet. End the name in one.")


def write(path: str, tables: Iterable[pa.Table]) -> None:
    with files.atomic(path) as file:
        (write_csv if path.lower().endswith(".csv") else _write_parquet)(file, tables)


def write_csv(file: IO[bytes], tables: Iterable[pa.Table]) -> None:
    for number, table in enumerate(tables):
        file.write(as_csv(table, header=not number))


def as_csv(table: pa.Table, *, header: bool) -> Any:
    import pyarrow.csv

    names = [re.sub(_FORMULA, r"'\1", name) for name in table.column_names]
    bare = not re.search('[",\r\n]', "".join(names))
    options = pyarrow.csv.WriteOptions(
        include_header=header, quoting_header="none" if bare else "needed"
    )
    text = pa.BufferOutputStream()
    try:
        safe = pa.Table.from_arrays(list(map(_inert, table.columns)), names)
        pyarrow.csv.write_csv(safe, text, options)
    except pa.ArrowException as error:
        raise DataError(f"A kept column has no CSV form ({error}). Write .parquet.") from None
    if len(names) == 1 and table.column(0).null_count:
        # Readers skip an empty line, which would shift every later row.
        return re.sub(rb"(?m)^\n", b'""\n', text.getvalue().to_pybytes())
    return text.getvalue()


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if arrow.kind_of(column.type) is not Kind.TEXT:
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
        use_dictionary=(others := [name for name in schema.names if name not in plain]),
        write_statistics=others,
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
