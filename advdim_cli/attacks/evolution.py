"""An evolutionary search from scores, for inputs with few features where a gradient is absent or too coarse a guide.

Each sample has a few climbers, which seek the highest margin among the points that are smaller than its best example.
A generation mutates them and that example, and evaluates all the mutants in one batch.
"""

import math
from typing import cast

import torch
from torch import Tensor

from advdim_cli.attacks.halving import SuccessiveHalving
from advdim_cli.attacks.objective import Objective
from advdim_cli.geometry.coordinates import SEARCH_ROUNDS, CoordinateThreat
from advdim_cli.geometry.discrete import DiscreteThreat
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import mix, power, total, where
from advdim_cli.numerics.grids import WITHIN_ROUNDING
from advdim_cli.numerics.measures import measure

MOST_FEATURES = 256
_CLIMBERS, _BROOD = 6, 8
"""The best example is the parent of two more broods."""
VECTORS = 30 * (_CLIMBERS + 2) * _BROOD
"""What a sample holds during a generation, in vectors of an input's size."""
_PATIENCE = 0.4
"""The share of its queries without a smaller example after which a sample stops."""
_LIFETIME = 12
"""Generations after which a climber starts again from the clean input. The first one never does."""
_GAIN = 1e-3


def has_few_features(threat: ThreatModel) -> bool:
    return threat.aligned and (threat.clean.shape[1] <= MOST_FEATURES or getattr(threat, "one_hot", None) is not None)


def _in_need(objective: Objective, halving: SuccessiveHalving, samples: Tensor) -> Tensor:
    """Also where the gradient is blind to a coordinate, as behind a maximum, a clamp or a table of buckets."""
    threat = cast(CoordinateThreat, halving.threat.take(samples))
    if threat.discrete or not objective.classifier.sound_gradient:
        return torch.ones_like(halving.distance, dtype=torch.bool)
    if objective.classifier.random:  # Selection would favour a random model's lucky draws.
        return torch.zeros_like(halving.distance, dtype=torch.bool)
    here, there = (objective.evaluate(threat, samples, point, None)[2] for point in (threat.origin(), halving.point))
    return (((here == 0) | (there == 0)) & (threat.up > threat.down)).any(dim=1, keepdim=True)


