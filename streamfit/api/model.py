"""The fitted model that users hold."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfit import files
from streamfit.api import outputs
from streamfit.arithmetic import Floats
from streamfit.errors import DataError, UsageError, counted, listed, suggestion
from streamfit.execution.runner import Runner
from streamfit.files import File
from streamfit.models import members
from streamfit.models.result import Fitted, GroupedResult, Ledger, Result, defined
from streamfit.options import (
    SUMMING,
    TERMS,
    ModelOptions,
    OutputOptions,
    PredictOptions,
    ReadOptions,
    ReuseOptions,
    RunOptions,
    ScoreOptions,
    UpdateOptions,
    check_names,
    given,
    parse,
)
from streamfit.report import record
from streamfit.report.layout import as_html
from streamfit.report.summary import summaries
from streamfit.sources import open_source
from streamfit.sources.base import Source

if TYPE_CHECKING:
    import pyarrow as pa

    from streamfit.models.prediction import Prediction


_SHARED = ("vcov", "level", "passes", "precision")  # by all targets and groups


class Model:
    """A fitted model, with one equation for each target in each group.

    Every key of `to_dict()` is also an attribute: `model.n`, `model.r_squared`, `model.aic`.
    With several targets or groups, `select` one before asking for its numbers, or loop over them.
    """

    def __init__(self, fitted: Fitted, file: File | None = None, base: File | None = None) -> None:
        self._fitted, self._result = fitted, fitted.result
        self._file, self._base = file, base or file  # that it was loaded from, or updated from
        self._latest: tuple[object, Prediction] | None = None  # for the next call like the last

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self._result.design.targets]

    @property
    def groups(self) -> list[Any]:
        """With `by`, each group's value; a tuple of them for several columns."""
        if isinstance(self._result, Result):
            return []
        columns = [own.to_pylist() for own in members.key_columns(self._result).values()]
        return list(zip(*columns, strict=True)) if columns[1:] else list(columns[0])

    @property
    def coef(self) -> dict[str, float]:
        """The estimate of each term; NaN for an aliased one."""
        return self._by_term(self._single.equations[0].coef)

    @property
    def std_error(self) -> dict[str, float]:
        return self._by_term(self._single.equations[0].std_error)

    @property
    def notes(self) -> list[str]:
        """What the fit has to report, such as the terms that it left out."""
        return record.notes(self._result)

    @property
    def sources(self) -> list[dict[str, Any]]:
        """The path, size and time of each file whose rows are in the model."""
        return record.sources(self._fitted.ledger)

    def select(self, *, target: str | None = None, group: Any = None) -> Model:
        """The model for one target, one group, or both. `group` may also be {column: value}."""
        result, ledger = self._fitted
        if target is not None and target not in self.targets:
            hint = suggestion(target, self.targets, "targets")
            raise UsageError(f"The model has no target {target!r}. {hint}")
        if target is not None:
            result = result.of_target(self.targets.index(target))
        if group is None:
            return Model(Fitted(result, ledger), self._file)
        if isinstance(result, Result):
            raise UsageError("The model has no groups. Fit it with `by`.")
        return self._member(result, members.find(result, group))

    def __iter__(self) -> Iterator[Model]:
        """Each target of each group that has a model."""
        result, models = self._result, iter([self])
        if isinstance(result, GroupedResult):
            models = (
                self._member(result, at)
                for at in np.flatnonzero(members.modelled(result.groups)).tolist()
            )
        return (model.select(target=target) for model in models for target in self.targets)

    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return next(record.records(self._single))

    def to_dicts(self) -> Iterator[dict[str, Any]]:
        """The objects that `--json` prints, for each target in each group."""
        return record.records(self._result)

    def summary(self) -> str:
        return _Text(summaries(self._result))

    def table(self) -> pa.Table:
        """A row for each term: estimate, std_error, statistic, p_value, lower and upper."""
        from streamfit.report import frames

        return frames.coefficients(self._result)

    def effects_table(self) -> pa.Table:
        """A row for each level of each absorbed effect, with its estimate and its rows."""
        from streamfit.report import frames

        if not (isinstance(self._result, Result) and self._result.absorbed):
            raise UsageError(
                "The model absorbs no effects. Write them after a |, as in 'y ~ x | firm'."
            )
        return frames.effects(self._result, self._result.absorbed)

    def path_table(self) -> pa.Table:
        """A row for each alpha of a penalty, with its cross-validated error and its estimates."""
        from streamfit.report import frames

        if not (isinstance(self._result, Result) and self._result.equations[0].path):
            raise UsageError("The model has no path. That needs --penalty, in least squares.")
        return frames.path(self._result)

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
        wanted = parse(UpdateOptions, options)
        written = parse(OutputOptions, options)
        if data is None and not wanted.remove:
            raise UsageError("Give the data to add, or files to take out with --remove.")
        update = Update(self._fitted, data, wanted.remove, given(ReadOptions, options))
        outputs.check(written, [*self._files(), *update.paths])
        with Runner(parse(RunOptions, options)) as runner:
            fitted = update.run(given(ModelOptions, options), runner, reread=wanted.reread)
            reader = runner if wanted.reread else None
            return outputs.write_reused(Model(fitted, base=self._base), written, reader)

    def refit(self, formula: str | None = None, **options: Any) -> Model:
        """A model for another target or some of the terms, from the sums. No data is read."""
        from streamfit.models import reuse

        options["formula"] = formula
        check_names(options, ModelOptions, ReuseOptions, RunOptions, OutputOptions, fixed=SUMMING)
        outputs.check(written := parse(OutputOptions, options), self._inputs())
        with Runner(parse(RunOptions, options)) as runner:
            reader = runner if parse(ReuseOptions, options).reread else None
            fitted = reuse.refit(self._fitted, given(ModelOptions, options), reader)
            return outputs.write_reused(Model(fitted), written, reader)

    def report(self, path: str | os.PathLike[str], data: Any = None, **options: Any) -> None:
        """Write a web page with the model and its plots. Those of residuals need the `data`."""
        check_names(options, ReadOptions, RunOptions)
        source = None if data is None else self._open(data, options)
        written = parse(OutputOptions, {"report": path})
        outputs.check(
            written, [*self._inputs(), *(file.path for file in (source.files if source else ()))]
        )
        with Runner(parse(RunOptions, options)) as runner:
            outputs.write(self, written, (source, runner) if source else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.sfit` file, which holds the sums as well as the result."""
        from streamfit.models import saving

        outputs.check(parse(OutputOptions, {"save": path}), self._files())
        self._fitted, self._base = saving.save(self._fitted, os.fspath(path), self._base)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in (found := self._first):
            alone = isinstance(self._result, Result) and len(self.targets) == 1
            return found[name] if alone or name in _SHARED else self.to_dict()[name]
        raise AttributeError(f"'Model' object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._first]

    def __repr__(self) -> str:
        return self.summary()[:]

    def _repr_html_(self) -> str:
        return f"<div>{summaries(self._result, as_html)}</div>"

    @cached_property
    def _first(self) -> dict[str, Any]:
        return next(self.to_dicts())

    @property
    def _single(self) -> Result:
        if isinstance(self._result, GroupedResult):
            raise UsageError(
                f"The model has {counted(len(self._result.groups.n), 'group')}. Choose one with "
                f".select(group={self.groups[0]!r}), or take all from .table() or .to_dicts()."
            )
        if len(self.targets) > 1:
            raise UsageError(
                f"The model has the targets {listed(self.targets)}. "
                f"Choose one with .select(target={self.targets[0]!r})."
            )
        return self._result

    def _member(self, result: GroupedResult, at: int) -> Model:
        member = members.member(result, at)
        return Model(Fitted(member, Ledger(member.design, None)), self._file)

    def _by_term(self, values: Floats) -> dict[str, float]:
        return dict(zip(self._result.design.terms, values.tolist(), strict=True))

    def _files(self) -> list[str]:
        return [origin.path for origin in self._fitted.ledger.origins if origin.size is not None]

    def _inputs(self) -> list[str]:
        """The files that this model came from, which no output may replace."""
        return ([self._file.path] if self._file else []) + self._files()

    def _score(self, data: Any, options: dict[str, Any], runner: Runner) -> Any:
        from streamfit.models import scoring

        check_names(options, ScoreOptions, ReadOptions, RunOptions)
        source = self._open(data, options)
        unseen = parse(ScoreOptions, options).unseen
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
        key, latest = (source.schema.columns, wanted), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, Prediction(self._result, source.schema, wanted)
        return latest[1], source, wanted

    def _open(self, data: Any, options: dict[str, Any]) -> Source:
        design, fitted = self._result.design, self._result.options
        source = open_source(
            data,
            parse(ReadOptions, options),
            [*design.inputs, *design.label_inputs, *design.key_inputs],
        )
        width = source.schema.matrix_width
        if width and design.offered and not fitted.formula and width != len(design.predictors):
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

    file = files.one(os.fspath(path))
    return Model(saving.load(os.fspath(path)), file)
