"""What plot --kind can name, and which files each takes."""

from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.merge import merge
from advdim_cli.errors import InputError
from advdim_cli.figures.curves import curves_panel
from advdim_cli.figures.examples import examples_panel
from advdim_cli.figures.heatmap import heatmap_panel
from advdim_cli.figures.history import history_panel
from advdim_cli.figures.style import Panel
from advdim_cli.store.records import Attack, Curves, Model
from advdim_cli.store.schema import Record


def make_panel(name: str, record: Record, kind: str | None, sample: int | None) -> Panel:
    match kind or ("history" if isinstance(record, Model) else "curves"), record:
        case "curves" | "heatmap", Attack():
            return make_panel(name, make_curves(merge([(name, record)], allow_missing=True)), kind, sample)
        case "curves", Curves():
            return curves_panel(record)
        case "heatmap", Curves():
            return heatmap_panel(record)
        case "examples", Attack():
            return examples_panel(record, sample)
        case "history", Model():
            return history_panel(record)
    needed = {"examples": "an attack with examples", "history": "a model"}.get(str(kind), "curves or an attack")
    raise InputError(f"{name} is of the kind {record.kind}, but --kind {kind} needs {needed}")
