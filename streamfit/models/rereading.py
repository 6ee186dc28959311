"""What sums cannot give, and the fresh fit of a model's own files that can."""

from collections.abc import Sequence

from streamfit import files
from streamfit.design.resolution import named_columns
from streamfit.errors import DataError, UsageError
from streamfit.execution.runner import Runner
from streamfit.files import File
from streamfit.models import estimation, origins
from streamfit.models.origins import Origin
from streamfit.models.result import Fitted, Ledger
from streamfit.options import ModelOptions, ReadOptions, parse
from streamfit.sources.dataset import Dataset


def check_sums_suffice(options: ModelOptions, ledger: Ledger) -> None:
    summed, remedy = ledger.design, "Pass --reread to read the model's files once more"
    if reason := estimation.needs_rows(summed, options):
        other = ", or --vcov iid for classical errors" * ("errors" in reason and bool(ledger.sums))
        raise UsageError(
            f"{reason} the rows again, which a saved model does not hold. {remedy}{other}."
        )
    if ledger.sums is None:
        raise UsageError(f"This model has no sums that another could be made from. {remedy}.")
    column = None if summed.fold_key is None else summed.keys[summed.fold_key].name
    wanted = 0 if options.fold_column else options.folds or 5
    if options.cross_validated and (summed.folds, column) != (wanted, options.fold_column):
        raise UsageError(
            f"The saved sums are not divided into these folds. {remedy}, or --alpha NUMBER."
        )


def reread(
    options: ModelOptions, known: Sequence[Origin], removed: tuple[Origin, ...], runner: Runner
) -> Fitted:
    source = source_of(options, known)
    ((result, ledger),) = estimation.fit(source, source.opener.options, [options], runner)
    return Fitted(result, ledger._replace(removed=removed))


def source_of(options: ModelOptions, known: Sequence[Origin]) -> Dataset:
    if lost := [origin.path for origin in known if origin.size is None] or ["these rows"] * (
        not known
    ):
        raise DataError(f"--reread needs files, and the model has {lost[0]}. Fit it again.")
    if any(origin.read != known[0].read for origin in known):
        raise DataError("The model's files were read with different options. Fit it again.")
    found, read = list(map(_unchanged, known)), parse(ReadOptions, known[0].read)
    return Dataset(found, [], "the model's files", read, named_columns(options))


def _unchanged(origin: Origin) -> File:
    if (file := files.one(origin.path)) is None:
        raise DataError(f"{origin.path} is in the model, but is no longer there. Restore it.")
    if (now := origins.of_file(file))[:4] != origin[:4]:
        (now,) = origins.identified([now], [origin])
        if not (origins.Register([origin]).like(now) and origins.surely_same(origin, now)):
            raise DataError(
                f"{origin.path} has changed since it went into the model. Fit it again."
            )
    return file
