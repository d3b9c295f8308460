"""ℓp norms as operators on the last axis of a tensor.

`room` is how far each coordinate may move in the direction in question before it leaves the box. Radii and step
lengths have a last axis of length 1. Every loop has a fixed length, so nothing here waits on a GPU.
"""

import math

import torch
from torch import Tensor

TINY = 1e-30
"""A floor for divisors. It is never added to them, so the scale of a gradient does not matter."""


def largest(vectors: Tensor) -> Tensor:
    return vectors.abs().amax(dim=-1, keepdim=True).clamp_min(TINY)


def total(values: Tensor) -> Tensor:
    return values.sum(dim=-1, keepdim=True)


def by_sign(signed: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Chooses between values of at least 0, several times faster than torch.where. It gives 0 where `signed` is 0."""
    sign = signed.sign()
    return torch.maximum(positive * sign, -negative * sign)


def mix(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """torch.lerp and torch.pow round a row differently by its place in the batch, and a search magnifies that."""
    return start + (end - start) * share


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    """For a base of at least 0; see `mix` for why this is not torch.pow."""
    if isinstance(exponent, float | int) and exponent in (0.5, 1, 2):
        return base if exponent == 1 else base**exponent
    return (base.log() * exponent).exp()


class Norm:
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


class Maximum(Norm):
    """p = ∞."""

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

    def nearest_in_unit_ball(self, vectors: Tensor) -> Tensor:
        return vectors.clamp(-1, 1)


class Sum(Norm):
    """p = 1."""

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
        return _fill_in_order(weights, self.furthest(room, radius), radius)

    def nearest_in_unit_ball(self, vectors: Tensor) -> Tensor:
        """Soft thresholding. Newton's method reaches the threshold from below, as the sum is convex in it."""
        lengths = vectors.abs()
        for _ in range(6):
            excess = (total(lengths) - 1).clamp_min(0) / total(lengths.sign()).clamp_min(1)
            lengths = (lengths - excess).clamp_min(0)
        return lengths * vectors.sign()


class Count(Norm):
    """p = 0, for `SparseRegion`. A coordinate that takes a share of its finite room costs that share."""

    def __init__(self, p: float) -> None:
        self.p, self.q = p, math.inf

    def size(self, vectors: Tensor) -> Tensor:
        return total(vectors.sign().abs())

    def fit(self, lengths: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return room * _fill_in_order(lengths, room.sign(), radius)

    def steepest(self, weights: Tensor, room: Tensor, radius: Tensor, rounds: int) -> Tensor:
        return self.fit(weights * room, room, radius, rounds)

    def furthest(self, room: Tensor, radius: Tensor) -> Tensor:
        return room * radius.clamp(max=1)

    def most_gain(self, weights: Tensor, room: Tensor, radius: Tensor) -> Tensor:
        return total(weights * self.steepest(weights, room, radius, 0))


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


def _fill_in_order(priority: Tensor, cost: Tensor, budget: Tensor) -> Tensor:
    """Pay each coordinate's cost, from the highest priority down to those above 0, until the budget is spent."""
    order = priority.argsort(dim=-1, descending=True, stable=True)
    ranked = (cost * priority.sign()).gather(-1, order)
    left = (budget - (ranked.cumsum(dim=-1) - ranked)).clamp_min(0)
    return torch.zeros_like(ranked).scatter_(-1, order, torch.minimum(ranked, left))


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


_SPECIAL = {0: Count, 1: Sum, math.inf: Maximum}


def make_norm(p: float) -> Norm:
    return _SPECIAL.get(p, Norm)(p)


EUCLIDEAN = make_norm(2)
