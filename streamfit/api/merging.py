"""`merge`: one model from those of separate shards."""

import os
from typing import Any

from streamfit.api import outputs
from streamfit.api.model import Model, load
from streamfit.errors import UsageError
from streamfit.execution.runner import Runner
from streamfit.models import reuse
from streamfit.options import (
    SUMMING,
    TERMS,
    ModelOptions,
    OutputOptions,
    ReuseOptions,
    RunOptions,
    check_names,
    given,
    parse,
)


def merge(*models: Any, **options: Any) -> Model:
    """The model of all the rows of these, which are models or `.sfit` files, or one list of them.

    No data is read. The models must have the same terms, weights and `where`, and share no file.
    """
    check_names(
        options, ModelOptions, ReuseOptions, RunOptions, OutputOptions, fixed=SUMMING + TERMS
    )
    if len(models) == 1 and not isinstance(models[0], Model | str | os.PathLike):
        models = tuple(models[0])
    if not models or not all(isinstance(m, Model | str | os.PathLike) for m in models):
        raise UsageError("merge takes models, or the paths of .sfit files.")
    loaded = [model if isinstance(model, Model) else load(model) for model in models]
    wanted = parse(OutputOptions, options)
    outputs.check(wanted, [path for model in loaded for path in model._inputs()])
    named = [
        (m._file.name if m._file else f"model {at}", m._fitted) for at, m in enumerate(loaded, 1)
    ]
    with Runner(parse(RunOptions, options)) as runner:
        reader = runner if parse(ReuseOptions, options).reread else None
        fitted = reuse.merge(named, given(ModelOptions, options), reader)
        return outputs.write_reused(Model(fitted), wanted, reader)
