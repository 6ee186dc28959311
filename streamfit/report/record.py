"""Results as JSON objects, one for each target in each group. The summary is drawn from them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamfit.arithmetic import Floats
from streamfit.errors import counted, listed
from streamfit.inference.distributions import t_critical, t_tails
from streamfit.inference.goodness import Goodness
from streamfit.models import aliasing, hypotheses, members
from streamfit.models.absorbing import DIGITS
from streamfit.models.linear import PROMISED_DIGITS
from streamfit.models.result import Alias, Equation, GroupedResult, Ledger, Result, Test, defined
from streamfit.sources.base import folded
from streamfit.sources.keys import Keys

SCHEMA_VERSION = 1
TERM_FIELDS = ("term", "estimate", "std_error", "statistic", "p_value", "lower", "upper")
_MOST_SPELLED = 5000
_FIRST_STEP, _STEP = 16, 4096  # groups whose numbers are worked out together


@np.errstate(all="ignore")
def term_numbers(coef: Floats, error: Floats, df: ArrayLike, level: float) -> Floats:
    """The fields after `term`, on a first axis."""
    statistic = np.where(error > 0, coef / error, np.nan)
    margin = error * t_critical(level, df)
    return np.array([coef, error, statistic, t_tails(statistic, df), coef - margin, coef + margin])


def _plain(values: Floats) -> Any:
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _terms(names: Sequence[str], numbers: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    return [
        {
            "term": name,
            "estimate": b,
            "std_error": s,
            "statistic": t,
            "p_value": p,
            "lower": low,
            "upper": high,
        }
        for name, (b, s, t, p, low, high) in zip(names, numbers, strict=True)
    ]


def _aliased(aliased: Sequence[Alias]) -> Any:
    return defined(
        [
            {"term": term, "equals": [{"term": k, "times": v} for k, v in equals.items()]}
            for term, equals in aliased
        ]
    )


def _common(result: Result | GroupedResult, target: str) -> dict[str, Any]:
    """Every key in its order, with the values that all groups share."""
    design, options = result.design, result.options
    return {
        "schema_version": SCHEMA_VERSION,
        "formula": design.formula(target),
        "target": target,
        **dict.fromkeys(("group", "n", "rows_dropped", "rank", "df_resid")),
        "vcov": "cluster" if options.cluster else options.vcov,
        "level": options.level,
        **dict.fromkeys(("terms", "aliased", *Goodness._fields, "condition_number", "digits")),
        "centred": design.centred,
        "reference_levels": {},
        "where": list(options.where),
        "weights": design.weights,
        "frequency": design.frequency,
        "rows_zero_weight": None,
        "missing": None,
        "columns_left_out": dict(design.left_out),
        "precision": options.precision,
        "passes": result.passes,
    }


def record(result: Result, equation: Equation) -> dict[str, Any]:
    design, tally, geometry, options = result.design, result.tally, result.geometry, result.options
    numbers = term_numbers(equation.coef, equation.std_error, result.df_tests, options.level)
    found = {
        "group": dict(result.group),
        "n": tally.n,
        "rows_dropped": tally.dropped,
        "rank": result.rank,
        "df_resid": result.df_resid,
        **equation.goodness._asdict(),
        "condition_number": geometry.condition_number,
        "digits": equation.digits,
        "reference_levels": {
            design.factors[at].name: design.reference(at) for at in design.reduced_factors
        },
        "notes": notes(result),
    }
    if result.group:
        found["error"] = members.reason(
            design, options, tally.n, geometry.aliased, [*result.clusters.values()]
        )
    else:
        found |= {
            "rows_zero_weight": tally.weightless,
            "missing": dict(sorted(tally.missing.items())),
        }
    if design.family != "gaussian":
        found |= {"family": design.family, "offset": options.offset, "residual_sd": None}
    if options.penalty != "none":
        found |= {"penalty": options.penalty, "standardized": options.standardize}
    if not result.has_errors:
        found |= {"rank": None, "df_resid": None, "vcov": None, "solver": options.solver}
        found["nonzero"] = int(np.count_nonzero(equation.coef[design.intercept :]))
    found |= equation.details
    if options.cluster:
        found["n_clusters"] = dict(result.clusters)
    if result.absorbed and equation.within:
        found["effects"] = dict(
            zip((e.name for e in design.effects), result.absorbed.levels, strict=True)
        )
        found["singletons"] = result.absorbed.singletons
        found["within_r_squared"], found["adj_within_r_squared"] = equation.within
    if design.endogenous:
        found["first_stage"] = [_test(test, "term") for test in result.first_stages]
        found["overidentification"] = equation.overidentification and _test(
            equation.overidentification, "test"
        )
    if options.anova:
        found["anova"] = list(hypotheses.anova(result, equation))
    if options.test:
        found["tests"] = [_test(test, "hypothesis") for test in hypotheses.tests(result, equation)]
    if options.vif and geometry.vif is not None:
        found["vif"] = dict(
            list(zip(compress(design.terms, geometry.kept), geometry.vif, strict=True))[
                design.intercept :
            ]
        )
    terms = {
        "terms": _terms(design.terms, _plain(numbers.T)),
        "aliased": _aliased(geometry.aliased),
    }
    return _common(result, equation.target) | dict(defined(found)) | terms


def _test(test: Test, key: str) -> dict[str, Any]:
    return {key: test.name, "statistic": test.statistic, "df": test.df, "p_value": test.p_value}


def records(result: Result | GroupedResult) -> Iterator[dict[str, Any]]:
    if isinstance(result, Result):
        yield from (record(result, equation) for equation in result.equations)
        return
    starts = [0, *range(_FIRST_STEP, len(result.groups.n), _STEP), len(result.groups.n)]
    for start, stop in pairwise(starts):
        yield from _of_groups(result, slice(start, stop))


def _of_groups(result: GroupedResult, which: slice) -> Iterator[dict[str, Any]]:
    """What `record` gives for each member, with the numbers worked out for all at once."""
    design, groups, options = result.design, result.groups, result.options
    df = members.df_tests(groups)[which, None, None]
    numbers = _plain(
        np.moveaxis(
            term_numbers(groups.coef[which], groups.std_error[which], df, options.level), 0, -1
        )
    )
    keys = {name: own.to_pylist() for name, own in members.key_columns(result, which).items()}
    goodness = _plain(groups.goodness[which])
    conditions = _plain(members.condition_numbers(groups, which))
    counts = (
        groups.n,
        groups.dropped,
        groups.kept.sum(axis=1),
        groups.digits,
        groups.clusters,
        groups.references,
        groups.present,
    )
    commons = [_common(result, target.name) for target in design.targets]
    degenerate = set(members.degenerate(groups).tolist())
    reduced = design.reduced_factors
    for at, own in enumerate(zip(*(values[which].tolist() for values in counts), strict=True)):
        n, dropped, rank, digits, clusters, references, present = own
        aliased = list[Alias]()
        error = None
        names = list(compress(design.terms, present))
        if which.start + at in degenerate:
            aliased = members.aliases(result, which.start + at)
            error = members.reason(design, options, n, aliased, clusters, len(names))
        shared = {
            "group": {name: values[at] for name, values in keys.items()},
            "n": n,
            "rows_dropped": dropped,
            "rank": rank,
            "df_resid": n - rank,
            "aliased": _aliased(aliased) if aliased else [],
            "condition_number": conditions[at],
            "reference_levels": {
                design.factors[f].name: design.levels[f][references[f]] for f in reduced
            },
            "notes": _findings(result, aliased, n, len(names), min(digits)),
            "error": error,
        }
        if options.cluster:
            shared["n_clusters"] = dict(
                zip((c.name for c in design.clusters), clusters, strict=True)
            )
        if options.vif:
            vif = zip(design.terms, _plain(groups.vif[which.start + at]), strict=True)
            shared["vif"] = dict(
                list(compress(vif, groups.kept[which.start + at]))[design.intercept :]
            )
        for common, terms, fit, certain in zip(
            commons, numbers[at], goodness[at], digits, strict=True
        ):
            found = {
                **common,
                **shared,
                "terms": _terms(names, list(compress(terms, present))),
                "digits": certain,
            }
            found.update(zip(Goodness._fields, fit, strict=True))
            yield found


def notes(result: Result | GroupedResult) -> list[str]:
    """What the user should know and did not ask about."""
    design, found = result.design, list(result.notes)
    if isinstance(result, Result):
        found += _findings(
            result, result.geometry.aliased, result.tally.n, design.count_terms(), result.digits
        )
    else:
        if count := len(members.degenerate(result.groups)):
            found.append(
                f"{counted(count, 'group')} could not be fitted in full; `error` says why."
            )
        found += _findings(result, [], 0, 0, result.digits)
    for name, levels in _text_levels(result):
        keys = [folded(level).rstrip(".") for level in levels]
        if len(counts := Counter(keys)) < len(keys):
            alike = listed(
                repr(level) for level, key in zip(levels, keys, strict=True) if counts[key] > 1
            )
            found.append(f"{name} has levels that differ only in spelling: {alike}.")
    return found


def _text_levels(result: Result | GroupedResult) -> Iterator[tuple[str, Sequence[str]]]:
    """Of the factors; and of groups and effects, unless they are so many as to be identifiers."""
    design, keys = result.design, dict[int, Keys]()
    if isinstance(result, GroupedResult):
        keys.update(zip(design.by, result.groups.index.levels, strict=True))
    elif result.group:
        return
    elif result.absorbed:
        for (_, own), effect in zip(design.effects, result.absorbed.effects, strict=True):
            keys.update(zip(own, effect.index.levels, strict=True))
    for factor, levels in zip(design.factors, design.levels, strict=True):
        if not factor.by_value:
            yield factor.name, levels
    for at, found in keys.items():
        if found.texts is not None and not design.keys[at].by_value and len(found) <= _MOST_SPELLED:
            yield design.keys[at].name, sorted(found.column(False).to_pylist())


def _findings(
    result: Result | GroupedResult, aliased: Sequence[Alias], n: int, terms: int, digits: int
) -> list[str]:
    design, dropped = result.design, result.options.collinear == "drop"
    clauses = aliasing.explain(aliased, design, n, dropped=dropped, terms=terms) if aliased else []
    found = [f"{clause}." for clause in clauses]
    if design.effects and digits < DIGITS:
        found.append(
            f"Only {digits} digits are certain, because the effects explain nearly all of a column."
        )
    elif digits < PROMISED_DIGITS and not design.effects:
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
