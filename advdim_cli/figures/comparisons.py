"""Several files on the same axes."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from advdim_cli.analysis import law
from advdim_cli.errors import InputError
from advdim_cli.figures.curves import draw_curve, finish_curves
from advdim_cli.figures.style import Panel, plain_log_ticks
from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import Curves

Named = tuple[str, Curves]
_MARKERS = "osD^v<>P"
_MOST_ACROSS = 3


def distances_panel(files: Sequence[Named]) -> Panel:
    """The budget that fools half of the correctly classified samples, against d; one plot for each norm."""
    by_norm = defaultdict(list)
    for name, curves in files:
        by_norm[curves.norm].append((name, curves))
    across = min(len(by_norm), _MOST_ACROSS)
    down = math.ceil(len(by_norm) / across)

    def draw(band: SubFigure) -> None:
        for place, (norm, group) in enumerate(by_norm.items(), 1):
            axes = band.add_subplot(down, across, place)
            for number, (name, curves) in enumerate(group):
                low, middle, high = (
                    law.budgets_for(replace(curves, success=each), 0.5)
                    for each in (curves.high, curves.success, curves.low)
                )
                note = f", exponent {curves.exponent:.2f}" if math.isfinite(curves.exponent) else ""
                note += "" if np.isfinite(middle).any() else ", never half fooled"
                (line,) = axes.plot(
                    curves.dim,
                    middle,
                    marker=_MARKERS[number % 8],
                    markersize=3,
                    linewidth=1,
                    label=f" {name}{note}",
                )
                axes.fill_between(curves.dim, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            axes.set(xlabel="dimension $d$", ylabel=f"median {measure(norm).name} distance")
            if np.isfinite(axes.dataLim.bounds).all():
                axes.set(xscale="log", yscale="log")
                plain_log_ticks(axes.xaxis, *axes.get_xlim(), crowding=max(1, 0.7 * across))
                plain_log_ticks(axes.yaxis, *axes.get_ylim())
            _finish(axes)

    return _panel(files, "The budget that fools half of the correctly classified samples", 3.2 * down, draw)


def shared_panel(files: Sequence[Named]) -> Panel:
    """Several models' curves, with a plot for each of a few dimensions."""
    dims = np.unique(np.concatenate([curves.dim for _, curves in files]))
    dims = common if len(common := reduce(np.intersect1d, [curves.dim for _, curves in files])) else dims
    if len(dims) > _MOST_ACROSS and len(common):
        dims = dims[np.linspace(0, len(dims) - 1, _MOST_ACROSS).round().astype(int)]
    down = math.ceil(len(dims) / _MOST_ACROSS)

    def draw(band: SubFigure) -> None:
        plots = band.subplots(down, min(len(dims), _MOST_ACROSS), sharey=True, squeeze=False).reshape(-1)
        handles = {}
        for axes, dim in zip(plots, dims, strict=False):
            moving = []
            for number, (_, curves) in enumerate(files):
                if dim in curves.dim:
                    moving += draw_curve(
                        axes, curves, int(curves.dim.searchsorted(dim)), f"C{number}", _MARKERS[number % 8]
                    )
                    handles[number] = Line2D([], [], color=f"C{number}", marker=_MARKERS[number % 8], markersize=4)
            finish_curves(axes, moving, len(plots))
            axes.set(title=f"$d$ = {dim:,}", xlabel=rf"{measure(files[0][1].norm).name} budget $\varepsilon$")
        plots[0].set(ylabel="success", ylim=(-0.02, 1.02))
        legend = band.legend(
            handles.values(), [f" {files[number][0]}" for number in handles], loc="outside lower center", ncols=4
        )
        for text in legend.get_texts():
            text.set_parse_math(False)

    proved = any(curves.certified_max is not None for _, curves in files)
    return _panel(
        files,
        "Success with its 95% interval" + "; dashed: the most that any attack can reach" * proved,
        0.6 + 2.5 * down,
        draw,
    )


def exponents_panel(files: Sequence[Named]) -> Panel:
    """Fitted exponents against 1/p, with a series for each family and input size."""
    series = defaultdict(list)
    for name, curves in files:
        if not (math.isfinite(curves.exponent) and math.isfinite(measure(curves.norm).exponent)):
            raise InputError(f"{name} has no exponent to draw: that needs two dimensions, and a norm of at least 1")
        series[f"{curves.family}, n = {curves.ambient_dim:,}"].append(curves)

    def draw(band: SubFigure) -> None:
        axes = band.subplots()
        axes.plot([0, 1], [1, 0], color="black", linewidth=1, label="the paper: 1/q")
        axes.plot(
            [0, 0.5, 1], [0, 0, -0.5], color="0.5", linewidth=1, linestyle="--", label="its rival: 1/2 − 1/min(2, p)"
        )
        for number, (label, group) in enumerate(series.items()):
            x, y, low, high = np.array(
                [(1 / each.norm, each.exponent, each.exponent_low, each.exponent_high) for each in group]
            ).T
            errors = np.nan_to_num([y - low, high - y]).clip(0)
            axes.errorbar(x, y, errors, fmt=_MARKERS[number % 8], markersize=3.5, capsize=2, linewidth=1, label=label)
        norms = sorted({curves.norm for _, curves in files} | {1, 2, math.inf})
        axes.set_xticks([1 / norm for norm in norms], [measure(norm).name for norm in norms])
        axes.set(xlabel="norm, placed by 1/p", ylabel="fitted exponent")
        _finish(axes)

    return _panel(files, "Fitted exponents with their 95% intervals", 3.2, draw)


def _finish(axes: Axes) -> None:
    axes.grid()
    for text in axes.legend(fontsize=7).get_texts():
        text.set_parse_math(False)


def _panel(files: Sequence[Named], title: str, height: float, draw: Callable[[SubFigure], None]) -> Panel:
    findings = [f"{name}: {text}" for name, curves in files for text in curves.findings.values()]
    return Panel(findings, title, height, draw)
