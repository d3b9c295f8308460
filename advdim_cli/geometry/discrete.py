"""Threat models in which some coordinates move only in steps: levels, whole numbers and one-hot groups.

A search moves a real point, and the model sees the admissible one that lies nearest to its ray.

In a one-hot group, the coefficient of each other category says how far the sample has gone over to it, and the column
of its own category follows. A change of category is then one step of one coefficient, with the size of both moves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.vectors import TINY
from advdim_cli.models.devices import DeviceBox

_ROUNDS, _LEAST_STRETCH, _OCTAVES = 12, 0.25, 8
_NEARLY = 1 + 2e-5
"""A radius this close to a step takes it."""
_ON_A_STEP = 1e-3


@dataclass(frozen=True)
class OneHot:
    """`group` [n] is 0 outside any group. `current` [B, n] marks each sample's own categories."""

    group: Tensor
    count: int
    current: Tensor
    needs: Tensor
    """[B, d]: the place in the subspace of the column that must fall for this coefficient to rise."""

    def totals(self, vectors: Tensor) -> Tensor:
        """For each column, the sum over its group; 0 outside any."""
        sums = vectors.new_zeros(len(vectors), self.count).index_add_(1, self.group, vectors)
        return sums.index_select(1, self.group) * (self.group > 0)


