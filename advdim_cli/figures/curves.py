"""The paper's figure: success against the budget, raw and rescaled."""

import math
import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import SubFigure

from advdim_cli.analysis import law
from advdim_cli.analysis.text import certificate_text, exponent_text, findings_of
from advdim_cli.errors import InputError
from advdim_cli.figures.style import Panel, describe, plain_log_ticks
from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import NO_ATTACK, Curves

_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0.9, 0, 256)))
_TITLES = {
    "none": "as measured",
    "theory": "rescaled",
    "half-normal": "Eq. B.15",
    "gradient": "by gradients",
    "fitted": "fitted",
}
_LABELS = {
    "none": r"budget $\varepsilon$",
    "half-normal": r"$\varepsilon\,F^{-1}(1-1/d)\,/\,F^{-1}(1-1/n)$",
    "gradient": r"$\varepsilon \cdot$ gradient factor",
}


def curves_panel(curves: Curves) -> Panel:
    if len(curves.dim) == 1:
        return _lone_panel(curves)
    unscaled, chosen = law.rescalings(curves)[0], law.rescaling(curves)
    if curves.method == NO_ATTACK or chosen is None:
        return _panel(curves, [unscaled], [math.nan])
    return _panel(curves, [unscaled, chosen], [curves.spread_raw, curves.spread_rescaled])


def _lone_panel(curves: Curves) -> Panel:
    """One dimension has nothing to be rescaled against, and needs no scale of colours."""
    require_positive_budget(curves)

    def draw(band: SubFigure) -> None:
        finish_curves(axes := band.subplots(), draw_curve(axes, curves, 0, "navy", "o"), 1)
        axes.set(xlabel=rf"{measure(curves.norm).name} budget $\varepsilon$", ylabel="success", ylim=(-0.02, 1.02))

    reach = textwrap.shorten(", ".join(curves.reachable), 100) if curves.reachable is not None else ""
    lines = [describe(curves), f"d = {curves.dim[0]:,}" + f": {reach}" * bool(reach)]
    lines += [f"dashed: {certificate_text(curves)}"] * bool(curves.certificate)
    return Panel(findings_of(curves), "\n".join(lines), 2.7 + 0.15 * len(lines), draw)


