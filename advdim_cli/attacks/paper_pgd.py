"""Appendix B.2 to the letter: cross-entropy, the paper's step sizes, and the last iterate, all in float32."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.geometry.norms import TINY
from advdim_cli.geometry.regions import Region

Normalise = Callable[[Region, Tensor], Tensor]


def paper_pgd(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    _sweep(objective, region, task, outcome, lambda local, gradient: local.norm.unit(gradient))


def paper_pgd_argmax(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """Eq. B.16, times the gradient's sign."""

    def steepest_coordinate(local: Region, gradient: Tensor) -> Tensor:
        steepest = gradient.abs().argmax(dim=1, keepdim=True)
        return torch.zeros_like(gradient).scatter(1, steepest, gradient.gather(1, steepest).sign())

    _sweep(objective, region, task, outcome, steepest_coordinate)


def _sweep(objective: Objective, region: Region, task: Task, outcome: Outcome, normalise: Normalise) -> None:
    assert task.budgets is not None and task.stepsizes is not None and task.steps
    fooled = outcome.tables["fooled"]
    reached = outcome.tables["reached_boundary"] = torch.zeros_like(fooled)
    outside = outcome.tables["outside_box"] = torch.zeros_like(fooled, dtype=torch.float32)
    rows = where(objective.open)
    if not len(rows):
        return
    for cell in np.ndindex(len(task.dims), len(task.budgets)):
        local = region.narrow(int(task.dims[cell[0]])).take(rows)
        budget, stepsize = float(task.budgets[cell[1]]), float(task.stepsizes[cell])
        point, touched = _iterate(objective, local, rows, budget, stepsize, task.steps, normalise)
        inputs = local.unclipped_inputs(point)
        reached[rows, *cell] = touched[:, 0].byte()
        outside[rows, *cell] = ((inputs < local.low) | (inputs > local.high)).float().mean(dim=1)
        won = where(objective.decide(inputs, rows) > 0)
        if len(won):
            fooled[rows[won], *cell] = 1
            outcome.keep(rows[won], cell, local.take(won), point[won], inputs[won])


def _iterate(
    objective: Objective, region: Region, rows: Tensor, budget: float, stepsize: float, steps: int, normalise: Normalise
) -> tuple[Tensor, Tensor]:
    label, sign = (objective.label[rows, 0], 1) if objective.target is None else (objective.target[rows, 0], -1)

    def loss(logits: Tensor, part: slice) -> Tensor:
        scale = objective.classifier.scale
        return sign * scale * ((logits * scale).softmax(dim=1) - one_hot(label[part], logits.shape[1]))

    point = region.origin()
    touched = torch.zeros_like(point[:, :1], dtype=torch.bool)
    for step in range(steps):
        _, gradient = objective.gradient(region.unclipped_inputs(point), rows, loss, at_origin=step == 0, exact=True)
        point = point + stepsize * normalise(region, region.restrict(gradient.nan_to_num(0, 0, 0) * region.scale))
        size = region.size(point)
        touched |= size >= budget * (1 - 1e-6)
        point = point * (budget / size.clamp_min(TINY)).clamp(max=1)  # Eqs. B.2 and B.3
        point = region.towards_box(point)
    return point, touched
