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
    if ledger.sums is None and not ledger.design.effects:
        raise UsageError("One group of a model has no sums of its own. Use the whole model.")
    if ledger.sums is None:
        raise UsageError(
            "Absorbed effects need the rows again, which the saved model does not hold. "
            "Pass --reread to read its files once more."
        )
    if options.robust:
        raise UsageError(
            f"{'Clustered' if options.cluster else 'Robust'} errors need the rows again, which the "
            "saved sums do not hold. Pass --reread to read the model's files once more, or "
            "--vcov iid for classical errors."
        )


def reread(
    options: ModelOptions, known: Sequence[Origin], removed: tuple[Origin, ...], runner: Runner
) -> Fitted:
    if lost := [origin.path for origin in known if origin.size is None] or ["these rows"] * (
        not known
    ):
        raise DataError(f"--reread needs files, and the model has {lost[0]}. Fit it again.")
    if any(origin.read != known[0].read for origin in known):
        raise DataError("The model's files were read with different options. Fit it again.")
    found, read = list(map(_unchanged, known)), parse(ReadOptions, known[0].read)
    source = Dataset(found, [], "the model's files", read, named_columns(options))
    ((result, ledger),) = estimation.fit(source, read, [options], runner)
    return Fitted(result, ledger._replace(removed=removed))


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
