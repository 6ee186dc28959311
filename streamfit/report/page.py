"""The report: one page that needs no other file."""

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


def write(path: str, result: Result | GroupedResult, diagnostics: Found | None) -> None:
    each = enumerate(diagnostics or [None] * len(result.design.targets))
    sections = [_section(result.of_target(at), own) for at, own in each]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(template)
    text = page.render(sections=sections, version=__version__)
    with files.atomic(path) as file:
        file.write(text.encode(errors="replace"))


def _section(result: Result | GroupedResult, found: Diagnostics | None) -> dict[str, Any]:
    heading, *rest = blocks(result)
    title, *facts = heading[0]
    if isinstance(result, GroupedResult):
        drawn = list(plots.spreads(result))
    else:
        drawn = list(plots.coefficients(next(records(result))))
        equation = result.equations[0]
        if equation.path and "cv_error" in equation.details:
            drawn.append(plots.cross_validation(equation.path, equation.details["alpha"]))
    section = {
        "title": title,
        "summary": Markup(as_html([type(heading)(facts), *rest])),  # type: ignore[arg-type]
        "findings": list(map(printable, _findings(result))),
        "plots": drawn,
    }
    if found is None:
        return section
    kind = (
        "deviance residual"
        if result.design.family != "gaussian"
        else "weighted residual"
        if result.design.weights
        else "residual"
    )
    levered = has_leverage(result)
    rows = [
        ["row", "observed", "fitted", "residual / SD", *("leverage", "Cook's distance") * levered]
    ]
    for row in found.rows:
        cells = [number(row.observed), number(row.fitted), number(row.residual, 3)]
        rows.append(
            [row.place, *cells, *[number(row.leverage, 3), number(row.influence, 3)] * levered]
        )
    return section | {
        "plots": [*drawn, *plots.residuals(found, kind)],
        "rows_title": "The most influential rows" if levered else "The largest residuals",
        "rows": Markup(Grid(rows).html()),
    }


def _findings(result: Result | GroupedResult) -> list[str]:
    if isinstance(result, GroupedResult):
        which = members.degenerate(result.groups)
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
            f"{len(which):,} of {counted(len(result.groups.n), 'group')} were not fitted in full.",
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
