"""The ℓ∞ norm."""

import torch
from torch import Tensor

from advdim_cli.geometry.lp import Lp
from advdim_cli.geometry.vectors import TINY, largest


class Linf(Lp):
    favours_steep_coordinates = False
    step_length = 1.0

    def unit(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def step(self, point: Tensor, radius: Tensor, gradient: Tensor, widest: Tensor, length: Tensor) -> Tensor:
        return (point + gradient.sign() * (self.step_length * length * radius)).clamp(-radius, radius)

    def fit(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        top = largest(lengths)
        return torch.minimum(lengths * (radius / top).clamp(max=1 / TINY), room).clamp(max=radius)

    def shrink(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return torch.minimum(room, radius)

    def steepest(self, weights: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return self.furthest(room, radius) * weights.sign()

    def most_signed_gain(self, weights: Tensor, fall: Tensor, rise: Tensor, radius: Tensor) -> Tensor:
        """Two matrix products, which are several times faster than choosing each weight's room."""
        return (
            self.furthest(rise, radius) @ weights.clamp_min(0).mT
            - self.furthest(fall, radius) @ weights.clamp_max(0).mT
        ).mT

    def nearest_in_unit_ball(self, vectors: Tensor) -> Tensor:
        return vectors.clamp(-1, 1)
