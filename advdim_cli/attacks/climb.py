"""Gradient ascent within a fixed radius, until each sample is fooled or plainly will not be."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.table import Table
from advdim_cli.geometry.norms import EUCLIDEAN, mix
from advdim_cli.geometry.regions import Region

MOMENTUM = 0.25
_FIRST_LENGTH, _LAST_LENGTH = 1.0, 0.1
_NEAR_MISS = 0.02
"""A margin this close to 0 may be the stand-in model's rounding, so the plain model is asked."""
_LEAST_STEPS = 4
_PACE, _HOPE = 0.4, 0.1
"""An attempt is given up if it would miss by more than _HOPE even at this share of its recent pace."""


@dataclass
class Climbers(Table):
    """One row an attempt. A sample may have several, and all of them end when one succeeds."""

    sample: Tensor
    rival: Tensor
    blend: Tensor
    radius: Tensor
    point: Tensor
    momentum: Tensor
    memory: Tensor
    best_point: Tensor
    best_margin: Tensor
    leader: Tensor
    pace: Tensor
    fooled: Tensor

    @classmethod
    def start(
        cls, region: Region, sample: Tensor, radius: Tensor, point: Tensor, rival: Tensor, blend: Tensor
    ) -> "Climbers":
        """`region` has one row for each attempt."""
        return cls(
            sample, rival, blend, radius, point, region.origin(), region.new_memory(), best_point=point.clone(),
            best_margin=torch.full_like(radius, -torch.inf), leader=rival.clone(), pace=torch.zeros_like(radius),
            fooled=torch.zeros_like(radius, dtype=torch.bool),
        )  # fmt: skip


def climb(
    objective: Objective,
    region: Region,
    climbers: Climbers,
    steps: int,
    stepsize: float | None = None,
    fresh: bool = False,
) -> Climbers:
    """Climb in the batch's region. Afterwards at most one row of a sample is `fooled`, at its `best_point`.

    Steps shrink along a cosine unless `stepsize` fixes them. `fresh` says that every row starts at its clean input.
    """
    active = torch.arange(len(climbers), device=climbers.sample.device)
    # The last pass only looks at the last step's result.
    for first in range(0, steps + 1, objective.stride):
        part = climbers.take(active)
        local, before = region.take(part.sample), part.best_margin
        last = min(first + objective.stride, steps + 1)
        for step in range(first, last):
            take_step(objective, local, part, step / steps, stepsize, fresh and step == 0)
        hope = part.best_margin + part.pace * (steps + 1 - last) * _PACE + _HOPE
        leaving = (hope < 0) & (last >= _LEAST_STEPS) | (last > steps)
        ask = where((part.best_margin > before) & (part.best_margin > 0) | leaving & (part.best_margin > -_NEAR_MISS))
        if len(ask):
            part.fooled[ask] = objective.decide(local.take(ask).inputs(part.best_point[ask]), part.sample[ask]) > 0
        climbers.put(active, part)
        done = torch.zeros_like(objective.open).index_fill(0, part.sample[where(part.fooled)], True)
        active = active[where(~leaving[:, 0] & ~done[part.sample])]
        if not len(active):
            break
    winners = where(climbers.fooled)
    first_winner = torch.full_like(objective.label[:, 0], len(climbers))
    first_winner.scatter_reduce_(0, climbers.sample[winners], winners, "amin")
    climbers.fooled[winners[first_winner[climbers.sample[winners]] != winners]] = False
    return climbers


def take_step(
    objective: Objective, region: Region, rows: Climbers, progress: float, stepsize: float | None, at_origin: bool
) -> None:
    margin, leader, gradient = objective.evaluate(region, rows.sample, rows.point, rows.rival, rows.blend, at_origin)
    better = margin > rows.best_margin
    if progress:
        rows.pace = mix(rows.pace, (margin - rows.best_margin).clamp_min(0), 0.5)
    rows.best_point = torch.where(better, rows.point, rows.best_point)
    rows.leader = torch.where(better, leader, rows.leader)
    rows.best_margin = torch.maximum(margin, rows.best_margin)
    if stepsize is None:
        rows.momentum = with_momentum(rows.momentum, gradient)
        length = _LAST_LENGTH + (_FIRST_LENGTH - _LAST_LENGTH) * (1 + math.cos(math.pi * progress)) / 2
        lengths = torch.full_like(rows.radius, length)
        direction = region.advance(rows.point, rows.radius, rows.momentum, lengths, rows.memory)
    else:
        direction = rows.point + stepsize * region.norm.unit(gradient)
    rows.point = region.project(direction, rows.radius)


def with_momentum(momentum: Tensor, gradient: Tensor) -> Tensor:
    return MOMENTUM * momentum + EUCLIDEAN.unit(gradient)


def attempts(
    objective: Objective, region: Region, samples: Tensor, radius: Tensor, rivals: int, randoms: int
) -> Climbers:
    """For each sample, an attempt from the clean input at each likely rival, then some at any rival from random points.

    `radius` has one row for each sample of the batch.
    """
    rival = objective.rivals(samples, rivals)
    aimed = rival.shape[1]
    rival = torch.cat([rival, rival[:, :1].expand(-1, randoms)], dim=1)
    sample = samples.repeat_interleave(aimed + randoms)
    attempt = torch.arange(aimed + randoms, device=samples.device).repeat(len(samples))[:, None]
    local = region.take(sample)
    point, chosen = local.origin(), where(attempt >= aimed)
    if len(chosen):
        point[chosen] = objective.random_point(
            local.take(chosen), sample[chosen], radius[sample[chosen]], attempt[chosen]
        )
    return Climbers.start(local, sample, radius[sample], point, rival.reshape(-1, 1), (attempt >= aimed).float())
