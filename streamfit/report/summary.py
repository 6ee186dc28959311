"""Results as text for people."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from streamfit.errors import counted, listed, printable, sized

_WIDTH = 80
_MOST_NOTES = 20


def summary(model: Mapping[str, Any]) -> str:
    """The text for one JSON record."""
    percent = f"{100 * model['level']:g}%"
    rows = [["term", "estimate", "std error", "t", "p", f"[{percent}", "interval]"]]
    for term in model["terms"]:
        if term["estimate"] is None:
            rows.append([term["term"], "aliased"])
            continue
        ends = (number(term[end], 5) for end in ("lower", "upper"))
        estimates = number(term["estimate"], 7), number(term["std_error"], 4)
        rows.append(
            [term["term"], *estimates, number(term["statistic"], 4), _p(term["p_value"]), *ends]
        )

    df_model = model["rank"] - model["centred"]
    fit = [
        f"R²{'' if model['centred'] else ' (uncentred)'} {number(model['r_squared'])}, "
        f"adjusted {number(model['adj_r_squared'])}",
        f"residual SD {number(model['residual_sd'])} on {model['df_resid']:,} df",
        f"F({df_model}, {model['df_resid']}) {number(model['f_statistic'])}, "
        f"p {_p(model['f_p_value'])}",
        f"log-likelihood {number(model['log_likelihood'], 7)}, "
        f"AIC {number(model['aic'], 7)}, BIC {number(model['bic'], 7)}",
        f"condition number {number(model['condition_number'], 3)}, "
        f"at least {model['digits']} correct digits",
    ]
    notes = model["notes"][:_MOST_NOTES]
    if len(model["notes"]) > _MOST_NOTES:
        notes.append(f"See --json for {counted(len(model['notes']) - _MOST_NOTES, 'more note')}.")
    if references := model["reference_levels"]:
        levels = ", ".join(f"{name} = {level}" for name, level in references.items())
        notes.append(f"Reference levels: {levels}.")
    if left_out := model["columns_left_out"]:
        names = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
        notes.append(f"Not used as predictors: {names}.")
    formula = textwrap.shorten(printable(model["formula"]), 3 * _WIDTH - 20, placeholder=" ...")
    sections = [
        _wrapped([formula, _rows_line(model)]),
        aligned(rows),
        _wrapped(fit),
        _wrapped(notes),
    ]
    return "\n\n".join(filter(None, sections))


def scores(records: Sequence[Mapping[str, Any]]) -> str:
    rows = [["target", "n", "dropped", "RMSE", "MAE", "R²"]]
    for score in records:
        counts = (f"{score[name]:,}" for name in ("n", "rows_dropped"))
        errors = (number(score[name], 7) for name in ("rmse", "mae", "r_squared"))
        rows.append([score["target"], *counts, *errors])
    return aligned(rows)


def sources(records: Sequence[Mapping[str, Any]]) -> str:
    sizes = ["" if own["size"] is None else sized(own["size"]) for own in records]
    width = max(map(len, sizes), default=0)
    return "\n".join(
        f"{size:>{width}}  {own['modified'] or '':25}  {printable(own['path'])}"
        for size, own in zip(sizes, records, strict=True)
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
    limit = max(_WIDTH, sum(widths) + 30)
    table = "\n".join(line if len(line) <= limit else line[: limit - 3] + "..." for line in lines)
    heading = _wrapped([counted(found["files"], "file") + size, *facts])
    return "\n\n".join(filter(None, [heading, table, _wrapped(found["notes"])]))


def _rows_line(model: Mapping[str, Any]) -> str:
    parts = [counted(model["n"], "observation" if model["frequency"] else "row")]
    parts += [f"{role} {model[role]}" for role in ("weights", "frequency") if model[role]]
    parts += [f"where {condition}" for condition in model["where"]]
    if model["rows_dropped"]:
        worst = sorted(model["missing"].items(), key=lambda item: -item[1])
        where = listed((f"{name} {count:,}" for name, count in worst), 4)
        parts.append(f"{model['rows_dropped']:,} dropped for missing values ({where})")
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


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table with its first column to the left and the others to the right.

    A name that would push the table past 80 columns gets a line of its own.
    """
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))]
    first = min(widths[0], max(_WIDTH - sum(widths[1:]) - 2 * len(widths[1:]), 10))
    lines = []
    for name, *cells in rows:
        label = name.ljust(first) if len(name) <= first else f"{name}\n{' ' * first}"
        lines.append("  ".join([label, *map(str.rjust, cells, widths[1:])]).rstrip())
    return "\n".join(lines)


def _wrapped(lines: Sequence[str]) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(wrapper.fill(printable(line)) for line in lines)
