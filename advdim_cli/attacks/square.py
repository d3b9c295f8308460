"""The black-box search over a grid: as an attack of its own, and behind those that follow gradients."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.attack import Attack
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import BudgetOutcome, DistanceOutcome, Outcome
from advdim_cli.attacks.random_search import RandomSearch, first_patterns, random_search
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.store.records import Status

QUERIES, QUERIES_A_PASS = 5000, 3
_FIRST_RADIUS = 0.01
"""As a share of the whole box."""
_CLEAR_WIN = 0.95
_WARM_SHARE = 8


@dataclass(frozen=True, kw_only=True)
class Square(Attack):
    uses_gradients = False

    eps: np.ndarray | None = None
    queries: int = QUERIES
    """For each sample and cell."""

    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> Outcome:
        outcome = (
            DistanceOutcome(objective, threat, dims, saved)
            if self.eps is None
            else BudgetOutcome(objective, threat, dims, saved, self.eps)
        )
        _search(objective, threat, outcome, self.queries, objective.open, searched=torch.zeros_like(objective.open))
        return outcome

    def passes(self, dims: int, sound_gradient: bool) -> float:
        cells = dims * (1 if self.eps is None else len(self.eps))
        return self.queries / QUERIES_A_PASS * (1 + cells / _WARM_SHARE)


def second_opinion(objective: Objective, threat: ThreatModel, outcome: Outcome, queries: int, audit: bool) -> None:
    """After a gradient search: stand in where the gradient is dead, untrue or of no use, or `audit` some samples."""
    dead = chosen = objective.dead
    if isinstance(outcome, DistanceOutcome) and threat.dim == threat.clean.shape[1]:
        chosen = dead | outcome.distance[:, -1].isinf()
    chosen = chosen | objective.audited & audit | (not objective.classifier.sound_gradient)
    _search(objective, threat, outcome, queries, objective.open & chosen, searched=~dead)


def _search(
    objective: Objective, threat: ThreatModel, outcome: Outcome, queries: int, chosen: Tensor, searched: Tensor
) -> None:
    """Go from the easiest cell to the hardest, and leave out those that are harder than one that has failed.

    `searched` marks the samples that a gradient search has had its turn on.
    """
    if not len(samples := where(chosen)):
        return
    if isinstance(outcome, BudgetOutcome):
        _fixed_budgets(objective, threat, outcome, queries, samples, searched)
    elif isinstance(outcome, DistanceOutcome):
        _distances(objective, threat, outcome, queries, samples, searched)
    outcome.pass_upwards()


def _record(
    outcome: Outcome, threat: ThreatModel, searches: RandomSearch, cell: tuple[int, ...], searched: Tensor
) -> None:
    outcome.keep(searches.sample, cell, threat.take(searches.sample), searches.best_point)
    outcome.status[searches.sample, cell[0]] = (searched[searches.sample] * int(Status.BLACK_BOX_WON)).byte()


def _fixed_budgets(
    objective: Objective, threat: ThreatModel, outcome: BudgetOutcome, queries: int, samples: Tensor, searched: Tensor
) -> None:
    fooled, patterns = outcome.fooled, first_patterns(objective, samples)
    survived = torch.zeros_like(objective.clean_gap[samples, 0])
    for (column, level), dim, budget in reversed(list(outcome.cells())):
        if not len(places := where((fooled[samples, column, level] == 0) & (survived < budget))):
            continue
        local, rows = threat.narrow(dim), samples[places]
        radius = torch.full_like(objective.clean_gap[rows], budget)
        searches = RandomSearch.start(local.take(rows), rows, patterns[places], radius, radius, searched[rows, None])
        random_search(objective, local, searches, range(queries), shrink=False)
        patterns[places] = searches.pattern
        survived[places[where(searches.distance.isinf())]] = budget
        if len(won := searches.take(where(searches.distance.isfinite()))):
            fooled[won.sample, column, level] = 1
            _record(outcome, local, won, (column, level), searched)


def _distances(
    objective: Objective, threat: ThreatModel, outcome: DistanceOutcome, queries: int, samples: Tensor, searched: Tensor
) -> None:
    """Each subspace starts from the last one's pattern and distance, and so gets fewer queries."""
    distance, patterns = outcome.distance, first_patterns(objective, samples)
    last, ages = None, range(queries)
    if not searched.any():
        outcome.status[samples] = Status.SKIPPED
    for column in reversed(range(len(outcome.dims))):
        local = threat.narrow(int(outcome.dims[column]))
        whole, known = local.take(samples).diameter(), distance[samples, column, None]
        to_beat = searched[samples, None] & known.isfinite()
        widest = torch.where(to_beat, _CLEAR_WIN * known, whole)
        radius = torch.where(to_beat, widest, _FIRST_RADIUS * whole if last is None else last)
        searches = RandomSearch.start(
            local.take(samples), samples, patterns, radius.clamp(min=1e-20), widest, searched[samples, None]
        )
        random_search(objective, local, searches, ages, shrink=True)
        outcome.status[samples[where(~searched[samples])], column] = Status.SEARCHED
        if len(won := searches.take(where(searches.distance < known))):
            distance[won.sample, column] = won.distance[:, 0]
            _record(outcome, local, won, (column,), searched)
        going = where(searches.distance < torch.where(to_beat, known, torch.inf))
        if not len(going):
            break
        samples, patterns, last = samples[going], searches.pattern[going], searches.distance[going]
        first = queries // _WARM_SHARE // 4
        ages = range(first, first + max(queries // _WARM_SHARE, min(queries, 256)))
