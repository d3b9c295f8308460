"""A local search over the coordinates of an ℓ0 example, which the relaxation's rounding leaves too many of.

It is floating selection (Pudil et al.): drop a coordinate while the model stays fooled, and otherwise add one and drop
another. The gradient only shortlists the moves, as it is a poor guide to one that crosses the whole box.
"""

import torch
from torch import Tensor

from advdim_cli.attacks.halving import SuccessiveHalving
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import Settings
from advdim_cli.geometry.l0 import SparseThreat
from advdim_cli.geometry.vectors import total, where


def exchange(objective: Objective, halving: SuccessiveHalving, samples: Tensor, settings: Settings) -> None:
    """Lower the distances of `halving`."""
    threat = halving.threat
    if not isinstance(threat, SparseThreat) or objective.classifier.random:  # Selection would favour lucky draws.
        return
    current = threat.take(samples).admissible(halving.point, halving.distance.nan_to_num(posinf=0))
    # A coordinate changes once between two successes, so that the search cannot go in circles.
    changed = torch.zeros_like(current, dtype=torch.bool)
    going = halving.distance <= halving.leeway * halving.goal()
    while len(places := where(going & (halving.distance > 1) & (halving.goal() > 0))):
        local, point = threat.take(samples[places]), current[places]
        gradient = objective.evaluate(local, samples[places], point, None)[2]
        dropping = local.distance(point) >= halving.distance[places]
        moves = torch.where(dropping, -point, local.additions(point, gradient)) * ~changed[places]
        after, margin = _best_move(objective, local, samples[places], point, moves, gradient, settings.shortlist)

        smaller = dropping & (margin > 0)
        halving.distance[places] = local.distance(after).where(smaller, halving.distance[places])
        halving.point[places] = after.where(smaller, halving.point[places])
        current[places], changed[places] = after, (changed[places] | (after != point)) & ~smaller
        going[places] = margin.isfinite() & (total(changed[places].float()) <= 2 * settings.exchanges)


def _best_move(
    objective: Objective, threat: SparseThreat, samples: Tensor, point: Tensor, moves: Tensor, gradient: Tensor,
    count: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Try `count` entries of `moves` one at a time. Returns the best point and its margin, −∞ if there was no move."""
    gain, coordinate = (gradient * moves).where(moves != 0, -torch.inf).topk(min(count, threat.dim))
    move, margins = moves.gather(1, coordinate), torch.full_like(gain, -torch.inf)
    if len(pairs := gain.isfinite().nonzero()):
        row, rank = pairs.T
        trials = point[row].scatter_add_(1, coordinate[row, rank, None], move[row, rank, None])
        margins[row, rank] = objective.decide(threat.take(row).inputs(trials), samples[row])[:, 0]
    margin, best = margins.max(dim=1, keepdim=True)
    return point.scatter_add(1, coordinate.gather(1, best), move.gather(1, best)), margin
