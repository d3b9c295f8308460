"""Threat models whose subspaces are spanned by coordinates, so that they meet the box in a box."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY

SEARCH_ROUNDS, _EXACT_ROUNDS = 12, 21
_BLOCKED_SHARE = 1e-2


@dataclass(frozen=True)
class CoordinateThreat(ThreatModel):
    """`order` [B, d] lists each row's coordinates; `down` ≤ 0 ≤ `up` are the moves that the box leaves them."""

    aligned = True

    order: Tensor
    down: Tensor
    up: Tensor
    widest: Tensor
    """[B, 1]: the most room that any coordinate has."""

    def with_room(self, down: Tensor, up: Tensor) -> Self:
        return replace(self, down=down, up=up, widest=_widest(down, up))

    def take(self, rows: Tensor) -> Self:
        names = ("clean", "order", "down", "up", "widest", *["scale"] * (self.scale.ndim == 2))
        return replace(self, **{name: getattr(self, name).index_select(0, rows) for name in names})

    def narrow(self, dim: int) -> Self:
        down, up = self.down[:, :dim], self.up[:, :dim]
        return replace(self, dim=dim, order=self.order[:, :dim], down=down, up=up, widest=_widest(down, up))

    def embed(self, point: Tensor) -> Tensor:
        vectors = point.new_zeros(*point.shape[:-1], self.clean.shape[1])
        return vectors.scatter_(-1, self.order if point.ndim == 2 else self.order[:, None].expand_as(point), point)

    def restrict(self, vectors: Tensor) -> Tensor:
        return vectors.gather(1, self.order)

    def measurable(self, point: Tensor) -> Tensor:
        return point

    def distance(self, point: Tensor) -> Tensor:
        # Adding δ to x rounds it, and the example that is stored is the rounded one.
        return self.norm.size((self.inputs(point) - self.clean) / self.scale)

    def reachable(self, point: Tensor) -> Tensor:
        return point * (self.up > self.down).reshape(len(self.up), *[1] * (point.ndim - 2), -1)

    def towards_box(self, point: Tensor) -> Tensor:
        return point.clamp(self.down, self.up)

    def _room(self, sign: Tensor) -> Tensor:
        return torch.maximum(self.up * sign, self.down * sign)

    def steepness(self, point: Tensor, gradient: Tensor) -> Tensor:
        """A coordinate that stands at a wall of the box and is pushed into it all but drops out."""
        free = torch.maximum((self.up - point).sign_() * gradient, (self.down - point).sign_() * gradient)
        return super().steepness(point, torch.maximum(free, _BLOCKED_SHARE * gradient.abs()).copysign_(gradient))

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, dual: Tensor) -> Tensor:
        return self.norm.step(point, radius, gradient, self.widest, length)

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        sign = direction.sign()
        room = self._room(sign)
        return sign * self.norm.fit(direction.abs() * room.sign(), room, radius, SEARCH_ROUNDS)

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        room = direction.clamp(self.down, self.up).abs_()
        return self.norm.shrink(direction.abs(), room, radius, SEARCH_ROUNDS).copysign_(direction)

    @property
    def bounded(self) -> bool:
        return bool((self.widest < 1 / TINY).all())

    def finite_room(self) -> Tensor:
        room = torch.maximum(self.up, -self.down)
        return torch.where(room < 1 / TINY, room, self._far())

    def diameter(self) -> Tensor:
        return self.norm.size(self.finite_room())

    def steepest(self, gradient: Tensor, radius: Tensor, roughly: bool = False) -> Tensor:
        sign = gradient.sign()
        room = self._room(sign)
        rounds = SEARCH_ROUNDS if roughly else _EXACT_ROUNDS
        return sign * self.norm.steepest(gradient.abs() * room.sign(), room, radius, rounds)

    def coordinate(self, draw: Tensor) -> Tensor:
        return self.order.gather(1, (draw * self.dim).long().clamp(max=self.dim - 1))

    @cached_property
    def walls(self) -> tuple[Tensor, Tensor]:
        """How far each of the n coordinates can fall and rise."""
        return self.embed(-self.down), self.embed(self.up)

    def extent(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        fall, rise = (self.norm.furthest(wall, radius) * self.scale for wall in self.walls)
        return -fall, rise

    def units(self) -> Tensor:
        return torch.maximum(*self.walls).sign() * self.scale

    def most_gain(self, weights: Tensor, radius: Tensor) -> Tensor:
        weights, (fall, rise) = weights * self.scale[..., None, :], self.walls
        if 4 * self.dim <= weights.shape[2]:  # Gathering costs more than it saves in a large subspace.
            weights, fall, rise = (
                weights.gather(2, self.order[:, None].expand(-1, weights.shape[1], -1)),
                -self.down,
                self.up,
            )
        return self.norm.most_signed_gain(weights, fall[:, None], rise[:, None], radius[:, None])[..., 0]


def _widest(down: Tensor, up: Tensor) -> Tensor:
    return torch.maximum(up.amax(dim=1, keepdim=True), -down.amin(dim=1, keepdim=True))
