"""Plain projected gradient ascent within a fixed radius, for --stepsizes and for adversarial training."""

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.geometry.norms import mix
from advdim_cli.geometry.regions import Region


def ascend(objective: Objective, region: Region, radius: Tensor, steps: int) -> Tensor:
    """The last of some ever shorter steps from a random start, for every sample of the batch."""
    rows = torch.arange(len(radius), device=radius.device)
    point = region.fit(objective.noise(rows, rows * 0, region.dim).mul(0.5**0.5).erf(), radius)
    momentum, dual = region.origin(), region.new_dual()
    for step in range(steps):
        _, _, gradient = objective.evaluate(region, rows, point, None)
        momentum = mix(gradient / region.steepness(point, gradient), momentum, STANDARD.momentum)
        length = torch.full_like(radius, 1 - step / steps)
        point = region.project(region.advance(point, radius, momentum, length, dual), radius)
    return region.admissible(point, radius)


def fixed_steps(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """With --stepsizes, also try the steps that the user chose, from the clean input, in each cell that is left."""
    if task.stepsizes is None:
        return
    assert task.budgets is not None and task.steps
    fooled = outcome.tables["fooled"]
    for cell in np.ndindex(len(task.dims), len(task.budgets)):
        outcome.inherit(cell)
        rows = where(fooled[:, *cell] == 0)
        local = region.narrow(int(task.dims[cell[0]])).take(rows)
        point, radius = local.origin(), torch.full_like(objective.clean_gap[rows], float(task.budgets[cell[1]]))
        for _ in range(task.steps if len(rows) and task.budgets[cell[1]] else 0):
            _, _, gradient = objective.evaluate(local, rows, point, None)
            point = local.project(point + float(task.stepsizes[cell]) * local.norm.unit(gradient), radius)
            example = local.admissible(point, radius)
            won = where((objective.decide(local.inputs(example), rows)[:, 0] > 0) & (fooled[rows, *cell] == 0))
            fooled[rows[won], *cell] = 1
            outcome.keep(rows[won], cell, local.take(won), example[won])
