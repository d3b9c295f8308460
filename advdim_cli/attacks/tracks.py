"""Tracks: points that slide along the decision boundary towards the clean input, one for each rival class.

A pass gives a linear model of the margin, `offset + gradient·point`. A step turns the point uphill and rescales it
to where that model crosses zero. Margins are in units of the clean one, so no constant depends on the model's scale.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.attacks.climb import with_momentum
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.table import Table
from advdim_cli.geometry.norms import EUCLIDEAN, TINY, mix, power, total
from advdim_cli.geometry.regions import Region

COLD_SLACK = 0.7
_DRIFT, _MOST_DRIFT = 0.35, 0.15
"""The slack that a track regains on entering a smaller subspace: for each e-fold of the dimension, and at most."""
_STEP = 2.5
"""The step's length, relative to the ball, at a slack of 1 on a smooth margin."""
_ROUGH = 0.12
"""The error of the linear model at which a margin counts as fully rough."""
_BLEND = 0.3
"""The share of a rough track's gradient that goes to the other classes, which helps it off plateaus."""
_DOUBT = 0.3
_LEAST_SLOPE = 0.25
_LARGEST_RADIUS = 1e18


@dataclass
class Tracks(Table):
    """Each method takes the region that has one row for each track."""

    sample: Tensor
    rival: Tensor
    point: Tensor
    radius: Tensor
    momentum: Tensor
    memory: Tensor
    gradient: Tensor
    offset: Tensor
    age: Tensor
    outside: Tensor
    """For how many passes on end the point has been well past the boundary."""
    slack: Tensor
    """By how much further passes might still lower the estimate, as a logarithm."""
    optimism: Tensor
    """How much the linear model usually promises too much, as it does wherever the margin curves."""
    roughness: Tensor
    """The running error that is left after that. It is high on adversarially trained networks."""
    bend: Tensor
    """The running change in the gradient's direction. It is 0 on a linear model."""
    estimate: Tensor
    """The lowest distance to the boundary seen or predicted in the current subspace."""
    visited: Tensor
    """Whether the track has had a pass in the current subspace; only then do the fields below describe one."""
    best_direction: Tensor
    best_radius: Tensor
    best_slope: Tensor
    """The margin gained there for each relative change of the radius."""
    sure_point: Tensor
    sure_radius: Tensor
    """The smallest point that the stand-in model misclassified, for when an estimate proves false."""

    @classmethod
    def start(cls, objective: Objective, region: Region, sample: Tensor, rival: Tensor) -> "Tracks":
        """One pass at the clean input."""
        offset = objective.clean_margin(sample, rival).clamp(max=-0.1)
        zero = torch.zeros_like(offset)
        _, _, gradient = objective.evaluate(region, sample, region.origin(), rival, zero, at_origin=True)
        gain = region.dual_size(gradient)
        radius = torch.where(gain > 0, -offset / gain, 1).clamp(TINY, _LARGEST_RADIUS)
        scalars = (
            "age",
            "outside",
            "optimism",
            "roughness",
            "bend",
            "estimate",
            "best_radius",
            "best_slope",
            "sure_radius",
        )
        tracks = cls(
            sample, rival, region.origin(), radius, EUCLIDEAN.unit(gradient), region.new_memory(), gradient, offset,
            slack=zero + COLD_SLACK, visited=zero > 0, best_direction=region.origin(), sure_point=region.origin(),
            **{name: zero.clone() for name in scalars},
        )  # fmt: skip
        tracks.enter(region, 1)
        return tracks

    def enter(self, region: Region, shrinkage: float) -> None:
        """Without a pass, carry the tracks into a nested subspace with 1/`shrinkage` of the dimensions."""
        for name in ("point", "momentum", "gradient", "best_direction", "sure_point"):
            setattr(self, name, getattr(self, name)[:, : region.dim])
        self.slack = (self.slack + min(_MOST_DRIFT, _DRIFT * math.log(shrinkage))).clamp(max=COLD_SLACK)
        direction = region.advance(self.point, self.radius, self.momentum, 0.3 * self._step_length(), self.memory)
        most = self.radius * (1.5 * shrinkage) * self._linearity()
        radius, _ = self._aim(region, direction, torch.full_like(self.radius, 0.1), self.radius, most)
        self.point = region.fit(direction, radius)
        radius = _size_or(region, self.point, radius)
        shortfall = (-self.offset - total(self.gradient * self.point)).clamp(0, 1)
        self.estimate = torch.maximum(self.estimate * (radius / self.radius).clamp_min(1), radius * (1 + shortfall))
        self.radius = radius
        self.visited = torch.zeros_like(self.visited)
        self.sure_radius = torch.full_like(self.radius, torch.inf)

    def step(self, objective: Objective, region: Region, decay: float, rough_decay: float) -> None:
        """One pass. The slack shrinks by a factor between `decay` and, on a rough margin, `rough_decay`."""
        direction = region.advance(self.point, self.radius, self.momentum, self._step_length(), self.memory)
        width = 0.02 + self.slack / 2
        reach = width.exp() * self._linearity()
        radius, tangent = self._aim(region, direction, width, self.radius / reach.clamp(max=4), self.radius * reach)
        self.point = region.fit(direction, radius)
        self.radius = _size_or(region, self.point, radius)
        rough = (self.roughness / _ROUGH).clamp(max=0 if objective.linear else 1)
        margin, _, gradient = objective.evaluate(region, self.sample, self.point, self.rival, _BLEND * rough)
        slope = (total(gradient * tangent) * self.radius).clamp_min(_LEAST_SLOPE)
        least_slack = self._remember(direction, torch.where(margin > 0, self.radius, radius), margin, slope)
        self.slack = torch.maximum(self.slack * (decay + (rough_decay - decay) * rough**2), least_slack)
        self._learn(margin, gradient)

    def restart(self, region: Region, point: Tensor, rival: Tensor) -> None:
        """Go on from another point. The next step only evaluates it."""
        self.point, self.radius = point, _size_or(region, point, self.radius)
        self.rival, self.estimate, self.visited = rival, self.radius.clone(), torch.zeros_like(self.visited)
        self.sure_radius = torch.full_like(self.radius, torch.inf)
        self.momentum, self.gradient = region.origin(), region.origin()
        self.offset, self.optimism, self.age = (torch.zeros_like(self.age) for _ in range(3))
        self.slack, self.bend = torch.full_like(self.slack, COLD_SLACK), torch.ones_like(self.bend)

    def _remember(self, direction: Tensor, radius: Tensor, margin: Tensor, slope: Tensor) -> Tensor:
        """Keep the current point if it is the best so far. Returns the least slack that its progress calls for."""
        stretch = (1 - margin / slope).clamp_min(0.5)
        # An estimate is doubted the further it lies from the point that was evaluated.
        estimate = self.radius * power(stretch, torch.where(margin > 0, 1 - _DOUBT, 1 + _DOUBT))
        improvement = (self.estimate / estimate).log().clamp(0, 0.5) * self.visited
        # A point that stays well past the boundary has far to go, however little its last step gained.
        self.outside = (self.outside + 1) * (margin > 0.2)
        improvement = torch.maximum(improvement, -1.2 * stretch.log() * (self.outside >= 2))
        better = ~self.visited | (estimate < self.estimate)
        self.estimate = torch.where(better, estimate, self.estimate)
        self.best_direction = torch.where(better, direction, self.best_direction)
        self.best_radius = torch.where(better, radius * stretch, self.best_radius)
        self.best_slope = torch.where(better, slope, self.best_slope)
        surer = (margin > 0) & (self.radius < self.sure_radius)
        self.sure_point = torch.where(surer, self.point, self.sure_point)
        self.sure_radius = torch.where(surer, self.radius, self.sure_radius)
        self.visited = torch.ones_like(self.visited)
        return improvement

    def _learn(self, margin: Tensor, gradient: Tensor) -> None:
        """Judge the old linear model by the current point, and replace it."""
        excess = (self.offset + total(self.gradient * self.point) - margin).clamp(-0.5, 0.5)
        # The first leaps fall short on any network. Getting more than was promised is the mark of a robust one,
        # whose units ignore a perturbation until it passes a threshold.
        surprise = torch.maximum((excess - self.optimism).abs() * (self.age >= 2), -3 * excess)
        self.roughness = mix(self.roughness, surprise, 0.2)
        self.optimism = mix(self.optimism, 0.8 * excess.clamp_min(0), 0.5)
        self.bend = mix(self.bend, EUCLIDEAN.size(EUCLIDEAN.unit(gradient) - EUCLIDEAN.unit(self.gradient)), 0.3)
        self.gradient, self.offset = gradient, margin - total(gradient * self.point)
        self.momentum, self.age = with_momentum(self.momentum, gradient), self.age + 1

    def _linearity(self) -> Tensor:
        """1 on a network, and large where the gradient is constant and the linear model can be solved outright."""
        return 1 + (0.01 / (self.bend + 3e-4)) ** 2

    def _step_length(self) -> Tensor:
        caution = 1 + 2 * (self.roughness.clamp(max=_ROUGH) + self.optimism) / _ROUGH
        return _STEP * self.slack.sqrt() / caution * self._linearity()

    def _aim(
        self, region: Region, direction: Tensor, width: Tensor, least: Tensor, most: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The radius at which the linear model crosses zero, by a secant, and how the point changes with the radius."""
        inner, outer = self.radius / width.exp(), self.radius * width.exp()
        near = region.fit(direction, inner)
        tangent = (region.fit(direction, outer) - near) / (outer - inner)
        shortfall = self.optimism - self.offset - total(self.gradient * near)
        rate = total(self.gradient * tangent)
        flat = torch.where(shortfall > 0, outer, torch.where(shortfall < 0, inner, self.radius))
        radius = torch.where(rate > 0, inner + shortfall / rate, flat)
        return radius.clamp(least, most).clamp(TINY, _LARGEST_RADIUS), tangent


def _size_or(region: Region, point: Tensor, fallback: Tensor) -> Tensor:
    size = region.size(point)
    return torch.where(size > 0, size, fallback)
