"""A model file's training history."""

from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from advdim_cli.analysis.text import scores_text
from advdim_cli.figures.style import Panel
from advdim_cli.store.records import Model


def history_panel(model: Model) -> Panel:
    def draw(band: SubFigure) -> None:
        series = (
            ("training loss", model.training_loss, "log"),
            ("validation accuracy", model.validation_history, "linear"),
            ("learning rate", model.learning_rate, "log"),
        )
        for axes, (label, values, scale) in zip(band.subplots(1, 3), series, strict=True):
            axes.plot(model.epoch, values, marker="o", markersize=2.5, linewidth=1)
            axes.set(xlabel="epoch", title=label, yscale=scale if values.min() > 0 else "linear")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.grid()
        if model.robust_history is not None:
            band.axes[1].plot(
                model.epoch, model.robust_history, marker="o", markersize=2.5, linewidth=1, label="under attack"
            )
            band.axes[1].legend()

    return Panel([], f"{model.architecture}, {scores_text(model)}", 2.4, draw)
