"""What `find-subspaces` chose, beside how it compares with random subspaces."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from advdim_cli.analysis.choices import locked_names, score_name, scored_text, unit_names
from advdim_cli.analysis.text import findings_of
from advdim_cli.figures.examples import show_values
from advdim_cli.figures.style import Panel, plain_log_ticks
from advdim_cli.store.records import Choice

_MOST_BARS, _MOST_TILES = 15, 12
_CHOSEN, _OTHER = "firebrick", "0.7"


def choice_panel(choice: Choice) -> Panel:
    def draw(band: SubFigure) -> None:
        left, right = band.subfigures(1, 2, width_ratios=(1.15, 1), squeeze=False)[0]
        shape, unit = choice.recipe["shape"], choice.recipe.get("unit")
        if choice.basis is not None:
            _tiles(left, choice.basis, shape)
        elif unit == "channels" or (unit == "basis" and len([side for side in shape if side > 1]) < 2):
            _ranking(left.subplots(), choice)
        else:
            _map(left, choice)
        (_scores if choice.locked is None else _locks)(right.subplots(), choice)

    return Panel(findings_of(choice), f"The worst subspaces found\n{scored_text(choice)}", 3.3, draw)


def _taken(choice: Choice) -> np.ndarray:
    """For each coordinate, the share of the choices of the largest dimension that hold it."""
    assert choice.chosen is not None
    return np.bincount(choice.chosen[:, -1].reshape(-1), minlength=choice.ambient_dim) / len(choice.chosen)


def _ranking(axes: Axes, choice: Choice) -> None:
    assert choice.importance is not None
    step = choice.ambient_dim // choice.recipe["shape"][0] if choice.recipe["unit"] == "channels" else 1
    taken, alone = _taken(choice)[::step], choice.chosen_for is not None
    values = taken if alone else choice.importance[::step]
    shown = np.lexsort((-values, -taken))[:_MOST_BARS]
    shown = shown[np.argsort(values[shown])]
    axes.barh(range(len(shown)), values[shown], color=np.where(taken[shown] > 0, _CHOSEN, _OTHER))
    _name_ticks(axes, unit_names(choice, shown * step))
    axes.set(
        xlabel="share of samples that chose it" if alone else "share of the margin that it takes alone",
        title=f"d = {choice.dim[-1]}" if alone else f"red: chosen at d = {choice.dim[-1]}",
    )


def _name_ticks(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(
        range(len(names)), [name if len(name) < 28 else f"{name[:25]}..." for name in names], parse_math=False
    )


def _map(band: SubFigure, choice: Choice) -> None:
    assert choice.importance is not None
    axes, planes = band.subplots(), (-1, *(1, *choice.recipe["shape"])[-2:])
    taken, importance = (each.reshape(planes).max(axis=0) for each in (_taken(choice), choice.importance))
    alone = choice.chosen_for is not None
    image = axes.imshow(
        taken if alone else importance,
        cmap="Greys",
        vmin=0,
        aspect="equal" if 0.25 < len(taken) / len(taken.T) < 4 else "auto",
    )
    band.colorbar(
        image,
        ax=axes,
        shrink=0.8,
        label="share of samples that chose it" if alone else "share of the margin that it takes alone",
    )
    rows, columns = np.nonzero(taken)
    if not alone and choice.recipe["unit"] == "patch":
        axes.add_patch(
            Rectangle(
                (columns.min() - 0.5, rows.min() - 0.5),
                int(np.ptp(columns)) + 1,
                int(np.ptp(rows)) + 1,
                fill=False,
                color="red",
            )
        )
    elif not alone:
        axes.scatter(columns, rows, s=min(12, 4000 / taken.size * 2), color="red", linewidths=0)
    axes.set_title(f"d = {choice.dim[-1]}" if alone else f"red: chosen at d = {choice.dim[-1]}")


def _tiles(band: SubFigure, basis: np.ndarray, shape: list[int]) -> None:
    count = min(_MOST_TILES, basis.shape[1])
    across = math.ceil(math.sqrt(count))
    for place, direction in enumerate(basis.T[:count], 1):
        reach = float(np.abs(direction).max())
        show_values(
            axes := band.add_subplot(math.ceil(count / across), across, place),
            direction.reshape(shape),
            (-reach, reach),
            "RdBu_r",
        )
        axes.set_title(str(place), size=7, pad=2)


def _scores(axes: Axes, choice: Choice) -> None:
    for scores, label, colour in ((choice.score, "chosen", _CHOSEN), (choice.random_score, "random", "0.4")):
        axes.plot(
            choice.dim, np.where(np.isfinite(scores), scores, np.nan), "o-", color=colour, markersize=4, label=label
        )
    axes.set(xlabel="dimension $d$", ylabel=score_name(choice).replace("_", " "), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if choice.dim[-1] > 10 * choice.dim[0]:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis, *axes.get_xlim(), crowding=2)
    axes.legend()
    axes.grid()


def _locks(axes: Axes, choice: Choice) -> None:
    assert choice.locked_score is not None and choice.locked_own_score is not None
    steps = range(len(choice.locked_score))
    axes.plot(choice.locked_own_score, steps, "o-", color="0.4", markersize=3, label="samples that chose")
    if choice.held_out:
        axes.plot(choice.locked_score, steps, "o-", color=_CHOSEN, markersize=4, label="other samples")
    _name_ticks(axes, locked_names(choice))
    axes.set(
        xlabel=f"{score_name(choice).replace('_', ' ')} after locking these too",
        xlim=(0, None),
        title="the order of locking",
    )
    axes.invert_yaxis()
    axes.legend(loc="lower right")
    axes.grid()
