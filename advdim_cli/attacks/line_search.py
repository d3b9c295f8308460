"""From a predicted boundary point to an example that the plain model really misclassifies."""

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.geometry.secant import Secant
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where

_MOST_QUERIES = 10
_WITHIN = 1 - 1e-5
"""Leaves room for the rounding of x + δ."""


def line_search(
    objective: Objective, threat: ThreatModel, samples: Tensor, direction: Tensor, radius: Tensor, slope: Tensor,
    gap: float, budgets: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Find the radius at which `direction` first fools the model, to within the relative `gap`.

    This is a secant search that starts from `radius` and `slope`.
    It also tries any of the ascending `budgets`, the first of which is 0, that the gap would leave in doubt.
    Returns each row's distance, infinite if nothing was found, and its point.
    """
    distance, best = torch.full_like(radius, torch.inf), torch.zeros_like(direction)
    rows, first = torch.arange(len(samples), device=samples.device), torch.full_like(radius, gap / 3)
    secant = Secant.start(rows, radius * (1 + first), slope, torch.zeros_like(radius))
    going = torch.ones_like(radius, dtype=torch.bool)
    for query in range(_MOST_QUERIES):
        rows, last_size = secant.rows, secant.last_x.nan_to_num(0)
        local = threat.take(samples[rows])
        point = local.admissible(local.fit(direction[rows], secant.x), secant.x)
        margin, size = objective.decide(local.inputs(point), samples[rows]), local.size(point)
        fooled, found = margin > 0, local.distance(point)
        better = going & fooled & (found < distance[rows])
        distance[rows], best[rows] = found.where(better, distance[rows]), point.where(better, best[rows])

        rise, slope = secant.observe(size, margin, fooled) * size, secant.slope
        if query:
            slope = secant.slope = torch.where(rise > 0, rise.clamp(slope / 4, slope * 4), slope / 2)
        # Each miss doubles how far past the predicted crossing the next query goes.
        secant.aim(secant.x * (1 + (-margin / slope).clamp(-0.5, 1) + gap / 3 * secant.misses.exp2()))
        inside, outside = secant.below, secant.above
        close = fooled & (margin < slope * gap) | (outside < inside * (1 + gap))
        if budgets is not None:
            budget = budgets[(torch.searchsorted(budgets, distance[rows]) - 1).clamp_min(0)] * _WITHIN
            doubt = close & (budget > inside) & (budget * (1 + 2 * gap) > outside) & (budget < outside)
            secant.x, close = torch.where(doubt, budget, secant.x), close & ~doubt
        box_exhausted = outside.isinf() & (size <= last_size * (1 + gap / 10))
        if threat.discrete:
            # Between two admissible sizes a longer radius changes nothing, which is no sign that the box is exhausted.
            following = local.next_size(inside)
            secant.x = torch.maximum(secant.x, following)
            box_exhausted, close = (
                outside.isinf() & (inside > local.diameter()),
                close | (following > outside * (1 - gap)),
            )
        going = going & ~close & ~box_exhausted
        if (query + 1) % objective.stride == 0:
            if not len(left := where(going)):
                break
            secant, going = secant.take(left), going[left]
    return distance, best