def evolve(objective: Objective, halving: SuccessiveHalving, samples: Tensor, starts: Tensor, queries: int) -> None:
    """Lower the distances of `halving`. `starts` [S, C, d] are points that a gradient search found promising."""
    threat, width = halving.threat, (_CLIMBERS + 2) * _BROOD
    assert isinstance(threat, CoordinateThreat)
    climbers = torch.nn.functional.pad(starts[:, : _CLIMBERS // 2], (0, 0, 0, _CLIMBERS))[:, :_CLIMBERS].clone()
    margins, idle = climbers.new_full(climbers.shape[:2], -torch.inf), torch.zeros_like(halving.distance)
    needed, least = _in_need(objective, halving, samples), threat.take(samples).usable(torch.zeros_like(idle))
    for generation in range(math.ceil(queries / width)):
        hopeful = needed & (halving.goal() * WITHIN_ROUNDING >= least)
        if not len(places := where(hopeful & (idle < _PATIENCE * queries))):
            break
        rows, goal, best = samples[places].repeat_interleave(width), halving.goal()[places], halving.point[places]
        local = threat.take(rows)
        parents = torch.cat([climbers[places], best[:, None].expand(-1, 2, -1)], dim=1).repeat_interleave(_BROOD, dim=1)
        # An example at the goal itself is news only if the goal is a budget or the whole box.
        beaten = (goal == halving.distance[places]).repeat_interleave(width, dim=0)
        key = generation * width + torch.arange(width, device=rows.device).repeat(len(places))
        mutants = _mutants(
            objective, local, rows, key, parents.flatten(0, 1), goal.repeat_interleave(width, dim=0), beaten
        )
        margin, size = (
            objective.decide(local.inputs(mutants), rows).view(-1, width),
            local.distance(mutants).view(-1, width),
        )
        mutants, every = mutants.view(len(places), width, -1), torch.arange(len(places), device=rows.device)

        found, winner = size.where(margin > 0, torch.inf).min(dim=1, keepdim=True)
        before = halving.distance[places]
        idle[places] = (idle[places] + width) * (found >= before * (1 - _GAIN)) * before.isfinite()
        halving.distance[places] = torch.minimum(found, before)
        halving.point[places] = mutants[every, winner[:, 0]].where(found <= before, best).where(found.isfinite(), best)

        # A tie goes to the mutant, so that climbers cross plateaus. One that the new example has beaten starts afresh.
        goal = halving.goal()[places]
        highest, child = (
            margin.where((size <= goal) & (margin <= 0), -torch.inf)
            .view(len(places), -1, _BROOD)[:, :_CLIMBERS]
            .max(dim=2)
        )
        children = mutants[every[:, None], child + _BROOD * torch.arange(_CLIMBERS, device=rows.device)]
        own = margins[places].where(threat.norm.size(climbers[places])[..., 0] < goal, -torch.inf)
        climbers[places] = children.where((highest >= own)[..., None] & highest.isfinite()[..., None], climbers[places])
        margins[places] = torch.maximum(highest, own)
        if (generation + 1) % (_LIFETIME // 4) == 0:
            oldest = 1 + (generation + 1) // (_LIFETIME // 4) % (_CLIMBERS - 1)
            climbers[:, oldest], margins[:, oldest] = 0, -torch.inf
    halving.known = torch.minimum(halving.known, halving.distance)


def _mutants(
    objective: Objective,
    threat: CoordinateThreat,
    rows: Tensor,
    key: Tensor,
    parents: Tensor,
    goal: Tensor,
    beaten: Tensor,
) -> Tensor:
    """Give a few coordinates new values, and then shrink the point until it is admissible and within the goal."""
    draws = torch.special.ndtr(objective.noise(rows, key, 4 * threat.dim + 3))
    (priority, kind, amount, protection), (count, shrinkage, reach) = (
        draws[:, 3:].chunk(4, dim=1),
        draws[:, :3].split(1, dim=1),
    )
    counts = measure(threat.norm.p).counts
    # Most mutants lie just within the goal. Without an example, the goal may be far too large a scale.
    radius = goal * torch.where(
        beaten, 1 - 2 * _GAIN * (5.5 * shrinkage).exp(), (-12 * (2 * shrinkage - 1).clamp_min(0)).exp()
    )
    radius = (goal - beaten.float()).floor() if counts else radius

    movable = threat.up > threat.down
    changed = (priority * movable).argsort(dim=1, descending=True, stable=True).argsort(dim=1) < power(
        total(movable.float()) + 1, count**2
    ).floor()
    limit = threat.finite_room() if counts else radius
    low, high = torch.maximum(threat.down, -limit), torch.minimum(threat.up, limit)
    step = threat.step if isinstance(threat, DiscreteThreat) else torch.zeros_like(parents)
    nudge = torch.maximum(step, (high - low) * (-6 * reach).exp() * (2 * amount - 1).abs()).copysign(amount - 0.5)
    wall = torch.where((amount < 0.5) & (low < 0) | (high <= 0), low, high)
    values = torch.where(
        kind < 0.5, (parents + nudge) * (kind > 0.2), torch.where(kind < 0.75, mix(low, high, amount), wall)
    )
    point = torch.where(changed, values, parents).clamp(low, high)
    if isinstance(threat, DiscreteThreat):
        point = threat.exclusive(point, (point > step / 2) * (1 + changed + protection))
        point = threat.floored(torch.minimum(point.abs() + step / 2, torch.where(point > 0, high, -low))).copysign(
            point
        )

    # Which coordinates give way is left to chance, since a tree needs some of them to stay exactly where they are.
    lengths = point.abs()
    weights = lengths.sign() * protection if counts else lengths * (8 * protection).exp()
    shrunk = threat.norm.shrink(weights, lengths, radius, 2 * SEARCH_ROUNDS)
    lengths = torch.where(threat.norm.size(lengths) <= radius, lengths, shrunk)
    return (threat.floored(lengths) if isinstance(threat, DiscreteThreat) else lengths).copysign(point)
