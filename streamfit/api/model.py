"""The fitted model that users hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streamfit import files
from streamfit.api import outputs
from streamfit.arithmetic import Floats
from streamfit.errors import DataError, UsageError, counted, listed, suggestion
from streamfit.execution.runner import Runner
from streamfit.models.result import Equation, Fitted, defined
from streamfit.options import (
    SUMMING,
    TERMS,
    ModelOptions,
    OutputOptions,
    PredictOptions,
    ReadOptions,
    RunOptions,
    ScoreOptions,
    UpdateOptions,
    check_names,
    given,
    parse,
)
from streamfit.report.record import notes, record, sources
from streamfit.report.summary import summary
from streamfit.sources import open_source
from streamfit.sources.base import Source

if TYPE_CHECKING:
    import pyarrow as pa

    from streamfit.models.prediction import Prediction


class Model:
    """A fitted model, with one equation for each target.

    Every key of `to_dict()` is also an attribute: `model.n`, `model.r_squared`, `model.aic`.
    With several targets, `select` one before asking for its numbers, or loop over the model.
    """

    def __init__(self, fitted: Fitted, path: str | None = None) -> None:
        self._fitted, self._result, self._path = fitted, fitted.result, path

    @property
    def targets(self) -> list[str]:
        return [equation.target for equation in self._result.equations]

    @property
    def coef(self) -> dict[str, float]:
        """The estimate of each term; NaN for an aliased one."""
        return self._by_term(self._equation.coef)

    @property
    def std_error(self) -> dict[str, float]:
        return self._by_term(self._equation.std_error)

    @property
    def notes(self) -> list[str]:
        """What the fit has to report, such as the terms that it left out."""
        return notes(self._result)

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The path, size and time of each file whose rows are in the model."""
        return sources(self._fitted.ledger)

    def select(self, *, target: str | None = None) -> Model:
        """The model for one target."""
        if target is None:
            return self
        if target not in self.targets:
            hint = suggestion(target, self.targets, "targets")
            raise UsageError(f"The model has no target {target!r}. {hint}")
        equation = self._result.equations[self.targets.index(target)]
        design = self._result.design
        design = replace(design, targets=tuple(t for t in design.targets if t.name == target))
        result = self._result._replace(design=design, equations=[equation])
        return Model(self._fitted._replace(result=result), self._path)

    def __iter__(self) -> Iterator[Model]:
        return (self.select(target=target) for target in self.targets)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return record(self._result, self._equation)

    def summary(self) -> str:
        return _Text("\n\n\n".join(summary(model.to_dict()) for model in self))

    def table(self) -> pa.Table:
        """A row for each term: estimate, std_error, statistic, p_value, lower and upper."""
        from streamfit.report.tables import coefficients

        return coefficients([model.to_dict() for model in self])

    def predict(self, data: Any, **options: Any) -> Any:
        """A prediction for each row of `data`, in order; missing where an input is missing.

        The result is a numpy array, with a column for each target if there are several. With
        `interval`, `diagnostics` or `keep`, it is an Arrow table. With `output`, the table is
        streamed to that file and nothing is returned; on a cluster it is a folder of parts. For a
        dask collection, the result is a lazy collection.
        """
        with Runner(parse(RunOptions, options)) as runner:
            return self._predict(data, options, runner)

    def predict_batches(self, data: Any, **options: Any) -> Iterator[pa.Table]:
        """The predictions as a stream of Arrow tables, for results too large to hold."""
        from streamfit.api import predicting

        prediction, source, _ = self._prediction(data, options)
        return predicting.streamed(prediction, source, parse(RunOptions, options))

    def score(self, data: Any, **options: Any) -> Any:
        """A dict of n, rows_dropped, rmse, mae and r_squared; a list for several targets."""
        with Runner(parse(RunOptions, options)) as runner:
            return self._score(data, options, runner)

    def update(self, data: Any = None, **options: Any) -> Model:
        """A new model, with the rows of `data` added and the files in `remove` taken out.

        Old files are not read again. A file that is already in is skipped with a note.
        """
        from streamfit.models.updating import Update

        classes = UpdateOptions, ModelOptions, ReadOptions, RunOptions, OutputOptions
        check_names(options, *classes, fixed=SUMMING + TERMS)
        remove, written = parse(UpdateOptions, options).remove, parse(OutputOptions, options)
        if data is None and not remove:
            raise UsageError("Give the data to add, or files to take out with --remove.")
        update = Update(self._fitted, data, remove, given(ReadOptions, options))
        outputs.check(written, [*self._files(), *update.paths])
        with Runner(parse(RunOptions, options)) as runner:
            return outputs.write(Model(update.run(given(ModelOptions, options), runner)), written)

    def refit(self, formula: str | None = None, **options: Any) -> Model:
        """A model for another target or some of the terms, from the sums. No data is read."""
        from streamfit.models import reuse

        options["formula"] = formula
        check_names(options, ModelOptions, OutputOptions, fixed=SUMMING)
        outputs.check(written := parse(OutputOptions, options), self._inputs())
        return outputs.write(
            Model(reuse.refit(self._fitted, given(ModelOptions, options))), written
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.sfit` file, which holds the sums as well as the result."""
        from streamfit.models import saving

        outputs.check(written := parse(OutputOptions, {"save": path}), self._files())
        self._fitted = saving.save(self._fitted, os.fspath(written.save or path))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            found = record(self._result, self._result.equations[0])
            if name in found:
                return found[name] if len(self.targets) == 1 else self.to_dict()[name]
        raise AttributeError(f"'Model' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return self.summary()[:]

    @property
    def _equation(self) -> Equation:
        if len(self.targets) > 1:
            raise UsageError(
                f"The model has the targets {listed(self.targets)}. "
                f"Choose one with .select(target={self.targets[0]!r})."
            )
        return self._result.equations[0]

    def _by_term(self, values: Floats) -> dict[str, float]:
        return dict(zip(self._result.design.terms, values.tolist(), strict=True))

    def _files(self) -> list[str]:
        return [origin.path for origin in self._fitted.ledger.origins if origin.size is not None]

    def _inputs(self) -> list[str]:
        """The files that this model came from, which no output may replace."""
        return [*filter(None, [self._path and files.located(self._path)]), *self._files()]

    def _score(self, data: Any, options: dict[str, Any], runner: Runner) -> Any:
        from streamfit.models import scoring

        check_names(options, ScoreOptions, ReadOptions, RunOptions)
        source, unseen = self._open(data, options), parse(ScoreOptions, options).unseen
        scores = [defined(s._asdict()) for s in scoring.score(self._result, source, unseen, runner)]
        return scores[0] if len(scores) == 1 else scores

    def _predict(self, data: Any, options: dict[str, Any], runner: Runner) -> Any:
        from streamfit.api import predicting

        prediction, source, wanted = self._prediction(data, options)
        inputs = [*self._inputs(), *(file.path for file in source.files)]
        return predicting.predict(prediction, source, wanted, runner, inputs)

    def _prediction(
        self, data: Any, options: dict[str, Any]
    ) -> tuple[Prediction, Source, PredictOptions]:
        from streamfit.models.prediction import Prediction

        check_names(options, PredictOptions, ReadOptions, RunOptions)
        if options.get("checkpoint") is not None:
            raise UsageError("--checkpoint keeps sums, and predict makes none. Leave it out.")
        wanted, source = parse(PredictOptions, options), self._open(data, options)
        return Prediction(self._result, source.schema, wanted), source, wanted

    def _open(self, data: Any, options: dict[str, Any]) -> Source:
        design, fitted = self._result.design, self._result.options
        source = open_source(
            data, parse(ReadOptions, options), [*design.inputs, *design.label_inputs]
        )
        width = source.schema.matrix_width
        if (
            width
            and not (fitted.x or fitted.y or fitted.formula)
            and width != len(design.predictors)
        ):
            raise DataError(
                f"X has {counted(width, 'column')}, but the model was fitted on "
                f"{len(design.predictors)}. Pass the same columns, without a column of ones."
            )
        for note in source.notes:
            warnings.warn(note, stacklevel=3)
        return source


class _Text(str):
    """Text that a Python prompt shows as it is, without quotes and escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return self[:]


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a `.sfit` file."""
    from streamfit.models import saving

    return Model(saving.load(os.fspath(path)), os.fspath(path))
