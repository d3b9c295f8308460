"""From a predicted boundary point to an example that the plain model really misclassifies."""

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.geometry.regions import Region

_MOST_QUERIES = 10
_WITHIN = 1 - 1e-5
"""Leaves room for the rounding of x + δ."""


def line_search(
    objective: Objective, region: Region, samples: Tensor, direction: Tensor, radius: Tensor, slope: Tensor, gap: float,
    budgets: Tensor | None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """Find the radius at which `direction` first fools the model, to within the relative `gap`.

    This is a secant search that starts from `radius` and `slope`, and bisects where the secant leaves its bracket.
    It also tries any of the ascending `budgets`, the first of which is 0, that the gap would leave in doubt.
    Returns each row's distance, infinite if nothing was found, and its point.
    """
    distance, best = torch.full_like(radius, torch.inf), torch.zeros_like(direction)
    rows = torch.arange(len(samples), device=samples.device)
    push = torch.full_like(radius, gap / 3)
    inside, outside = torch.zeros_like(radius), torch.full_like(radius, torch.inf)
    radius, last_size, last_margin = radius * (1 + push), torch.zeros_like(radius), torch.full_like(radius, -1)
    for query in range(_MOST_QUERIES):
        local = region.take(samples[rows])
        point = local.admissible(local.fit(direction[rows], radius), radius)
        margin, size = objective.decide(local.inputs(point), samples[rows]), local.size(point)
        fooled, found = margin > 0, local.distance(point)
        better = where(fooled & (found < distance[rows]))
        distance[rows[better]], best[rows[better]] = found[better], point[better]

        radius = torch.where(fooled, torch.minimum(radius, size), radius)
        inside, outside = torch.where(fooled, inside, radius), torch.where(fooled, radius, outside)
        if query:
            secant = (margin - last_margin) / (size - last_size) * size
            slope = torch.where(secant > 0, secant.clamp(slope / 4, slope * 4), slope / 2)
        push = torch.where(fooled, gap / 3, push * 2)
        guess = radius * (1 + (-margin / slope).clamp(-0.5, 1) + push)
        radius = torch.where((guess > inside) & (guess < outside), guess, (inside + outside) / 2)
        close = fooled & (margin < slope * gap) | (outside < inside * (1 + gap))
        if budgets is not None:
            budget = budgets[(torch.searchsorted(budgets, distance[rows]) - 1).clamp_min(0)] * _WITHIN
            doubt = close & (budget > inside) & (budget * (1 + 2 * gap) > outside) & (budget < outside)
            radius, close = torch.where(doubt, budget, radius), close & ~doubt
        box_exhausted = outside.isinf() & (size <= last_size * (1 + gap / 10))
        going = where(~close & ~box_exhausted)
        if not len(going):
            break
        state = (rows, radius, slope, push, inside, outside, size, margin)
        rows, radius, slope, push, inside, outside, last_size, last_margin = (each[going] for each in state)
    return distance, best
