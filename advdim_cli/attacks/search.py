"""The search behind `min-norm` and `pgd`, which docs/method.md writes out.

It looks for each sample's smallest example. Budgets say when to stop and may cap the radius, but never raise it.
"""

import math
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks import evolution
from advdim_cli.attacks.candidates import Candidates
from advdim_cli.attacks.evidence import Evidence
from advdim_cli.attacks.exchange import exchange
from advdim_cli.attacks.halving import SuccessiveHalving
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome
from advdim_cli.attacks.settings import Settings
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.numerics.streams import low_discrepancy
from advdim_cli.store.records import AUDIT_MARGIN, Audit, Status

_MOST_LINEAR_ERROR = 3.0
_LAST_GROWTH = 6
"""The round after which runs get no longer."""
_AUDIT_ROUNDS, _AUDIT_WIDTH = 2, 2
"""One round of each kind, wider than usual: with so few samples, a step costs the same however many take it."""


def search(
    objective: Objective,
    threat: ThreatModel,
    outcome: Outcome,
    budgets: np.ndarray | None,
    settings: Settings,
    queries: int,
) -> None:
    """From the largest subspace to the smallest, each starting from the last one's candidates."""
    audit = outcome.tables["audit"] = torch.zeros_like(outcome.status)
    if not len(samples := where(objective.open)):
        return
    outcome.status[samples] = Status.SKIPPED
    state, last = Search(objective, threat, samples, budgets, settings), len(outcome.dims) - 1
    for column in range(last, -1, -1):
        halving = state.solve(threat.narrow(int(outcome.dims[column])))
        if evolution.has_few_features(threat):
            evolution.evolve(objective, halving, state.samples, state.ranked_points(), queries)
        # After a small move from the last subspace, rounds that are left over carry on in the next.
        cut_short = state.unsettled(halving)[:, 0] & (state.temperature == 1)
        outcome.status[state.samples, column] = (cut_short * int(Status.UNSETTLED)).byte()
        if column in (last, last // 2):
            audit[state.samples, column] = state.audit(halving)
        exchange(objective, halving, state.samples, settings)
        found = outcome.record(state.samples, column, halving.threat, halving.distance[:, 0], halving.point)
        # A sample that survives here survives in every subspace inside this one.
        if not len(found):
            break
        state.keep_only(found)
    outcome.pass_upwards()


def survivors(objective: Objective, threat: ThreatModel, budget: float, settings: Settings) -> Tensor:
    """How many samples of the batch are not fooled within one budget."""
    if not len(samples := where(objective.open)):
        return objective.open.sum()
    return (Search(objective, threat, samples, np.array([budget]), settings).solve(threat).distance > budget).sum()


def _far_apart(budgets: np.ndarray | None, spacing: float) -> bool:
    return budgets is not None and 2 * int(np.count_nonzero(budgets[1:] < (1 + spacing) * budgets[:-1])) < len(budgets)


class Search:
    """What carries over from one subspace to the next. `pool` has `width` consecutive candidates for each sample."""

    def __init__(
        self, objective: Objective, threat: ThreatModel, samples: Tensor, budgets: np.ndarray | None, settings: Settings
    ) -> None:
        self.objective, self.dim, self.samples, self.settings = objective, threat.dim, samples, settings
        self.budgets = None if budgets is None else threat.clean.new_tensor([0, *budgets])
        lone = _far_apart(budgets, settings.reach * settings.least_gain)
        self.least_gain = settings.tolerance / settings.reach if lone else settings.least_gain
        """Just above a lone budget, a small gain matters. Budgets close together ask no more than a distance does."""
        targets = objective.targets(samples, settings.classes)
        self.width, sample = targets.shape[1], samples.repeat_interleave(targets.shape[1])
        local, unknown = threat.take(sample), torch.full_like(objective.clean_gap[sample], torch.inf)
        self.pool = Candidates.at(local, sample, targets.reshape(-1, 1), local.origin(), unknown)
        self.evidence = Evidence.none(objective.clean_gap[samples])
        self.temperature = 1.0
        """Of the first run in the current subspace: the less it differs from the last one, the cooler."""
        self.rounds = self.visits = 0
        """Rounds of restarts in the current subspace, and subspaces so far."""

    def solve(self, threat: ThreatModel) -> SuccessiveHalving:
        """Search a subspace that lies within the last one."""
        settings, pool, steps = self.settings, self.pool, self.settings.steps
        if threat.dim < self.dim:
            leader = self._leaders()
            kept = pool.enter(threat.take(pool.sample), self.dim / threat.dim)
            self.evidence.fade(kept[leader] ** settings.forgetting)
            self.temperature = min(1, math.sqrt(math.log(self.dim / threat.dim)))
            steps = min(steps, max(2, int(steps * self.temperature)))
        self.dim, self.rounds, self.visits, temperature = threat.dim, 0, self.visits + 1, self.temperature
        halving = SuccessiveHalving(self.objective, threat, self.samples, self.budgets, settings)
        everyone = torch.arange(len(self.samples), device=self.samples.device)

        # The leader goes first. How far it ends from its prediction shows how far the model is from linear.
        leader = self._leaders()
        leading = torch.zeros_like(pool.estimate, dtype=torch.bool).index_fill(0, leader, True)
        self._start(threat, leading)
        predicted = torch.minimum(pool.estimate[leader], halving.diameter)
        halving.run(pool, everyone, leading, steps, temperature)
        error = (torch.minimum(pool.estimate[leader], halving.diameter) / predicted).log().nan_to_num(0)
        linear_error = error.abs().clamp(max=_MOST_LINEAR_ERROR)

        # The other classes run if, with that error, they could beat it.
        waiting = ~leading & self._spread(halving.goal() > 0)
        self._start(threat, waiting)
        pool.estimate = pool.estimate * (self._spread(error.clamp_min(0)) * waiting).exp()
        pool.slack = pool.slack + waiting * self._spread(linear_error + settings.slack * temperature**2)
        contending = waiting & (pool.estimate * (-pool.slack).exp() < self._spread(halving.known))
        halving.run(pool, everyone, contending, steps, temperature)

        self.evidence.turning = pool.turning[leader]
        limit = math.ceil(settings.most_rounds * temperature**2)
        while self.rounds < 2 * limit:
            if not len(places := where(self.unsettled(halving) & (halving.known.isinf() | (self.rounds < limit)))):
                break
            self._restart(halving, places, settings.restarts)
        return halving

    def unsettled(self, halving: SuccessiveHalving) -> Tensor:
        """The samples whose result another round might change."""
        settings, goal, gain = self.settings, halving.goal(), self.evidence.expected_gain(halving.threat.norm.p)
        near = gain > self.least_gain
        if self.budgets is not None:
            near &= (halving.known / goal).log() < settings.reach * gain
        # Without any example there is only the margin to go by. A miss costs the most, so it always gets a round.
        close = (-halving.margin < settings.reach * gain) | (self.rounds == 0)
        return (goal > 0) & torch.where(halving.known.isinf(), close, near)

    def audit(self, halving: SuccessiveHalving) -> Tensor:
        """Give a seeded share of the samples more rounds, to measure what stopping has missed."""
        audited = self.objective.audited[self.samples, None]
        before, goal = halving.distance.clone(), halving.goal()
        self.rounds = 2 * self.settings.most_rounds  # How many there have been depends on the rest of the batch.
        for _ in range(_AUDIT_ROUNDS):
            if len(places := where(audited & (halving.goal() > 0))):
                self._restart(halving, places, _AUDIT_WIDTH * self.settings.restarts)
        limit = before / AUDIT_MARGIN if self.budgets is None else goal
        missed = (halving.distance <= limit) & (halving.distance < before)
        return (audited * torch.where(missed, int(Audit.MISSED), int(Audit.CONFIRMED)))[:, 0].byte()

    def ranked_points(self) -> Tensor:
        """[S, width, d], the most promising first."""
        everyone = torch.arange(len(self.samples), device=self.samples.device)
        return self.pool.point[self._rows(everyone).gather(1, self._estimates().argsort(dim=1, stable=True))]

    def keep_only(self, places: Tensor) -> None:
        self.pool = self.pool.take(self._rows(places).reshape(-1))
        self.samples, self.evidence = self.samples[places], self.evidence.take(places)

    def _estimates(self) -> Tensor:
        return self.pool.estimate.reshape(-1, self.width)

    def _leaders(self) -> Tensor:
        """The row of each sample's most promising candidate."""
        return self._estimates().argmin(dim=1) + torch.arange(0, len(self.pool), self.width, device=self.samples.device)

    def _spread(self, column: Tensor) -> Tensor:
        return column.repeat_interleave(self.width, dim=0)

    def _rows(self, places: Tensor) -> Tensor:
        return places[:, None] * self.width + torch.arange(self.width, device=places.device)

    def _start(self, threat: ThreatModel, wanted: Tensor) -> None:
        """Candidates cost their first pass only when they are needed."""
        if len(rows := where(wanted & self.pool.estimate.isinf())):
            sample, target = self.pool.sample[rows], self.pool.target[rows]
            self.pool.put(
                rows, Candidates.from_clean(self.objective, threat.take(sample), sample, target, self.settings)
            )

    def _restart(self, halving: SuccessiveHalving, places: Tensor, count: int) -> None:
        """A round of `count` restarts. Rounds take turns to go on from the best candidates, and to start at random."""
        settings, local = self.settings, (self.rounds + self.visits) % 2 == 1
        ranked = self._rows(places).gather(1, self._estimates()[places].argsort(dim=1, stable=True))
        new = self._restart_candidates(halving, places, ranked, local, count)
        before = halving.known[places]
        growth = settings.run_growth * self.temperature**2 * min(self.rounds + 1, _LAST_GROWTH)
        everyone, temperature = (
            torch.ones_like(new.radius, dtype=torch.bool),
            settings.local_temperature if local else 1,
        )
        halving.run(new, places, everyone, round(settings.steps * (1 + growth)), temperature, retarget=True)

        self._keep_best_of_each_class(new, ranked)
        self.evidence.add_round(places, before, halving.known[places], new.lowest.view(len(places), -1), settings)
        self.rounds += 1

    def _keep_best_of_each_class(self, new: Candidates, ranked: Tensor) -> None:
        """A better candidate takes the place of its class's or, if it has reached a new class, of the worst one."""
        pool = self.pool
        for rows in torch.arange(len(new), device=ranked.device).view(len(ranked), -1).T:
            same = pool.target[ranked, 0] == new.target[rows]
            held = ranked.gather(1, same.byte().argmax(dim=1, keepdim=True))[:, 0].where(same.any(dim=1), ranked[:, -1])
            better = where(new.estimate[rows] < pool.estimate[held])
            pool.put(held[better], new.take(rows[better]))

    def _restart_candidates(
        self, halving: SuccessiveHalving, places: Tensor, ranked: Tensor, local: bool, count: int
    ) -> Candidates:
        """The candidates of one round. `ranked` has the rows of each place's pool, the best first."""
        settings = self.settings
        # A low-discrepancy sequence, squared, visits every class in time and the best ones most. Within a round the
        # classes differ, since restarts that agree on one class say nothing of the next.
        first = (self.rounds + self.visits - 1) // 2 * count
        drawn = [int(low_discrepancy(turn) ** 2 * self.width) for turn in range(first, first + count)]
        ranks = accumulate(sorted([0, *drawn[1:]] if local else drawn), lambda last, rank: max(rank, last + 1))
        parents = self.pool.take(ranked[:, [rank % self.width for rank in ranks]].reshape(-1))
        threat = halving.threat.take(parents.sample)
        attempt = self.rounds * count + torch.arange(count, device=places.device).repeat(len(places))
        noise = self.objective.noise(parents.sample, attempt, threat.dim + 1)
        radius = torch.minimum(halving.known, halving.diameter if local else halving.diameter / 2)[places]
        radius = threat.usable(radius.repeat_interleave(count, dim=0))
        point = threat.project(parents.point, radius)
        # A candidate whose gradient is zero has never left the clean input.
        if len(fresh := where((threat.size(point) == 0) | (not local))):
            point[fresh] = threat.take(fresh).steepest(noise[fresh, 1:], radius[fresh], roughly=True)
        new = Candidates.at(threat, parents.sample, parents.target, point, radius)
        new.smoothing = (settings.restart_noise * noise[:, :1]).exp()
        if local:
            new.momentum = parents.momentum * (settings.kick * noise[:, 1:]).exp()
        return new
