"""Threat models whose subspaces are not spanned by coordinates."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from advdim_cli.geometry.lp import EUCLIDEAN
from advdim_cli.geometry.operators import Operator
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY, by_sign, largest, mix, total

_SPLITTING_ROUNDS = 16
_STEEPEST_STEPS, _LONG_STEP = 12, 2.0
_MOST_WRITTEN_OUT = 2**20


@dataclass(frozen=True)
class DenseThreat(ThreatModel):
    """A dense subspace meets the box in little more than a point, so here the clip is part of the model."""

    aligned = False

    operator: Operator
    reach: Tensor | float = 1.0
    """At least the most that each coordinate moves for a unit of radius."""

    def take(self, rows: Tensor) -> Self:
        reach = self.reach[rows] if isinstance(self.reach, Tensor) else self.reach
        return replace(self, clean=self.clean.index_select(0, rows), operator=self.operator.take(rows), reach=reach)

    def narrow(self, dim: int) -> Self:
        return replace(self, dim=dim, operator=self.operator.narrow(dim))

    def embed(self, point: Tensor) -> Tensor:
        return self.operator.embed(point)

    def restrict(self, vectors: Tensor) -> Tensor:
        return self.operator.restrict(vectors, self.dim)

    @property
    def _isometric(self) -> bool:
        return self.norm.p == 2

    def measurable(self, point: Tensor) -> Tensor:
        return point if self._isometric else self.embed(point)

    def towards_box(self, point: Tensor) -> Tensor:
        return self.restrict((self.inputs(point) - self.clean) / self.scale)

    def unclipped_inputs(self, point: Tensor) -> Tensor:
        return self.clean + self.perturbation(point)

    def pull(self, gradient: Tensor, point: Tensor) -> Tensor:
        moved = self.unclipped_inputs(point)
        return super().pull(gradient * ((moved >= self.low) & (moved <= self.high)), point)

    def new_dual(self) -> Tensor:
        return super().new_dual() if self._isometric else torch.zeros_like(self.clean)

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, dual: Tensor) -> Tensor:
        """Off ℓ2, project the step onto V ∩ ball by ADMM. `dual` carries its state from step to step."""
        if self._isometric:
            return EUCLIDEAN.step(point, radius, gradient, radius, length)
        point, gradient, length = point / radius, EUCLIDEAN.unit(gradient), EUCLIDEAN.step_length * length
        reach = torch.maximum(EUCLIDEAN.size(point), 1 / self.size(gradient).clamp_min(TINY))
        goal, penalty = point + length * reach * gradient, 1 + length
        inside = self.embed(point)
        for _ in range(_SPLITTING_ROUNDS):
            in_ball = self.norm.nearest_in_unit_ball(inside + dual)
            dual += inside - in_ball
            point = (goal + penalty * self.restrict(in_ball - dual)) / (1 + penalty)
            inside = mix(in_ball, self.embed(point), 1.6)  # Over-relaxation.
        return point * radius

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        direction = direction / largest(direction)
        return direction / self.size(direction).clamp_min(TINY) * radius

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        return direction * (radius / self.size(direction).clamp_min(TINY)).clamp(max=1)

    def diameter(self) -> Tensor:
        """Past the clip's reach a longer δ can still turn the corner that it points at, hence the wide allowance."""
        widths = (self.high - self.low) / self.scale
        length = 2 * EUCLIDEAN.size(torch.where(widths.isinf(), self._far(), widths))
        return length * self.clean.shape[1] ** max(0, 1 / self.norm.p - 0.5)

    def steepest(self, gradient: Tensor, radius: Tensor, roughly: bool = False) -> Tensor:
        point, dual, length = self.origin(), self.new_dual(), torch.full_like(radius, _LONG_STEP)
        gradient = EUCLIDEAN.unit(gradient)
        for _ in range(1 if roughly or self._isometric else _STEEPEST_STEPS):
            point = self.fit(self.advance(point, radius, gradient, length, dual), radius)
        return point

    def coordinate(self, draw: Tensor) -> Tensor:
        return (draw * self.clean.shape[1]).long().clamp(max=self.clean.shape[1] - 1)

    def surveyed(self) -> Self:
        """Coordinate i moves at most ‖Uᵀeᵢ‖₂ times the ℓ2 length of δ."""
        count, ambient_dim = self.clean.shape
        if ambient_dim * self.dim > _MOST_WRITTEN_OUT:
            return self
        identity = torch.eye(self.dim, device=self.clean.device)[None]
        rows = torch.arange(count, device=self.clean.device)[:, None]
        lengths = torch.cat([self.take(row).embed(identity).norm(dim=1) for row in rows])
        return replace(self, reach=(lengths * ambient_dim ** max(0, 0.5 - 1 / self.norm.p)).clamp(max=1))

    def _clipped(self, moves: Tensor) -> Tensor:
        return moves.clamp((self.low - self.clean) / self.scale, (self.high - self.clean) / self.scale)

    def extent(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        reach = self.reach * radius
        return self._clipped(-reach) * self.scale, self._clipped(reach) * self.scale

    def units(self) -> Tensor:
        return self.scale.expand_as(self.clean)

    def most_gain(self, weights: Tensor, radius: Tensor) -> Tensor:
        """The lower of two bounds. One forgets V, as clipping lengthens no coordinate; the other relaxes the clip."""
        reach, weights = self.reach * radius, weights * self.scale
        fall, rise = self._clipped(-reach), self._clipped(reach)
        room = by_sign(weights, rise[:, None], -fall[:, None])
        anywhere = self.norm.most_gain(weights.abs(), room, radius[:, None])
        # clip(δ) − slope·δ is extreme at the clip's two kinks, since at the ends of the range it lies between them.
        slope = (rise - fall) / (2 * reach).clamp_min(TINY)
        residue = (1 - slope)[:, None] * room
        within = self.dual_size(self.restrict(weights * slope[:, None])) * radius[:, None]
        return torch.minimum(anywhere, within + total(weights.abs() * residue))[..., 0]
