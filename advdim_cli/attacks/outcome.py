"""What an attack is asked to do, and the tables that it fills in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.geometry.regions import Region
from advdim_cli.store.records import Status

Cell = tuple[Any, ...]
"""The positions of a dimension and, at fixed budgets, of a budget."""


@dataclass(frozen=True)
class Task:
    """One run of nested dimensions, ascending. `stepsizes` is [D, E]."""

    dims: np.ndarray
    budgets: np.ndarray | None = None
    steps: int | None = None
    stepsizes: np.ndarray | None = None
    thorough: bool = False
    queries: int = 0
    """The black-box search's budget for each sample and cell."""


class Outcome:
    """Tables over a batch, named like the attack file's datasets."""

    def __init__(self, objective: Objective, region: Region, task: Task, saved: tuple[str, ...]) -> None:
        """`saved` names which of `examples` and `perturbations` to keep."""
        closed = ~objective.open
        self._budgets = None if task.budgets is None else region.clean.new_tensor(task.budgets)
        self.grid = (len(closed), len(task.dims)) + (() if task.budgets is None else (len(task.budgets),))
        already = Status.CLEAN_ERROR if objective.target is None else Status.AT_TARGET
        self.status = (closed[:, None] * int(already)).byte().repeat(1, len(task.dims))
        self.tables = {"status": self.status}
        start = closed.reshape(-1, *[1] * (len(self.grid) - 1)).expand(self.grid)
        if task.budgets is None:
            self.tables["distance"] = torch.where(start, 0.0, torch.inf).contiguous()
        else:
            self.tables["fooled"] = start.contiguous().byte()
        clean = region.clean.cpu().reshape(*start.shape[:1], *[1] * (start.ndim - 1), -1) if saved else None
        self.nearest = region.origin()
        """The smallest example found in the largest subspace, or 0."""
        self.vectors: dict[str, Tensor] = {}
        for name in saved:
            assert clean is not None
            self.vectors[name] = (clean if name == "examples" else clean * 0).repeat(1, *self.grid[1:], 1)

    def keep(self, rows: Tensor, cell: Cell, region: Region, point: Tensor, inputs: Tensor | None = None) -> None:
        """Store examples, if they are wanted. `inputs` is what the model saw, if that is not `region.inputs`."""
        if cell[0] == self.grid[1] - 1:
            self.nearest[rows] = point
        if self.vectors and len(rows):
            seen = region.inputs(point) if inputs is None else inputs
            for name, table in self.vectors.items():
                table[rows.cpu(), *(torch.as_tensor(each).cpu() for each in cell)] = (
                    seen if name == "examples" else region.perturbation(point)
                ).cpu()

    def record(self, rows: Tensor, column: int, region: Region, distance: Tensor, point: Tensor) -> Tensor:
        """Enter each row's smallest example in one subspace. Returns the positions of the rows that count as fooled."""
        if self._budgets is None:
            found = where(distance.isfinite())
            self.tables["distance"][rows, column] = distance
            self.keep(rows[found], (column,), region.take(rows[found]), point[found])
            return found
        # Each example goes to the first budget that covers it, and `pass_upwards` does the rest.
        level = torch.searchsorted(self._budgets, distance.contiguous())
        found = where((level < len(self._budgets)) & distance.isfinite())
        self.tables["fooled"][rows[found], column, level[found]] = 1
        self.keep(rows[found], (column, level[found]), region.take(rows[found]), point[found])
        return found

    def inherit(self, cell: Cell) -> None:
        """Let a better example from the next smaller budget or subspace count for this cell too."""
        result, sign = (self.tables["distance"], -1) if "distance" in self.tables else (self.tables["fooled"], 1)
        for axis in (axis for axis in reversed(range(len(cell))) if cell[axis]):
            source = (*cell[:axis], cell[axis] - 1, *cell[axis + 1 :])
            rows = where(sign * result[:, *source] > sign * result[:, *cell])
            for table in (result, *self.vectors.values()):
                chosen = rows.to(table.device)
                table[:, *cell][chosen] = table[:, *source][chosen]

    def pass_upwards(self) -> None:
        if "fooled" in self.tables and not self.vectors:
            fooled = self.tables["fooled"]
            fooled.copy_(fooled.cummax(dim=1).values.cummax(dim=2).values)
            return
        for cell in np.ndindex(self.grid[1:]):
            self.inherit(cell)
