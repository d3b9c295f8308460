"""The search behind `min-norm` and `pgd`, which docs/method.md writes out.

It looks for each sample's smallest example. Budgets only tell it when to stop, so they never lead it astray.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.candidates import Candidates
from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.race import Race
from advdim_cli.attacks.settings import STANDARD, THOROUGH, Settings
from advdim_cli.geometry.regions import Region
from advdim_cli.store.records import AUDIT_MARGIN, Audit, Status

_GOLDEN = (math.sqrt(5) - 1) / 2
_MOST_SURPRISE, _MOST_GAIN = 3.0, 0.3
_LAST_GROWTH = 6
"""The round after which runs get no longer."""
_AUDIT_ROUNDS = 4


def search(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """From the largest subspace to the smallest, each starting from the last one's candidates."""
    settings = THOROUGH if task.thorough else STANDARD
    settings = replace(settings, steps=task.steps or settings.steps)
    audit = outcome.tables["audit"] = torch.zeros_like(outcome.status)
    if not len(samples := where(objective.open)):
        return
    outcome.status[samples] = Status.SKIPPED
    state, last = Search(objective, region, samples, task.budgets, settings), len(task.dims) - 1
    for column in range(last, -1, -1):
        race = state.solve(region.narrow(int(task.dims[column])))
        # After a small move from the last subspace, rounds that are left over carry on in the next.
        cut_short = state.unsettled(race)[:, 0] & (state.temperature == 1)
        outcome.status[state.samples, column] = (cut_short * int(Status.UNSETTLED)).byte()
        if column in (last, last // 2):
            audit[state.samples, column] = state.audit(race)
        found = outcome.record(state.samples, column, race.region, race.distance[:, 0], race.point)
        # A sample that survives here survives in every subspace inside this one.
        if not len(found):
            break
        state.keep_only(found)
    outcome.pass_upwards()


def survivors(objective: Objective, region: Region, budget: float, settings: Settings) -> Tensor:
    """How many samples of the batch are not fooled within one budget."""
    if not len(samples := where(objective.open)):
        return objective.open.sum()
    return (Search(objective, region, samples, np.array([budget]), settings).solve(region).distance > budget).sum()


class Search:
    """What carries over from one subspace to the next. `pool` has `width` consecutive candidates for each sample."""

    def __init__(
        self, objective: Objective, region: Region, samples: Tensor, budgets: np.ndarray | None, settings: Settings
    ) -> None:
        self.objective, self.dim, self.samples, self.settings = objective, region.dim, samples, settings
        self.budgets = None if budgets is None else region.clean.new_tensor([0, *budgets])
        targets = objective.targets(samples, settings.classes)
        self.width, sample = targets.shape[1], samples.repeat_interleave(targets.shape[1])
        local, unknown = region.take(sample), torch.full_like(objective.clean_gap[sample], torch.inf)
        self.pool = Candidates.at(local, sample, targets.reshape(-1, 1), local.origin(), unknown)
        self.hope = self.roughness = torch.zeros_like(objective.clean_gap[samples])
        """What another round of restarts is expected to gain, and what the first would in a cold start."""
        self.temperature = 1.0
        """Of the first run in the current subspace: the less it differs from the last one, the cooler."""
        self.rounds = self.visits = 0
        """Rounds of restarts in the current subspace, and subspaces so far."""

    def solve(self, region: Region) -> Race:
        """Search a subspace that lies within the last one."""
        settings, pool, steps = self.settings, self.pool, self.settings.steps
        if region.dim < self.dim:
            pool.enter(region.take(pool.sample), self.dim / region.dim)
            self.temperature = min(1, math.sqrt(math.log(self.dim / region.dim)))
            steps = min(steps, max(2, int(steps * self.temperature)))
        self.dim, self.rounds, self.visits, temperature = region.dim, 0, self.visits + 1, self.temperature
        race = Race(self.objective, region, self.samples, self.budgets, settings)
        everyone = torch.arange(len(self.samples), device=self.samples.device)

        # The leader goes first. How far it ends from its prediction shows how far the model is from linear.
        leader = self._rows(everyone).gather(1, self._estimates().argmin(dim=1, keepdim=True))[:, 0]
        leading = torch.zeros_like(pool.estimate, dtype=torch.bool).index_fill(0, leader, True)
        self._start(region, leading)
        predicted = torch.minimum(pool.estimate[leader], race.diameter)
        race.run(pool, everyone, leading, steps, temperature)
        error = (torch.minimum(pool.estimate[leader], race.diameter) / predicted).log().nan_to_num(0)
        surprise = error.abs().clamp(max=_MOST_SURPRISE)

        # The other classes run if, with that error, they could beat it.
        waiting = ~leading & self._spread(race.goal() > 0)
        self._start(region, waiting)
        pool.estimate = pool.estimate * (self._spread(error.clamp_min(0)) * waiting).exp()
        pool.slack = pool.slack + waiting * self._spread(surprise + settings.slack * temperature**2)
        contending = waiting & (pool.estimate * (-pool.slack).exp() < self._spread(race.known))
        race.run(pool, everyone, contending, steps, temperature)

        # A small move to the next subspace renews only a little of what holds for the model at large.
        lasting = settings.least_hope + settings.turning_weight * pool.turning[leader]
        self.roughness = lasting + settings.surprise_weight * surprise
        self.hope = self.hope + (lasting * temperature + settings.surprise_weight * surprise) * temperature
        limit = math.ceil(settings.most_rounds * temperature**2)
        while self.rounds < 2 * limit:
            if not len(places := where(self.unsettled(race) & (race.known.isinf() | (self.rounds < limit)))):
                break
            self._restart(race, places)
        return race

    def unsettled(self, race: Race) -> Tensor:
        """The samples whose result another round might change."""
        settings, goal = self.settings, race.goal()
        if self.budgets is None:
            near = self.hope > settings.tolerance
        else:
            near = (race.known / goal).log().clamp_min(0) < settings.reach * self.hope
        # Without any example there is only the margin to go by. A miss costs the most, so it always gets a round.
        close = -race.margin < settings.patience * self.roughness * settings.hope_decay ** (3 * self.rounds)
        return (goal > 0) & torch.where(race.known.isinf(), close | (self.rounds == 0), near)

    def audit(self, race: Race) -> Tensor:
        """Give a seeded share of the samples more rounds, to measure what stopping has missed."""
        audited = self.objective.audited[self.samples, None]
        before, goal = race.distance.clone(), race.goal()
        self.rounds = 2 * self.settings.most_rounds  # How many there have been depends on the rest of the batch.
        for _ in range(_AUDIT_ROUNDS):
            if len(places := where(audited & (race.goal() > 0))):
                self._restart(race, places)
        limit = before / AUDIT_MARGIN if self.budgets is None else goal
        missed = (race.distance <= limit) & (race.distance < before)
        return (audited * torch.where(missed, int(Audit.MISSED), int(Audit.CONFIRMED)))[:, 0].byte()

    def keep_only(self, places: Tensor) -> None:
        self.pool = self.pool.take(self._rows(places).reshape(-1))
        self.samples, self.hope = self.samples[places], self.hope[places]

    def _estimates(self) -> Tensor:
        return self.pool.estimate.reshape(-1, self.width)

    def _spread(self, column: Tensor) -> Tensor:
        return column.repeat_interleave(self.width, dim=0)

    def _rows(self, places: Tensor) -> Tensor:
        return places[:, None] * self.width + torch.arange(self.width, device=places.device)

    def _start(self, region: Region, wanted: Tensor) -> None:
        """Candidates cost their first pass only when they are needed."""
        if len(rows := where(wanted & self.pool.estimate.isinf())):
            sample, target = self.pool.sample[rows], self.pool.target[rows]
            self.pool.put(
                rows, Candidates.from_clean(self.objective, region.take(sample), sample, target, self.settings)
            )

    def _restart(self, race: Race, places: Tensor) -> None:
        """One round. Rounds take turns to go on from the best candidates, and to start at random points."""
        settings, local = self.settings, (self.rounds + self.visits) % 2 == 1
        ranked = self._rows(places).gather(1, self._estimates()[places].argsort(dim=1, stable=True))
        new = self._offspring(race, places, ranked, local)
        before = torch.where(race.known[places].isinf(), self.pool.estimate[ranked[:, 0]], race.known[places])
        growth = settings.run_growth * self.temperature**2 * min(self.rounds + 1, _LAST_GROWTH)
        everyone, temperature = (
            torch.ones_like(new.radius, dtype=torch.bool),
            settings.local_temperature if local else 1,
        )
        race.run(new, places, everyone, round(settings.steps * (1 + growth)), temperature, roving=True)

        known = race.known[places]
        estimate, winner = new.estimate.view(len(places), -1).min(dim=1, keepdim=True)
        won = where(torch.where(known.isinf(), estimate, known) < before)
        winners = new.take(won * settings.restarts + winner[won, 0])
        # A winner takes the place of its class's candidate or, if it has reached a new class, of the worst one.
        same = self.pool.target[ranked[won], 0] == winners.target
        self.pool.put(ranked[won, torch.where(same.any(dim=1), same.byte().argmax(dim=1), self.width - 1)], winners)
        gain = (before / known).log().nan_to_num(0).clamp(0, _MOST_GAIN)
        left = settings.hope_decay * (self.hope[places] - settings.tolerance).clamp_min(0)
        self.hope[places], self.rounds = left + settings.gain_weight * gain, self.rounds + 1

    def _offspring(self, race: Race, places: Tensor, ranked: Tensor, local: bool) -> Candidates:
        """The candidates of one round. `ranked` has the rows of each place's pool, the best first."""
        settings, count = self.settings, self.settings.restarts
        # A low-discrepancy sequence, squared, visits every class in time and the best ones most.
        first = (self.rounds + self.visits - 1) // 2 * count
        ranks = [int((turn * _GOLDEN % 1) ** 2 * self.width) for turn in range(first, first + count)]
        parents = self.pool.take(ranked[:, [0, *ranks[1:]] if local else ranks].reshape(-1))
        region = race.region.take(parents.sample)
        attempt = self.rounds * count + torch.arange(count, device=places.device).repeat(len(places))
        noise = self.objective.noise(parents.sample, attempt, region.dim + 1)
        factors = (settings.variety * noise).exp()
        radius = torch.minimum(race.known, race.diameter if local else race.diameter / 2)[places]
        radius = region.usable(radius.repeat_interleave(count, dim=0))
        point = region.project(parents.point, radius)
        # A candidate whose gradient is zero has never left the clean input.
        if len(fresh := where((region.size(point) == 0) | (not local))):
            point[fresh] = region.take(fresh).steepest(noise[fresh, 1:], radius[fresh], roughly=True)
        new = Candidates.at(region, parents.sample, parents.target, point, radius)
        new.smoothing = parents.smoothing * factors[:, :1]
        if local:
            new.momentum = parents.momentum * factors[:, 1:]
        return new
