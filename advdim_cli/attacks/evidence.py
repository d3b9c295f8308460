"""What a sample's restarts so far say about the gain of one more round.

As in the stopping rules of multistart optimisation (Boender and Rinnooy Kan), a best value that restarts keep finding
again is probably the true one. How often they must depends on how rough the model is.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from advdim_cli.attacks.settings import Settings
from advdim_cli.geometry.table import Table
from advdim_cli.geometry.vectors import total

_FIRST_GAIN = 0.07
"""Of the first round at ℓ2 where the gradient turns at right angles. A fit to the league's tuning networks."""
_LEAST_TURNING = 0.003


@dataclass
class Evidence(Table):
    """Each is [S, 1]. Counts fade as the subspace shrinks, so they need not be whole."""

    turning: Tensor
    """Of the leader's gradient, from step to step."""
    rounds: Tensor
    hits: Tensor
    """How many restarts ended at about the best distance."""

    @classmethod
    def none(cls, like: Tensor) -> Self:
        return cls(*(torch.zeros_like(like) for _ in range(3)))

    def expected_gain(self, p: float) -> Tensor:
        """As a share of the distance. The sparser a norm's examples, the more their local optima differ."""
        first = _FIRST_GAIN * (0.5 + 1 / max(1, p))
        return first * ((self.turning + _LEAST_TURNING) / (1 + self.rounds)).sqrt() / (1 + self.hits)

    def fade(self, kept: Tensor) -> None:
        self.rounds, self.hits = self.rounds * kept, self.hits * kept

    def add_round(self, places: Tensor, before: Tensor, after: Tensor, ends: Tensor, settings: Settings) -> None:
        """The best distance [P, 1] before and after the round, and where its restarts ended [P, R]."""

        def alike(distance: Tensor) -> Tensor:
            return (-(distance / after).log().abs() / settings.same_distance).exp().nan_to_num(0)

        self.hits[places] = self.hits[places] * alike(before) + total(alike(torch.maximum(ends, after)))
        self.rounds[places] += 1
