"""A model as a `.sfit` file, and back."""

from streamfit.accumulators.cells import keys
from streamfit.models import origins
from streamfit.models.migration import upgraded
from streamfit.models.result import Fitted
from streamfit.storage import archive, codec


def save(model: Fitted, path: str) -> Fitted:
    """Gives the model with its files' digests, which are worked out only now."""
    known = origins.identified(model.ledger.origins)
    model = model._replace(ledger=model.ledger._replace(origins=known))
    archive.write(path, model)
    return model


def load(path: str) -> Fitted:
    with archive.read(path) as (version, document, arrays):
        model: Fitted = codec.decode(Fitted, upgraded(version, document, arrays), arrays)
        _check(model)
        return model


def _check(model: Fitted) -> None:
    """Checksums show damage. This shows a file that was made wrongly."""
    result, (summed, sums, *_) = model
    design, geometry, levels = result.design, result.geometry, sums.cells.levels
    width, rank = 1 + len(summed.predictors) + len(summed.targets), int(geometry.kept.sum())
    terms = design.count_terms()
    shapes = [
        (sums.gram.shape, (width, width)),
        (sums.noise.shape, (width,)),
        (sums.log_weights.shape, (1,)),
        ([name for name, _ in sums.cells.tables], keys(summed)),
        *((t.shape, tuple(len(levels[f]) for f in name[0])) for name, t in sums.cells.tables),
        (geometry.kept.shape, (terms,)),
        (geometry.factor.shape, (rank, rank)),
        (geometry.exponent.shape, (rank,)),
        *(((e.coef.shape, e.std_error.shape), ((terms,), (terms,))) for e in result.equations),
    ]
    pending = any(origin.sample is None for origin in model.ledger.origins)
    if pending or not result.equations or any(found != expected for found, expected in shapes):
        raise ValueError("its parts do not fit together")
