"""Seeded benchmark inputs. Each is written once, with pyarrow's default settings unless stated."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

Tables = Iterator[pa.Table]


def normal(rows: int, width: int, group: int, *, collinear: bool = False) -> Tables:
    """Normal predictors of varied mean and spread, and y = Xb + noise.

    With `collinear`, the last predictor is the first plus noise of 1e-8, for a condition
    number near 1e9.
    """
    rng = np.random.default_rng(width)
    mean, spread = rng.uniform(-5, 5, (width, 1)), rng.uniform(0.5, 3, (width, 1))
    coef = rng.normal(size=width)
    for start in range(0, rows, group):
        x = rng.standard_normal((width, min(group, rows - start))) * spread + mean
        if collinear:
            x[-1] = x[0] + 1e-8 * rng.standard_normal(x.shape[1])
        y = 3 + coef @ x + rng.standard_normal(x.shape[1])
        yield pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})


def typed(rows: int) -> Tables:
    """25 float32 and 12 int32 predictors, and a float32 target."""
    rng = np.random.default_rng(37)
    coef = rng.normal(size=37) * np.r_[np.ones(25), 2.0 ** -np.arange(12)]
    for _ in range(rows // 1_000_000):
        x = [rng.standard_normal(1_000_000, dtype=np.float32) for _ in range(25)]
        x += [rng.integers(0, 4 << j, 1_000_000, dtype=np.int32) for j in range(12)]
        y = sum(b * column for b, column in zip(coef, x, strict=True))
        y = (y + rng.standard_normal(1_000_000)).astype(np.float32)
        yield pa.table({**{f"x{j}": column for j, column in enumerate(x)}, "y": y})


def parquet(path: Path, tables: Tables, compression: str = "snappy") -> None:
    """One row group a table."""
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, compression=compression) as writer:
        writer.write_table(first, row_group_size=len(first))
        for table in tables:
            writer.write_table(table, row_group_size=len(table))


def csv(path: Path, tables: Tables) -> None:
    """Numbers with six decimals."""
    with path.open("wb") as file:
        for index, table in enumerate(tables):
            rounded = {name: table[name].to_numpy().round(6) for name in table.column_names}
            options = pyarrow.csv.WriteOptions(include_header=index == 0, quoting_header="none")
            pyarrow.csv.write_csv(pa.table(rounded), file, options)


def folder(path: Path, tables: Tables) -> None:
    """One Parquet file a table."""
    path.mkdir()
    for index, table in enumerate(tables):
        pq.write_table(table, path / f"part-{index:05}.parquet")


M = 1_000_000
WRITERS: dict[str, Callable[[Path], None]] = {
    "tall.parquet": lambda path: parquet(path, normal(20 * M, 20, M)),
    "tall-tenth.parquet": lambda path: parquet(path, normal(2 * M, 20, M)),
    "tall-ill.parquet": lambda path: parquet(path, normal(20 * M, 20, M, collinear=True)),
    "wide.parquet": lambda path: parquet(path, normal(M, 200, 100_000)),
    "wide-ill.parquet": lambda path: parquet(path, normal(M, 200, 100_000, collinear=True)),
    "typed.parquet": lambda path: parquet(path, typed(12 * M), "zstd"),
    "tall.csv": lambda path: csv(path, normal(5 * M, 20, M)),
    "tall-tenth.csv": lambda path: csv(path, normal(M // 2, 20, M)),
    "small.csv": lambda path: csv(path, normal(1000, 5, 1000)),
    "one-group.parquet": lambda path: parquet(path, normal(10 * M, 20, 10 * M)),
    "one-group-tenth.parquet": lambda path: parquet(path, normal(M, 20, M)),
    "files": lambda path: folder(path, normal(10 * M, 20, 1000)),
    "files-tenth": lambda path: folder(path, normal(M, 20, 1000)),
    "5000-columns.parquet": lambda path: parquet(path, normal(30_000, 5000, 10_000)),
    "huge.parquet": lambda path: parquet(path, normal(160 * M, 20, M)),
}


def prepare(directory: Path, name: str) -> None:
    """Write the named input, unless it is there."""
    if not (directory / name).exists():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            WRITERS[name](Path(scratch, name))
            Path(scratch, name).rename(directory / name)


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        prepare(Path(sys.argv[1]), wanted)
