"""What an attack returns for one batch: distances, or success at fixed budgets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.numerics.grids import WITHIN_ROUNDING
from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import Status

Cell = tuple[Any, ...]
"""The positions of a dimension and, at fixed budgets, of a budget."""


class Outcome(ABC):
    """Tables over a batch and one run of nested `dims`, named like the attack file's datasets."""

    def __init__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...], result: Tensor
    ) -> None:
        """`saved` names which of `examples` and `perturbations` to keep. `result` has a value for each cell."""
        self.dims, self.grid, self._result = dims, tuple(result.shape), result
        already = Status.CLEAN_ERROR if objective.target is None else Status.AT_TARGET
        self.status = (~objective.open[:, None] * int(already)).byte().repeat(1, len(dims))
        self.tables = {"status": self.status}
        self.nearest = threat.origin()
        """The smallest example found in the largest subspace, or 0."""
        self.vectors: dict[str, Tensor] = {}
        for name in saved:
            clean = threat.clean.cpu().reshape(len(result), *[1] * (result.ndim - 1), -1)
            self.vectors[name] = (clean if name == "examples" else clean * 0).repeat(1, *self.grid[1:], 1)

    @abstractmethod
    def record(self, rows: Tensor, column: int, threat: ThreatModel, distance: Tensor, point: Tensor) -> Tensor:
        """Enter each row's smallest example in one subspace. Returns the positions of the rows that count as fooled."""

    @abstractmethod
    def _is_better(self, source: Cell, cell: Cell) -> Tensor: ...

    def keep(self, rows: Tensor, cell: Cell, threat: ThreatModel, point: Tensor, inputs: Tensor | None = None) -> None:
        """Store examples, if they are wanted. `inputs` is what the model saw, if that is not `threat.inputs`."""
        if cell[0] == len(self.dims) - 1:
            self.nearest[rows] = point
        if self.vectors and len(rows):
            seen = threat.inputs(point) if inputs is None else inputs
            for name, table in self.vectors.items():
                table[rows.cpu(), *(torch.as_tensor(each).cpu() for each in cell)] = (
                    seen if name == "examples" else threat.perturbation(point)
                ).cpu()

    def inherit(self, cell: Cell) -> None:
        """Let a better example from the next smaller budget or subspace count for this cell too."""
        for axis in (axis for axis in reversed(range(len(cell))) if cell[axis]):
            source = (*cell[:axis], cell[axis] - 1, *cell[axis + 1 :])
            better = self._is_better(source, cell)
            self._result[:, *cell] = self._result[:, *source].where(better, self._result[:, *cell])
            for table in self.vectors.values():
                rows = where(better.cpu())
                table[:, *cell][rows] = table[:, *source][rows]

    def pass_upwards(self) -> None:
        for cell in np.ndindex(self.grid[1:]):
            self.inherit(cell)


class DistanceOutcome(Outcome):
    def __init__(self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...]) -> None:
        self.distance = torch.where(objective.open, torch.inf, 0.0)[:, None].repeat(1, len(dims))
        super().__init__(objective, threat, dims, saved, self.distance)
        self.tables["distance"] = self.distance

    def record(self, rows: Tensor, column: int, threat: ThreatModel, distance: Tensor, point: Tensor) -> Tensor:
        found = where(distance.isfinite())
        self.distance[rows, column] = distance
        self.keep(rows[found], (column,), threat.take(rows[found]), point[found])
        return found

    def _is_better(self, source: Cell, cell: Cell) -> Tensor:
        return self.distance[:, *source] < self.distance[:, *cell]


class BudgetOutcome(Outcome):
    def __init__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...], eps: np.ndarray
    ) -> None:
        self.budgets = measure(threat.norm.p).usable(eps * WITHIN_ROUNDING if threat.discrete else eps)
        self.fooled = (~objective.open).byte()[:, None, None].repeat(1, len(dims), len(eps))
        super().__init__(objective, threat, dims, saved, self.fooled)
        self.tables["fooled"] = self.fooled

    def cells(self) -> Iterator[tuple[Cell, int, float]]:
        """Each with its dimension and its budget, the hardest first."""
        for cell in np.ndindex(self.grid[1:]):
            yield cell, int(self.dims[cell[0]]), float(self.budgets[cell[1]])

    def record(self, rows: Tensor, column: int, threat: ThreatModel, distance: Tensor, point: Tensor) -> Tensor:
        """Each example goes to the first budget that covers it, and `pass_upwards` does the rest."""
        level = torch.searchsorted(distance.new_tensor(self.budgets), distance.contiguous())
        found = where((level < len(self.budgets)) & distance.isfinite())
        self.enter(rows[found], (column, level[found]), threat.take(rows[found]), point[found])
        return found

    def enter(self, rows: Tensor, cell: Cell, threat: ThreatModel, point: Tensor, inputs: Tensor | None = None) -> None:
        """Count these rows as fooled, and `keep` their examples."""
        self.fooled[rows, *cell] = 1
        self.keep(rows, cell, threat, point, inputs)

    def _is_better(self, source: Cell, cell: Cell) -> Tensor:
        return self.fooled[:, *source] > self.fooled[:, *cell]

    def pass_upwards(self) -> None:
        if self.vectors:
            super().pass_upwards()
        else:
            self.fooled.copy_(self.fooled.cummax(dim=1).values.cummax(dim=2).values)
