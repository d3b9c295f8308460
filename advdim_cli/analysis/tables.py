"""Each kind of file as columns: a tidy table of all that it holds, and a short one to read."""

from typing import Any

import numpy as np

from advdim_cli.analysis.choices import choice_rows, choice_table
from advdim_cli.analysis.curves import certified_max
from advdim_cli.store.records import (
    AttackResult,
    Certificate,
    Choice,
    Curves,
    Distances,
    FixedBudgets,
    Model,
    Status,
    Stepsizes,
    Subspaces,
    needed_search,
)
from advdim_cli.store.schema import Record

Columns = dict[str, np.ndarray]

_TIDY: dict[str, tuple[str, ...]] = {
    Model.kind: ("epoch", "training_loss", "validation_history", "learning_rate", "robust_history"),
    Subspaces.kind: ("dim",),
    AttackResult.kind: ("sample", "label", "target", "prediction", "dim", "eps", "distance", "fooled", "status",
             "reached_boundary", "outside_box", "file_name"),
    Certificate.kind: ("sample", "label", "prediction", "dim", "radius", "distance", "smoothed_prediction", "status"),
    Curves.kind: ("dim", "eps", "success", "low", "high", "certified_max"),
    Stepsizes.kind: ("dim", "eps", "stepsize"),
}  # fmt: skip
_SHORT_GRID = 8


def tidy(record: Record) -> Columns:
    """One row for each combination of the axes."""
    if isinstance(record, Choice):
        return choice_rows(record)
    arrays = record.arrays()
    names = [name for name in _TIDY[record.kind] if name in arrays]
    axes = max(map(record.axes, names), key=len)
    spread = [
        arrays[name][tuple(slice(None) if axis in record.axes(name) else None for axis in axes)] for name in names
    ]
    columns = {name: array.reshape(-1) for name, array in zip(names, np.broadcast_arrays(*spread), strict=True)}
    if "status" in columns:
        columns["status"] = np.array(AttackResult.slots()["status"].flags, dtype=object)[columns["status"]]
    return columns


def summary(record: Record) -> Columns:
    if isinstance(record, AttackResult):
        rated = record.rated()
        return _attack_summary(rated if len(rated.sample) else record)
    if isinstance(record, Choice):
        return choice_table(record)
    if isinstance(record, Certificate):
        return _certificate_summary(record)
    columns = tidy(record)
    if isinstance(record, Curves):
        columns["success_among_correct"] = _among_correct(columns["success"], record.clean_success)
    return columns


def readable(record: Record) -> Columns:
    """The summary under headings that say which budget each rate is about."""
    if isinstance(record, Distances):
        headings = {"success": "fooled_at_any_budget", "success_among_correct": "of_those_correct"}
    elif isinstance(record, Certificate) and record.eps is None:
        headings = {"certified": "radius_above_0"}
    else:
        headings = {"certified": "proved_safe", "certified_max": "not_proved_safe"}
    return {headings.get(name, name): column for name, column in summary(record).items()}


def shortened(record: Record) -> tuple[Columns, bool]:
    """The summary, thinned to a few budgets if it is a long grid of curves, and whether it was."""
    columns = readable(record)
    if not isinstance(record, Curves) or len(record.eps) <= 4 * _SHORT_GRID:
        return columns, False
    shown = record.eps[np.linspace(0, len(record.eps) - 1, _SHORT_GRID + 2).round().astype(int)[1:-1]]
    return {name: column[np.isin(columns["eps"], shown)] for name, column in columns.items()}, True


def _among_correct(success: np.ndarray, clean_success: float) -> np.ndarray:
    return (success - clean_success) / (1 - clean_success or np.nan)


def _quantiles(name: str, table: np.ndarray) -> Columns:
    ranked, levels = np.sort(table, axis=0), {f"{name}_10%": 0.1, f"median_{name}": 0.5, f"{name}_90%": 0.9}
    if not len(ranked):
        return {title: np.full(table.shape[1], np.nan) for title in levels}
    return {title: ranked[int(np.ceil(level * len(ranked))) - 1] for title, level in levels.items()}


def _grid(dims: np.ndarray, budgets: np.ndarray) -> Columns:
    return {"dim": np.repeat(dims, len(budgets)), "eps": np.tile(budgets, len(dims))}


def _certificate_summary(certificate: Certificate) -> Columns:
    if certificate.eps is not None:
        most = certified_max(certificate, certificate.eps).reshape(-1)
        columns = _grid(certificate.dim, certificate.eps) | {"certified": 1 - most, "certified_max": most}
        if found := certificate.found():
            fooled = found.fooled_at(certificate.eps).mean(axis=0).reshape(-1)
            columns |= {"success": fooled, "open": (most - fooled).round(12)}
        return columns
    columns = {"dim": certificate.dim, "certified": (certificate.radius > 0).mean(axis=0)}
    if certificate.distance is not None:
        columns["open"] = (certificate.status == Status.UNSETTLED).mean(axis=0)
    if certificate.smoothed_prediction is not None:
        columns["abstained"] = (certificate.smoothed_prediction < 0).mean(axis=0)
    return columns | _quantiles("radius", certificate.radius[needed_search(certificate.status)])


def _attack_summary(attack: AttackResult) -> Columns:
    correct = needed_search(attack.status)
    if isinstance(attack, Distances):
        columns = {"dim": attack.dim, "success": np.isfinite(attack.distance).mean(axis=0)}
        columns["success_among_correct"] = _among_correct(columns["success"], attack.clean_success)
        return columns | _quantiles("distance", attack.distance[correct])
    assert isinstance(attack, FixedBudgets)
    columns = _grid(attack.dim, attack.eps) | {"success": attack.successes.mean(axis=0, dtype=float).reshape(-1)}
    columns["success_among_correct"] = _among_correct(columns["success"], attack.clean_success)
    for name in ("reached_boundary", "outside_box"):
        if (table := getattr(attack, name)) is not None and correct.any():
            columns[name] = table[correct].mean(axis=0).reshape(-1)
    return columns


def attributes(record: Record) -> dict[str, Any]:
    return {key: getattr(record, key) for key, slot in record.slots().items() if slot.place in ("attribute", "json")}
