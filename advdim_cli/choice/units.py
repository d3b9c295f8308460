"""The worst k of some units, such as columns, channels or pixels: greedy choice by a linear model, then swaps."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from advdim_cli.choice.trials import Gains, Trials, merit, promise

_GROWTH = 0.15
"""A large set grows by this share of its size at a time."""
_MOST_ROUNDS = 8
_SWAPPED = 6, 24
"""Single swaps are among so many of the weakest units inside, and so many of the strongest outside."""


@dataclass
class UnitSearch:
    """`units` [U, size] has each unit's coordinates, and a set [G, k] indexes it. `radius` is [G]."""

    trials: Trials
    units: Tensor
    radius: Tensor
    proposals: int
    """How many sets are attacked in each round."""
    known: dict[frozenset[int], float] = field(default_factory=dict)
    """For one group, the merit of every set that has been attacked."""

    def coordinates(self, sets: Tensor) -> Tensor:
        return self.units[sets].flatten(-2)

    @cached_property
    def _at_clean(self) -> Gains:
        return self.trials.gains(self.radius, self.units)

    def importance(self) -> Tensor:
        """[G, U]: the share of the clean margin that each unit alone takes away, by the linear model."""
        return self.trials.value(self._at_clean, self.radius).clamp(max=1).mean(dim=1)

    def grown(self, start: Tensor, count: int, allowed: Tensor) -> Tensor:
        """By the linear model at the clean inputs. `allowed` [U] marks the units that may be taken."""
        gains, chosen = self._at_clean, start
        while (size := chosen.shape[1]) < count:
            added = Gains(*(each + _over(each, chosen)[..., None] for each in gains))
            worth = _outside(promise(self.trials.value(added, self.radius) - 1, dim=1), chosen, allowed)
            chosen = torch.cat([chosen, worth.topk(min(count - size, max(1, int(_GROWTH * size)))).indices], dim=1)
        return chosen

    def improved(self, start: Tensor, allowed: Tensor) -> Tensor:
        """Swap units for as long as real attacks say that it helps, since strong ones can be redundant together."""
        best, every = start, torch.arange(len(start), device=start.device)
        for _ in range(_MOST_ROUNDS if start.shape[1] < allowed.sum() else 0):
            margins, points = self.trials.attack(self.coordinates(best)[:, None], self.radius)
            swaps = self._swaps(best, margins[:, 0], points[:, 0], allowed)
            highest, place = self.merits(swaps).max(dim=1)
            if not (better := highest > merit(margins[:, 0])).any():
                break
            best = swaps[every, place].where(better[:, None], best)
        return best

    def merits(self, sets: Tensor) -> Tensor:
        """[G, M] for sets [G, M, k]."""
        if len(sets) > 1:
            return merit(self.trials.attack(self.coordinates(sets), self.radius)[0])
        keys = list(map(frozenset, sets[0].tolist()))
        if new := [place for place, key in enumerate(keys) if key not in self.known]:
            found = merit(self.trials.attack(self.coordinates(sets[:, new]), self.radius)[0])[0]
            self.known.update(zip([keys[place] for place in new], found.tolist(), strict=True))
        return self.radius.new_tensor([[self.known[key] for key in keys]])

    def _swaps(self, best: Tensor, margins: Tensor, points: Tensor, allowed: Tensor) -> Tensor:
        """The likeliest [G, M, k], by the linear model around the points that the attack on `best` reached."""
        trials, (groups, count) = self.trials, best.shape
        gains = (
            trials.gains(self.radius, self.units, (self.coordinates(best), points))
            if trials.has_gradient
            else self._at_clean
        )
        held = gains.map(lambda each: _over(each, best)[..., None])
        offset = margins[..., None] - trials.value(held, self.radius)

        def worth(change: Gains) -> Tensor:
            return promise(offset + trials.value(Gains(*map(torch.add, held, change, strict=True)), self.radius), dim=1)

        weakest = worth(gains.map(lambda each: -_of(each, best))).argsort(dim=1, descending=True)
        free = min(int(allowed.sum()) - count, max(_SWAPPED[1], count // 2))
        strongest = _outside(worth(gains), best, allowed).topk(free).indices
        leaving, entering = weakest[:, : _SWAPPED[0]], strongest[:, : _SWAPPED[1]]
        leaving, entering = leaving.repeat_interleave(entering.shape[1], dim=1), entering.repeat(1, leaving.shape[1])
        ranked = worth(gains.map(lambda each: _of(each, entering) - _of(each, best.gather(1, leaving)))).argsort(
            dim=1, descending=True
        )

        sizes = [2**power for power in range(1, min(free, max(2, count // 2), count).bit_length())][
            -(self.proposals // 2) :
        ]
        blocks = [best.scatter(1, weakest[:, :size], strongest[:, :size])[:, None] for size in sizes]
        ranked = ranked[:, : self.proposals - len(blocks)]
        singles = best[:, None].expand(groups, ranked.shape[1], count)
        singles = singles.scatter(2, leaving.gather(1, ranked)[..., None], entering.gather(1, ranked)[..., None])
        return torch.cat([singles, *blocks], dim=1)


def _of(gains: Tensor, sets: Tensor) -> Tensor:
    return gains.gather(2, sets[:, None].expand(-1, gains.shape[1], -1))


def _over(gains: Tensor, sets: Tensor) -> Tensor:
    return _of(gains, sets).sum(dim=2)


def _outside(worth: Tensor, chosen: Tensor, allowed: Tensor) -> Tensor:
    return worth.masked_fill(~allowed, -torch.inf).scatter(1, chosen, -torch.inf)
