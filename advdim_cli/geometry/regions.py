"""A region is where a batch of samples may move: a subspace each, inside a box, measured by a norm.

A point is a row of d coefficients in the sample's basis, in units of the box's scale. Subspaces are nested, so a
point of a smaller one is the first columns of a point of a larger one. Sizes, radii and lengths are [B, 1].
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.norms import EUCLIDEAN, TINY, Norm, largest, make_norm, mix
from advdim_cli.geometry.operators import Operator, make_operator
from advdim_cli.recipes.bases import Basis, Coordinates

_SEARCH_ROUNDS, _EXACT_ROUNDS = 12, 21
_SPLITTING_ROUNDS = 16
_FAR_WITHOUT_BOX = 100
"""Stands for an unlimited move along an unbounded coordinate, in units of the sample's largest value."""


@dataclass(frozen=True)
class Region(ABC):
    """`clean` is [B, n]; `low`, `high` and `scale` are [n]."""

    norm: Norm
    dim: int
    clean: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor

    @abstractmethod
    def take(self, rows: Tensor) -> Self:
        """The region of some rows, which may repeat."""

    @abstractmethod
    def narrow(self, dim: int) -> Self:
        """The region of a smaller nested subspace."""

    @abstractmethod
    def embed(self, point: Tensor) -> Tensor:
        """Uc, [B, n]."""

    @abstractmethod
    def restrict(self, vectors: Tensor) -> Tensor:
        """Uᵀv, [B, d]."""

    @abstractmethod
    def measurable(self, point: Tensor) -> Tensor:
        """A vector with the norm that the point has in input space."""

    @abstractmethod
    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, memory: Tensor) -> Tensor:
        """One step uphill, as a direction to `fit` or `project`. Updates `memory` in place."""

    @abstractmethod
    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        """The point that a direction gives at this radius, or as near to it as the box allows."""

    @abstractmethod
    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        """The nearest point in the ball and the box."""

    @abstractmethod
    def unlimited(self) -> tuple["Region", Tensor]:
        """The same subspaces under the norm that best explores them, and a radius that no longer constrains."""

    def origin(self) -> Tensor:
        return self.clean.new_zeros(len(self.clean), self.dim)

    def new_memory(self) -> Tensor:
        """What `advance` keeps between its calls."""
        return self.clean.new_zeros(len(self.clean), 0)

    def size(self, point: Tensor) -> Tensor:
        return self.norm.size(self.measurable(point))

    def dual_size(self, gradient: Tensor) -> Tensor:
        """At least the most that a linear model gains from a unit of radius."""
        return self.norm.dual_size(self.measurable(gradient))

    def perturbation(self, point: Tensor) -> Tensor:
        """δ before clipping, [B, n], in the inputs' units."""
        return self.embed(point) * self.scale

    def inputs(self, point: Tensor) -> Tensor:
        """What the model sees, [B, n]."""
        return (self.clean + self.perturbation(point)).clamp(self.low, self.high)

    @abstractmethod
    def towards_box(self, point: Tensor) -> Tensor:
        """Eq. B.4. In a dense subspace the result can still lie outside."""

    def unclipped_inputs(self, point: Tensor) -> Tensor:
        """What the model sees in the paper's method, for a point that `towards_box` gave."""
        return self.inputs(point)

    def pull(self, gradient: Tensor, point: Tensor) -> Tensor:
        """A gradient with respect to `inputs(point)` as one with respect to the point."""
        return self.restrict(gradient * self.scale)

    def distance(self, point: Tensor) -> Tensor:
        """The size to report for an example."""
        return self.size(point)

    def _far(self) -> Tensor:
        magnitude = largest(self.clean / self.scale)
        return _FAR_WITHOUT_BOX * torch.where(magnitude > TINY, magnitude, 1)


