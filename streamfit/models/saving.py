"""A model as a `.sfit` file, and back."""

from streamfit import files
from streamfit.accumulators.cells import keys
from streamfit.accumulators.gram import Sums
from streamfit.errors import DataError
from streamfit.files import File
from streamfit.files.writing import locked, real
from streamfit.models import origins
from streamfit.models.migration import upgraded
from streamfit.models.result import Fitted, Result
from streamfit.storage import archive, codec


def save(model: Fitted, path: str, base: File | None) -> tuple[Fitted, File | None]:
    """Gives the model with its files' digests, which are worked out only now; and the file.

    `base` is the file that the model came from. If that has since changed, it is not replaced.
    """
    known = origins.identified(model.ledger.origins)
    model = model._replace(ledger=model.ledger._replace(origins=known))
    if base is None or real(base.path) != real(path):
        archive.write(path, model)
        return model, base
    with locked(path):
        if (now := files.one(path)) is not None and now[2:] != base[2:]:
            raise DataError(
                f"{path} has changed since it was read, so saving would undo another run's work. "
                "Run this again."
            )
        archive.write(path, model)
        return model, files.one(path)


def load(path: str) -> Fitted:
    with archive.read(path) as (version, document, arrays):
        model: Fitted = codec.decode(Fitted, upgraded(version, document, arrays), arrays)
        _check(model)
        return model


def _check(model: Fitted) -> None:
    """Checksums show damage. This shows a file that was made wrongly."""
    result, (summed, sums, known, _) = model
    terms, targets = result.design.count_terms(), len(result.design.targets)
    shapes: list[tuple[object, object]] = [(any(origin.sample is None for origin in known), False)]
    if isinstance(sums, Sums):
        width = 1 + len(summed.predictors) + len(summed.targets)
        levels = sums.cells.levels
        shapes += [
            (
                (sums.gram.shape, sums.noise.shape, sums.log_weights.shape),
                ((width, width), (width,), (1,)),
            ),
            ([name for name, _ in sums.cells.tables], keys(summed)),
            *((t.shape, tuple(len(levels[f]) for f in name[0])) for name, t in sums.cells.tables),
        ]
    if isinstance(result, Result):
        kept, factor, exponent, *_ = result.geometry
        rank = result.rank if len(factor) else 0
        shapes += [
            (
                (kept.shape, factor.shape, exponent.shape),
                ((terms,), (rank, rank), (rank,)),
            ),
            (
                [e.coef.shape + e.std_error.shape for e in result.equations],
                [(terms, terms)] * targets,
            ),
        ]
    else:
        groups, count = result.groups, len(result.groups.index)
        shapes += [
            (groups.coef.shape, (count, targets, terms)),
            (groups.basis.shape, (count, terms, terms)),
        ]
    if not targets or any(found != expected for found, expected in shapes):
        raise ValueError("its parts do not fit together")
