"""`fit`, the one call that most users need."""

from typing import Any

from streamfit.api import outputs
from streamfit.api.model import Model
from streamfit.design.resolution import named_columns
from streamfit.execution.runner import Runner
from streamfit.models import estimation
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
    """Fit a regression on `data`, in flat memory.

    `data` is a path, folder, glob or URI, or a list of them; a pandas, polars, Arrow or dask
    table; a dict of columns; a pair of arrays (X, y); or an iterator of those that are in memory.

    The model is a formula such as "log(price) ~ area + C(district)", or is given by `y` and `x`.
    The keywords are the command's options with underscores. The usual ones:

        y, x            the target and the predictors: a name or a list of names
        where           a condition that picks the rows
        weights         a column of precision weights
        frequency       a column that says how many rows each row stands for
        vcov, cluster   "HC0" to "HC3" for robust errors; or the columns to cluster them by
        by              the columns whose groups each get a model
        family, offset  "binomial", "poisson" or "gamma" for a GLM; and its offset
        penalty, alpha  "ridge", "lasso" or "elastic-net"; and a number, or "cv"
        no_intercept    True to fit through the origin
        precision       "exact" for the same bits under any chunking or row order
        collinear       "error" to refuse a rank-deficient design
        scheduler       a dask Client or address, whose workers then read the files
        checkpoint      a folder from which a run that was killed resumes
    """
    options["formula"] = formula
    check_names(options, ModelOptions, ReadOptions, RunOptions, OutputOptions)
    wanted, read = parse(ModelOptions, options), parse(ReadOptions, options)
    run, written = parse(RunOptions, options), parse(OutputOptions, options)
    outputs.check_offered(written, wanted)
    source = open_source(data, read, named_columns(wanted))
    outputs.check(written, [file.path for file in source.files])
    with Runner(run) as runner:
        source = outputs.readable_again(source, [written], runner)
        (fitted,) = estimation.fit(source, read, [wanted], runner)
        return outputs.write(Model(fitted), written, (source, runner))
