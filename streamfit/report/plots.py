"""The report's figures, each as an image that is whole in its own address."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from streamfit.arithmetic import Floats
from streamfit.errors import printable
from streamfit.models.diagnostics import Diagnostics
from streamfit.models.result import GroupedResult, Path

_INK, _GUIDE = "#1f5fa8", "#c2410c"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#9dbfe6", "#0a2447"])
_MOST_TERMS, _MOST_PANELS = 30, 8
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser has the glyphs of every script
    "svg.hashsalt": "streamfit",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Plot(NamedTuple):
    title: str
    caption: str
    source: str


def _plot(title: str, caption: str, draw: Callable[[Any], object], height: float = 3.2) -> Plot:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure, image = Figure((5, height), layout="constrained"), io.BytesIO()
        draw(figure.subplots())
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return Plot(
        title, caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    )


def _label(name: str) -> str:
    text = printable(name)
    return text if len(text) <= 36 else f"{text[:18]}…{text[-17:]}"


def coefficients(model: Mapping[str, Any]) -> Iterator[Plot]:
    terms = [t for t in model["terms"] if t["estimate"] is not None and t["term"] != "Intercept"]
    strongest = sorted(
        range(len(terms)), key=lambda at: -abs(terms[at]["statistic"] or terms[at]["estimate"])
    )
    shown = [terms[at] for at in sorted(strongest[:_MOST_TERMS])]

    def draw(axes: Any) -> None:
        estimate, lower, upper = (
            np.array([t[key] for t in shown], float) for key in ("estimate", "lower", "upper")
        )
        axes.axvline(0, color="0.7", linewidth=1)
        axes.hlines(range(len(shown)), lower, upper, color=_INK)
        axes.plot(estimate, range(len(shown)), "o", color=_INK, markersize=4)
        axes.set_yticks(range(len(shown)), [_label(t["term"]) for t in shown])
        axes.set(xlabel="estimate", ylim=(len(shown) - 0.5, -0.5))

    caption = f"With {100 * model['level']:g}% intervals, in" if model["vcov"] else "In"
    caption += " each term's own units."
    if len(terms) > len(shown):
        caption += f" The {len(shown)} strongest of {len(terms):,} terms."
    if shown:
        yield _plot("Coefficients", caption, draw, max(3.2, 0.8 + 0.2 * len(shown)))


def cross_validation(path: Path, chosen: float) -> Plot:
    def draw(axes: Any) -> None:
        axes.fill_between(
            path.alphas,
            path.errors - path.spread,
            path.errors + path.spread,
            color=_INK,
            alpha=0.2,
            linewidth=0,
        )
        axes.plot(path.alphas, path.errors, color=_INK)
        axes.axvline(chosen, color=_GUIDE, linewidth=1)
        axes.set(xscale="log", xlabel="alpha", ylabel="mean squared error")
        axes.xaxis.set_major_formatter("{x:g}")

    return _plot(
        "Cross-validation",
        "The mean over the folds, with its standard error. The line is at the alpha chosen.",
        draw,
    )


def spreads(result: GroupedResult) -> Iterator[Plot]:
    names = list(enumerate(result.design.terms))
    for at, name in (names[result.design.intercept :] or names)[:_MOST_PANELS]:
        if (values := result.groups.coef[:, 0, at][~np.isnan(result.groups.coef[:, 0, at])]).size:
            yield _spread(name, values)


def _spread(name: str, values: Floats) -> Plot:
    low, high = (
        np.quantile(values, [0.005, 0.995]) if len(values) > 200 else (values.min(), values.max())
    )
    room = max(1e-9 * abs(high), 1e-300) if high > low else max(abs(high), 1) / 2

    def draw(axes: Any) -> None:
        axes.hist(values, min(60, max(10, len(values) // 4)), (low - room, high + room), color=_INK)
        axes.set(xlabel=f"estimate of {_label(name)}", ylabel="groups")
        axes.yaxis.get_major_locator().set_params(integer=True)

    middle = " The middle 99% are drawn." * (len(values) > 200)
    return _plot(
        f"{name} across groups",
        f"The median of {len(values):,} groups is {np.median(values):.4g}.{middle}",
        draw,
    )


def residuals(found: Diagnostics, kind: str) -> Sequence[Plot]:
    counts, edges = found.line.counts, np.sinh(found.line.edges(0))
    total, normal = counts.sum(), NormalDist()

    def plane(axes: Any) -> None:
        cells = found.plane.counts
        x = found.plane.edges(0)
        y = found.plane.edges(1)
        norm = LogNorm(1, max(cells.max(), 2))
        mesh = axes.pcolormesh(
            x, y, np.ma.masked_equal(cells.T, 0), cmap=_DENSITY, norm=norm, rasterized=True
        )
        axes.axhline(0, color="0.4", linewidth=0.8)
        # The mean is drawn where it rests on enough rows.
        starts = np.arange(0, len(cells), 1 if total > 1e5 else 8)
        pooled = np.add.reduceat(cells, starts)
        centres = (np.append(x[starts], x[-1])[1:] + x[starts]) / 2
        rows = pooled.sum(axis=1)
        axes.plot(
            centres[rows >= 20],
            (pooled @ (y[1:] + y[:-1]) / 2)[rows >= 20] / rows[rows >= 20],
            color=_GUIDE,
        )
        axes.set(xlabel="fitted", ylabel=kind)
        axes.figure.colorbar(mesh, label="rows", format="{x:,.0f}").minorticks_off()

    def distribution(axes: Any) -> None:
        cuts = np.linspace(max(edges[0], -6), min(edges[-1], 6), 61 if total > 2000 else 25)
        shares = np.diff(np.interp(cuts, edges, np.append(0, counts.cumsum()))) / total
        axes.stairs(shares / np.diff(cuts), cuts, fill=True, color=_INK)
        smooth = np.linspace(-4, 4, 161)
        axes.plot(smooth, list(map(normal.pdf, smooth)), color=_GUIDE)
        axes.set(xlabel=f"{kind} / SD", ylabel="density")

    def quantiles(axes: Any) -> None:
        used = counts > 0
        expected = [
            normal.inv_cdf(p)
            for p in ((counts.cumsum() - counts / 2) / total)[used].clip(1e-15, 1 - 1e-15)
        ]
        axes.axline((0, 0), slope=1, color=_GUIDE, linewidth=1)
        axes.plot(
            expected,
            ((edges[1:] + edges[:-1]) / 2)[used],
            ".",
            color=_INK,
            markersize=3,
            rasterized=True,
        )
        axes.set(xlabel="normal quantile", ylabel=f"{kind} / SD")

    return [
        _plot(
            "Residuals against fitted",
            f"All {total:,.0f} rows. The curve is their mean, and should stay near 0.",
            plane,
        ),
        _plot(
            "Distribution of residuals",
            "Within 6 standard deviations. The curve is the normal density.",
            distribution,
        ),
        _plot("Normal Q-Q", "Normal residuals would follow the line.", quantiles),
    ]
