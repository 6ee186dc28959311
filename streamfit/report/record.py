"""One target's result as the JSON object. The summary and the table are drawn from it."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamfit.errors import listed
from streamfit.inference.distributions import t_critical, t_tails
from streamfit.models import aliasing
from streamfit.models.linear import PROMISED_DIGITS
from streamfit.models.result import Equation, Ledger, Result, defined
from streamfit.sources.base import folded

SCHEMA_VERSION = 1
TERM_FIELDS = ("term", "estimate", "std_error", "statistic", "p_value", "lower", "upper")


def record(result: Result, equation: Equation) -> dict[str, Any]:
    design, tally, df = result.design, result.tally, result.df_resid
    coef, error, level = equation.coef, equation.std_error, result.options.level
    with np.errstate(all="ignore"):
        statistic = np.where(error > 0, coef / error, np.nan)
        margin = error * (t_critical(level, df) if df else np.nan)
        p_value = t_tails(statistic, df) if df else statistic
        columns = [coef, error, statistic, p_value, coef - margin, coef + margin]
    rows = zip(design.terms, *(column.tolist() for column in columns), strict=True)
    found = {
        "schema_version": SCHEMA_VERSION,
        "formula": design.formula(equation.target),
        "target": equation.target,
        "group": {},
        "n": tally.n,
        "rows_dropped": tally.dropped,
        "rank": result.rank,
        "df_resid": df,
        "vcov": "iid",
        "level": level,
        "terms": [dict(zip(TERM_FIELDS, row, strict=True)) for row in rows],
        "aliased": [
            {"term": term, "equals": [{"term": k, "times": v} for k, v in equals.items()]}
            for term, equals in result.geometry.aliased
        ],
        **equation.goodness._asdict(),
        "condition_number": result.geometry.condition_number,
        "digits": equation.digits,
        "centred": design.centred,
        "reference_levels": {
            design.factors[at].name: design.reference(at) for at in design.reduced_factors
        },
        "where": result.options.where,
        "weights": design.weights,
        "frequency": design.frequency,
        "rows_zero_weight": tally.weightless,
        "missing": dict(sorted(tally.missing.items())),
        "columns_left_out": design.left_out,
        "precision": result.options.precision,
        "passes": result.passes,
        "notes": notes(result),
    }
    return dict(defined(found))


def notes(result: Result) -> list[str]:
    """What the user should know and did not ask about."""
    terms, n = len(result.design.terms), result.tally.n
    clauses = aliasing.explain(result.geometry.aliased, terms, n, dropped=True)
    found = [*result.notes, *(f"{clause}." for clause in clauses)]
    for factor, levels in zip(result.design.factors, result.design.levels, strict=True):
        keys = [folded(level).rstrip(".") for level in levels]
        if not factor.by_value and len(counts := Counter(keys)) < len(keys):
            alike = listed(
                repr(level) for level, key in zip(levels, keys, strict=True) if counts[key] > 1
            )
            found.append(f"{factor.name} has levels that differ only in spelling: {alike}.")
    if (digits := result.digits) < PROMISED_DIGITS:
        found.append(f"Only {digits} digits are certain. Fit again with --precision exact for all.")
    return found


def sources(ledger: Ledger) -> list[dict[str, Any]]:
    """Rows that came from a pipe or from memory have no size and no time."""

    def time(nanoseconds: int) -> str | None:
        return (
            datetime.fromtimestamp(nanoseconds // 10**9, UTC).isoformat() if nanoseconds else None
        )

    return [
        {"path": o.path, "size": o.size, "modified": None if o.size is None else time(o.modified)}
        for o in ledger.origins
    ]
