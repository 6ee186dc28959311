"""A TOML job file, read into steps whose keys are known and whose paths are complete."""

import glob
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from streamfit import files
from streamfit.errors import StreamfitError, UsageError, sized, suggestion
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
    declared,
)
from streamfit.values import PATH

_MOST_BYTES = 10_000_000
# For each kind of step, in the order that they run: its options, and its other keys.
_KINDS: dict[str, tuple[tuple[type[Any], ...], tuple[str, ...]]] = {
    "model": ((ModelOptions, OutputOptions), ("name",)),
    "update": (
        (UpdateOptions, ModelOptions, ReadOptions, OutputOptions),
        ("name", "model", "data"),
    ),
    "score": ((ScoreOptions, ReadOptions), ("name", "model", "data")),
    "predict": ((PredictOptions, ReadOptions), ("name", "model", "data")),
}


class Step(NamedTuple):
    kind: str
    name: str
    place: str  # for messages
    options: dict[str, Any]
    data: list[str]
    model: str | None  # the name of an earlier step, or a path


class JobFile:
    """At the top are `data`, the options of reading and running, and defaults for the models."""

    def __init__(self, name: str) -> None:
        self._name, self._folder = name, os.path.dirname(name)
        top = _document(name)
        tables = {kind: top.pop(kind) for kind in _KINDS if kind in top}
        with placed(name):
            classes = ModelOptions, ReadOptions, RunOptions, OutputOptions
            self.top = self._parsed(top, classes, ("data", *_KINDS))
        self.data: list[str] = self.top.pop("data", [])
        model = self.of(ModelOptions, OutputOptions)
        if "model" not in tables and (model or not tables):
            tables["model"] = {}
        elif self.of(OutputOptions):
            raise UsageError(f"{name}: each [[model]] needs its own save and output. Move them.")
        self.steps: list[Step] = []
        for kind in filter(tables.__contains__, _KINDS):
            own = tables[kind] if isinstance(tables[kind], list) else [tables[kind]]
            for number, table in enumerate(own, 1):
                self.steps.append(self._step(kind, table, f" {number}" * (len(own) > 1)))

    def of(self, *classes: type[Any]) -> dict[str, Any]:
        return {o.name: self.top[o.name] for o in declared(*classes) if o.name in self.top}

    def _step(self, kind: str, table: Any, number: str) -> Step:
        place = f"{self._name}, [{kind}]{number}"
        names = [step.name for step in self.steps]
        with placed(place):
            if not isinstance(table, dict):
                raise UsageError(f"{kind} must be a table. Start it with a line [[{kind}]].")
            own = self._parsed(table, *_KINDS[kind], SUMMING + TERMS if kind == "update" else ())
            name, model = own.pop("name", kind + number), own.pop("model", None)
            if name in names:
                raise UsageError(f"An earlier step is also called {name!r}. Rename one.")
            data = own.pop("data", self.data)
            if not data and "remove" not in own:
                raise UsageError('It has no data. Add data = "FILE".')
            models = [step.name for step in self.steps if step.kind in ("model", "update")]
            if kind != "model" and model is None:
                if len(models) != 1:
                    raise UsageError('It needs model = "NAME", or model = "FILE.sfit".')
                model = models[0]
            elif model is not None and model not in models:
                model = self._located(model)
            if kind == "predict" and "output" not in own:
                raise UsageError('It has nowhere to write. Add output = "FILE.parquet".')
            inherited = self.of(
                *((ModelOptions, OutputOptions) if kind == "model" else (ReadOptions,))
            )
            for one, others in (("formula", ("x", "y")), ("x", ("formula",)), ("y", ("formula",))):
                inherited = {k: v for k, v in inherited.items() if not (one in own and k in others)}
            return Step(kind, name, place, inherited | own, data, model)

    def _parsed(
        self,
        table: Mapping[str, Any],
        classes: tuple[type[Any], ...],
        others: tuple[str, ...],
        without: tuple[str, ...] = (),
    ) -> dict[str, Any]:
        options = {o.name: o for o in declared(*classes) if o.name not in without}
        found: dict[str, Any] = {}
        for key, value in table.items():
            if key in options:
                option = options[key]
                value = option.parse(value, key)
                if option.type.expected == PATH:
                    value = self._patterns(value) if option.repeats else self._located(value)
            elif key not in others:
                top = [o.name for o in declared(ReadOptions, RunOptions)] + ["data"]
                hint = suggestion(key, [*options, *others], "keys")
                hint = "It belongs at the top, before any table." if key in top else hint
                raise UsageError(f"There is no key {key!r} here. {hint}")
            elif key == "data":
                value = value if isinstance(value, list) else [value]
                if not all(isinstance(item, str) and item for item in value):
                    raise UsageError(f"data takes a path or a list of paths, not {table[key]!r}.")
                value = self._patterns(value)
            elif not isinstance(value, str):
                raise UsageError(f"{key} takes text, not {value!r}.")
            found[key] = value
        return found

    def _located(self, path: str) -> str:
        whole = path == files.STDIN or files.is_remote(path) or path.startswith("~")
        return path if whole else os.path.join(self._folder, path)

    def _patterns(self, patterns: Any) -> list[str]:
        """Brackets in the name of the job's own folder are no part of a pattern."""
        found = list(map(self._located, patterns))
        return [
            os.path.join(glob.escape(self._folder), pattern)
            if path != pattern and glob.has_magic(pattern) and not os.path.exists(path)
            else path
            for pattern, path in zip(patterns, found, strict=True)
        ]


@contextmanager
def placed(place: str) -> Iterator[None]:
    """Say which step an error belongs to."""
    try:
        yield
    except StreamfitError as error:
        raise type(error)(f"{place}: {error}") from None


def _document(name: str) -> dict[str, Any]:
    file = files.one(name)
    if file is None or file.size is None:
        raise UsageError(f"{name}: no such job file. Check the path.")
    if file.size > _MOST_BYTES:
        raise UsageError(f"{name} is past the limit of {sized(_MOST_BYTES)} for a job file.")
    try:
        return tomllib.loads(file.read(0, file.size).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not TOML in UTF-8: {error}. Correct it there.") from None
