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
_RIVALS, _THOROUGH_RIVALS = 3, 9
_LAST_ROUNDS = (-0.7, -0.5, -0.4, -0.3, -0.3, -0.2, -0.2, -0.2)
"""Thorough effort's further rounds of random starts, each for the samples whose margin has come at least this near."""


def pgd(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    assert task.budgets is not None
    for column, level in np.ndindex(len(task.dims), len(task.budgets)):
        outcome.inherit((column, level))
        if task.budgets[level] > 0:
            _attack_cell(objective, region.narrow(int(task.dims[column])), task, outcome, (column, level))


def _attack_cell(objective: Objective, region: Region, task: Task, outcome: Outcome, cell: tuple[int, int]) -> None:
    assert task.budgets is not None
    fooled = outcome.tables["fooled"][:, *cell]
    radius = torch.full_like(objective.deficit, float(task.budgets[cell[1]]))
    steps = task.steps or (_THOROUGH_STEPS if task.thorough else _STEPS)
    stepsize = None if task.stepsizes is None else float(task.stepsizes[cell])

    closest = torch.full_like(radius[:, 0], -torch.inf)

    def run(climbers: Climbers, fresh: bool) -> Tensor:
        climb(objective, region, climbers, steps, stepsize, fresh)
        closest.scatter_reduce_(0, climbers.sample, climbers.best_margin[:, 0], "amax")
        won = climbers.take(where(climbers.fooled))
        if len(won):
            fooled[won.sample] = 1
            outcome.keep(won.sample, cell, region.take(won.sample), won.best_point)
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
        rivals, randoms = (_THOROUGH_RIVALS, 3) if task.thorough else (_RIVALS, 1)
        run(attempts(objective, region, chosen, radius, rivals, randoms), fresh=False)
    # On a robust network the last examples lie in narrow basins, which only many starts find.
    for salt, least in enumerate(_LAST_ROUNDS if task.thorough else (), 1):
        if len(chosen := samples[where((fooled[samples] == 0) & (closest[samples] > least))]):
            rival = objective.rivals(chosen, _THOROUGH_RIVALS)
            climbers = attempts(objective, region, chosen, radius, rivals=0, randoms=rival.shape[1], salt=1000 * salt)
            climbers.rival, climbers.blend = rival.reshape(-1, 1), torch.zeros_like(climbers.blend)
            run(climbers, fresh=False)
