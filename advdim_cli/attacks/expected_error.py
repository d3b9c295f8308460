"""Fixed budgets on a random model, whose success is a chance and not a yes or no."""

import numpy as np
import torch

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.pgd import ascend
from advdim_cli.geometry.regions import Region
from advdim_cli.models.scores import MeanLogits

_STEPS, _DRAWS = 20, 200


def expected_error(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """Spend each whole budget on the mean margin (Athalye et al.'s EOT), and count the errors of fresh draws there."""
    model = objective.classifier.plain
    if task.budgets is None or not isinstance(model, MeanLogits):
        return
    fooled = outcome.tables["fooled"]
    error = torch.zeros_like(fooled, dtype=torch.float32)
    for cell in np.ndindex(len(task.dims), len(task.budgets)):
        local, budget = region.narrow(int(task.dims[cell[0]])), float(task.budgets[cell[1]])
        radius = torch.full_like(objective.clean_gap, budget)
        point = ascend(objective, local, radius, _STEPS) if budget else local.origin()
        batches = local.inputs(point).view(-1, *objective.classifier.shape).split(objective.classifier.batch_size)
        error[:, *cell] = (
            objective.wins(torch.cat([model.draw(batch, _DRAWS) for batch in batches])).float().mean(dim=1)
        )
        objective.classifier.queries += len(point) * _DRAWS // model.draws
        rows = where((error[:, *cell] > 0.5) & objective.open)
        fooled[rows, *cell] = 1
        outcome.keep(rows, cell, local.take(rows), point[rows])
    outcome.pass_upwards()
    # An example of the search lies where the mean scores flip, so it fools about half of the draws.
    outcome.tables["expected_error"] = torch.maximum(error, fooled / 2).cummax(dim=1).values.cummax(dim=2).values
