"""The files that a command writes a model to."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from streamfit import files
from streamfit.errors import UsageError
from streamfit.options import OutputOptions

if TYPE_CHECKING:
    from streamfit.api.model import Model


def check(outputs: OutputOptions, inputs: Iterable[str]) -> None:
    files.check_outputs([outputs.output, outputs.save, outputs.effects], inputs)
    # `--save *.csv`, with the model's name forgotten, must not cost the user a file.
    if outputs.save and not outputs.save.lower().endswith(".sfit") and files.one(outputs.save):
        raise UsageError(
            f"{outputs.save} exists and is not a .sfit file, so it is kept. Use a new name."
        )
    for name in filter(None, [outputs.output, outputs.effects]):
        from streamfit.report.tables import check_suffix

        check_suffix(name)


def write(model: "Model", outputs: OutputOptions) -> "Model":
    """The model is saved last, so a run that fails can be repeated from the old one."""
    for name, table in ((outputs.effects, model.effects_table), (outputs.output, model.table)):
        if name is not None:
            from streamfit.report import tables

            tables.write(name, [table()])
    if outputs.save is not None:
        model.save(outputs.save)
    return model
