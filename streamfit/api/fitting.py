"""`fit`, the one call that most users need."""

from typing import Any

from streamfit.api.model import Model, check_outputs, write_outputs
from streamfit.design.resolution import named_columns
from streamfit.models import linear
from streamfit.options import (
    ModelOptions,
    OutputOptions,
    ReadOptions,
    RunOptions,
    check_names,
    parse,
)
from streamfit.sources import open_source


def fit(data: Any, formula: str | None = None, **options: Any) -> Model:
    """Fit a linear model in one pass over `data`, in flat memory.

    `data` is a path, folder or glob, or a list of them; a pandas, polars or Arrow table; a dict
    of columns; a pair of arrays (X, y); or an iterator of any of those that are in memory.

    The model is a formula such as "log(price) ~ area + C(district)", or is given by `y` and `x`.
    The keywords are the command's options with underscores. The usual ones:

        y, x            the target and the predictors: a name or a list of names
        where           a condition that picks the rows
        weights         a column of precision weights
        frequency       a column that says how many rows each row stands for
        no_intercept    True to fit through the origin
        precision       "exact" for the same bits under any chunking or row order
        collinear       "error" to refuse a rank-deficient design
    """
    options["formula"] = formula
    check_names(options, ModelOptions, ReadOptions, RunOptions, OutputOptions)
    wanted, read = parse(ModelOptions, options), parse(ReadOptions, options)
    run, outputs = parse(RunOptions, options), parse(OutputOptions, options)
    source = open_source(data, read, named_columns(wanted))
    check_outputs(outputs, [file.path for file in source.files])
    model = Model(linear.fit(source, wanted, run))
    write_outputs(model, outputs)
    return model
