"""The worst place for a patch: likely places by a linear model, then successive halving by real attacks."""

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from advdim_cli.attacks.settings import STANDARD
from advdim_cli.choice.trials import Gains, Trials, merit, promise
from advdim_cli.geometry.vectors import where

_ROUNDS = ((1 / 5, 6), (1, 4), (1 / 3, 12))
"""The share of the places that each round attacks, and its steps. The first only lets easy samples leave early."""
_FINALISTS = 2


def patch_coordinates(corner: Tensor, sides: tuple[int, int], planes: tuple[int, int, int]) -> Tensor:
    """[..., d] for the flat positions [...] of top left pixels."""
    every = torch.arange(math.prod(planes), device=corner.device).view(planes)
    return corner[..., None] + every[:, : sides[0], : sides[1]].permute(1, 2, 0).reshape(-1)


def likely_places(
    trials: Trials, pixels: Gains, radius: Tensor, sides: tuple[int, int], planes: tuple[int, int, int], count: int
) -> Tensor:
    """Corners [G, count] whose patches overlap by at most half along an axis, the best first."""
    groups, (height, width) = len(radius), planes[1:]
    summed = pixels.map(lambda each: avg_pool2d(each.unflatten(2, (height, width)), sides, 1, divisor_override=1))
    worth = promise(trials.value(summed, radius) - 1, dim=1)
    rows, columns = (torch.arange(length, device=worth.device) for length in worth.shape[1:])
    corners = []
    for _ in range(min(count, worth[0].numel())):
        place = worth.view(groups, -1).argmax(dim=1, keepdim=True)
        top, left = place // len(columns), place % len(columns)
        corners.append(top * width + left)
        near = (2 * (rows - top).abs() <= sides[0])[:, :, None] & (2 * (columns - left).abs() <= sides[1])[:, None]
        worth = (worth - 4 * near).view(groups, -1).scatter(1, place, -torch.inf).view_as(worth)
    return torch.cat(corners, dim=1)


def worst_patches(trials: Trials, sets: Tensor, radius: Tensor, budget: float | None) -> Tensor:
    """Of the patches [G, M, d], each group's worst [G, d]."""
    # At a budget a lone sample is fooled or not, so any place that fools it will do.
    sets, decides = sets.clone(), budget is not None and trials.rows.shape[1] == 1
    undecided = torch.ones_like(radius, dtype=torch.bool)
    for share, steps in _ROUNDS[not decides :]:
        if len(groups := where(undecided)):
            tried = sets[groups, : (count := math.ceil(share * sets.shape[1]))]
            margins = replace(trials, rows=trials.rows[groups]).attack(tried, radius[groups], steps)[0]
            order = merit(margins).argsort(dim=1, descending=True, stable=True)
            sets[groups, :count] = tried.take_along_dim(order[..., None], dim=1)
            undecided[groups] = (margins.amax(dim=(1, 2)) <= 0) | (not decides)
    if trials.rows.shape[1] > 1:
        return sets[:, 0]

    # The real search has the last word where the quick one left a sample open.
    best, lowest = sets[:, 0].clone(), torch.full_like(radius, torch.inf)
    for finalist in sets[:, :_FINALISTS].unbind(dim=1):
        if len(groups := where(undecided)):
            distance = replace(trials, rows=trials.rows[groups]).distances(finalist[groups], STANDARD, budget)[0][:, 0]
            best[groups] = finalist[groups].where((distance < lowest[groups])[:, None], best[groups])
            lowest[groups] = torch.minimum(distance, lowest[groups])
            undecided &= lowest > (budget or 0)
    return best
