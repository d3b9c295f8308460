"""ℓ0: a budget counts the coordinates that change, each of them as far as the box allows."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from advdim_cli.geometry.coordinates import SEARCH_ROUNDS, CoordinateThreat
from advdim_cli.geometry.discrete import DiscreteThreat
from advdim_cli.geometry.l1 import L1
from advdim_cli.geometry.lp import Lp
from advdim_cli.geometry.vectors import TINY, fill_in_order, largest, total

_L1 = L1(1)


class L0(Lp):
    """A coordinate that takes a share of its finite room costs that share."""

    def __init__(self, p: float) -> None:
        self.p, self.q = p, math.inf

    def size(self, vectors: Tensor) -> Tensor:
        return total(vectors.sign().abs())

    def fit(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return room * fill_in_order(lengths, room.sign(), radius)

    def steepest(self, weights: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return self.fit(weights * room, room, radius, rounds)

    def furthest(self, room: Tensor, radius: Tensor) -> Tensor:
        return room * radius.clamp(max=1)

    def most_gain(self, weights: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        return total(weights * self.steepest(weights, room, radius, 0))


@dataclass(frozen=True)
class SparseThreat(CoordinateThreat):
    """The search runs on the convex relaxation: ℓ1, with each move measured as a share of its room.

    `admissible` then takes the coordinates that moved most the whole way, and drops the rest.
    """

    relaxed = True
    cool = 0.25  # Rounding to a few coordinates makes the gradient far noisier than rounding to steps does.

    def with_room(self, down: Tensor, up: Tensor) -> Self:
        """A share of an unlimited room would mean nothing."""
        far = largest(super().with_room(down, up).finite_room())
        return super().with_room(down.clamp_min(-far), up.clamp(max=far))

    def _shares(self, point: Tensor) -> Tensor:
        return point / self._room(point.sign()).clamp_min(TINY)

    def _moves(self, shares: Tensor) -> Tensor:
        return shares * self._room(shares.sign())

    def size(self, point: Tensor) -> Tensor:
        return total(self._shares(point).abs())

    def dual_size(self, gradient: Tensor) -> Tensor:
        return _L1.dual_size(self._moves(gradient))

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, dual: Tensor) -> Tensor:
        shares = self._shares(point)
        gains = gradient * self._room(torch.where(shares != 0, shares, gradient).sign())
        return self._moves(_L1.step(shares, radius, gains, torch.ones_like(radius), length))

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        sign = direction.sign()
        usable = self._room(sign).sign()
        return self._moves(sign * _L1.fit(self._shares(direction).abs() * usable, usable, radius, SEARCH_ROUNDS))

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        shares = self._shares(direction).abs()
        room = torch.minimum(shares, self._room(direction.sign()).sign())
        return self._moves(_L1.shrink(shares * room.sign(), room, radius, SEARCH_ROUNDS).copysign_(direction))

    def admissible(self, point: Tensor, radius: Tensor) -> Tensor:
        room = self._room(point.sign())
        return point.sign() * self.norm.fit(self._shares(point).abs() * room.sign(), room, radius, 0)

    def additions(self, point: Tensor, gradient: Tensor) -> Tensor:
        """For each coordinate that could join an admissible point, its whole move uphill; 0 for the others."""
        return self._moves(gradient.sign()) * (point == 0)

    def rounded(self, point: Tensor, size: Tensor) -> Tensor:
        return self.admissible(point, self.usable(size.round()))

    def usable(self, radius: Tensor) -> Tensor:
        return radius.clamp_min(1)

    def diameter(self) -> Tensor:
        return torch.full_like(self.clean[:, :1], self.dim)

    def units(self) -> Tensor:
        return torch.maximum(*self.walls) * self.scale


@dataclass(frozen=True)
class SparseDiscreteThreat(SparseThreat, DiscreteThreat):
    """A coordinate that goes the whole way ends on a step, so only the one-hot groups need care."""

    def admissible(self, point: Tensor, radius: Tensor) -> Tensor:
        return super().admissible(self.exclusive(point, self._shares(point)), radius.floor())

    def steepest(self, gradient: Tensor, radius: Tensor, roughly: bool = False) -> Tensor:
        return CoordinateThreat.steepest(self, self.exclusive(gradient, self._moves(gradient)), radius.floor(), roughly)

    def additions(self, point: Tensor, gradient: Tensor) -> Tensor:
        moves = super().additions(point, gradient)
        return moves * (self.restrict(self.one_hot.totals(self.embed(point))) == 0) if self.one_hot else moves

    def next_size(self, size: Tensor) -> Tensor:
        return size.floor() + 1
