"""Predictions in the form that was asked for: an array, tables, files, or a dask collection."""

import os
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streamfit import files
from streamfit.arithmetic import Floats
from streamfit.errors import DataError, UsageError
from streamfit.execution.runner import Runner
from streamfit.files import parts
from streamfit.models.prediction import Prediction
from streamfit.models.predictor import BACKLOG
from streamfit.options import PredictOptions, RunOptions
from streamfit.report import tables
from streamfit.sources.base import Batch, Source


def predict(
    prediction: Prediction,
    source: Source,
    options: PredictOptions,
    runner: Runner,
    inputs: Sequence[str],
) -> Any:
    """`inputs` are the files that no output may replace."""
    plain = not (options.interval or options.diagnostics or options.keep)
    if options.output is not None:
        check_output(options.output, runner.distributes(source), inputs)
        if runner.distributes(source):
            return _write_parts(prediction, source, options.output, runner)
        if options.output.lower().endswith(".csv"):
            with files.atomic(options.output) as file:
                return write_csv(file, prediction, source, runner)
        return tables.write(options.output, batches(prediction, source, runner))
    if source.lazy:
        return _lazily(prediction, source, options, plain)
    if not plain:
        return tables.joined(batches(prediction, source, runner))
    found = runner.map(source, prediction.request, prediction.need, prediction.arrays, BACKLOG)
    return _squeezed(np.concatenate([np.empty((0, len(prediction.names))), *found]))


def check_output(output: str, distributed: bool, inputs: Sequence[str]) -> None:
    if distributed:
        return parts.check_folder(output, inputs)
    tables.check_suffix(output)
    files.check_outputs([output], inputs)


def batches(prediction: Prediction, source: Source, runner: Runner) -> Iterator[pa.Table]:
    """At least one table."""
    if source.lazy:
        raise UsageError("For a dask collection, `predict` gives a lazy result. Use that.")
    found = runner.map(source, prediction.request, prediction.need, prediction.tables, BACKLOG)
    first = next(found, None)
    yield prediction.empty() if first is None else first
    yield from found


def write_csv(file: IO[bytes], prediction: Prediction, source: Source, runner: Runner) -> None:
    """Writing out numbers costs more than predicting them, so the threads do it."""
    found = runner.map(
        source, prediction.request, prediction.need, partial(_lines, prediction), BACKLOG
    )
    first = next(found, b"")  # so that a fault in the first rows comes before any output
    file.write(tables.csv_header(prediction.empty().column_names))
    for lines in chain([first], found):
        file.write(lines)


def _lines(prediction: Prediction, number: int, batches: Iterator[Batch]) -> Iterator[Any]:
    computed = len(prediction.names)
    return (tables.csv_rows(table, computed) for table in prediction.tables(number, batches))


def streamed(
    prediction: Prediction, source: Source, run: RunOptions
) -> Generator[pa.Table, None, None]:
    with Runner(run) as runner:
        yield from batches(prediction, source, runner)


def _squeezed(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values


def _write_parts(prediction: Prediction, source: Source, output: str, runner: Runner) -> None:
    suffix = ".csv" if output.rstrip("/").lower().endswith(".csv") else ".parquet"
    with parts.staged(output) as (stage, names):
        work = partial(_write_part, prediction, stage, suffix)
        names += runner.map(source, prediction.request, prediction.need, work, 1)
        if not names:
            names.append(parts.part_name(0, suffix))
            tables.write(os.path.join(stage, names[0]), [prediction.empty()])


def _write_part(
    prediction: Prediction, folder: str, suffix: str, number: int, batches: Iterator[Batch]
) -> Iterator[str]:
    found = prediction.tables(number, batches)
    if (first := next(found, None)) is not None:
        if not (files.is_remote(folder) or os.path.isdir(folder)):
            raise DataError(
                f"A worker cannot see {os.path.dirname(folder)}. Write to a file system that all "
                "workers share, or to an object store."
            )
        name = parts.part_name(number, suffix)
        tables.write(os.path.join(folder, name), chain([first], found), len(prediction.names))
        yield name


def _lazily(prediction: Prediction, source: Any, options: PredictOptions, plain: bool) -> Any:
    """For a DataFrame, a Series or DataFrame with its index. For an Array, an Array."""
    rows, width = source.projected(prediction.request)[0], len(prediction.names)
    if not hasattr(rows, "columns"):
        if not plain:
            raise UsageError("Intervals, diagnostics and keep need a dask DataFrame, not an Array.")
        rows = rows if rows.ndim > 1 else rows[:, None]
        work = partial(_of_block, prediction)
        chunks, meta = (rows.chunks[0], (width,)), np.empty((0, width))
        return _squeezed(rows.map_blocks(work, chunks=chunks, meta=meta))
    kept = [source.schema[name].name for name in options.keep]
    meta = rows._meta[kept].assign(**dict.fromkeys(prediction.names, 0.0))
    found = rows.map_partitions(partial(_of_partition, prediction, kept), meta=meta)
    return found[prediction.names[0]] if plain and width == 1 else found


def _values(prediction: Prediction, number: int, rows: Any) -> Floats:
    from streamfit.execution.passes import mapped
    from streamfit.sources.collection import partition_splits

    found = mapped(prediction.arrays, number, partition_splits(prediction.request, number, [rows]))
    return np.concatenate([np.empty((0, len(prediction.names))), *found])


def _of_block(prediction: Prediction, rows: Any, block_id: Any = None) -> Floats:
    return _values(prediction, block_id[0] if block_id else 0, rows)


def _of_partition(
    prediction: Prediction, kept: list[Any], rows: Any, partition_info: Any = None
) -> Any:
    values = _values(prediction, (partition_info or {}).get("number", 0), rows)
    return rows[kept].assign(**dict(zip(prediction.names, values.T, strict=True)))
