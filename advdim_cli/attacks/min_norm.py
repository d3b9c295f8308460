"""The default attack: the smallest example of each sample in each subspace."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from advdim_cli.attacks import settings
from advdim_cli.attacks.attack import Attack
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import DistanceOutcome
from advdim_cli.attacks.search import search
from advdim_cli.attacks.square import QUERIES, QUERIES_A_PASS, second_opinion
from advdim_cli.geometry.threat_model import ThreatModel

_RUNS_OF_A_COLD_START, _COST_OF_THOROUGH = 8, 10


@dataclass(frozen=True, kw_only=True)
class GradientSearch(Attack):
    """The settings that `min-norm` and `pgd` share."""

    falls_back = True

    effort: str = "standard"
    steps: int | None = None
    queries: int = QUERIES

    @property
    def thorough(self) -> bool:
        return self.effort == "thorough"

    @property
    def settings(self) -> settings.Settings:
        chosen = settings.THOROUGH if self.thorough else settings.STANDARD
        return replace(chosen, steps=self.steps or chosen.steps)

    def passes(self, dims: int, sound_gradient: bool) -> float:
        searching = (dims + _RUNS_OF_A_COLD_START) * self.settings.steps * (_COST_OF_THOROUGH if self.thorough else 1)
        return searching + self.queries / QUERIES_A_PASS * (self.thorough or not sound_gradient)


@dataclass(frozen=True, kw_only=True)
class MinNorm(GradientSearch):
    hints: ClassVar = {"eps": "it finds every budget at once, so give them to aggregate instead"}

    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> DistanceOutcome:
        outcome = DistanceOutcome(objective, threat, dims, saved)
        search(objective, threat, outcome, None, self.settings, self.queries)
        second_opinion(objective, threat, outcome, self.queries, audit=self.thorough)
        return outcome