def draw_curve(axes: Axes, curves: Curves, row: int, colour: str, marker: str) -> list[float]:
    """One dimension's success, interval and upper bound. Returns the budgets at which they change."""
    positive = curves.eps > 0
    budgets, (success, low, high) = (
        curves.eps[positive],
        (each[row, positive] for each in (curves.success, curves.low, curves.high)),
    )
    few = len(budgets) <= 12
    axes.fill_between(budgets, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(budgets, success, color=colour, linewidth=1.8, marker=marker, markersize=4, markevery=1 if few else 0.15)
    if len(budgets) == 1:
        axes.vlines(budgets, low, high, color=colour)
    if curves.certified_max is None:
        return list(budgets) if few else _where_moving(budgets, success)
    most = curves.certified_max[row, positive]
    axes.plot(budgets, most, color=colour, linewidth=1, linestyle="--", marker="v" if few else "", markersize=4)
    return list(budgets) if few else _where_moving(budgets, success) + _where_moving(budgets, most)


def finish_curves(axes: Axes, moving: list[float], across: int) -> None:
    axes.set_xscale("log")
    if moving:
        axes.set_xlim(min(moving) / 1.5, max(moving) * 1.3)
    plain_log_ticks(axes.xaxis, *axes.get_xlim(), crowding=max(1, across / 1.5))
    axes.grid()


def rescalings_panel(curves: Curves) -> Panel:
    scalings = law.rescalings(curves)
    return _panel(curves, scalings, law.spreads(curves, scalings))


def _panel(curves: Curves, scalings: list[law.Rescaling], spreads: list[float]) -> Panel:
    require_positive_budget(curves)

    def draw(band: SubFigure) -> None:
        shares = curves.dim / curves.ambient_dim
        colours = ScalarMappable(LogNorm(min(shares[0], 0.5), 1), _COLOURS)
        plots = band.subplots(1, len(scalings), sharey=True, squeeze=False)[0]
        for axes, scaling, spread in zip(plots, scalings, spreads, strict=True):
            saturation = np.full(len(shares), np.inf) if scaling.rule == "none" else law.saturation_of(curves)
            _draw_curves(axes, curves, scaling.factor, saturation, colours)
            plain_log_ticks(axes.xaxis, *axes.get_xlim(), crowding=max(1, len(plots) / 2))
            gap = f": {100 * spread:.0f} points apart" if math.isfinite(spread) else ""
            axes.set(xlabel=_label(scaling), title=_TITLES[scaling.rule] + gap)
        plots[0].set(ylabel="success", ylim=(-0.02, 1.02))
        bar = band.colorbar(colours, ax=list(plots), label="$d/n$", pad=0.02, aspect=25)
        plain_log_ticks(bar.ax.yaxis, shares[0], 1)

    lines = [describe(curves)]
    if len(curves.dim) > 1 and curves.method != NO_ATTACK:
        lines.append(exponent_text(curves))
    if curves.certificate:
        lines.append(f"dashed: {certificate_text(curves)}")
    return Panel(findings_of(curves), "\n".join(lines), 2.8 + 0.15 * len(lines), draw)


def require_positive_budget(curves: Curves) -> None:
    if curves.eps[-1] <= 0:
        raise InputError("there is no budget above 0 to draw")


def _label(scaling: law.Rescaling) -> str:
    if scaling.rule in _LABELS:
        return _LABELS[scaling.rule]
    power = {1: "d/n", 0.5: r"\sqrt{d/n}"}.get(scaling.exponent, rf"(d/n)^{{{scaling.exponent:.2f}}}")
    return rf"$\varepsilon \cdot {power}$"


def _draw_curves(
    axes: Axes, curves: Curves, factor: np.ndarray, saturation: np.ndarray, colours: ScalarMappable
) -> None:
    """Where the box saturates a curve, the law no longer applies, and the curve goes on as a faint dotted line."""
    positive, moving = curves.eps > 0, []
    marker = "o" if np.count_nonzero(positive) <= 12 else ""
    for row in np.flatnonzero(factor > 0):
        budgets, success, low, high = (
            each[positive] for each in (curves.eps, curves.success[row], curves.low[row], curves.high[row])
        )
        x, colour = budgets * factor[row], colours.to_rgba(curves.dim[row] / curves.ambient_dim)
        solid = np.count_nonzero(budgets <= saturation[row])
        axes.fill_between(x[:solid], low[:solid], high[:solid], color=colour, alpha=0.13, linewidth=0)
        axes.plot(x[:solid], success[:solid], color=colour, linewidth=1, marker=marker, markersize=2.5)
        rising = np.flatnonzero(np.abs(success - success[-1]) > 0.002)
        dotted = slice(max(solid - 1, 0), rising[-1] + 2 if len(rising) else 0)
        axes.plot(x[dotted], success[dotted], color=colour, linewidth=0.7, linestyle=":", alpha=0.7)
        if len(x) == 1:
            axes.vlines(x, low, high, color=colour, linewidth=0.8)
        moving += _where_moving(x, success)
        if curves.certified_max is not None:
            most = curves.certified_max[row, positive]
            axes.plot(x, most, color=colour, linewidth=1, linestyle="--", marker=marker and "v", markersize=3)
            axes.fill_between(x, success, most, color=colour, alpha=0.25 / (1 + len(factor)), linewidth=0)
            moving += _where_moving(x, most)
    axes.set_xscale("log")
    if moving and not marker:
        axes.set_xlim(min(moving) / 1.5, max(moving) * 1.3)
    axes.grid()


def _where_moving(x: np.ndarray, values: np.ndarray) -> list[float]:
    return list(x[(np.abs(values - values[0]) > 0.01) & (np.abs(values - values[-1]) > 0.002)])
