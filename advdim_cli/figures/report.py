"""One HTML page from any results."""

import base64
import io
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files as packaged
from pathlib import Path
from typing import Any, cast

import jinja2
import numpy as np

from advdim_cli import __version__
from advdim_cli.analysis.answers import answers, choice_answer
from advdim_cli.analysis.choices import choice_table, scored_text
from advdim_cli.analysis.comparison import compared, telling_budgets
from advdim_cli.analysis.markup import caption, wide_table
from advdim_cli.analysis.naming import Entry, entries
from advdim_cli.analysis.text import audit_text, cell_text
from advdim_cli.figures.choices import choice_panel
from advdim_cli.figures.comparisons import shared_panel
from advdim_cli.figures.curves import curves_panel
from advdim_cli.figures.examples import examples_panel
from advdim_cli.figures.history import history_panel
from advdim_cli.figures.style import Panel, draw, save
from advdim_cli.numerics.grids import WITHIN_ROUNDING, positions
from advdim_cli.reporting import printable
from advdim_cli.store.reading import attack_of
from advdim_cli.store.records import (
    AttackResult,
    Certificate,
    Choice,
    Curves,
    Distances,
    Model,
    Result,
    Sweep,
    needed_search,
)
from advdim_cli.store.schema import Record


@dataclass(frozen=True)
class _Part:
    note: str
    picture: str = ""
    lines: Sequence[Sequence[str]] = ()


def _pictured(panel: Panel) -> _Part:
    """The page lists the findings itself."""
    save(draw([replace(panel, findings=[])], None), picture := io.BytesIO(), "svg", 150, "")
    return _Part(panel.title, base64.b64encode(picture.getvalue()).decode())


def _tabled(columns: dict[str, np.ndarray], note: str) -> _Part:
    lines = [
        [f"{cell:.3g}" if isinstance(cell, float) else cell_text(cell) for cell in line]
        for line in zip(*columns.values(), strict=True)
    ]
    return _Part(note, lines=[[name.replace("_", " ") for name in columns], *lines])


def page(
    files: Sequence[tuple[str, Record]],
    names: Sequence[str],
    budgets: np.ndarray | None,
    title: str | None,
    fingerprint: str,
) -> str:
    found = entries(files, names)
    results = [entry for entry in found if isinstance(entry.record, Result)]
    if not names and len(results) < len(found):  # A choice or a model must not cost the results their models' names.
        results = entries([each for each in files if isinstance(each[1], Result)])
    choices = [entry for entry in found if isinstance(entry.record, Choice)]
    attacks = [
        (entry.name, attack) for entry in results if isinstance(entry.record, Sweep) and (attack := entry.sweeps()[0])
    ]
    sentences, figures, examples = [], [], []
    for norm in dict.fromkeys(cast(Result, entry.record).norm for entry in results):
        group = [entry for entry in results if cast(Result, entry.record).norm == norm]
        asked = telling_budgets([each for entry in group for each in entry[1:]]) if budgets is None else budgets
        sentences += [(entry.name, answers(_at(entry, asked), _is_table(entry.record))) for entry in group]
        stored = (attack_of(entry.record) for entry in group if getattr(entry.record, "examples", None) is not None)
        examples += [_pictured(examples_panel(each, _sample_within(each, asked[-1]))) for each in stored]
        whole = [(entry.name, _whole_curves(entry)) for entry in group]
        figures.append(_pictured(shared_panel(whole) if len(whole) > 1 else curves_panel(whole[0][1])))
        if comparable := [
            each
            for each in group
            if isinstance(each.record, Sweep)
            and getattr(each.record, "target", None) is None
            and not getattr(each.record, "smoothed", 0)
        ]:
            rows = compared(comparable, None, asked)
            figures.append(_Part(caption(rows, norm), lines=wide_table(rows)))
    sentences += [(entry.name, [choice_answer(cast(Choice, entry.record))]) for entry in choices if not results]

    dangerous = [
        part
        for choice in (cast(Choice, entry.record) for entry in choices)
        for part in (_pictured(choice_panel(choice)), _tabled(choice_table(choice), scored_text(choice)))
    ]
    sections = {
        "Success of the attack": figures,
        "An example": examples,
        "The dangerous dimensions": dangerous,
        "Training": [_pictured(history_panel(entry.record)) for entry in found if isinstance(entry.record, Model)],
    }
    models = dict.fromkeys(name for _, record in files if (name := getattr(record, "model_name", "")))
    subjects = [f"“{each}”" for each in ([entry.name for entry in results] if names else models)]
    subject = (
        f"are {', '.join(subjects[:-1])} and {subjects[-1]}" if subjects[1:] else " ".join(["is the model", *subjects])
    )
    template = jinja2.Environment(
        autoescape=True, trim_blocks=True, finalize=lambda value: printable(value) if type(value) is str else value
    )
    return template.from_string(packaged(__package__).joinpath("report.html").read_text(encoding="utf-8")).render(
        title=title or f"How vulnerable {subject}?", answers=sentences,
        unproved=any(entry.certificate is None and not isinstance(entry.record, Certificate) for entry in results),
        sections=[{"title": heading, "parts": parts} for heading, parts in sections.items()],
        doubts=[f"{entry.name}: {text}" for entry in (*results, *choices) for text in entry.findings()],
        audits=[f"{name}: {audit_text(attack)}" for name, attack in attacks if attack.audit is not None],
        commands=[_command(name, record) for name, record in files], version=__version__, fingerprint=fingerprint,
    )  # fmt: skip


def _sample_within(attack: AttackResult, budget: float) -> int | None:
    """One that the answer counts as fooled, if there is any."""
    sizes = attack.sizes[:, -1].min(axis=1)
    fooled = np.flatnonzero(needed_search(attack.status) & (sizes <= budget * WITHIN_ROUNDING))
    return int(attack.sample[fooled[sizes[fooled].argsort()[len(fooled) // 2]]]) if len(fooled) else None


def _is_table(record: Record) -> bool:
    return any(getattr(record, name, None) is not None for name in ("feature_name", "reachable"))


def _at(entry: Entry, budgets: np.ndarray) -> Curves:
    if not isinstance(curves := entry.record, Curves):
        return entry.curves(budgets)
    levels = positions(budgets, curves.eps, "budget", entry.name)
    tables: dict[str, Any] = {
        name: each[..., levels] for name, each in curves.arrays().items() if curves.axes(name)[-1] == "eps"
    }
    return replace(curves, **tables)


def _whole_curves(entry: Entry) -> Curves:
    """A certificate at a few budgets would cut an attack's curve down to those. The table has its figures."""
    limited = entry.certificate and entry.certificate.eps is not None and isinstance(entry.record, Distances)
    return (entry._replace(certificate=None) if limited else entry).curves()


def _command(name: str, record: Record) -> str:
    name = shlex.quote(Path(name).name)
    if record.command_line:
        return f"{record.command_line} -o {name}"
    options = cell_text(record.provenance.get("options", {}))
    return f"# {name}: {record.provenance.get('command', record.kind)} with {options}"
