"""Candidates: points that ascend a class's margin while their radius moves towards the decision boundary.

Margins are in units of the clean one, so no constant depends on the model's scale. One temperature, which falls from
at most 1 towards 0 during a run, sets the step's length and the smoothing of the gradient.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import Settings
from advdim_cli.geometry.lp import EUCLIDEAN
from advdim_cli.geometry.table import Table
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY, mix, total

HUGE = 1e18
"""Stands for an infinite radius where that would turn into NaN."""
_STEP_FACTORS = (0.25, 1.5)
_STRAIGHT, _LONGEST = 2e-3, 30


class _Trial(NamedTuple):
    """One step's direction, the point that the model sees with its size and inputs, and the smoothing's width."""

    ray: Tensor
    point: Tensor
    size: Tensor
    inputs: Tensor
    width: Tensor


@dataclass
class Candidates(Table):
    """Points are [R, d] and everything else [R, 1]. Each method takes a threat model with a row for each."""

    sample: Tensor
    target: Tensor
    point: Tensor
    momentum: Tensor
    dual: Tensor
    """The threat model's state between projections."""
    size: Tensor
    radius: Tensor
    """Of the next step."""
    smoothing: Tensor
    step_factor: Tensor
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
    def at(cls, threat: ThreatModel, sample: Tensor, target: Tensor, point: Tensor, radius: Tensor) -> Self:
        def full(value: float) -> Tensor:
            return torch.full_like(radius, value)

        return cls(
            sample, target, point, momentum=threat.origin(), dual=threat.new_dual(), size=radius.clone(),
            radius=radius.clone(), smoothing=full(1), step_factor=full(1), turning=full(_STRAIGHT),
            margin=full(-torch.inf), estimate=radius.clone(), slack=full(0),
            lowest=full(torch.inf), ray=point.clone(), crossing=radius.clone(), slope=full(1), example=point.clone(),
            example_size=full(torch.inf),
        )  # fmt: skip

    @classmethod
    def from_clean(
        cls, objective: Objective, threat: ThreatModel, sample: Tensor, target: Tensor, settings: Settings
    ) -> Self:
        """One pass at the clean input. The estimate is the linear model's distance, as in DeepFool."""
        origin = threat.origin()
        _, _, gradient = objective.evaluate(threat, sample, origin, target, at_origin=True)
        steepness = threat.steepness(origin, gradient)
        linear = (-objective.clean_margin(sample, target).clamp(max=-0.1) / steepness).clamp(TINY, HUGE)
        for _ in range(3 * threat.discrete):  # On steps, a linear model gains less from the same radius.
            gain = total(gradient * threat.steepest(gradient, threat.usable(linear), roughly=True))
            linear = threat.usable(linear) * (-objective.clean_margin(sample, target) / gain).nan_to_num(1).clamp(
                1, 1.5
            )
        radius = threat.usable(torch.minimum(linear, settings.first_radius * threat.diameter()))
        new = cls.at(threat, sample, target, threat.steepest(gradient, radius, roughly=True), radius)
        new.momentum, new.estimate, new.turning = gradient / steepness, linear, torch.full_like(linear, TINY)
        return new

    def enter(self, threat: ThreatModel, shrinkage: float) -> Tensor:
        """Without a pass, move to a nested subspace with 1/`shrinkage` of the dimensions.

        The radius grows by what the linear model loses with the coordinates that are dropped. Returns the share of its
        gain that each candidate keeps.
        """
        gain = total(self.momentum * self.point)
        for name in ("point", "momentum", "ray", "example"):
            setattr(self, name, getattr(self, name)[:, : threat.dim])
        kept = (total(self.momentum * self.point) / gain).nan_to_num(1, 1, 1).clamp(0.01, 1)
        size = threat.size(self.point).clamp_min(TINY)
        growth = (size / kept / self.size).clamp(1, shrinkage)
        self.radius, self.estimate = self.radius * growth, self.estimate * growth
        self.point, self.size = self.point * (self.radius / size).clamp(1, shrinkage), self.radius.clone()
        self.momentum = self.momentum / threat.steepness(self.point, self.momentum)
        self.margin = torch.full_like(size, -torch.inf)
        self.lowest, self.example_size = (torch.full_like(size, torch.inf) for _ in range(2))
        return kept

    def step(
        self, objective: Objective, threat: ThreatModel, temperature: float, widest: Tensor, settings: Settings,
        retarget: bool,
    ) -> None:  # fmt: skip
        """A projected step uphill within the radius `widest`, one pass there, and Newton's step for the radius.

        With `retarget`, a candidate takes up any class that it has reached. The arithmetic on each side of the pass
        has no branch on a value, so each side can run as one compiled graph.
        """
        cool, compiled = temperature <= threat.cool, objective.classifier.step_compiler
        exact, depth = (
            cool or not threat.relaxed,
            min(1, settings.smoothed_depth / max(1, len(objective.classifier.gains))),
        )
        # A compiled graph would be made again for each new Python number.
        factors: Any = temperature, settings.smoothing * depth * temperature, settings.radius_step * temperature
        factors = [self.size.new_full((), each) for each in factors] if compiled.active else factors
        heat, smoothing, most = factors
        trial = compiled(Candidates._move)(self, threat, heat, smoothing, widest, exact)
        loss, width = objective.loss(self.sample, self.target), trial.width if settings.smoothing else None
        logits, gradient = objective.gradient(trial.inputs, self.sample, loss, at_origin=False, width=width)
        compiled(Candidates._update)(
            self, objective, threat, trial, logits, gradient, most, settings, exact, retarget and cool
        )

    def _move(self, threat: ThreatModel, temperature: float, smoothing: float, widest: Tensor, exact: bool) -> _Trial:
        self.radius = threat.usable(torch.minimum(self.radius, widest))
        # Where the gradient does not turn at all, a long step goes straight to the best point.
        length = temperature * self.step_factor * (_STRAIGHT / self.turning).clamp(1, _LONGEST)
        ray = threat.advance(self.point, self.radius, self.momentum, length, self.dual)
        seen = self.point = threat.project(ray, self.radius)
        size = self.size = threat.size(self.point).clamp_min(TINY)
        if threat.relaxed and exact:
            seen = threat.rounded(self.point, self.size)
            size = threat.size(seen)
        # Between the root mean square of all entries and the size of those that carry the move.
        moves = threat.measurable(seen)
        length = EUCLIDEAN.size(moves)
        width = length * (length * threat.clean.shape[1] ** -0.5 / total(moves.abs()).clamp_min(TINY)).sqrt()
        return _Trial(ray, seen, size, threat.inputs(seen), width * self.smoothing * smoothing)

    def _update(
        self, objective: Objective, threat: ThreatModel, trial: _Trial, logits: Tensor, gradient: Tensor, most: float,
        settings: Settings, exact: bool, retarget: bool,
    ) -> None:  # fmt: skip
        """`most` is the largest change of the radius's logarithm. Only an `exact` trial is a point that would count."""
        ray, seen, size = trial[:3]
        margin, leader, gradient = objective.margins(threat, self.sample, seen, logits, gradient)
        self.margin = torch.maximum(margin, self.margin)
        steepness = threat.steepness(seen, gradient)
        scaled = gradient / steepness
        lengths = EUCLIDEAN.size(scaled) * EUCLIDEAN.size(self.momentum)
        turn = (total(scaled * self.momentum) / lengths - settings.steady_cosine).nan_to_num(0, 0, 0)
        self.turning = mix(self.turning, 1 - settings.steady_cosine - turn, 0.2).clamp_min(TINY)
        self.step_factor = (self.step_factor * (settings.step_rate * turn).exp()).clamp(*_STEP_FACTORS)
        self.momentum = mix(scaled, self.momentum, settings.momentum)
        slope = torch.minimum(total(gradient * seen), size * steepness).clamp_min(settings.least_slope)
        shortfall, fooled = -margin / slope, margin > 0
        radius = self.size * shortfall.clamp(-most, most).exp()
        self.radius = threat.usable(torch.where(self.size > TINY, radius, self.radius))
        # The slope is trusted less away from the point, so an estimate errs towards the larger distance.
        estimate = size * (shortfall * torch.where(fooled, 0.7, 2)).clamp(-0.5, 5).exp()
        estimate = torch.where(size > TINY, estimate, HUGE)
        if retarget:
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
