"""Gradient ascent within a fixed radius, until each sample is fooled or plainly will not be."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.table import Table
from advdim_cli.geometry.norms import EUCLIDEAN, mix
from advdim_cli.geometry.regions import Region

_MOMENTUM = 0.25
_FIRST_LENGTH, _LAST_LENGTH = 1.0, 0.1
_NEAR_MISS = 0.02
"""A margin this close to 0 may be the stand-in model's rounding, so the plain model is asked."""
_LEAST_STEPS = 4
_PACE, _HOPE = 0.3, 0.07
"""An attempt is given up if it would miss by more than _HOPE even at this share of its recent pace."""
_DESCENT = 0.6
"""The share of the steps over which an attempt that starts outside its ball comes down to it."""
_LOST = 0.5
"""A descent ends early once its margin is this far below 0."""


@dataclass
class Climbers(Table):
    """One row an attempt. A sample may have several, and all of them end when one succeeds."""

    sample: Tensor
    rival: Tensor
    blend: Tensor
    radius: Tensor
    point: Tensor
    height: Tensor
    """The logarithm of how many radii away the attempt starts, or 0 if it starts within its ball."""
    momentum: Tensor
    memory: Tensor
    margin: Tensor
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
        zero = torch.zeros_like(radius)
        return cls(
            sample, rival, blend, radius, point, height=zero.clone(), momentum=region.origin(),
            memory=region.new_memory(), margin=zero.clone(), best_point=point.clone(), best_margin=zero - torch.inf,
            leader=rival.clone(), pace=zero.clone(), fooled=zero > 0,
        )  # fmt: skip

    def step(
        self, objective: Objective, region: Region, step: int, steps: int, stepsize: float | None, at_origin: bool
    ) -> None:
        """One pass at the current point, and the move to the next."""
        self.margin, leader, gradient = objective.evaluate(
            region, self.sample, self.point, self.rival, self.blend, at_origin
        )
        counted = torch.where(self._height_at(step / steps) > 0, -torch.inf, self.margin)
        better = counted > self.best_margin
        self.pace = mix(self.pace, (counted - self.best_margin).nan_to_num(0, 0, 0).clamp_min(0), 0.5)
        self.best_point = torch.where(better, self.point, self.best_point)
        self.leader = torch.where(better, leader, self.leader)
        self.best_margin = torch.maximum(counted, self.best_margin)
        radius, next_radius = (self.radius * self._height_at(each / steps).exp() for each in (step, step + 1))
        if stepsize is None:
            self.momentum = with_momentum(self.momentum, gradient)
            length = _LAST_LENGTH + (_FIRST_LENGTH - _LAST_LENGTH) * (1 + math.cos(math.pi * step / steps)) / 2
            direction = region.advance(self.point, radius, self.momentum, torch.full_like(radius, length), self.memory)
        else:
            direction = self.point + stepsize * region.norm.unit(gradient)
        self.point = region.project(direction, next_radius)

    def hopeless(self, step: int, steps: int) -> Tensor:
        """After the pass of the given step."""
        too_slow = self.best_margin + self.pace * (steps - step) * _PACE + _HOPE < 0
        descending = (self.height > 0) & (step < _DESCENT * steps + 2)
        return torch.where(descending, self.margin < -_LOST, too_slow) & (step + 1 >= _LEAST_STEPS) | (step >= steps)

    def _height_at(self, progress: float) -> Tensor:
        return self.height * max(0, 1 - progress / _DESCENT) ** 2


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
        for step in range(first, min(first + objective.stride, steps + 1)):
            part.step(objective, local, step, steps, stepsize, fresh and step == 0)
        leaving = part.hopeless(step, steps)
        ask = where((part.best_margin > before) & (part.best_margin > 0) | leaving & (part.best_margin > -_NEAR_MISS))
        if len(ask):
            asked = local.take(ask)
            part.best_point[ask] = asked.admissible(part.best_point[ask], part.radius[ask])
            part.fooled[ask] = objective.decide(asked.inputs(part.best_point[ask]), part.sample[ask]) > 0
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


def with_momentum(momentum: Tensor, gradient: Tensor) -> Tensor:
    return _MOMENTUM * momentum + EUCLIDEAN.unit(gradient)


def attempts(
    objective: Objective, region: Region, samples: Tensor, radius: Tensor, rivals: int, randoms: int, salt: int = 0
) -> Climbers:
    """For each sample, an attempt from the clean input at each likely rival, then some at any rival from random points.

    `radius` has one row for each sample of the batch. Another `salt` gives other random points.
    """
    rival = objective.rivals(samples, max(rivals, 1))
    aimed = min(rivals, rival.shape[1])
    rival = torch.cat([rival[:, :aimed], rival[:, :1].expand(-1, randoms)], dim=1)
    sample = samples.repeat_interleave(aimed + randoms)
    attempt = torch.arange(aimed + randoms, device=samples.device).repeat(len(samples))[:, None]
    local = region.take(sample)
    point, chosen = local.origin(), where(attempt >= aimed)
    if len(chosen):
        point[chosen] = objective.random_point(
            local.take(chosen), sample[chosen], radius[sample[chosen]], attempt[chosen] + salt
        )
    return Climbers.start(local, sample, radius[sample], point, rival.reshape(-1, 1), (attempt >= aimed).float())


def descents(objective: Objective, region: Region, samples: Tensor, radius: Tensor, count: int) -> Climbers:
    """Attempts that start at random points of the whole box, and come down to the radius as they climb."""
    box, box_radius = region.unlimited()
    climbers = attempts(objective, box, samples, box_radius, rivals=0, randoms=count)
    local = region.take(climbers.sample)
    climbers.radius, climbers.memory = radius[climbers.sample], local.new_memory()
    climbers.height = (local.size(climbers.point) / climbers.radius).log().clamp_min(0)
    return climbers
