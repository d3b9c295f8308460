"""Tracks: points that slide along the decision boundary towards the clean input, one for each rival class.

A pass gives a linear model of the margin, `offset + gradient·point`. A step turns the point uphill and rescales it
to where that model crosses zero. All the quantities below are relative, so none depends on the model's units.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.attacks.climb import with_momentum
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.table import Table
from advdim_cli.geometry.norms import TINY, make_norm, mix, power, total
from advdim_cli.geometry.regions import Region

COLD_SLACK = 0.7
_STEP = 0.7
_STEP_POWER = 0.25
_TRUST = 0.5
_DRIFT = 0.35
_ROUGH = 0.15
_ROUGH_STEP = 2.0
_BLEND = 0.3
_DOUBT = 0.3
_LEAST_SLOPE = 0.25
_ADAPT = 0.7
_LARGEST_RADIUS = 1e18

_EUCLIDEAN = make_norm(2)


@dataclass
class Tracks(Table):
    sample: Tensor
    rival: Tensor
    point: Tensor
    radius: Tensor
    momentum: Tensor
    memory: Tensor
    gradient: Tensor
    offset: Tensor
    age: Tensor
    slack: Tensor
    """By how much further passes might still lower the estimate, as a logarithm."""
    roughness: Tensor
    """The running error of the linear model's predictions. It is high on adversarially trained networks."""
    bend: Tensor
    """The running change in the gradient's direction. It is 0 on a linear model."""
    visited: Tensor
    """Whether the track has had a pass in the current subspace; only then do the fields below describe one."""
    estimate: Tensor
    """The lowest distance to the boundary seen or predicted in the current subspace."""
    best_direction: Tensor
    best_radius: Tensor
    best_slope: Tensor
    """The margin gained there for each relative change of the radius."""
    sure_point: Tensor
    sure_radius: Tensor
    """The smallest point that the stand-in model misclassified, for when an estimate proves false."""

    @classmethod
    def start(cls, objective: Objective, region: Region, sample: Tensor, rival: Tensor) -> "Tracks":
        """One pass at the clean input. `region` has one row for each track, here and below."""
        offset = objective.clean_margin(sample, rival).clamp(max=-0.1)
        zero = torch.zeros_like(offset)
        _, _, gradient = objective.evaluate(region, sample, region.origin(), rival, zero, at_origin=True)
        gain = region.dual_size(gradient)
        radius = torch.where(gain > 0, -offset / gain, 1).clamp(TINY, _LARGEST_RADIUS)
        tracks = cls(
            sample, rival, region.origin(), radius, _EUCLIDEAN.unit(gradient), region.new_memory(), gradient, offset,
            age=zero.clone(), slack=zero + COLD_SLACK, roughness=zero.clone(), bend=zero.clone(), visited=zero > 0,
            estimate=zero.clone(), best_direction=region.origin(), best_radius=zero.clone(), best_slope=zero.clone(),
            sure_point=region.origin(), sure_radius=zero.clone(),
        )  # fmt: skip
        tracks.enter(region, 1)
        return tracks

    def narrow(self, dim: int) -> None:
        for name in ("point", "momentum", "gradient", "best_direction", "sure_point"):
            setattr(self, name, getattr(self, name)[:, :dim])

    def enter(self, region: Region, shrinkage: float) -> None:
        """Without a pass, carry the tracks into a subspace with 1/`shrinkage` of the dimensions."""
        self.slack = (self.slack + _DRIFT * math.log(shrinkage)).clamp(max=COLD_SLACK)
        direction = region.advance(self.point, self.radius, self.momentum, 0.3 * self._step_length(), self.memory)
        width = torch.full_like(self.radius, 0.1)
        most = self.radius * (1.5 * shrinkage) * self._linearity()
        radius, _ = self._aim(region, direction, width, self.radius, most)
        self.point = region.fit(direction, radius)
        self.radius = _size_or(region, self.point, radius)
        shortfall = (-self.offset - total(self.gradient * self.point)).clamp(0, 1)
        self.estimate = torch.maximum(self.estimate, self.radius * (1 + shortfall))
        self.visited = torch.zeros_like(self.visited)
        self.sure_radius = torch.full_like(self.radius, torch.inf)

    def step(self, objective: Objective, region: Region, decay: float, rough_decay: float) -> None:
        """One pass. The slack shrinks by a factor between `decay` and, on a rough margin, `rough_decay`."""
        direction = region.advance(self.point, self.radius, self.momentum, self._step_length(), self.memory)
        width = 0.02 + _TRUST * self.slack
        reach = width.exp() * self._linearity()
        radius, tangent = self._aim(region, direction, width, self.radius / reach.clamp(max=4), self.radius * reach)
        point = region.fit(direction, radius)
        size = _size_or(region, point, radius)
        rough = (self.roughness / _ROUGH).clamp(max=1)
        margin, _, gradient = objective.evaluate(region, self.sample, point, self.rival, _BLEND * rough)

        slope = (total(gradient * tangent) * size).clamp_min(_LEAST_SLOPE)
        stretch = (1 - margin / slope).clamp_min(0.5)
        # An estimate is doubted the further it lies from the point that was evaluated.
        estimate = size * power(stretch, torch.where(margin > 0, 1 - _DOUBT, 1 + _DOUBT))
        improvement = (self.estimate / estimate).log().clamp(0, 0.5) * self.visited
        better = ~self.visited | (estimate < self.estimate)
        self.estimate = torch.where(better, estimate, self.estimate)
        self.best_direction = torch.where(better, direction, self.best_direction)
        self.best_radius = torch.where(better, torch.where(margin > 0, size, radius) * stretch, self.best_radius)
        self.best_slope = torch.where(better, slope, self.best_slope)
        surer = (margin > 0) & (size < self.sure_radius)
        self.sure_point = torch.where(surer, point, self.sure_point)
        self.sure_radius = torch.where(surer, size, self.sure_radius)

        error = (margin - self.offset - total(self.gradient * point)).abs().clamp(max=0.5)
        self.roughness = mix(self.roughness, error, 0.2 * (self.age >= 2))  # The first leaps always miss.
        self.bend = mix(self.bend, _EUCLIDEAN.size(_EUCLIDEAN.unit(gradient) - _EUCLIDEAN.unit(self.gradient)), 0.3)
        self.slack = torch.maximum(self.slack * (decay + (rough_decay - decay) * rough**2), _ADAPT * improvement)
        self.point, self.radius, self.gradient, self.offset = point, size, gradient, margin - total(gradient * point)
        self.momentum = with_momentum(self.momentum, gradient)
        self.age, self.visited = self.age + 1, torch.ones_like(self.visited)

    def restart(self, region: Region, point: Tensor, slack: float) -> None:
        """Go on from another point. The next step only evaluates it."""
        self.point, self.radius = point, _size_or(region, point, self.radius)
        self.momentum, self.gradient, self.offset = region.origin(), region.origin(), torch.zeros_like(self.offset)
        self.slack, self.age = torch.full_like(self.slack, slack), torch.zeros_like(self.age)
        self.bend = torch.ones_like(self.bend)

    def _linearity(self) -> Tensor:
        """1 on a network, and large where the gradient is constant and the linear model can be solved outright."""
        return 1 + (0.01 / (self.bend + 3e-4)) ** 2

    def _step_length(self) -> Tensor:
        length = _STEP * power(self.slack / 0.08, _STEP_POWER) / (1 + _ROUGH_STEP * self.roughness / _ROUGH)
        return length * self._linearity()

    def _aim(
        self, region: Region, direction: Tensor, width: Tensor, least: Tensor, most: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The radius at which the linear model crosses zero, by a secant, and how the point changes with the radius."""
        inner, outer = self.radius / width.exp(), self.radius * width.exp()
        near = region.fit(direction, inner)
        tangent = (region.fit(direction, outer) - near) / (outer - inner)
        shortfall = -self.offset - total(self.gradient * near)
        rate = total(self.gradient * tangent)
        flat = torch.where(shortfall > 0, outer, torch.where(shortfall < 0, inner, self.radius))
        radius = torch.where(rate > 0, inner + shortfall / rate, flat)
        return radius.clamp(least, most).clamp(TINY, _LARGEST_RADIUS), tangent


def _size_or(region: Region, point: Tensor, fallback: Tensor) -> Tensor:
    size = region.size(point)
    return torch.where(size > 0, size, fallback)
