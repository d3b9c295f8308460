"""The ℓ1 norm."""

import torch
from torch import Tensor

from advdim_cli.geometry.lp import Lp
from advdim_cli.geometry.vectors import TINY, fill_in_order, largest, mix, total


class L1(Lp):
    step_length = 3.0

    def step(self, point: Tensor, radius: Tensor, gradient: Tensor, widest: Tensor, length: Tensor) -> Tensor:
        return point + gradient * (self.step_length * length * torch.minimum(radius, widest))

    def fit(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        room = torch.minimum(room, radius) * lengths.sign()
        lengths = lengths - largest(lengths)  # Exact near the top, which is where λ falls after a long step.
        low = lengths.amin(dim=-1, keepdim=True) - largest(room)
        return _threshold(lengths, room, radius, low, -low, rounds)

    def shrink(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        lengths = lengths * room.sign()
        return _threshold(lengths, room, radius, torch.zeros_like(radius), largest(lengths), rounds)

    def steepest(self, weights: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return fill_in_order(weights, self.furthest(room, radius), radius)

    def nearest_in_unit_ball(self, vectors: Tensor) -> Tensor:
        """Soft thresholding. Newton's method reaches the threshold from below, as the sum is convex in it."""
        lengths = vectors.abs()
        for _ in range(6):
            excess = (total(lengths) - 1).clamp_min(0) / total(lengths.sign()).clamp_min(1)
            lengths = (lengths - excess).clamp_min(0)
        return lengths * vectors.sign()


def _threshold(lengths: Tensor, room: Tensor, radius: Tensor, low: Tensor, width: Tensor, rounds: int) -> Tensor:
    """clamp(lengths − λ, 0, room) with the sum `radius`, by bisection on λ from `low` to `low + width`."""
    zero = room.new_zeros(())

    def cut(level: Tensor) -> Tensor:
        return (lengths - level).clamp_(zero, room)

    for _ in range(rounds):
        width = width / 2
        low = low + width * (total(cut(low + width)) >= radius)
    over, under = cut(low), cut(low + width)
    least = total(under)
    return mix(under, over, ((radius - least) / (total(over) - least).clamp_min(TINY)).clamp(0, 1))
