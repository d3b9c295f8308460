"""Runs in which a sample's candidates compete, and the best that they have found in one subspace."""

from itertools import pairwise

import torch
from torch import Tensor

from advdim_cli.attacks.candidates import HUGE, Candidates
from advdim_cli.attacks.line_search import line_search
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import Settings
from advdim_cli.geometry.l0 import SparseThreat
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where

_CHECKPOINTS = (0.1, 0.25, 0.5, 0.8)
"""Where in a run the candidates are compared. Between them the host does not wait for the device."""
_NEAR_BUDGET = 1.03
_SPARSE_LEEWAY = 1.5


def _checkpoints(steps: int, stride: int) -> list[int]:
    """From 0 to `steps`, at least `stride` apart."""
    chosen = [0]
    for step in (round(share * steps) for share in _CHECKPOINTS):
        if chosen[-1] + stride <= step <= steps - stride:
            chosen.append(step)
    return [*chosen, steps]


class SuccessiveHalving:
    """Columns are [S, 1], for `samples`, and a `place` is a position among those. `budgets` ascend from an added 0."""

    def __init__(
        self, objective: Objective, threat: ThreatModel, samples: Tensor, budgets: Tensor | None, settings: Settings
    ) -> None:
        self.objective, self.threat, self.budgets, self.settings = objective, threat, budgets, settings
        local = threat.take(samples)
        self.diameter = local.diameter()
        self.widest = threat.clean.new_full((), HUGE)
        """Of a candidate. One that overshoots the budget can bring in new coordinates. At ℓ∞ all move already, and
        overshooting only leads to the examples that a robust model has just past the budget that it was trained for."""
        if budgets is not None and threat.aligned and not threat.norm.favours_steep_coordinates:
            self.widest = torch.minimum(self.widest, budgets[-1])
        self.leeway = _SPARSE_LEEWAY if isinstance(threat, SparseThreat) else 1
        """An example within this factor of the goal is wanted, as the exchange of coordinates may bring it there."""
        self.distance, self.point = torch.full_like(self.diameter, torch.inf), local.origin()
        """Of the smallest example that the plain model misclassified."""
        self.known = self.distance.clone()
        """The distance, or a lower estimate that no budget made worth confirming."""
        self.margin = -self.distance
        """The highest so far."""

    def goal(self) -> Tensor:
        """The distance below which an example changes a sample's result; 0 if none can."""
        return torch.minimum(self.distance if self.budgets is None else self._budget_below(), self.diameter)

    def run(
        self, pool: Candidates, places: Tensor, entered: Tensor, steps: int, temperature: float, retarget: bool = False
    ) -> None:
        """One run of the `entered` candidates, by successive halving. `pool` has equally many for each place."""
        settings, width = self.settings, len(pool) // len(places)
        running, allowed, goal = entered.view(-1, width), float(width), self.leeway * self.goal()[places]
        steps = max(steps, self.objective.stride)
        easiest = 0 if self.budgets is None else self.budgets[1]
        for first, last in pairwise(_checkpoints(steps, self.objective.stride)):
            if not len(rows := where(running)):
                break
            part = pool.take(rows)
            threat, before = self.threat.take(part.sample), part.estimate
            for step in range(first, last):
                part.step(self.objective, threat, temperature * (1 - step / steps), self.widest, settings, retarget)
            # An estimate may yet change by as much as the sample's have just done.
            change = (before / part.estimate).log().abs().nan_to_num(1, 1, 1)
            change = torch.zeros_like(pool.slack).index_copy_(0, rows, change).view(-1, width)
            typical = change.sum(dim=1, keepdim=True) / running.sum(dim=1, keepdim=True)
            left = temperature * (1 - last / steps)
            part.slack = (typical[rows // width] + settings.slack * left) * (last < steps)
            pool.put(rows, part)

            estimate = torch.where(entered, pool.estimate, torch.inf).view(-1, width)
            best = torch.minimum(estimate.amin(dim=1, keepdim=True), self.known[places])
            # A candidate that is still inside the boundary is known only to need more than its size. One that a budget
            # holds back cannot grow to show that, so its estimate counts, up to the whole box.
            held = (pool.radius > self.widest).view(-1, width)
            least = torch.minimum(estimate, torch.where(held, self.diameter[places], pool.size.view(-1, width)))
            slack = pool.slack.view(-1, width)
            running = running & (least <= best * slack.exp()) & (least <= goal * (2 * slack).exp())
            running &= pool.example_size.view(-1, width).amin(dim=1, keepdim=True) > easiest
            if first:
                allowed *= settings.survivors
                running &= estimate.where(running, torch.inf).argsort(dim=1, stable=True).argsort(dim=1) < allowed
        highest = pool.margin.where(entered, -torch.inf).view(-1, width).amax(dim=1, keepdim=True)
        self.margin[places] = torch.maximum(self.margin[places], highest)
        self._confirm(pool, places, entered)

    def _confirm(self, pool: Candidates, places: Tensor, entered: Tensor) -> None:
        """Turn each sample's most promising candidate into an example that the plain model misclassifies."""
        gap, width = self.settings.tolerance, len(pool) // len(places)
        for promise, ray, radius in (
            (pool.lowest * (1 + gap), pool.ray, pool.crossing),
            (pool.example_size * (1 + 2 * gap), pool.example, pool.example_size),
        ):
            promised, best = promise.where(entered, torch.inf).view(-1, width).min(dim=1, keepdim=True)
            if len(asked := where(promised < self._worth_confirming()[places])):
                rows, at = asked * width + best[asked, 0], places[asked]
                start = (pool.sample[rows], ray[rows], radius[rows], pool.slope[rows])
                distance, point = line_search(self.objective, self.threat, *start, gap, self.budgets)
                better = distance < self.distance[at]
                self.distance[at] = distance.where(better, self.distance[at])
                self.point[at] = point.where(better, self.point[at])
        known = torch.minimum(self.known[places], self.distance[places])
        if self.budgets is not None:
            lowest = pool.lowest.where(entered, torch.inf).view(-1, width).amin(dim=1, keepdim=True)
            unasked = (lowest * (1 + gap) >= self._worth_confirming()[places]) & (lowest < self.diameter[places])
            known = torch.minimum(known, lowest.where(unasked, torch.inf))
        self.known[places] = known
        # An estimate that the plain model did not bear out must not outrank the others later.
        floor = known.nan_to_num(posinf=0).repeat_interleave(width, dim=0)
        pool.estimate = torch.where(entered, torch.maximum(pool.estimate, floor), pool.estimate)

    def _worth_confirming(self) -> Tensor:
        """Estimates below this go to the plain model. One near a budget does, as it may be a little too high."""
        limit = self.distance.clamp(max=HUGE)
        if self.budgets is None:
            return limit
        return torch.minimum(limit, self._budget_below() * _NEAR_BUDGET * self.leeway)

    def _budget_below(self) -> Tensor:
        assert self.budgets is not None
        return self.budgets[torch.searchsorted(self.budgets, self.distance) - 1]
