"""The files that a command writes a model to."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamfit import files
from streamfit.errors import UsageError
from streamfit.options import ModelOptions, OutputOptions

if TYPE_CHECKING:
    from streamfit.api.model import Model


def check(outputs: OutputOptions, inputs: Iterable[str]) -> None:
    files.check_outputs([outputs.output, outputs.save, outputs.effects, outputs.path], inputs)
    # `--save *.csv`, with the model's name forgotten, must not cost the user a file.
    if outputs.save and not outputs.save.lower().endswith(".sfit") and files.one(outputs.save):
        raise UsageError(
            f"{outputs.save} exists and is not a .sfit file, so it is kept. Use a new name."
        )
    for name in filter(None, [outputs.output, outputs.effects, outputs.path]):
        from streamfit.report.tables import check_suffix

        check_suffix(name)


def check_offered(outputs: OutputOptions, options: ModelOptions) -> None:
    """That the model which is about to be fitted will have these tables."""
    if outputs.effects and "|" not in (options.formula or ""):
        raise UsageError("--effects needs a | and effects in the formula. Add them, or drop it.")
    if outputs.path and (
        options.penalty == "none" or (options.family, options.solver) != ("gaussian", "normal")
    ):
        raise UsageError("--path needs --penalty, in least squares with the normal solver.")


def write(model: "Model", outputs: OutputOptions) -> "Model":
    """The model is saved last, so a run that fails can be repeated from the old one."""
    makers = [
        (outputs.effects, model.effects_table),
        (outputs.path, model.path_table),
        (outputs.output, model.table),
    ]
    for name, table in [(name, make()) for name, make in makers if name is not None]:
        from streamfit.report import tables

        tables.write(name, [table])
    if outputs.save is not None:
        model.save(outputs.save)
    return model
