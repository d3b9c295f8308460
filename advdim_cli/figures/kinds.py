"""What plot `kind` can name, and which files each takes."""

from collections.abc import Sequence
from dataclasses import replace

from advdim_cli.analysis.naming import Entry, entries
from advdim_cli.errors import InputError
from advdim_cli.figures.choices import choice_panel
from advdim_cli.figures.comparisons import distances_panel, exponents_panel, shared_panel
from advdim_cli.figures.curves import curves_panel, rescalings_panel
from advdim_cli.figures.examples import examples_panel
from advdim_cli.figures.heatmap import heatmap_panel
from advdim_cli.figures.history import history_panel
from advdim_cli.figures.style import Panel
from advdim_cli.store.reading import attack_of
from advdim_cli.store.records import (
    NO_ATTACK,
    AttackResult,
    Certificate,
    Choice,
    Curves,
    Model,
    Result,
    Subspaces,
    Sweep,
)
from advdim_cli.store.schema import Record

Named = tuple[str, Record]
_ONE_FILE = {"curves": curves_panel, "rescalings": rescalings_panel, "heatmap": heatmap_panel}
_ALL_FILES = {"distances": distances_panel, "exponents": exponents_panel}


def make_panels(files: Sequence[Named], kind: str | None, sample: int | None, names: Sequence[str] = ()) -> list[Panel]:
    found = entries(files, names, join=kind in (None, "curves"))
    if kind in _ALL_FILES:
        return [_ALL_FILES[kind]([(entry.name, _curves(entry, kind)) for entry in found])]
    results = [entry.record for entry in found if isinstance(entry.record, Result)]
    several_models = names or len({each.model_name for each in results}) == len(results)
    if (
        kind in (None, "curves")
        and 1 < len(results) == len(found)
        and several_models
        and len({each.norm for each in results}) == 1
    ):
        return [shared_panel([(entry.name, entry.curves()) for entry in found])]
    panels = [_panel(entry, kind, sample) for entry in found]
    return (
        [replace(panel, title=f"{entry.name}\n{panel.title}") for entry, panel in zip(found, panels, strict=True)]
        if names
        else panels
    )


def _panel(entry: Entry, kind: str | None, sample: int | None) -> Panel:
    name, record = entry[:2]
    kind = kind or ("history" if isinstance(record, Model) else "choice" if isinstance(record, Subspaces) else "curves")
    if kind in _ONE_FILE:
        return _ONE_FILE[kind](_curves(entry, kind))
    if kind == "examples" and isinstance(record, AttackResult | Certificate):
        return examples_panel(attack_of(record), sample)
    if kind == "history" and isinstance(record, Model):
        return history_panel(record)
    if kind == "choice" and isinstance(record, Choice):
        return choice_panel(record)
    needed = {"history": "a model", "choice": "a file from find-subspaces"}.get(kind, "an attack with examples")
    raise InputError(f"{name} is of the kind {record.kind}, but `kind={kind}` needs {needed}")


def _curves(entry: Entry, kind: str) -> Curves:
    name, record = entry[:2]
    curves = entry.curves() if isinstance(record, Sweep) else record
    if not isinstance(curves, Curves):
        raise InputError(f"{name} is of the kind {record.kind}, but `kind={kind}` needs curves or an attack")
    if curves.method == NO_ATTACK and kind != "curves":
        raise InputError(f"{name} holds only a certificate, but `kind={kind}` needs an attack")
    return curves
