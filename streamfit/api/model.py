"""The fitted model that users hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfit import files
from streamfit.arithmetic import Floats
from streamfit.errors import DataError, UsageError, counted, listed, suggestion
from streamfit.models.result import Equation, Result, defined
from streamfit.options import (
    OutputOptions,
    PredictOptions,
    ReadOptions,
    RunOptions,
    ScoreOptions,
    check_names,
    parse,
)
from streamfit.report.record import notes, record
from streamfit.report.summary import summary
from streamfit.sources import open_source
from streamfit.sources.base import Source

if TYPE_CHECKING:
    import pyarrow as pa


class Model:
    """A fitted model, with one equation for each target.

    Every key of `to_dict()` is also an attribute: `model.n`, `model.r_squared`, `model.aic`.
    With several targets, `select` one before asking for its numbers, or loop over the model.
    """

    def __init__(self, result: Result, path: str | None = None) -> None:
        self._result, self._path = result, path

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

    def select(self, *, target: str | None = None) -> Model:
        """The model for one target."""
        if target is None:
            return self
        if target not in self.targets:
            hint = suggestion(target, self.targets, "targets")
            raise UsageError(f"The model has no target {target!r}. {hint}")
        equation = self._result.equations[self.targets.index(target)]
        return Model(self._result._replace(equations=[equation]), self._path)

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
        streamed to that file and nothing is returned.
        """
        from streamfit.models import prediction
        from streamfit.report import tables

        check_names(options, PredictOptions, ReadOptions, RunOptions)
        wanted = parse(PredictOptions, options)
        if wanted.output is not None:
            return tables.write(wanted.output, self.predict_batches(data, **options))
        if wanted.interval or wanted.diagnostics or wanted.keep:
            return tables.joined(self.predict_batches(data, **options))
        source, run = self._open(data, options), parse(RunOptions, options)
        parts = [
            np.stack(c, axis=1)
            for _, c in prediction.predictions(self._result, source, wanted, run)
        ]
        values = np.concatenate(parts or [np.empty((0, len(self.targets)))])
        return values[:, 0] if len(self.targets) == 1 else values

    def predict_batches(self, data: Any, **options: Any) -> Iterator[pa.Table]:
        """The predictions as a stream of Arrow tables, for results too large to hold."""
        from streamfit.models import prediction
        from streamfit.report import tables

        check_names(options, PredictOptions, ReadOptions, RunOptions)
        wanted, source = parse(PredictOptions, options), self._open(data, options)
        tables.check_suffix(wanted.output)
        files.check_outputs([wanted.output], [*self._inputs(), *(f.path for f in source.files)])
        return prediction.tables(self._result, source, wanted, parse(RunOptions, options))

    def score(self, data: Any, **options: Any) -> Any:
        """A dict of n, rows_dropped, rmse, mae and r_squared; a list for several targets."""
        from streamfit.models import scoring

        check_names(options, ScoreOptions, ReadOptions, RunOptions)
        unseen = parse(ScoreOptions, options).unseen
        found = scoring.score(
            self._result, self._open(data, options), unseen, parse(RunOptions, options)
        )
        scores = [defined(score._asdict()) for score in found]
        return scores[0] if len(scores) == 1 else scores

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.sfit` file, which holds the sums as well as the result."""
        from streamfit.models import saving

        files.check_outputs([os.fspath(path)], [f.path for f in self._result.provenance.files])
        _check_model_path(os.fspath(path))
        saving.save(self._result, os.fspath(path))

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

    def _inputs(self) -> list[str]:
        """The files that this model came from, which no output may replace."""
        return [*filter(None, [self._path]), *(f.path for f in self._result.provenance.files)]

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

    name = os.path.expanduser(os.fspath(path))
    return Model(saving.load(name), name)


def check_outputs(outputs: OutputOptions, inputs: Sequence[str]) -> None:
    files.check_outputs([outputs.output, outputs.save], inputs)
    if outputs.save is not None:
        _check_model_path(outputs.save)
    if outputs.output is not None:
        from streamfit.report.tables import check_suffix

        check_suffix(outputs.output)


def _check_model_path(path: str) -> None:
    """`--save *.csv`, with the model's name forgotten, must not cost the user a file."""
    if os.path.exists(os.path.expanduser(path)) and not path.lower().endswith(".sfit"):
        raise UsageError(f"{path} exists and is not a .sfit file, so it is kept. Use a new name.")


def write_outputs(model: Model, outputs: OutputOptions) -> None:
    if outputs.save is not None:
        model.save(outputs.save)
    if outputs.output is not None:
        from streamfit.report import tables

        files.check_outputs([outputs.output], model._inputs())
        tables.write(outputs.output, [model.table()])
