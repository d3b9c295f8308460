"""Fixed budgets: projected gradient ascent on the margin, with further attempts where it nearly succeeds."""

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.climb import Climbers, attempts, climb, descents
from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.geometry.regions import Region

_STEPS, _THOROUGH_STEPS = 16, 100
_WORTH_RETRYING = -0.15
_RIVALS = 3


def pgd(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    assert task.budgets is not None
    fooled = outcome.tables["fooled"]
    for column, level in np.ndindex(len(task.dims), len(task.budgets)):
        for source in ((column, level - 1), (column - 1, level)):
            if min(source) >= 0:
                outcome.inherit(where(fooled[:, *source] > fooled[:, column, level]), (column, level), source)
        if task.budgets[level] > 0:
            _attack_cell(objective, region.narrow(int(task.dims[column])), task, outcome, (column, level))


def _attack_cell(objective: Objective, region: Region, task: Task, outcome: Outcome, cell: tuple[int, int]) -> None:
    assert task.budgets is not None
    fooled = outcome.tables["fooled"][:, *cell]
    radius = torch.full_like(objective.deficit, float(task.budgets[cell[1]]))
    steps = task.steps or (_THOROUGH_STEPS if task.thorough else _STEPS)
    stepsize = None if task.stepsizes is None else float(task.stepsizes[cell])

    def run(climbers: Climbers, fresh: bool) -> Tensor:
        climb(objective, region, climbers, steps, stepsize, fresh)
        won = climbers.take(where(climbers.fooled))
        if len(won):
            fooled[won.sample] = 1
            local = region.take(won.sample)
            outcome.keep(won.sample, cell, local, won.best_point, local.inputs(won.best_point))
        return climbers.best_margin[:, 0]

    if not len(samples := where(fooled == 0)):
        return
    first = attempts(objective, region, samples, radius, rivals=1, randoms=0)
    first.blend += 1
    margin = run(first, fresh=True)
    # A robust network ignores a small move of most inputs, so from the inside its gradient never points at them.
    blind = objective.blind[samples]
    near = margin > _WORTH_RETRYING * (1 + blind)
    descend = blind & region.norm.favours_steep_coordinates | task.thorough
    if len(chosen := samples[where((fooled[samples] == 0) & descend)]):
        run(descents(objective, region, chosen, radius, 3 if task.thorough else 1), fresh=False)
    if len(chosen := samples[where((fooled[samples] == 0) & (near | objective.flat[samples] | task.thorough))]):
        rivals, randoms = (9, 3) if task.thorough else (_RIVALS, 1)
        run(attempts(objective, region, chosen, radius, rivals, randoms), fresh=False)
