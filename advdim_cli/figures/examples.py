"""One sample's clean input, and its perturbation and adversarial input in subspaces of several sizes."""

import math
import textwrap
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.transforms import Bbox

from advdim_cli.analysis.examples import changes, class_text
from advdim_cli.analysis.text import findings_of
from advdim_cli.errors import InputError
from advdim_cli.figures.style import WIDTH, Panel, describe
from advdim_cli.store.records import AttackResult, needed_search

_MOST_COLUMNS, _MOST_CHANGES = 6, 12


def examples_panel(attack: AttackResult, sample: int | None) -> Panel:
    """At fixed budgets, each dimension shows the smallest one that fooled the sample."""
    if attack.examples is None or attack.clean is None:
        raise InputError("this attack holds no examples; run it again with `save_examples`")
    fooled = np.isfinite(attack.sizes)
    if sample is None:
        row = _typical_row(attack, fooled)
    elif sample in attack.sample:
        row = int(attack.sample.searchsorted(sample))
    else:
        raise InputError(f"`sample={sample}` is not in this attack; its /sample lists those that are")
    clean, examples = (next(islice(rows, row, None)) for rows in (attack.clean, attack.examples))
    examples = examples.reshape(*fooled.shape[1:], *clean.shape)
    offered = np.flatnonzero(fooled[row].any(axis=1)) if fooled[row].any() else np.arange(len(attack.dim))
    columns = offered[np.unique(np.linspace(0, len(offered) - 1, _MOST_COLUMNS).round().astype(int))]

    title = f"{describe(attack)}\nsample {attack.sample[row]}, class {class_text(attack, attack.label[row])}"
    title += "" if attack.target is None else f", target {class_text(attack, attack.target[row])}"
    if attack.feature_name is not None:
        shown = [(column, fooled[row, column].argmax()) for column in columns]
        return _table_panel(
            attack,
            title,
            [
                (attack.dim[column], attack.sizes[row, column, level], examples[column, level])
                for column, level in shown
            ],
            clean,
        )

    def draw(band: SubFigure) -> None:
        grid = band.subplots(3, len(columns), squeeze=False)
        limits = attack.bounds if np.isfinite(attack.bounds).all() else (clean.min(), clean.max())
        for (top, middle, bottom), column in zip(grid.T, columns, strict=True):
            level = fooled[row, column].argmax()
            example = examples[column, level]
            reach = float(np.abs(example - clean).max()) or 1.0
            show_values(top, clean, limits, "gray")
            show_values(middle, example - clean, (-reach, reach), "RdBu_r")
            show_values(bottom, example, limits, "gray")
            size = attack.sizes[row, column, level]
            top.set_title(f"$d$ = {attack.dim[column]:,}")
            middle.set_xlabel(f"largest {reach:.2g}" if (example != clean).any() else "none", size=7)
            bottom.set_xlabel(rf"$\varepsilon$ = {size:.3g}" if fooled[row, column, level] else "not fooled")
        for axes, label in zip(grid[:, 0], ("clean", "perturbation", "adversarial"), strict=True):
            axes.set_ylabel(label)

    return Panel(findings_of(attack), title, 3 * min(WIDTH / len(columns), 1.6) + 0.8, draw)


def _table_panel(
    attack: AttackResult, title: str, examples: list[tuple[int, float, np.ndarray]], clean: np.ndarray
) -> Panel:
    lines = []
    for dim, size, values in examples:
        changed = changes(attack, values, clean) or [("not fooled" if math.isinf(size) else "none", "", "", "")]
        if len(changed) > _MOST_CHANGES:
            changed[_MOST_CHANGES - 1 :] = [(f"and {len(changed) - _MOST_CHANGES + 1} more", "", "", "")]
        heading = (f"{dim:,}", f"{size:.3g}" if math.isfinite(size) else "")
        lines += [
            (*(("", "") if place else heading), textwrap.shorten(name, 44, placeholder="..."), *rest)
            for place, (name, *rest) in enumerate(changed)
        ]

    def draw(band: SubFigure) -> None:
        axes = band.subplots()
        axes.set_axis_off()
        table = axes.table(
            lines, colLabels=("d", "ε", "column", "clean", "adversarial", "change"), cellLoc="left", colLoc="left",
            colWidths=(0.06, 0.1, 0.38, 0.13, 0.13, 0.2), bbox=Bbox.unit(),
        )  # fmt: skip
        table.auto_set_font_size(False)
        for (line, _), cell in table.get_celld().items():
            cell.visible_edges = "T" if line and lines[line - 1][0] else ""
            cell.set_linewidth(0.5)
            cell.set_text_props(parse_math=False, size=8, weight="normal" if line else "bold")

    return Panel(findings_of(attack), title, 0.19 * len(lines) + 0.8, draw)


def _typical_row(attack: AttackResult, fooled: np.ndarray) -> int:
    """Of the samples that the attack fooled, the one of median difficulty."""
    cells = fooled.sum(axis=(1, 2)) * needed_search(attack.status)
    ranked = np.lexsort((-attack.sizes[:, -1].min(axis=1), cells))
    ranked = ranked[cells[ranked] > 0]
    return int(ranked[len(ranked) // 2]) if len(ranked) else 0


def show_values(axes: Axes, values: np.ndarray, limits: tuple[float, ...], colours: str) -> None:
    """A colour picture, a plane of values, or a signal."""
    values = np.atleast_1d(values.squeeze())
    if values.ndim == 1:
        axes.plot(values, linewidth=0.7)
    elif values.ndim == 3 and 3 in (values.shape[0], values.shape[2]):
        picture = values.transpose(1, 2, 0) if values.shape[0] == 3 else values
        axes.imshow(((picture - limits[0]) / (limits[1] - limits[0] or 1)).clip(0, 1))
    else:
        plane = values.reshape(-1, values.shape[-1])
        axes.imshow(plane, cmap=colours, vmin=limits[0], vmax=limits[1], interpolation="nearest")
        axes.set_aspect(1 if 0.5 <= plane.shape[0] / plane.shape[1] <= 2 else "auto")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.7", linewidth=0.5)