@dataclass(frozen=True)
class CoordinateRegion(Region):
    """`order` [B, d] lists each row's coordinates; `down` ≤ 0 ≤ `up` are the moves that the box leaves them."""

    order: Tensor
    down: Tensor
    up: Tensor

    def take(self, rows: Tensor) -> Self:
        clean, order, down, up = (each.index_select(0, rows) for each in (self.clean, self.order, self.down, self.up))
        return replace(self, clean=clean, order=order, down=down, up=up)

    def narrow(self, dim: int) -> Self:
        return replace(self, dim=dim, order=self.order[:, :dim], down=self.down[:, :dim], up=self.up[:, :dim])

    def embed(self, point: Tensor) -> Tensor:
        return torch.zeros_like(self.clean).scatter_(1, self.order, point)

    def restrict(self, vectors: Tensor) -> Tensor:
        return vectors.gather(1, self.order)

    def measurable(self, point: Tensor) -> Tensor:
        return point

    def distance(self, point: Tensor) -> Tensor:
        # Adding δ to x rounds it, and the example that is stored is the rounded one.
        return self.norm.size((self.inputs(point) - self.clean) / self.scale)

    def towards_box(self, point: Tensor) -> Tensor:
        return point.clamp(self.down, self.up)

    def _room(self, sign: Tensor) -> Tensor:
        return torch.maximum(self.up * sign, self.down * sign)

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, memory: Tensor) -> Tensor:
        room = self._room(gradient.sign())
        # A coordinate that stands at a wall of the box and is pushed into it must not set the step's scale.
        return self.norm.step(point, radius, gradient * (room + point.abs()).sign(), room, length)

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        sign = direction.sign()
        room = self._room(sign)
        return sign * self.norm.fit(direction.abs() * room.sign(), room, radius, _SEARCH_ROUNDS)

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        sign = direction.sign()
        room = self._room(sign)
        return sign * self.norm.shrink(direction.abs() * room.sign(), room, radius, _EXACT_ROUNDS)

    def unlimited(self) -> tuple[Region, Tensor]:
        room = torch.maximum(self.up, -self.down)
        return replace(self, norm=make_norm(math.inf)), largest(torch.where(room < 1 / TINY, room, self._far()))


@dataclass(frozen=True)
class DenseRegion(Region):
    """A dense subspace meets the box in little more than a point, so here the clip is part of the model."""

    operator: Operator

    def take(self, rows: Tensor) -> Self:
        return replace(self, clean=self.clean.index_select(0, rows), operator=self.operator.take(rows))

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

    def new_memory(self) -> Tensor:
        return super().new_memory() if self._isometric else torch.zeros_like(self.clean)

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, memory: Tensor) -> Tensor:
        """Off ℓ2, project the step onto V ∩ ball by ADMM. `memory` carries the dual variable from step to step."""
        if self._isometric:
            return EUCLIDEAN.step(point, radius, gradient, point, length)
        point, gradient = point / radius, EUCLIDEAN.unit(gradient)
        reach = torch.maximum(EUCLIDEAN.size(point), 1 / self.size(gradient).clamp_min(TINY))
        goal, penalty = point + length * reach * gradient, 1 + length
        inside = self.embed(point)
        for _ in range(_SPLITTING_ROUNDS):
            in_ball = self.norm.nearest_in_unit_ball(inside + memory)
            memory += inside - in_ball
            point = (goal + penalty * self.restrict(in_ball - memory)) / (1 + penalty)
            inside = mix(in_ball, self.embed(point), 1.6)  # Over-relaxation.
        return point * radius

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        direction = direction / largest(direction)
        return direction / self.size(direction).clamp_min(TINY) * radius

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        return direction * (radius / self.size(direction).clamp_min(TINY)).clamp(max=1)

    def unlimited(self) -> tuple[Region, Tensor]:
        widths = (self.high - self.low) / self.scale
        return replace(self, norm=EUCLIDEAN), 2 * EUCLIDEAN.size(torch.where(widths.isinf(), self._far(), widths))


def make_region(norm: Norm, bases: Sequence[Basis], dim: int, clean: Tensor, box: Sequence[Tensor]) -> Region:
    """`box` is low, high and scale. A dense basis may be given once for all rows."""
    low, high, scale = box
    lists = [basis for basis in bases if isinstance(basis, Coordinates)]
    if not lists:
        return DenseRegion(norm, dim, clean, low, high, scale, make_operator(bases, dim, scale))
    order = torch.tensor(np.stack([basis.order[:dim] for basis in lists]), device=clean.device)
    usable = torch.tensor([[dim if basis.usable is None else basis.usable] for basis in lists], device=clean.device)
    reachable = torch.arange(dim, device=clean.device) < usable
    # Room is kept finite, because it gets multiplied by signs that may be zero.
    down, up = (
        ((wall - clean) / scale).gather(1, order).clamp(-1 / TINY, 1 / TINY) * reachable for wall in (low, high)
    )
    return CoordinateRegion(norm, dim, clean, low, high, scale, order, down, up)
