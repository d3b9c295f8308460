"""Quick attacks that compare subspaces, and the linear model that says which are worth comparing.

Samples come in G groups of S, and each group chooses for itself: all samples together, or each alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.evolution import MOST_FEATURES, evolve
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.search import Search
from advdim_cli.attacks.settings import STANDARD, Settings
from advdim_cli.geometry.build import coordinate_threat
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.norms import operators_for
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY, by_sign, mix
from advdim_cli.models.devices import DeviceBox
from advdim_cli.numerics.measures import measure

_STEPS, _QUERIES = 6, 48
_VALUES_AT_ONCE = 2**22
_LARGEST_POWER = 4
LIGHT = replace(STANDARD, steps=6, classes=3, most_rounds=0)


class Gains(NamedTuple):
    """For a linear model, what each unit [..., U] adds to its gain within the box, and to its dual norm's power."""

    boxed: Tensor
    powered: Tensor

    def map(self, function: Callable[[Tensor], Tensor]) -> Gains:
        return Gains(*map(function, self))


@dataclass(frozen=True)
class Trials:
    """`rows` [G, S] are samples of the objective's batch. Sets are flat coordinates [G, M, d], M for each group."""

    objective: Objective
    clean: Tensor
    box: DeviceBox
    norm: float
    rows: Tensor
    queries: int = _QUERIES

    @property
    def has_gradient(self) -> bool:
        return self.objective.classifier.sound_gradient

    def threat(self, rows: Tensor, coordinates: Tensor) -> CoordinateThreat:
        return coordinate_threat(self.norm, coordinates, self.clean[rows], self.box)

    def attack(self, sets: Tensor, radius: Tensor, steps: int = _STEPS) -> tuple[Tensor, Tensor]:
        """The highest margins [G, M, S] within each group's radius [G], and their points [G, M, S, d]."""
        groups, count, dim = sets.shape
        grid = (groups, count, self.rows.shape[1])
        rows, radii = self.rows[:, None].expand(grid).reshape(-1), radius[:, None, None].expand(grid).reshape(-1, 1)
        owner = torch.arange(groups * count, device=sets.device).repeat_interleave(grid[2])
        search = partial(self._ascent, steps=steps) if self.has_gradient else self._random_search
        found = [
            search(self.threat(rows[part], sets.flatten(0, 1)[owner[part]]), rows[part], radii[part])
            for part in torch.arange(len(rows), device=rows.device).split(
                max(16, _VALUES_AT_ONCE // self.clean.shape[1])
            )
        ]
        margins, points = (torch.cat(each) for each in zip(*found, strict=True))
        return margins.view(grid), points.view(*grid, dim)

    def _ascent(self, threat: ThreatModel, rows: Tensor, radius: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        radius = torch.minimum(radius, threat.diameter()).clamp_min(TINY)
        gradient = threat.pull(self._clean_gradient[rows], best := threat.origin())
        momentum, point = gradient / threat.steepness(best, gradient), threat.steepest(gradient, radius, roughly=True)
        highest = torch.full_like(radius, -1)
        for step in range(steps):
            seen = threat.admissible(point, radius) if step else point
            margin, _, gradient = self.objective.evaluate(threat, rows, seen, None)
            best, highest = seen.where(margin > highest, best), torch.maximum(margin, highest)
            momentum = mix(gradient / threat.steepness(seen, gradient), momentum, STANDARD.momentum)
            length = torch.full_like(radius, 1 - step / steps)
            point = threat.project(threat.advance(point, radius, momentum, length, threat.new_dual()), radius)
        if self._blind:
            margin, point = self._random_search(threat, rows, radius)
            best, highest = point.where(margin > highest, best), torch.maximum(margin, highest)
        return highest, best

    def _random_search(self, threat: ThreatModel, rows: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        radius = torch.minimum(radius, threat.diameter()).clamp_min(TINY)
        best, highest = threat.origin(), torch.full_like(radius, -1)
        pattern = best
        for query in range(self.queries):
            noise = self.objective.noise(rows, torch.full_like(rows, query), threat.dim)
            # At first any corner is tried, and later ever nearer ones to the best.
            trial = pattern + noise * (3 - 2.5 * query / self.queries)
            point = threat.steepest(trial, radius, roughly=True)
            margin = self.objective.score(threat.inputs(point), rows)
            kept = margin >= highest
            pattern, best, highest = (
                trial.clamp(-1, 1).where(kept, pattern),
                point.where(kept, best),
                margin.where(kept, highest),
            )
        return highest, best

    def distances(self, sets: Tensor, settings: Settings = LIGHT, budget: float | None = None) -> tuple[Tensor, Tensor]:
        """By the real search in one set [G, d] for each group: distances [G, S], and coefficients [G, S, d]."""
        rows, coordinates = self.rows.reshape(-1), sets.repeat_interleave(self.rows.shape[1], dim=0)
        # The search wants a threat model with a row for each sample of the objective's batch.
        every = coordinates.new_zeros(len(self.clean), sets.shape[1]).index_copy_(0, rows, coordinates)
        threat = self.threat(torch.arange(len(self.clean), device=rows.device), every)
        state = Search(self.objective, threat, rows, None if budget is None else np.array([budget]), settings)
        found = state.solve(threat)
        if not self.has_gradient:
            evolve(self.objective, found, rows, state.ranked_points(), 16 * self.queries)
        return found.distance.view(self.rows.shape), found.point.view(*self.rows.shape, -1)

    def gains(self, radius: Tensor, units: Tensor, at: tuple[Tensor, Tensor] | None = None) -> Gains:
        """[G, S, U] for units [U, size], around the clean inputs or `at` sets [G, d] and their points [G, S, d]."""
        every, parts = self.rows.reshape(-1), []
        radii = radius.repeat_interleave(self.rows.shape[1])[:, None]
        for part in torch.arange(len(every), device=every.device).split(max(1, _VALUES_AT_ONCE // self.clean.shape[1])):
            rows = every[part]
            whole = self.threat(rows, torch.arange(self.clean.shape[1], device=rows.device).expand(len(rows), -1))
            reach = torch.minimum(radii[part], whole.diameter())
            if not self.has_gradient:
                gain = self._gains_from_scores(rows, units, reach)
                parts.append(Gains(gain, (gain / reach) ** self._power))
                continue
            gradient = self._clean_gradient[rows]
            if at:
                local = self.threat(rows, at[0][part // self.rows.shape[1]])
                gradient = self._gradient(local.inputs(at[1].flatten(0, 1)[part]), rows)
            gradient = whole.pull(gradient, whole.origin())
            room = by_sign(gradient, whole.up, -whole.down)
            slope = gradient.abs() * (room if measure(self.norm).counts else room.sign())
            moved = Gains(gradient.abs() * whole.norm.furthest(room, reach), slope**self._power)
            parts.append(moved.map(lambda each: each[:, units].sum(dim=2)))
        return Gains(*(torch.cat(each).view(*self.rows.shape, -1) for each in zip(*parts, strict=True)))

    def value(self, summed: Gains, radius: Tensor) -> Tensor:
        """What the linear model gains in subspaces [G, S, ...], from the sums over their units."""
        radius = radius.view(-1, *[1] * (summed.boxed.ndim - 1))
        in_ball = radius * summed.powered.clamp_min(0) ** (1 / self._power)
        return summed.boxed if math.isinf(self.norm) else torch.minimum(summed.boxed, in_ball)

    @property
    def _power(self) -> float:
        return min(operators_for(self.norm)[0].q, _LARGEST_POWER)

    def _gains_from_scores(self, rows: Tensor, units: Tensor, radius: Tensor) -> Tensor:
        gains = []
        for part in units.split(max(1, _VALUES_AT_ONCE // self.clean.shape[1] // len(rows))):
            repeated, radii = rows.repeat_interleave(len(part)), radius.repeat_interleave(len(part), dim=0)
            threat = self.threat(repeated, part.repeat(len(rows), 1))
            moves = (threat.steepest(threat.origin() + sign, radii, roughly=True) for sign in (1, -1))
            margins = [self.objective.score(threat.inputs(each), repeated) for each in moves]
            gains.append((torch.maximum(*margins) + 1).clamp_min(0).view(len(rows), -1))
        return torch.cat(gains, dim=1)

    def _gradient(self, inputs: Tensor, rows: Tensor) -> Tensor:
        gradient = self.objective.gradient(inputs, rows, self.objective.loss(rows, None), at_origin=False)[1]
        return gradient.nan_to_num(0, 0, 0) / self.objective.clean_gap[rows]

    @cached_property
    def _blind(self) -> bool:
        """Whether the gradient overlooks, for some samples, one of a few features that matters for others."""
        zero = self._clean_gradient[self.rows.reshape(-1)] == 0
        return self.clean.shape[1] <= MOST_FEATURES and bool((zero.any(dim=0) & ~zero.all(dim=0)).any())

    @cached_property
    def _clean_gradient(self) -> Tensor:
        rows = self.rows.reshape(-1)
        return torch.zeros_like(self.clean).index_copy_(0, rows, self._gradient(self.clean[rows], rows))


def promise(margins: Tensor, dim: int = -1) -> Tensor:
    """A smooth stand-in for success, which tells apart subspaces that fool equally many."""
    return (margins / (margins.abs() + 0.25)).mean(dim=dim)


def merit(margins: Tensor) -> Tensor:
    """Over the last axis: how many are fooled, with `promise` to break ties."""
    return (margins > 0).sum(dim=-1) + promise(margins) / 2
