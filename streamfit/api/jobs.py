"""`run`: the steps of a job file, checked as a whole and then run on one runner."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from streamfit import files
from streamfit.api import outputs, predicting
from streamfit.api.jobfile import JobFile, Step, placed
from streamfit.api.model import Model, load
from streamfit.design.resolution import named_columns
from streamfit.design.terms import Design
from streamfit.errors import UsageError, counted
from streamfit.execution.runner import Runner
from streamfit.memory import affordable_threads
from streamfit.models import estimation, rereading, reuse, summing
from streamfit.models.predictor import reading
from streamfit.models.updating import Update
from streamfit.options import (
    ModelOptions,
    OutputOptions,
    ReadOptions,
    RunOptions,
    UpdateOptions,
    check_names,
    given,
    parse,
)
from streamfit.sources import arrow, open_source
from streamfit.sources.base import Request, Source
from streamfit.sources.dataset import Dataset


def run(job: str | os.PathLike[str], *, check: bool = False, **options: Any) -> dict[str, Any]:
    """Run a TOML job file, and give each step's model or score by the step's name.

    With `check`, the job is only checked against the data's columns. Options of running, such as
    `scheduler`, replace those in the file.
    """
    steps = Job(os.fspath(job), options)
    if check:
        steps.check(thorough=True)
    return {} if check else dict(steps.run())


class Job:
    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        check_names(options, RunOptions)
        self._path = path
        self._file = JobFile(path)
        chosen = given(RunOptions, options)
        top = self._file.of(RunOptions)
        if chosen.keys() & {"workers", "scheduler"}:
            top |= {"workers": None, "scheduler": None}
        self.options = parse(RunOptions, top | chosen)
        self._read = parse(ReadOptions, self._file.top)
        self._fits = [step for step in self._file.steps if step.kind == "model"]
        self._models = [parse(ModelOptions, step.options) for step in self._fits]
        self._source: Source | None = None

    def check(self, *, thorough: bool = False) -> str:
        """Find what would fail, without reading rows. Unless `thorough`, in first files only."""
        designs: dict[str, Design] = {}
        inputs, models = [files.located(self._path)], dict[str, str]()
        if self._fits:
            wanted = []
            for step, options in zip(self._fits, self._models, strict=True):
                with placed(step.place):
                    wanted += named_columns(options)
            self._source = open_source(self._file.data, self._read, wanted)
        for step in self._file.steps:
            with placed(step.place):
                design, source = self._checked(step, designs, inputs, models)
                request = self._request(step, design, source)
                if isinstance(source, Dataset):
                    inputs += [file.path for file in source.files]
                    for schema in source.schemas() if thorough else [source.schema]:
                        numbers, _ = schema.positions(request)
                        if schema.dialect.get("format") != "text":
                            arrow.check_numeric(schema, numbers)
            designs[step.name] = design
            if "save" in step.options:
                designs[step.options["save"]] = design
        self._check_outputs(inputs, models)
        return counted(len(self._file.steps), "step")

    def _checked(
        self, step: Step, designs: Mapping[str, Design], inputs: list[str], models: dict[str, str]
    ) -> tuple[Design, Source | None]:
        if step.kind == "model" and self._source is not None:
            options = self._models[self._fits.index(step)]
            outputs.check_offered(parse(OutputOptions, step.options), options)
            design = estimation.designed(options, self._source.schema)
            affordable_threads(estimation.first_pass(design, options, None).need, self.options)
            return design, self._source
        if step.model in designs:
            design = designs[str(step.model)]
        else:
            model = load(str(step.model))
            design = model._result.design
            models[step.name] = files.located(str(step.model))
            inputs += model._files()
            if step.kind == "update":
                if not step.options.get("reread"):
                    options = reuse.changed(
                        model._result.options, given(ModelOptions, step.options)
                    )
                    rereading.check_sums_suffice(options, model._fitted.ledger)
                update = self._update(step, model)
                inputs += update.paths
                return design, update.source
        wanted = [column.name for column in design.columns]
        read = parse(ReadOptions, step.options)
        return design, open_source(step.data, read, wanted) if step.data else None

    def _request(self, step: Step, design: Design, source: Source | None) -> Request:
        if source is None or step.kind in ("model", "update"):
            return summing.fitting_request(design)
        observed = step.kind == "score" or step.options.get("diagnostics", False)
        read = reading(design, source.schema, observed=observed, weighted=False)
        return summing.request(read)._replace(verbatim=step.options.get("keep", ()))

    def _check_outputs(self, inputs: list[str], models: Mapping[str, str]) -> None:
        """Only an update may write over a saved model that the job reads, and only over its own."""
        steps, runner = self._file.steps, Runner(self.options)
        names = [
            step.options.get(key)
            for step in steps
            for key in ("save", "output", "effects", "path", "report")
        ]
        files.check_distinct(names)
        for step in steps:
            own = models.get(step.name) if step.kind == "update" else None
            others = [*inputs, *(path for path in models.values() if path != own)]
            with placed(step.place):
                if step.kind == "predict":
                    predicting.check_output(step.options["output"], runner.on_cluster, others)
                elif step.kind != "score":
                    outputs.check(parse(OutputOptions, step.options), others)

    def _update(self, step: Step, model: Model) -> Update:
        remove = parse(UpdateOptions, step.options).remove
        read = given(ReadOptions, step.options)
        return Update(model._fitted, step.data or None, remove, read)

    def run(self) -> Iterator[tuple[str, Any]]:
        """Each step's name and outcome, once its outputs are written."""
        if sum(files.STDIN in step.data for step in self._file.steps) > sum(
            files.STDIN in step.data for step in self._fits
        ):
            raise UsageError(f"{self._path}: only the models can read standard input. Use a file.")
        self.check()
        done: dict[str, Model] = {}
        with Runner(self.options) as runner:
            if self._source is not None:
                wanted = [parse(OutputOptions, step.options) for step in self._fits]
                self._source = outputs.readable_again(self._source, wanted, runner)
                fitted = estimation.fit(self._source, self._read, self._models, runner)
            for step in self._file.steps:
                with placed(step.place):
                    if step.kind == "model":
                        done[step.name] = Model(next(fitted))
                    outcome = self._outcome(step, done, runner)
                if isinstance(outcome, Model):
                    done[step.name] = outcome
                yield step.name, outcome

    def _outcome(self, step: Step, done: Mapping[str, Model], runner: Runner) -> Any:
        name = step.model or step.name
        model = done[name] if name in done else load(name)
        if step.kind == "score":
            return model._score(step.data, step.options, runner)
        if step.kind == "predict":
            return model._predict(step.data, step.options, runner)
        if step.kind == "update":
            changes = given(ModelOptions, step.options)
            reread = step.options.get("reread", False)
            model = Model(
                self._update(step, model).run(changes, runner, reread=reread), base=model._base
            )
        rows = (self._source, runner) if self._source and step.kind == "model" else None
        return outputs.write(model, parse(OutputOptions, step.options), rows)
