"""The paper's figure: success against the budget, raw and rescaled."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import SubFigure

from advdim_cli.analysis import law
from advdim_cli.analysis.text import exponent_text
from advdim_cli.errors import InputError
from advdim_cli.figures.style import Panel, describe, plain_log_ticks
from advdim_cli.store.records import Curves

_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0.9, 0, 256)))


def curves_panel(curves: Curves) -> Panel:
    require_positive_budget(curves)

    def draw(band: SubFigure) -> None:
        shares = curves.dim / curves.ambient_dim
        colours = ScalarMappable(LogNorm(min(shares[0], 0.5), 1), _COLOURS)
        raw, rescaled = band.subplots(1, 2, sharey=True)
        scaling = law.rescaling(curves)
        _draw_curves(raw, curves, np.ones(len(shares)), np.full(len(shares), np.inf), colours)
        raw.set(xlabel=r"budget $\varepsilon$", ylabel="success", ylim=(-0.02, 1.02))
        raw.set_title("as measured" + _spread_text(curves.spread_raw))
        if scaling is None:
            rescaled.set_axis_off()
            rescaled.text(
                0.5,
                0.5,
                "no law for these subspaces,\nand too little to fit one",
                ha="center",
                transform=rescaled.transAxes,
            )
        else:
            _draw_curves(rescaled, curves, scaling.factor, law.saturation_of(curves), colours)
            rescaled.set(xlabel=_rescaled_label(scaling), title="rescaled" + _spread_text(curves.spread_rescaled))
        bar = band.colorbar(colours, ax=[raw, rescaled], label="$d/n$", pad=0.02, aspect=25)
        plain_log_ticks(bar.ax.yaxis, shares[0], 1)

    return Panel(
        curves, f"{describe(curves)}\n{exponent_text(curves)}" if len(curves.dim) > 1 else describe(curves), 3.1, draw
    )


def require_positive_budget(curves: Curves) -> None:
    if curves.eps[-1] <= 0:
        raise InputError("there is no budget above 0 to draw")


def _spread_text(spread: float) -> str:
    return f": curves {100 * spread:.0f} points apart" if math.isfinite(spread) else ""


def _rescaled_label(scaling: law.Rescaling) -> str:
    if scaling.rule == "half-normal":
        return r"$\varepsilon\,F^{-1}(1-1/d)\,/\,F^{-1}(1-1/n)$"
    power = {1: "d/n", 0.5: r"\sqrt{d/n}"}.get(scaling.exponent, rf"(d/n)^{{{scaling.exponent:.2f}}}")
    return rf"$\varepsilon \cdot {power}$" + (", fitted" if scaling.rule == "fitted" else "")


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
        moving += list(x[(np.abs(success - success[0]) > 0.01) & (np.abs(success - success[-1]) > 0.002)])
    axes.set_xscale("log")
    if moving and not marker:
        axes.set_xlim(min(moving) / 1.5, max(moving) * 1.3)
    plain_log_ticks(axes.xaxis, *axes.get_xlim())
    axes.grid()
