"""Candidates: points that ascend a class's margin while their radius moves towards the decision boundary.

Margins are in units of the clean one, so no constant depends on the model's scale. One temperature, which falls from
at most 1 towards 0 during a run, sets the step's length and the smoothing of the gradient.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import Settings
from advdim_cli.attacks.table import Table
from advdim_cli.geometry.norms import EUCLIDEAN, TINY, largest, mix, power, total
from advdim_cli.geometry.regions import Region

HUGE = 1e18
"""Stands for an infinite radius where that would turn into NaN."""
_PACES = (0.25, 1.5)
_STRAIGHT, _LONGEST = 2e-3, 30
_COOL = 0.5
"""Below this temperature a candidate may change its class, and at ℓ0 is evaluated on whole coordinates."""


@dataclass
class Candidates(Table):
    """Points are [R, d] and everything else [R, 1]. Each method takes the region that has a row for each candidate."""

    sample: Tensor
    target: Tensor
    point: Tensor
    momentum: Tensor
    dual: Tensor
    """The region's state between projections."""
    size: Tensor
    radius: Tensor
    """Of the next step."""
    smoothing: Tensor
    pace: Tensor
    """With `smoothing`, this candidate's own factors on the step's length and the smoothing's width."""
    turning: Tensor
    """The running mean of 1 minus the cosine between the gradient and the momentum."""
    margin: Tensor
    """The highest in this subspace."""
    estimate: Tensor
    """The distance to the boundary: the lowest that a step has indicated in this subspace, or else a prediction."""
    slack: Tensor
    """How much lower the estimate might yet fall, as a logarithm."""
    lowest: Tensor
    """As `estimate`, but infinite before the first step."""
    ray: Tensor
    crossing: Tensor
    slope: Tensor
    """For the line search: the direction behind `lowest`, its expected radius, and the margin's slope in log radius."""
    example: Tensor
    example_size: Tensor
    """The smallest point that the fast copy misclassified, in case an estimate proves false."""

    @classmethod
    def at(cls, region: Region, sample: Tensor, target: Tensor, point: Tensor, radius: Tensor) -> Self:
        def full(value: float) -> Tensor:
            return torch.full_like(radius, value)

        return cls(
            sample, target, point, momentum=region.origin(), dual=region.new_dual(), size=radius.clone(),
            radius=radius.clone(), smoothing=full(1), pace=full(1), turning=full(_STRAIGHT), margin=full(-torch.inf),
            estimate=radius.clone(), slack=full(0),
            lowest=full(torch.inf), ray=point.clone(), crossing=radius.clone(), slope=full(1), example=point.clone(),
            example_size=full(torch.inf),
        )  # fmt: skip

    @classmethod
    def from_clean(
        cls, objective: Objective, region: Region, sample: Tensor, target: Tensor, settings: Settings
    ) -> Self:
        """One pass at the clean input. The estimate is the linear model's distance, as in DeepFool."""
        origin = region.origin()
        _, _, gradient = objective.evaluate(region, sample, origin, target, at_origin=True)
        steepness = region.steepness(origin, gradient)
        linear = (-objective.clean_margin(sample, target).clamp(max=-0.1) / steepness).clamp(TINY, HUGE)
        radius = region.usable(torch.minimum(linear, settings.first_radius * region.diameter()))
        new = cls.at(region, sample, target, region.steepest(gradient, radius, roughly=True), radius)
        new.momentum, new.estimate, new.turning = gradient / steepness, linear, torch.full_like(linear, TINY)
        return new

    def enter(self, region: Region, shrinkage: float) -> None:
        """Without a pass, move to a nested subspace with 1/`shrinkage` of the dimensions.

        The radius grows by what the linear model loses with the coordinates that are dropped.
        """
        gain = total(self.momentum * self.point)
        for name in ("point", "momentum", "ray", "example"):
            setattr(self, name, getattr(self, name)[:, : region.dim])
        kept = (total(self.momentum * self.point) / gain).nan_to_num(1, 1, 1).clamp(0.01, 1)
        size = region.size(self.point).clamp_min(TINY)
        growth = (size / kept / self.size).clamp(1, shrinkage)
        self.radius, self.estimate = self.radius * growth, self.estimate * growth
        self.point, self.size = self.point * (self.radius / size).clamp(1, shrinkage), self.radius.clone()
        self.momentum = self.momentum / region.steepness(self.point, self.momentum)
        self.margin = torch.full_like(size, -torch.inf)
        self.lowest, self.example_size = (torch.full_like(size, torch.inf) for _ in range(2))

    def step(self, objective: Objective, region: Region, temperature: float, settings: Settings, roving: bool) -> None:
        """A projected step uphill, one pass at the new point, and Newton's step for the radius.

        A `roving` candidate takes up any class that it has reached.
        """
        # Where the gradient does not turn at all, a long step goes straight to the best point.
        length = temperature * self.pace * (_STRAIGHT / self.turning).clamp(1, _LONGEST)
        ray = region.advance(self.point, self.radius, self.momentum, length, self.dual)
        self.point = region.project(ray, self.radius)
        self.size = region.size(self.point).clamp_min(TINY)
        exact = not region.relaxed or temperature <= _COOL
        seen = (
            region.admissible(self.point, region.usable(self.size.round())) if region.relaxed and exact else self.point
        )
        size = self.size if seen is self.point else region.size(seen)

        moves = region.measurable(seen)
        typical = EUCLIDEAN.size(moves) * region.clean.shape[1] ** -0.5
        depth = min(1, settings.smoothed_depth / max(1, len(objective.classifier.gains)))
        width = power(typical, 1 - settings.peak_weight) * power(largest(moves), settings.peak_weight)
        width = width * self.smoothing * (settings.smoothing * depth * temperature)
        margin, leader, gradient = objective.evaluate(
            region, self.sample, seen, self.target, width=width if settings.smoothing else None
        )

        self.margin = torch.maximum(margin, self.margin)
        steepness = region.steepness(seen, gradient)
        scaled = gradient / steepness
        lengths = EUCLIDEAN.size(scaled) * EUCLIDEAN.size(self.momentum)
        turn = (total(scaled * self.momentum) / lengths - settings.steady_cosine).nan_to_num(0, 0, 0)
        self.turning = mix(self.turning, 1 - settings.steady_cosine - turn, 0.2).clamp_min(TINY)
        self.pace = (self.pace * (settings.pace_rate * turn).exp()).clamp(*_PACES)
        self.momentum = mix(scaled, self.momentum, settings.momentum)
        slope = torch.minimum(total(gradient * seen), size * steepness).clamp_min(settings.least_slope)
        shortfall, fooled = -margin / slope, margin > 0
        most = settings.radius_step * temperature
        radius = self.size * shortfall.clamp(-most, most).exp()
        self.radius = region.usable(torch.where(self.size > TINY, radius, self.radius).clamp(max=HUGE))
        # The slope is trusted less away from the point, so an estimate errs towards the larger distance.
        estimate = size * (shortfall * torch.where(fooled, 0.7, 2)).clamp(-0.5, 5).exp()
        estimate = torch.where(size > TINY, estimate, HUGE)
        if roving and temperature <= _COOL:
            self.target = torch.where(fooled, leader, self.target)
        if not exact:
            self.estimate = estimate
            return
        better, smaller = estimate < self.lowest, fooled & (size < self.example_size)
        self.lowest = torch.minimum(estimate, self.lowest)
        self.estimate = self.lowest.clone()
        self.ray, self.slope = torch.where(better, ray, self.ray), torch.where(better, slope, self.slope)
        self.crossing = torch.where(better, size * (1 + shortfall).clamp_min(0.5), self.crossing)
        self.example = torch.where(smaller, seen, self.example)
        self.example_size = torch.where(smaller, size, self.example_size)
