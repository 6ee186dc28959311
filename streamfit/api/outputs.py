"""The files that a command writes a model to."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from streamfit import files
from streamfit.errors import UsageError
from streamfit.execution.runner import Runner
from streamfit.options import ModelOptions, OutputOptions
from streamfit.sources.base import Source

if TYPE_CHECKING:
    from streamfit.api.model import Model


def check(outputs: OutputOptions, inputs: Iterable[str]) -> None:
    files.check_outputs(
        [outputs.output, outputs.save, outputs.effects, outputs.path, outputs.report], inputs
    )
    # `--save *.csv`, with the model's name forgotten, must not cost the user a file.
    if outputs.save and not outputs.save.lower().endswith(".sfit") and files.one(outputs.save):
        raise UsageError(
            f"{outputs.save} exists and is not a .sfit file, so it is kept. Use a new name."
        )
    for name in filter(None, [outputs.output, outputs.effects, outputs.path]):
        from streamfit.report.tables import check_suffix

        check_suffix(name)
    if outputs.report:
        _check_report(outputs.report)


def _check_report(name: str) -> None:
    if not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"{name}: a report is a web page. End the name in .html.")
    if not all(map(find_spec, ("matplotlib", "jinja2"))):
        raise UsageError(
            "A report needs matplotlib and jinja2. Install streamfit's extra `report`."
        )


def readable_again(source: Source, wanted: Iterable[OutputOptions], runner: Runner) -> Source:
    """A report takes one more pass, so a pipe must be kept."""
    needed = any(own.report for own in wanted) and not source.repeatable
    return runner.kept_for_later(source, alone=False) if needed else source


def check_offered(outputs: OutputOptions, options: ModelOptions) -> None:
    """That the model which is about to be fitted will have these tables."""
    if outputs.effects and "|" not in (options.formula or ""):
        raise UsageError("--effects needs a | and effects in the formula. Add them, or drop it.")
    if outputs.path and (
        options.penalty == "none" or (options.family, options.solver) != ("gaussian", "normal")
    ):
        raise UsageError("--path needs --penalty, in least squares with the normal solver.")


def write_reused(model: "Model", outputs: OutputOptions, reader: Runner | None) -> "Model":
    """Of a model that came from another. With a `reader`, a report reads its files again."""
    from streamfit.models.rereading import source_of

    result, ledger = model._fitted
    if reader is None or outputs.report is None:
        return write(model, outputs)
    return write(model, outputs, (source_of(result.options, ledger.origins), reader))


def write(
    model: "Model", outputs: OutputOptions, rows: tuple[Source, Runner] | None = None
) -> "Model":
    """The model is saved last, so a run that fails can be repeated from the old one."""
    makers = [
        (outputs.effects, model.effects_table),
        (outputs.path, model.path_table),
        (outputs.output, model.table),
    ]
    for name, table in [(name, make()) for name, make in makers if name is not None]:
        from streamfit.report import tables

        tables.write(name, [table])
    if outputs.report is not None:
        from streamfit.models.diagnostics import diagnose
        from streamfit.report import page

        page.write(outputs.report, model._result, rows and diagnose(model._result, *rows))
    if outputs.save is not None:
        model.save(outputs.save)
    return model
