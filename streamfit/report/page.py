"""The report: one page that needs no other file."""

import math
from collections.abc import Sequence
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from streamfit import __version__, files
from streamfit.errors import counted, listed, printable
from streamfit.models import aliasing, members
from streamfit.models.diagnostics import Diagnostics, Found, has_leverage
from streamfit.models.result import GroupedResult, Result
from streamfit.report import plots
from streamfit.report.layout import Grid, as_html
from streamfit.report.record import records
from streamfit.report.summary import blocks, number

_MOST_FINDINGS = 50
_NO_ROWS = (
    "Residuals need the rows. Ask for the report when you fit, run refit with --reread, or in "
    "Python pass the data to model.report."
)
_NO_RESIDUALS = "There are no residuals to show: the fit is exact, or no row counts."


def write(path: str, result: Result | GroupedResult, diagnostics: Found | None) -> None:
    sections = []
    for at in range(len(result.design.targets)):
        section = _section(own := result.of_target(at))
        if diagnostics is None:
            section["instead"] = _NO_ROWS
        elif (found := diagnostics[at]) is None:
            section["instead"] = _NO_RESIDUALS
        else:
            section["plots"] += _residual_plots(own, found)
            section |= _row_table(own, found)
        sections.append(section)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(template)
    text = page.render(sections=sections, version=__version__)
    with files.atomic(path) as file:
        file.write(text.encode(errors="replace"))


def _section(result: Result | GroupedResult) -> dict[str, Any]:
    heading, *rest = blocks(result)
    title, *facts = heading[0]
    if isinstance(result, GroupedResult):
        drawn = list(plots.spreads(result))
    else:
        drawn, equation = list(plots.coefficients(next(records(result)))), result.equations[0]
        if equation.path and "cv_error" in equation.details:
            drawn.append(plots.cross_validation(equation.path, equation.details["alpha"]))
    return {
        "title": title,
        "summary": Markup(as_html([type(heading)(facts), *rest])),  # type: ignore[arg-type]
        "findings": list(map(printable, _findings(result))),
        "plots": drawn,
    }


def _residual_plots(result: Result | GroupedResult, found: Diagnostics) -> Sequence[plots.Plot]:
    kind = "weighted residual / SD" if result.design.weights else "residual / SD"
    count = round(found.line.counts.sum())
    rows = "All " * (count == result.tally.n) + counted(count, "row")
    return plots.residuals(
        found, kind if result.design.family == "gaussian" else "quantile residual", rows
    )


def _row_table(result: Result | GroupedResult, found: Diagnostics) -> dict[str, Any]:
    levered = has_leverage(result)
    kind = "residual / SD" if result.design.family == "gaussian" else "deviance residual"
    rows = [["row", "observed", "fitted", kind, *("leverage", "Cook's distance") * levered]]
    for row in found.rows:
        # Enough digits to show where the two differ.
        ratio = abs(row.observed) / (abs(row.observed - row.fitted) or math.inf)
        digits = min(max(len(f"{ratio:.0f}") + 2, 6), 16)
        cells = [number(row.observed, digits), number(row.fitted, digits), number(row.residual, 3)]
        rows.append(
            [row.place, *cells, *[number(row.leverage, 3), number(row.influence, 3)] * levered]
        )
    return {
        "rows_title": "The most influential rows" if levered else "The largest residuals",
        "rows": Markup(Grid(rows).html()),
    }


def _findings(result: Result | GroupedResult) -> list[str]:
    if isinstance(result, GroupedResult):
        which, count = members.degenerate(result.groups), len(result.groups.n)
        keys = zip(
            *(
                own.to_pylist()
                for own in members.key_columns(result, which[:_MOST_FINDINGS]).values()
            ),
            strict=True,
        )
        found = [
            f"{listed(map(str, key))}: {members.error(result, at)}."
            for at, key in zip(which.tolist(), keys, strict=False)
        ]
        return [
            f"Fitted in full: {count - len(which):,} of {counted(count, 'group')}.",
            *found,
        ]
    if not result.has_errors:
        return ["A penalised or iterative fit does not check the rank."]
    terms, geometry = result.design.count_terms(), result.geometry
    clauses = (
        aliasing.explain(geometry.aliased, result.design, result.tally.n, dropped=True)
        if geometry.aliased
        else []
    )
    condition = f", with a condition number of {number(geometry.condition_number, 3)}" * bool(
        result.rank
    )
    return [
        f"The rank is {result.rank:,} of {counted(terms, 'term')}{condition}.",
        *(f"{c}." for c in clauses[:_MOST_FINDINGS]),
    ]
