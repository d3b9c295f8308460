"""ℓp norms as operators on the last axis of a tensor.

`room` is how far each coordinate may move in the direction in question before it leaves the box. Radii and step
lengths have a last axis of length 1. Every loop has a fixed length, so nothing here waits on a GPU.
"""

import math

import torch
from torch import Tensor

from advdim_cli.geometry.vectors import TINY, by_sign, largest, power, total


class Lp:
    """Any 1 < p < ∞."""

    favours_steep_coordinates = True
    """Whether a step leaves the coordinates with a small gradient nearly where they are."""
    step_length = 1.5
    """The first step of a run, relative to the ball."""

    def __init__(self, p: float) -> None:
        self.p = p
        self.q = math.inf if p == 1 else 1 if p == math.inf else p / (p - 1)

    def size(self, vectors: Tensor) -> Tensor:
        return _size(vectors, self.p)

    def dual_size(self, vectors: Tensor) -> Tensor:
        return _size(vectors, self.q)

    def unit(self, gradient: Tensor) -> Tensor:
        """The paper's normalised gradient, Eq. B.1."""
        gradient = gradient / largest(gradient)
        return gradient / self.size(gradient).clamp_min(TINY)

    def step(self, point: Tensor, radius: Tensor, gradient: Tensor, widest: Tensor, length: Tensor) -> Tensor:
        """Move uphill by `length`, relative to the ball, along a gradient whose free part has a dual norm of 1.

        The step is taken in the dual space, where a gradient lives; at p = 2 that is the plain gradient step.
        `widest` is the most room that any coordinate has.
        """
        if self.p == 2:
            return point + gradient * (self.step_length * length * radius)
        dual = _signed_power(point / radius, self.p - 1) + gradient * (self.step_length * length)
        reach = largest(dual)
        return _signed_power(dual / reach, self.q - 1) * power(reach, self.q - 1).clamp(max=1e6) * radius

    def fit(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        """min(t·lengths, room) with the norm `radius`, or as near as the room allows.

        The p-th power of that norm is concave and piecewise linear in tᵖ, so Newton's method climbs to it from below.
        """
        lengths = lengths / largest(lengths)
        weight, cap = power(lengths, self.p), power(room / radius, self.p).clamp(max=2)
        stretch = 1 / total(weight).clamp_min(TINY)
        for _ in range(rounds // 3):
            stretched = stretch * weight
            free = total(weight * (cap - stretched).sign().clamp_min(0))
            shortfall = (1 - total(torch.minimum(stretched, cap))).clamp_min(0)
            stretch = stretch + shortfall / free.clamp_min(TINY)
        return torch.minimum(power(stretch, 1 / self.p) * radius * lengths, room)

    def shrink(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        """The projection onto ball ∩ box: Euclidean at p = 1, 2 and ∞, and in the dual space otherwise.

        `room` is at most `lengths`, since a projection lengthens nothing.
        """
        return self.fit(lengths * room.sign(), room, radius, rounds)

    def steepest(self, weights: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        """The lengths within ball ∩ box that maximise weights·lengths, for weights of at least 0."""
        return self.fit(power(weights / largest(weights), self.q - 1), room, radius, rounds)

    def furthest(self, room: Tensor, radius: Tensor) -> Tensor:
        """How far each coordinate can go within ball ∩ box."""
        return torch.minimum(room, radius)

    def most_gain(self, weights: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        """An upper bound on what `steepest` gains: the lower of the ball's and the box's."""
        in_box = total(weights * self.furthest(room, radius))
        return in_box if self.q == 1 else torch.minimum(in_box, radius * self.dual_size(weights * room.sign()))

    def most_signed_gain(self, weights: Tensor, fall: Tensor, rise: Tensor, radius: Tensor) -> Tensor:
        """`most_gain` [B, S, 1] for weights [B, S, n] of either sign, with the room [B, 1, n] in each direction."""
        return self.most_gain(weights.abs(), by_sign(weights, rise, fall), radius)

    def nearest_in_unit_ball(self, vectors: Tensor) -> Tensor:
        """The Euclidean projection: y + λ·yᵖ⁻¹ = |v|, by Newton's method on log y, with λ = ‖v − y‖_q."""
        lengths, size = vectors.abs().clamp_min(TINY), self.size(vectors)
        nearest = lengths / size.clamp_min(1)
        for _ in range(0 if self.p == 2 else 3):
            pull = self.dual_size(lengths - nearest).clamp_min(TINY)
            nearest = torch.minimum(lengths, power(lengths / pull, self.q - 1)).clamp_min(TINY)
            for _ in range(2):
                bent = pull * power(nearest, self.p - 1)
                slope = (nearest + (self.p - 1) * bent) / (nearest + bent)
                nearest = (nearest * power(lengths / (nearest + bent), 1 / slope)).clamp_min(TINY)
            nearest = nearest / self.size(nearest)
        return torch.where(size > 1, nearest * vectors.sign(), vectors)


def _size(vectors: Tensor, p: float) -> Tensor:
    if p == math.inf:
        return vectors.abs().amax(dim=-1, keepdim=True)
    if p == 1:
        return total(vectors.abs())
    if p == 2:
        return total(vectors * vectors).sqrt()
    top = largest(vectors)
    return power(total(power(vectors.abs() / top, p)), 1 / p) * top


def _signed_power(values: Tensor, exponent: float) -> Tensor:
    return values if exponent == 1 else values.sign() * power(values.abs(), exponent)


EUCLIDEAN = Lp(2)
