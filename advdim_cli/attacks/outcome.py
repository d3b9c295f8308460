"""What an attack is asked to do, and the tables that it fills in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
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


class Outcome:
    """Tables over a batch, named like the attack file's datasets."""

    def __init__(self, objective: Objective, region: Region, task: Task, saved: tuple[str, ...]) -> None:
        """`saved` names which of `examples` and `perturbations` to keep."""
        closed = ~objective.open
        self.grid = (len(closed), len(task.dims)) + (() if task.budgets is None else (len(task.budgets),))
        self.status = (closed[:, None] * int(Status.CLEAN_ERROR)).byte().repeat(1, len(task.dims))
        self.tables = {"status": self.status}
        start = closed.reshape(-1, *[1] * (len(self.grid) - 1)).expand(self.grid)
        if task.budgets is None:
            self.tables["distance"] = torch.where(start, 0.0, torch.inf).contiguous()
        else:
            self.tables["fooled"] = start.contiguous().byte()
        clean = region.clean.cpu().reshape(*start.shape[:1], *[1] * (start.ndim - 1), -1) if saved else None
        self.vectors: dict[str, Tensor] = {}
        for name in saved:
            assert clean is not None
            self.vectors[name] = (clean if name == "examples" else clean * 0).repeat(1, *self.grid[1:], 1)

    def keep(self, rows: Tensor, cell: Cell, region: Region, point: Tensor, inputs: Tensor) -> None:
        """Store examples, if they are wanted."""
        for name, table in self.vectors.items():
            table[:, *cell][rows.cpu()] = (inputs if name == "examples" else region.perturbation(point)).cpu()

    def inherit(self, rows: Tensor, cell: Cell, source: Cell) -> None:
        """Let an example from a smaller subspace or budget count for this cell too."""
        result = self.tables["distance" if "distance" in self.tables else "fooled"]
        for table in (result, *self.vectors.values()):
            chosen = rows.to(table.device)
            table[:, *cell][chosen] = table[:, *source][chosen]
