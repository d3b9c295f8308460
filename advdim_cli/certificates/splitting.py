"""Branch and bound on the input: in a few dimensions, small boxes leave few units to switch."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from advdim_cli.certificates.forward import is_small
from advdim_cli.certificates.layers import Layer, activations
from advdim_cli.certificates.propagation import Bounds, Effort
from advdim_cli.certificates.radii import clean_margins
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.linf import Linf
from advdim_cli.geometry.vectors import TINY, where

MOST_SPLIT_DIMS = 12
_BATCH, _MOST_BOXES, _WORK = 512, 2**17, 2**33
_NEAR = 1 - 1e-3

BoxAttack = Callable[[Tensor, Tensor], tuple[float, Tensor]]
"""Tries the boxes between two ends [R, d]. Returns the smallest example's size so far, and a gradient in each."""


def split(
    layers: list[Layer], threat: CoordinateThreat, label: Tensor, slack: float, reach: float, smallest: bool,
    attack: BoxAttack, deadline: float,
) -> float:  # fmt: skip
    """For one sample, a size below which no point within `reach` is an example; ∞ if none is.

    With `smallest`, the reach shrinks to just below each example that is found, and otherwise the first one ends it.
    """
    low, high, distance = threat.down.clamp_min(-reach), threat.up.clamp(max=reach), math.inf
    limit = reach

    def nearest_sizes() -> Tensor:
        return threat.norm.size(torch.maximum(low, -high).clamp_min(0))[:, 0]

    while len(low) and len(low) < _MOST_BOXES and time.monotonic() < deadline:
        # The nearest boxes go first, so that what is proved at the deadline is a ball.
        order = nearest_sizes().argsort(stable=True)
        now, later = order[:_BATCH], order[_BATCH:]
        ends, (low, high) = (low[now], high[now]), (low[later], high[later])
        if len(unproved := where(~_proved(layers, threat, label, slack, *ends))):
            bottom, top = (end[unproved] for end in ends)
            distance, gradient = attack(bottom, top)
            if distance <= reach and not smallest:
                return 0
            # The common part keeps a box from being cut only along the axes that matter at its centre.
            axis = (
                (top - bottom) * (gradient.abs() + gradient.abs().mean(dim=0) + 0.1 * gradient.abs().mean() + TINY)
            ).argmax(dim=1, keepdim=True)
            middle = ((bottom + top) / 2).gather(1, axis)
            low, high = (
                torch.cat([low, bottom, bottom.scatter(1, axis, middle)]),
                torch.cat([high, top.scatter(1, axis, middle), top]),
            )
        if smallest and distance * _NEAR < limit:
            limit = distance * _NEAR
        kept = where(nearest_sizes() <= limit)
        low, high = low[kept].clamp_min(-limit), high[kept].clamp(max=limit)
    return float(nearest_sizes().min()) if len(low) else math.inf if limit == reach else limit


@torch.no_grad()
def _proved(
    layers: list[Layer], threat: CoordinateThreat, label: Tensor, slack: float, low: Tensor, high: Tensor
) -> Tensor:
    """Each box is bounded as the ℓ∞ ball around its centre, of a sample of its own."""
    rows = label.new_zeros(len(low))
    local, half = threat.take(rows), (high - low) / 2
    local = replace(local, norm=Linf(math.inf), clean=local.inputs((low + high) / 2)).with_room(-half, half)
    clean = activations(layers, local.clean)
    margins = clean_margins(clean[-1].flatten(1), label[rows], slack)
    bounds = Bounds(layers, clean, {}, local, local.widest, Effort(_WORK, hidden=not is_small(local)))
    return (margins.amin(dim=1) > 0) & (bounds.margin_shares(label[rows, None], margins).amax(dim=1) < 1)
