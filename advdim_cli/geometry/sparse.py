"""ℓ0: regions in which a budget counts the coordinates that change, each of them as far as the box allows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from advdim_cli.geometry.coordinates import SEARCH_ROUNDS, CoordinateRegion
from advdim_cli.geometry.norms import TINY, make_norm, total

_SUM = make_norm(1)


@dataclass(frozen=True)
class SparseRegion(CoordinateRegion):
    """The search runs on the convex relaxation: ℓ1, with each move measured as a share of its room.

    `admissible` then takes the coordinates that moved most the whole way, and drops the rest.
    """

    relaxed = True

    def _shares(self, point: Tensor) -> Tensor:
        return point / self._room(point.sign()).clamp_min(TINY)

    def _moves(self, shares: Tensor) -> Tensor:
        return shares * self._room(shares.sign())

    def size(self, point: Tensor) -> Tensor:
        return total(self._shares(point).abs())

    def dual_size(self, gradient: Tensor) -> Tensor:
        return _SUM.dual_size(self._moves(gradient))

    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, dual: Tensor) -> Tensor:
        shares = self._shares(point)
        gains = gradient * self._room(torch.where(shares != 0, shares, gradient).sign())
        return self._moves(_SUM.step(shares, radius, gains, torch.ones_like(radius), length))

    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        sign = direction.sign()
        usable = self._room(sign).sign()
        return self._moves(sign * _SUM.fit(self._shares(direction).abs() * usable, usable, radius, SEARCH_ROUNDS))

    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        shares = self._shares(direction).abs()
        room = torch.minimum(shares, self._room(direction.sign()).sign())
        return self._moves(_SUM.shrink(shares * room.sign(), room, radius, SEARCH_ROUNDS).copysign_(direction))

    def admissible(self, point: Tensor, radius: Tensor) -> Tensor:
        room = self._room(point.sign())
        return point.sign() * self.norm.fit(self._shares(point).abs() * room.sign(), room, radius, 0)

    def diameter(self) -> Tensor:
        return torch.full_like(self.clean[:, :1], self.dim)

    def units(self) -> Tensor:
        return torch.maximum(*self.walls) * self.scale
