"""Results as text for people."""

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from streamfit.errors import counted, listed, printable, sized
from streamfit.models.result import GroupedResult, Result
from streamfit.report.layout import WIDTH, Block, Grid, Lines, as_text
from streamfit.report.record import notes, records

_MOST_NOTES = 20
_MOST_GROUPS = 12
_MOST_TERMS = 200


def summaries(
    result: Result | GroupedResult, render: Callable[[list[Block]], str] = as_text
) -> str:
    return "\n\n\n".join(
        render(blocks(result.of_target(at))) for at in range(len(result.design.targets))
    )


def blocks(result: Result | GroupedResult) -> list[Block]:
    """Of a model with one target. The first block starts with its formula."""
    return _of_record(next(records(result))) if isinstance(result, Result) else _of_groups(result)


def _of_record(model: Mapping[str, Any]) -> list[Block]:
    percent, terms = f"{100 * model['level']:g}%", model["terms"]
    ratio = "z" if "family" in model and not model.get("n_clusters") else "t"
    rows = [["term", "estimate", "std error", ratio, "p", f"[{percent}", "interval]"]]
    if model["vcov"] is None:
        terms = [term for term in terms if term["estimate"]] if len(terms) > _MOST_TERMS else terms
    for term in terms if len(terms) <= _MOST_TERMS else terms[: _MOST_TERMS // 4]:
        ends = [number(term[end], 5) for end in ("lower", "upper") if term["estimate"] is not None]
        rows.append([term["term"], *_estimates(term), *ends])
    rows = [row[:2] for row in rows] if model["vcov"] is None else rows
    if hidden := len(model["terms"]) + 1 - len(rows):
        rows.append([f"... and {counted(hidden, 'more term')}, which -o, --json and table() give"])
    table = [Grid(rows)] if model["terms"] else []
    return [
        Lines(_heading(model)),
        *table,
        Lines(_fit(model)),
        *_tests(model),
        Lines(_notes(model)),
    ]


def _of_groups(result: GroupedResult) -> list[Block]:
    """One table, of the first groups."""
    shown = list(islice(records(result), _MOST_GROUPS))
    count = len(result.groups.n)
    names = ", ".join(shown[0]["group"])
    rows = [[f"{names} / term", "estimate", "std error", "t", "p"]]
    for model in shown:
        fitted = any(term["estimate"] is not None for term in model["terms"])
        rows.append(
            [
                f"{_values(model['group'])}: {counted(model['n'], 'row')}, "
                f"R² {number(model['r_squared'], 4)}"
            ]
        )
        rows += ([f"  {term['term']}", *_estimates(term)] for term in model["terms"] if fitted)
    found = [f"{_values(model['group'])}: {model['error']}." for model in shown if model["error"]]
    found += ["The VIFs are in -o TABLE and --json."] * result.options.vif
    if count > len(shown):
        found.append(f"The first {len(shown)} groups are shown. -o, --json and table() give all.")
    tally = result.tally
    whole = shown[0] | {
        "n": tally.n,
        "rows_dropped": tally.dropped,
        "missing": tally.missing,
        "group": {},
    }
    whole |= {
        "rows_zero_weight": tally.weightless,
        "notes": found + notes(result),
        "reference_levels": {},
    }
    whole["n_clusters"] = dict.fromkeys(shown[0].get("n_clusters", {}))
    heading = [*_heading(whole), f"{counted(count, 'group')} by {names}"]
    return [Lines(heading), Grid(rows), Lines(_notes(whole))]


def _values(group: Mapping[str, Any]) -> str:
    return ", ".join(map(str, group.values()))


def _estimates(term: Mapping[str, Any]) -> list[str]:
    if term["estimate"] is None:
        return ["aliased"]
    sizes = number(term["estimate"], 7), number(term["std_error"], 4), number(term["statistic"], 4)
    return [*sizes, _p(term["p_value"])]


def _heading(model: Mapping[str, Any]) -> list[str]:
    formula = textwrap.shorten(printable(model["formula"]), 3 * WIDTH - 20, placeholder=" ...")
    lines = [formula, _rows_line(model)]
    if "family" in model:
        link = "logit" if model["family"] == "binomial" else "log"
        offset = model["offset"]
        lines.append(f"{model['family']} family, {link} link" + f", offset {offset}" * bool(offset))
    if "penalty" in model:
        ratio = f", l1 ratio {model['l1_ratio']:g}" * (model["penalty"] == "elastic-net")
        chosen = f" by {model['folds']}-fold cross-validation" if "folds" in model else ""
        columns = f"columns {'' if model['standardized'] else 'not '}standardised"
        lines.append(
            f"{model['penalty']}, alpha {number(model['alpha'])}{chosen}{ratio}; {columns}"
        )
    if "effects" in model:
        lines.append(
            "absorbed: "
            + ", ".join(f"{k} ({counted(v, 'level')})" for k, v in model["effects"].items())
        )
    if clusters := model.get("n_clusters"):
        kinds = (f"{k} ({counted(v, 'cluster')})" if v else k for k, v in clusters.items())
        lines.append(f"errors clustered by {' and '.join(kinds)}")
    elif model["vcov"] not in ("iid", None):
        lines.append(f"robust errors ({model['vcov']})")
    return lines


def _fit(model: Mapping[str, Any]) -> list[str]:
    if "family" in model or model["vcov"] is None:
        return _other_fit(model)
    absorbs, instruments = "effects" in model, "first_stage" in model
    df_model = model["rank"] - (model["centred"] and not absorbs)
    df = min(model["n_clusters"].values()) - 1 if model.get("n_clusters") else model["df_resid"]
    within = f", within {number(model['within_r_squared'])}" if absorbs else ""
    lines = [
        f"R²{'' if model['centred'] else ' (uncentred)'} {number(model['r_squared'])}, "
        f"adjusted {number(model['adj_r_squared'])}{within}",
        f"residual SD {number(model['residual_sd'])} on {model['df_resid']:,} df",
        f"F({df_model}, {df}) {number(model['f_statistic'])}, p {_p(model['f_p_value'])}",
    ]
    for own in model.get("first_stage", ()):
        lines.append(
            f"first stage of {own['term']}: F {number(own['statistic'])} "
            f"on {counted(own['df'], 'instrument')}, p {_p(own['p_value'])}"
        )
    if own := model.get("overidentification"):
        lines.append(
            f"over-identification: {own['test']} {number(own['statistic'])} "
            f"on {own['df']} df, p {_p(own['p_value'])}"
        )
    if not instruments:
        lines.append(
            f"log-likelihood {number(model['log_likelihood'], 7)}, "
            f"AIC {number(model['aic'], 7)}, BIC {number(model['bic'], 7)}"
        )
    return [
        *lines,
        f"condition number {number(model['condition_number'], 3)}, "
        f"at least {model['digits']} correct digits",
    ]


def _other_fit(model: Mapping[str, Any]) -> list[str]:
    """Of a GLM, a penalised fit or an iterative one."""
    lines = [
        {
            "deviance": "deviance",
            "null_deviance": "null",
            "pseudo_r_squared": "pseudo-R²",
            "dispersion": "dispersion",
        },
        {"log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC"},
        {
            "r_squared": "R²" if model["centred"] else "R² (uncentred)",
            "rmse": "RMSE",
            "cv_error": "cross-validated MSE",
        },
        {"nonzero": "terms other than 0:", "passes": "passes:"},
    ]
    texts = (
        ", ".join(
            f"{label} {number(model[key], 7)}"
            for key, label in line.items()
            if model.get(key) is not None
        )
        for line in lines
    )
    return list(filter(None, texts))


def _tests(model: Mapping[str, Any]) -> Iterator[Grid]:
    def outcome(test: Mapping[str, Any]) -> list[str]:
        return [str(test["df"]), number(test["statistic"]), _p(test["p_value"])]

    if anova := model.get("anova"):
        sums = anova[0]["sum_sq"] is not None
        rows = [[own["term"], *[number(own["sum_sq"], 7)] * sums, *outcome(own)] for own in anova]
        yield Grid([["type II test", *["sum of squares"] * sums, "df", "F", "p"], *rows])
    if tests := model.get("tests"):
        yield Grid(
            [["Wald test", "df", "F", "p"], *([own["hypothesis"], *outcome(own)] for own in tests)]
        )
    if vif := model.get("vif"):
        yield Grid([["term", "VIF"], *([term, number(value, 4)] for term, value in vif.items())])


def _notes(model: Mapping[str, Any]) -> list[str]:
    found: list[str] = model["notes"][:_MOST_NOTES]
    if len(model["notes"]) > _MOST_NOTES:
        found.append(f"See --json for {counted(len(model['notes']) - _MOST_NOTES, 'more note')}.")
    if references := model["reference_levels"]:
        levels = ", ".join(f"{name} = {level}" for name, level in references.items())
        found.append(f"Reference levels: {levels}.")
    if left_out := model["columns_left_out"]:
        names = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
        found.append(f"Not used as predictors: {names}.")
    return found


def scores(found: Sequence[Mapping[str, Any]]) -> str:
    rows = [["target", "n", "dropped", "RMSE", "MAE", "R²"]]
    for score in found:
        counts = (f"{score[name]:,}" for name in ("n", "rows_dropped"))
        errors = (number(score[name], 7) for name in ("rmse", "mae", "r_squared"))
        rows.append([score["target"], *counts, *errors])
    return Grid(rows).text()


def sources(found: Sequence[Mapping[str, Any]]) -> str:
    sizes = ["" if own["size"] is None else sized(own["size"]) for own in found]
    width = max(map(len, sizes), default=0)
    return "\n".join(
        f"{size:>{width}}  {own['modified'] or '':25}  {printable(own['path'])}"
        for size, own in zip(sizes, found, strict=True)
    )


def inspection(found: Mapping[str, Any]) -> str:
    facts = [f"{name}: {value}" for name, value in found["dialect"].items()]
    size = f", {sized(found['bytes'])}" if found["bytes"] else ""
    rows = [["column", "kind", "stored as", "first values"]]
    for column in found["columns"]:
        first = ", ".join("(missing)" if value is None else str(value) for value in column["first"])
        rows.append([column["name"] or "(unnamed)", column["kind"], column["type"][:24], first])
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[at]) for row in rows) for at in range(3)]
    lines = ["  ".join([*map(str.ljust, row, widths), row[3]]).rstrip() for row in rows]
    limit = max(WIDTH, sum(widths) + 30)
    table = "\n".join(line if len(line) <= limit else line[: limit - 3] + "..." for line in lines)
    heading = Lines([counted(found["files"], "file") + size, *facts]).text()
    return "\n\n".join(filter(None, [heading, table, Lines(found["notes"]).text()]))


def _rows_line(model: Mapping[str, Any]) -> str:
    parts = [counted(model["n"], "observation" if model["frequency"] else "row")]
    parts += [f"{role} {model[role]}" for role in ("weights", "frequency") if model[role]]
    parts += [f"where {condition}" for condition in model["where"]]
    parts += [f"{name} = {value}" for name, value in model["group"].items()]
    if model["rows_dropped"]:
        worst = sorted((model["missing"] or {}).items(), key=lambda item: -item[1])
        where = listed((f"{name} {count:,}" for name, count in worst), 4)
        parts.append(
            f"{model['rows_dropped']:,} dropped for missing values" + f" ({where})" * bool(where)
        )
    if model.get("singletons"):
        parts.append(f"{counted(model['singletons'], 'singleton')} not counted")
    if model["rows_zero_weight"]:
        parts.append(f"{model['rows_zero_weight']:,} of weight 0 not counted")
    return "; ".join(parts)


def number(value: float | None, digits: int = 6) -> str:
    if value is None:
        return "n/a"
    return f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


def _p(value: float | None) -> str:
    return (
        "<1e-99"
        if value is not None and value < 1e-99
        else number(value, 2 if value and value < 1e-3 else 3)
    )
