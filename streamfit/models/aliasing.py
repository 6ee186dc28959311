"""The rank check's findings, as equations and as sentences."""

from collections.abc import Sequence

import numpy as np

from streamfit.arithmetic import Array, Floats, Mask
from streamfit.design.terms import INTERCEPT, Design
from streamfit.errors import counted, listed
from streamfit.models.result import Alias

_MOST_SHOWN = 6


def dependencies(
    terms: Sequence[str] | Array,
    basis: Floats,
    kept: Mask,
    tolerance: Floats,
    exponent: Array,
    present: Mask | bool = True,
) -> list[Alias]:
    """Each aliased term as a combination of earlier ones, from the rank check's basis.

    A term is named only if the dependency would fail without it.
    """
    if kept.all():
        return []
    # 1/reach[k, j] is the length of term k's residual on the other kept terms up to j.
    reach = np.sqrt(np.cumsum((basis * kept) ** 2, axis=1))
    found = []
    for term in np.flatnonzero(~kept & present).tolist():
        times = -basis[:term, term] / basis[term, term]
        slack = tolerance[term] + tolerance[:term] @ abs(times)
        shares = abs(times)  # the columns have nearly unit length
        needed = abs(times) > slack * reach[:term, term]
        if times.any():
            needed |= shares >= shares.max() / 2
        with np.errstate(all="ignore"):
            times = np.ldexp(times, exponent[term] - exponent[:term])
        equals = {terms[at]: float(times[at]) for at in np.flatnonzero(needed).tolist()}
        found.append(Alias(terms[term], equals))
    return found


def explain(
    aliased: Sequence[Alias], design: Design, rows: int, *, dropped: bool, terms: int | None = None
) -> list[str]:
    """A clause for each finding. With `dropped`, each also says what was left out."""
    clauses, terms = [], design.count_terms() if terms is None else terms
    if terms > rows == terms - len(aliased):
        names = listed(alias.term for alias in aliased)
        result = f", so {names} {'was' if len(aliased) == 1 else 'were'} left out"
        return [f"{terms:,} terms but only {counted(rows, 'row')}{result if dropped else ''}"]
    if terms > rows:
        clauses.append(f"{terms:,} terms but only {counted(rows, 'row')}")
    for term, equals in aliased:
        if design.effects:
            plus = f"= {_combination(equals)} + effects" if equals else "is absorbed by the effects"
            finding, subject = f"{term} {plus}", term if equals else "it"
        elif set(equals) <= {INTERCEPT}:
            value = equals.get(INTERCEPT, 0)
            qualifier = "" if abs(value) < 1e7 else " to within the rounding of its stored digits"
            finding, subject = f"{term} is constant ({value:.10g}){qualifier}", "it"
        else:
            finding, subject = f"{term} = {_combination(equals)}", term
        clauses.append(f"{finding}, so {subject} was left out" if dropped else finding)
    return clauses


def _combination(equals: dict[str, float]) -> str:
    parts = [
        f"{'-' if times < 0 else '+'} {abs(times):.6g}{'' if term == INTERCEPT else '·' + term}"
        for term, times in equals.items()
    ]
    text = " ".join(parts[:_MOST_SHOWN])
    if len(parts) > _MOST_SHOWN:
        text += f" + {counted(len(parts) - _MOST_SHOWN, 'more term')}"
    return text[2:] if text[0] == "+" else "-" + text[2:]
