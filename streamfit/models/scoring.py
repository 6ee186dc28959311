"""How well a fitted model predicts other data."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from streamfit.accumulators.gram import GramAccumulator, Sums
from streamfit.arithmetic.scratch import Scratch
from streamfit.design.block import block
from streamfit.design.terms import Design, Numeric
from streamfit.errors import DataError
from streamfit.inference.goodness import root
from streamfit.models.predictor import Predictor
from streamfit.models.result import Result
from streamfit.options import RunOptions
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


def score(result: Result, source: Source, unseen: str, run: RunOptions) -> list[Score]:
    """The Gram matrix of (1, |residuals|, targets) holds all that a score needs."""
    predictor = Predictor(result, source.schema, observed=True, weighted=True, unseen=unseen)
    read = predictor.design
    targets = [target.name for target in read.targets]
    sizes, observations = (
        [Numeric(f, ("column", f)) for f in map(form.format, targets)]
        for form in ("residual of {}", "{}")
    )
    errors = Design(
        tuple(sizes), tuple(observations), True, weights=read.weights, frequency=read.frequency
    )

    def work(number: int, batches: Iterator[Batch]) -> Sums:
        accumulator = GramAccumulator(len(targets), len(targets), exact=True, scratch=Scratch())
        for batch in batches:
            _, _, predicted, observed, columns = predictor.evaluate(batch)
            parts = [abs(observed - predicted), observed, *(w[None] for w in columns.values())]
            accumulator.update(
                block(errors, batch._replace(numbers=parts, labels=()), drop=True, screen=True)
            )
        return accumulator.sums()

    sums = predictor.scan(source, run).reduce(work)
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
