"""Success over the plane of dimension and budget."""

import numpy as np
from matplotlib.figure import SubFigure

from advdim_cli.analysis.text import findings_of
from advdim_cli.figures.curves import require_positive_budget
from advdim_cli.figures.style import Panel, describe, plain_log_ticks
from advdim_cli.store.records import Curves


def _edges(centres: np.ndarray) -> np.ndarray:
    logs = np.log(centres)
    first, last = (logs[1] - logs[0], logs[-1] - logs[-2]) if len(logs) > 1 else (1, 1)
    return np.exp([logs[0] - first / 2, *(logs[1:] + logs[:-1]) / 2, logs[-1] + last / 2])


def heatmap_panel(curves: Curves) -> Panel:
    require_positive_budget(curves)

    def draw(band: SubFigure) -> None:
        axes = band.subplots()
        budgets, success = curves.eps[curves.eps > 0], curves.success[:, curves.eps > 0]
        mesh = axes.pcolormesh(
            _edges(budgets), _edges(curves.dim), success, vmin=0, vmax=1, cmap="magma", rasterized=True
        )
        axes.set(xscale="log", yscale="log", xlabel=r"budget $\varepsilon$", ylabel="dimension $d$")
        levels = [level for level in (0.1, 0.5, 0.9) if success.min() < level < success.max()]
        if levels and min(success.shape) > 1:
            lines = axes.contour(budgets, curves.dim, success, levels, colors="deepskyblue", linewidths=0.8)
            axes.clabel(lines, fmt="%.1f")
        if len(moving := np.flatnonzero(success.max(axis=0) > success.min() + 0.02)):
            axes.set_xlim(left=_edges(budgets)[max(0, int(moving[0]) - len(budgets) // 10)])
        plain_log_ticks(axes.xaxis, *axes.get_xlim())
        plain_log_ticks(axes.yaxis, *axes.get_ylim())
        band.colorbar(mesh, ax=axes, label="success", pad=0.02)

    return Panel(findings_of(curves), describe(curves), 3.8, draw)
