"""The report's figures, each as an image that is whole in its own address."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from streamfit.accumulators.bins import Bins
from streamfit.arithmetic import Floats
from streamfit.errors import printable
from streamfit.models.diagnostics import Diagnostics
from streamfit.models.result import GroupedResult, Path

_INK, _GUIDE = "#1f5fa8", "#c2410c"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#7fabde", "#0a2447"])
_FAR, _ROWS_FOR_A_MEAN = 10, 30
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


def residuals(found: Diagnostics, kind: str, rows: str) -> Sequence[Plot]:
    """`kind` names the residuals, and `rows` says how many there are."""
    return [
        _plot(
            "Residuals against fitted",
            f"{rows}. Where there are enough, a curve shows their mean, which should stay near 0.",
            partial(_against_fitted, found.plane, kind),
        ),
        _plot(
            "Distribution of residuals",
            "Within 6 standard deviations. The curve is the normal density.",
            partial(_distribution, found.line, kind),
        ),
        _plot(
            "Normal Q-Q",
            "Normal residuals would follow the line.",
            partial(_quantiles, found.line, kind),
        ),
    ]


def _middles(edges: Floats) -> Floats:
    return (edges[1:] + edges[:-1]) / 2


def _residual_axis(axes: Any, edges: Floats, kind: str) -> None:
    """Far outliers would flatten the other rows, so the scale then turns logarithmic."""
    if abs(edges).max() > _FAR:
        axes.set_yscale("asinh", linear_width=2, subs=(1,))
        axes.yaxis.set_major_formatter("{x:g}")
        ticks = np.outer([1, 10, 100, 1000, 10_000], [-3, -1, 1, 3]).ravel()
        axes.set_yticks([0, *ticks[(edges[0] <= ticks) & (ticks <= edges[-1])]])
    axes.set_ylabel(kind)


def _against_fitted(plane: Bins, kind: str, axes: Any) -> None:
    cells, x, y = plane.counts, plane.edges(0), np.sinh(plane.edges(1))
    colours = {"cmap": _DENSITY, "norm": LogNorm(1, max(cells.max(), 10)), "rasterized": True}
    axes.use_sticky_edges = False
    _residual_axis(axes, y, kind)
    # Cells are drawn as dots, so that a lone row shows. The fullest go on top.
    across, up = np.unravel_index(np.argsort(cells, axis=None)[(cells == 0).sum() :], cells.shape)
    size = 7 if len(up) > 200 else 16
    dots = axes.scatter(
        _middles(x)[across], _middles(y)[up], size, cells[across, up], linewidths=0, **colours
    )
    axes.axhline(0, color="0.4", linewidth=0.8)
    if len(cells) == 1:
        axes.set_xlim(x[0] - (room := max(abs(x[0]) / 10, 1)), x[0] + room)

    starts = np.arange(0, len(cells), 2 if cells.sum() > 1e5 else 8)
    pooled = np.add.reduceat(cells, starts)
    rows = pooled.sum(axis=1)
    enough = rows >= _ROWS_FOR_A_MEAN
    centres = np.add.reduceat(cells.sum(axis=1) * _middles(x), starts)[enough] / rows[enough]
    axes.plot(centres, (pooled @ _middles(y))[enough] / rows[enough], color=_GUIDE)
    axes.set_xlabel("fitted")
    if cells.max() > 1:
        axes.figure.colorbar(dots, label="rows", format="{x:,.0f}").minorticks_off()


def _distribution(line: Bins, kind: str, axes: Any) -> None:
    edges, total = np.sinh(line.edges(0)), line.counts.sum()
    cuts = np.linspace(-6, 6, 61 if total > 2000 else 25)
    shares = np.diff(np.interp(cuts, edges, np.append(0, line.counts.cumsum()))) / total
    axes.stairs(shares / np.diff(cuts), cuts, fill=True, color=_INK)
    smooth = np.linspace(-6, 6, 241)
    axes.plot(smooth, list(map(NormalDist().pdf, smooth)), color=_GUIDE)
    axes.set(xlabel=kind, ylabel="density")


def _quantiles(line: Bins, kind: str, axes: Any) -> None:
    counts, edges = line.counts, np.sinh(line.edges(0))
    shares = ((counts.cumsum() - counts / 2) / counts.sum())[counts > 0]
    expected = list(map(NormalDist().inv_cdf, shares.clip(1e-15, 1 - 1e-15)))
    _residual_axis(axes, edges, kind)
    axes.plot(expected, expected, color=_GUIDE, linewidth=1)
    axes.plot(expected, _middles(edges)[counts > 0], ".", color=_INK, markersize=4, rasterized=True)
    axes.set_xlabel("normal quantile")