@dataclass(frozen=True)
class DiscreteThreat(CoordinateThreat):
    """`step` [B, d] is a coefficient's step, or 0 for a real one. `steps` and `origin_value` [n] are the box's."""

    relaxed = discrete = True

    step: Tensor
    steps: Tensor
    origin_value: Tensor
    one_hot: OneHot | None

    @classmethod
    def within(cls, real: CoordinateThreat, box: DeviceBox) -> Self:
        assert box.steps is not None and box.origin is not None
        scale, down, up, order, one_hot = real.scale, real.down, real.up, real.order, None
        if box.group is not None:
            hot = box.group > 0
            one_hot = OneHot(box.group, int(box.group.max()) + 1, (hot & (real.clean == 1)).float(), order)
            own = one_hot.totals(one_hot.current / scale)
            pair = torch.stack([(1 / scale).expand_as(own), own], dim=-1)
            # At ℓ0 a coefficient counts once, however long it is.
            scale = torch.where(hot, 1 / real.norm.size(pair)[..., 0], scale)
            rank = torch.arange(real.dim, device=order.device).expand_as(order).where(down < 0, real.dim)
            place = torch.full_like(real.clean, real.dim).scatter_(1, order, rank.float())
            needs = one_hot.totals(place * one_hot.current).gather(1, order)
            up = torch.where(hot[order], (up > 0) * (needs < real.dim) / scale.gather(1, order), up)
            down, one_hot = down * ~hot[order], replace(one_hot, needs=needs)
        step = torch.where(box.steps > 0, 1 / (box.steps * scale), 0).expand_as(real.clean).gather(1, order)
        shared: dict[str, Any] = vars(real) | {"scale": scale, "step": step, "one_hot": one_hot}
        threat = cls(**shared, steps=box.steps, origin_value=box.origin)
        threat = threat.with_room(down, up)
        return replace(threat, down=-threat.floored(-threat.down), up=threat.floored(threat.up))

    def take(self, rows: Tensor) -> Self:
        one_hot = self.one_hot and replace(
            self.one_hot, current=self.one_hot.current[rows], needs=self.one_hot.needs[rows]
        )
        return replace(super().take(rows), step=self.step.index_select(0, rows), one_hot=one_hot)

    def narrow(self, dim: int) -> Self:
        narrowed = replace(super().narrow(dim), step=self.step[:, :dim])
        if not self.one_hot:
            return narrowed
        needs = self.one_hot.needs[:, :dim]
        return replace(narrowed, up=narrowed.up * (needs < dim), one_hot=replace(self.one_hot, needs=needs))

    def perturbation(self, point: Tensor) -> Tensor:
        moves = super().perturbation(point)
        return moves - self.one_hot.current * self.one_hot.totals(moves) if self.one_hot else moves

    def pull(self, gradient: Tensor, point: Tensor) -> Tensor:
        return super().pull(
            gradient - self.one_hot.totals(gradient * self.one_hot.current) if self.one_hot else gradient, point
        )

    def inputs(self, point: Tensor) -> Tensor:
        """A value that lies on a step but for rounding is exactly what a file would hold."""
        moved = super().inputs(point)
        position = (moved - self.origin_value) * self.steps
        nearest = position.round()
        on_a_step = (
            ((position - nearest).abs() < _ON_A_STEP * (1 + 1e-3 * nearest.abs()))
            & (self.steps > 0)
            & (moved != self.clean)
        )
        return torch.where(on_a_step, self.origin_value + nearest / self.steps, moved).clamp(self.low, self.high)

    def distance(self, point: Tensor) -> Tensor:
        stored = self.restrict((self.inputs(point) - self.clean) / self.scale)
        return self.norm.size(torch.where(self.step > 0, point, stored))

    def floored(self, lengths: Tensor) -> Tensor:
        steps = (lengths / self.step * _NEARLY).floor()
        return torch.where(
            (self.step > 0) & (steps < 2**15),
            steps * self.step,
            torch.where(self.step > 0, self._nearest(lengths), lengths),
        )

    def _nearest(self, lengths: Tensor) -> Tensor:
        return torch.where(self.step > 0, ((lengths / self.step).clamp(max=1 / TINY)).round() * self.step, lengths)

    def exclusive(self, values: Tensor, priority: Tensor) -> Tensor:
        """With 0 for all categories of a group but the one of highest priority."""
        if not self.one_hot:
            return values
        group, places = (
            self.one_hot.group[self.order],
            torch.arange(self.dim, device=values.device).expand_as(self.order),
        )
        priority = priority.where(self.up > 0, -torch.inf)
        blank = priority.new_full((len(values), self.one_hot.count), -torch.inf)
        highest = priority == blank.scatter_reduce(1, group, priority, "amax").gather(1, group)
        first = blank.neg().scatter_reduce(1, group, places.where(highest, self.dim).float(), "amin").gather(1, group)
        return values * ((group == 0) | (places == first))

    def admissible(self, point: Tensor, radius: Tensor) -> Tensor:
        """The nearest steps to the longest multiple of the point for which they fit the radius.

        For a linear model at ℓ2, that is the best point on the steps, by Lagrange's condition.
        """
        point = self.exclusive(point, point / self.step.clamp_min(TINY))
        lengths, room = point.abs(), self.floored(self.norm.furthest(self._room(point.sign()), radius))
        if not self.norm.favours_steep_coordinates:
            return torch.minimum(self._nearest(lengths), room).copysign_(point)
        lengths = lengths * (radius / self.norm.size(lengths).clamp_min(TINY)).clamp(max=1)
        stretch = torch.full_like(radius, _LEAST_STRETCH)
        for turn in range(1, _ROUNDS + 1):
            longer = stretch * 2 ** (_OCTAVES / 2**turn)
            fits = self.norm.size(torch.minimum(self._nearest(lengths * longer), room)) <= radius * _NEARLY
            stretch = torch.where(fits, longer, stretch)
        return torch.minimum(self._nearest(lengths * stretch), room).copysign_(point)

    def steepest(self, gradient: Tensor, radius: Tensor, roughly: bool = False) -> Tensor:
        return self.admissible(
            super().steepest(self.exclusive(gradient, gradient * self.step), radius, roughly), radius
        )

    def usable(self, radius: Tensor) -> Tensor:
        return torch.maximum(radius.clamp_min(TINY), self._finest)

    def next_size(self, size: Tensor) -> Tensor:
        if self.norm.favours_steep_coordinates:
            # Trading steps can reach sizes in between, so this holds only up to the first.
            return torch.maximum(size, self._finest)
        reached = torch.where(self.up > self.down, self.floored(size.expand_as(self.step)) + self.step, torch.inf)
        return reached.amin(dim=1, keepdim=True).nan_to_num(posinf=0).maximum(size)

    @cached_property
    def _finest(self) -> Tensor:
        return self.step.where(self.up > self.down, torch.inf).amin(dim=1, keepdim=True).nan_to_num(posinf=0)
