"""How well a fitted model predicts other data."""

import math
from fractions import Fraction
from functools import partial
from typing import NamedTuple

from streamfit.accumulators.gram import GramAccumulator, Sums
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import block
from streamfit.design.terms import Design, Numeric
from streamfit.errors import DataError
from streamfit.execution.passes import Reduction
from streamfit.execution.runner import Runner
from streamfit.inference.goodness import root
from streamfit.models.predictor import Predictor
from streamfit.models.result import GroupedResult, Result
from streamfit.solvers.least_squares import nearest_float
from streamfit.sources.base import Batch, Source


class Score(NamedTuple):
    """Weighted by the model's weight columns, if the data has them. NaN stands for undefined."""

    target: str
    n: int
    rows_dropped: int
    rmse: float
    mae: float
    r_squared: float


class _Errors:
    """The Gram matrix of (1, |residuals|, targets) holds all that a score needs."""

    def __init__(self, predictor: Predictor, scratch: Scratch, seed: int) -> None:
        self._predictor, read = predictor, predictor.design
        sizes, observations = (
            tuple(Numeric(f, ("column", f)) for f in (form.format(t.name) for t in read.targets))
            for form in ("residual of {}", "{}")
        )
        self._design = Design(
            sizes, observations, True, weights=read.weights, frequency=read.frequency
        )
        exact = predictor.result.options.precision == "exact"
        self._gram = GramAccumulator(
            len(sizes), len(sizes), exact=exact, scratch=scratch, seed=seed
        )

    def add(self, batch: Batch) -> None:
        rows = self._predictor.evaluate(batch)
        weights = (own[None] for own in rows.weights.values())
        parts = [abs(rows.observed - rows.fitted), rows.observed, *weights]
        own = batch._replace(numbers=parts, labels=(), keys=())
        self._gram.update(block(self._design, own, drop=True, screen=True))

    def total(self) -> Sums:
        return self._gram.sums()


def score(
    result: Result | GroupedResult, source: Source, unseen: str, runner: Runner
) -> list[Score]:
    predictor = Predictor(result, source.schema, observed=True, weighted=True, unseen=unseen)
    read, start = predictor.design, partial(_Errors, predictor, Scratch())
    targets = [target.name for target in read.targets]
    identity = "score", result, unseen
    reduction = Reduction(start, predictor.request, predictor.need, Sums, identity, exact=True)
    sums = runner.reduce(source, reduction)
    if not sums.tally.n:
        raise DataError(f"{source.name} has no complete rows to score. Check for empty columns.")
    first, squares = sums.gram[0].fractions(), sums.gram.diagonal().fractions()
    scores = []
    for error, target in enumerate(targets, 1):
        y = error + len(targets)
        total: Fraction = squares[y] - (first[y] ** 2 / first[0] if read.centred else 0)
        r_squared = nearest_float(1 - squares[error] / total) if total else math.nan
        rmse, mae = root(squares[error] / first[0]), float(first[error] / first[0])
        scores.append(Score(target, sums.tally.n, sums.tally.dropped, rmse, mae, r_squared))
    return scores
