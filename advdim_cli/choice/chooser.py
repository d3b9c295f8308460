"""From a family's name and a batch of samples to each group's worst subspace of one dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from advdim_cli.choice.locking import locking_order
from advdim_cli.choice.patches import likely_places, patch_coordinates, worst_patches
from advdim_cli.choice.trials import Trials
from advdim_cli.choice.units import UnitSearch
from advdim_cli.numerics.grids import MAX_BUDGET
from advdim_cli.subspaces.family import Family

_VALUES_A_ROUND = 2**21
_SAMPLES_SHARING_A_ROUND = 256
"""Samples that each choose for themselves get the effort that so many would have together."""
_FEWEST_PROPOSALS, _MOST_PROPOSALS, _PLACES = 6, 96, 15
_MOST_LOCKS = 12


def units_of(family: Family, name: str) -> np.ndarray:
    """[U, size]: the coordinates that are chosen together."""
    every = np.arange(family.ambient_dim)
    if name in ("pixels", "patch"):
        return every.reshape(family.planes[0], -1).T
    return every.reshape(family.shape[0] if name == "channels" else family.ambient_dim, -1)


@dataclass(frozen=True)
class Chooser:
    """`many` ranks by gradients, and `few`, a part of the same samples, is attacked. `movable` is [n]."""

    many: Trials
    few: Trials
    name: str
    family: Family
    budget: float | None
    movable: np.ndarray

    @cached_property
    def _units(self) -> Tensor:
        return torch.from_numpy(units_of(self.family, self.name)).to(self.few.rows.device)

    def _allowed(self, count: int) -> Tensor:
        """A unit that cannot move is taken only if there are too few others."""
        allowed = torch.from_numpy(self.movable).to(self._units.device)[self._units].any(dim=1)
        return allowed | (allowed.sum() < count)

    def _search(self, trials: Trials, radius: Tensor) -> UnitSearch:
        samples = trials.rows.shape[1] if trials.rows.shape[1] > 1 else _SAMPLES_SHARING_A_ROUND
        proposals = _VALUES_A_ROUND // (samples * self.family.ambient_dim)
        return UnitSearch(trials, self._units, radius, int(np.clip(proposals, _FEWEST_PROPOSALS, _MOST_PROPOSALS)))

    def _radius(self, dim: int, guess: Callable[[Tensor], Tensor]) -> Tensor:
        """The budget, or else the median distance in the subspace that `guess` gives for a radius."""
        radius = self.few.clean.new_full((len(self.few.rows),), self.budget or MAX_BUDGET)
        if self.budget is None:
            whole = torch.arange(self.family.ambient_dim, device=radius.device).expand(len(radius), -1)
            least = self.few.distances(whole)[0].median(dim=1).values.clamp(max=MAX_BUDGET)
            rough = least * (self.family.ambient_dim / dim) ** 0.25
            radius = self.few.distances(guess(rough))[0].median(dim=1).values.clamp(max=MAX_BUDGET)
        return radius

    def worst(self, dim: int, smaller: Tensor | None) -> tuple[Tensor, Tensor]:
        """Coordinates [G, d], and each coordinate's importance [n]. `smaller` is the last dimension's answer."""
        if self.name == "patch":
            return self._worst_patch(dim)
        size = self._units.shape[1]
        count, allowed = dim // size, self._allowed(dim // size)
        nothing = self._units.new_zeros(len(self.few.rows), 0)

        def guess(radius: Tensor) -> Tensor:
            return self._units[self._search(self.many, radius).grown(nothing, count, allowed)].flatten(1)

        radius = self._radius(dim, guess)
        ranking = self._search(self.many, radius)
        search = ranking if self.many is self.few else self._search(self.few, radius)
        starts = [ranking.grown(nothing, count, allowed)]
        if smaller is not None:
            owner = torch.empty_like(self._units.reshape(-1))
            owner[self._units.reshape(-1)] = torch.arange(len(self._units), device=owner.device).repeat_interleave(size)
            starts.append(ranking.grown(owner[smaller[:, ::size]], count, allowed))
        sets = torch.stack(starts, dim=1)
        start = sets[torch.arange(len(sets), device=sets.device), search.merits(sets).argmax(dim=1)]
        return search.coordinates(search.improved(start, allowed)), self._spread(ranking.importance())

    def _worst_patch(self, dim: int) -> tuple[Tensor, Tensor]:
        planes = self.family.planes
        side = 1 + int(np.searchsorted(cast(np.ndarray, self.family.offered_dims()), dim))
        sides = (min(side, planes[1]), min(side, planes[2]))

        def likely(radius: Tensor, count: int) -> Tensor:
            places = likely_places(self.many, self.many.gains(radius, self._units), radius, sides, planes, count)
            return patch_coordinates(places, sides, planes)

        radius = self._radius(dim, lambda rough: likely(rough, 1)[:, 0])
        importance = self._spread(self._search(self.many, radius).importance())
        return worst_patches(self.few, likely(radius, _PLACES), radius, self.budget), importance

    def locks(self, dim: int) -> tuple[list[int], Tensor, Tensor]:
        """The units to lock in order, the worst coordinates [steps + 1, d] that are left, and the importance."""
        count = dim // self._units.shape[1]
        allowed, nothing = self._allowed(count), self._units.new_zeros(1, 0)
        radius = self._radius(
            dim, lambda rough: self._units[self._search(self.many, rough).grown(nothing, count, allowed)].flatten(1)
        )
        search = self._search(self.few, radius)
        order, worst = locking_order(search, count, allowed, _MOST_LOCKS)
        return order, search.coordinates(torch.stack(worst)), self._spread(search.importance())

    def _spread(self, importance: Tensor) -> Tensor:
        values = importance.mean(dim=0)[:, None].expand_as(self._units)
        return values.new_zeros(self.family.ambient_dim).index_put_((self._units,), values)
