"""Each kind of file as columns: a tidy table of all that it holds, and a short one to read."""

from typing import Any

import numpy as np

from advdim_cli.store.records import Attack, Curves, Model, Status, Stepsizes, Subspaces
from advdim_cli.store.schema import Record

Columns = dict[str, np.ndarray]

_TIDY: dict[type[Record], tuple[str, ...]] = {
    Model: ("epoch", "training_loss", "validation_history", "learning_rate"),
    Subspaces: ("dim",),
    Attack: ("sample", "label", "prediction", "dim", "eps", "distance", "fooled", "status",
             "reached_boundary", "outside_box"),
    Curves: ("dim", "eps", "success", "low", "high"),
    Stepsizes: ("dim", "eps", "stepsize"),
}  # fmt: skip
_SHORT_GRID = 8


def tidy(record: Record) -> Columns:
    """One row for each combination of the axes."""
    arrays = record.arrays()
    names = [name for name in _TIDY[type(record)] if name in arrays]
    axes = max(map(record.axes, names), key=len)
    spread = [
        arrays[name][tuple(slice(None) if axis in record.axes(name) else None for axis in axes)] for name in names
    ]
    columns = {name: array.reshape(-1) for name, array in zip(names, np.broadcast_arrays(*spread), strict=True)}
    if "status" in columns:
        columns["status"] = np.array(Attack.slots()["status"].flags, dtype=object)[columns["status"]]
    return columns


def summary(record: Record) -> Columns:
    if isinstance(record, Attack):
        return _attack_summary(record)
    columns = tidy(record)
    if isinstance(record, Curves):
        columns["success_among_correct"] = _among_correct(columns["success"], record.clean_error)
    return columns


def shortened(record: Record) -> tuple[Columns, bool]:
    """The summary, thinned to a few budgets if it is a long grid of curves, and whether it was."""
    columns = summary(record)
    if not isinstance(record, Curves) or len(record.eps) <= 4 * _SHORT_GRID:
        return columns, False
    shown = record.eps[np.linspace(0, len(record.eps) - 1, _SHORT_GRID + 2).round().astype(int)[1:-1]]
    return {name: column[np.isin(columns["eps"], shown)] for name, column in columns.items()}, True


def _among_correct(success: np.ndarray, clean_error: float) -> np.ndarray:
    return (success - clean_error) / (1 - clean_error or np.nan)


def _attack_summary(attack: Attack) -> Columns:
    correct = attack.status[:, 0] != Status.CLEAN_ERROR
    if attack.distance is not None:
        columns = {"dim": attack.dim, "success": np.isfinite(attack.distance).mean(axis=0)}
        columns["success_among_correct"] = _among_correct(columns["success"], attack.clean_error)
        ranked = np.sort(attack.distance[correct], axis=0)
        for name, level in (("distance_10%", 0.1), ("median_distance", 0.5), ("distance_90%", 0.9)):
            columns[name] = ranked[int(np.ceil(level * len(ranked))) - 1] if len(ranked) else attack.dim * np.nan
        return columns
    assert attack.fooled is not None and attack.eps is not None
    dim, eps = (grid.reshape(-1) for grid in np.meshgrid(attack.dim, attack.eps, indexing="ij"))
    columns = {"dim": dim, "eps": eps, "success": attack.fooled.mean(axis=0).reshape(-1)}
    columns["success_among_correct"] = _among_correct(columns["success"], attack.clean_error)
    for name in ("reached_boundary", "outside_box"):
        if (table := getattr(attack, name)) is not None and correct.any():
            columns[name] = table[correct].mean(axis=0).reshape(-1)
    return columns


def attributes(record: Record) -> dict[str, Any]:
    return {key: getattr(record, key) for key, slot in record.slots().items() if slot.place in ("attribute", "json")}
