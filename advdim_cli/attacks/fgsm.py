"""The fast gradient method: the one best step for the linearised cross-entropy, in any norm."""

import torch

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.geometry.regions import Region


def fgsm(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """One pass serves every nested subspace and budget; each cell then costs a query."""
    assert task.budgets is not None
    if not len(rows := where(objective.open)):
        return
    objective.follow_cross_entropy()
    region, one = region.take(rows), torch.ones_like(objective.clean_gap[rows])
    _, _, gradient = objective.evaluate(region, rows, region.origin(), None, at_origin=True)
    for column, dim in enumerate(task.dims.tolist()):
        local = region.narrow(dim)
        for level in task.budgets.nonzero()[0]:
            point = local.steepest(gradient[:, :dim], one * float(task.budgets[level]))
            if len(won := where(objective.decide(local.inputs(point), rows) > 0)):
                outcome.tables["fooled"][rows[won], column, level] = 1
                outcome.keep(rows[won], (column, level), local.take(won), point[won])
