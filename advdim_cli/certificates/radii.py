"""Each sample's largest certified radius in each nested subspace, from the largest down."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import where
from advdim_cli.certificates.layers import Affine, Layer, activations
from advdim_cli.certificates.propagation import Bounds, dual_spreads
from advdim_cli.geometry.regions import Region
from advdim_cli.recipes.grids import MAX_BUDGET

_MOST_PROBES = 16
_TOLERANCE, _LINEAR_TOLERANCE = 0.01, 2e-5
_FIRST_RADIUS = 0.01
"""As a share of the whole box."""
_SPACING = 2 * torch.finfo(torch.float32).eps
_LEAST_RADIUS = 1e-20
_PAST_BUDGET = 1 + 1e-6
"""A budget is proved a little beyond itself, so that rounding it to float32 loses nothing."""

Threat = Callable[[Tensor, Tensor, int], Tensor]
"""Takes rows, their radii and the work allowed; see `Bounds.threat`."""


@torch.no_grad()
def certified_radii(
    layers: list[Layer],
    region: Region,
    label: Tensor,
    dims: np.ndarray,
    budgets: np.ndarray | None,
    work: int,
    slack: float,
) -> Tensor:
    """[B, D]. A margin counts only beyond `slack`, which covers rounding in the model's logits."""
    clean = activations(layers, region.clean)
    logits = clean[-1].flatten(1)
    margins = (
        logits.gather(1, label[:, None]) - logits - slack - _SPACING * logits.amax(dim=1, keepdim=True).abs()
    ).scatter(1, label[:, None], torch.inf)
    radii = logits.new_zeros(len(logits), len(dims))
    if not len(rows := where(margins.amin(dim=1) > 0)):
        return radii
    clean, margins, label, region = [each[rows] for each in clean], margins[rows], label[rows, None], region.take(rows)
    tolerance = _LINEAR_TOLERANCE if all(isinstance(layer, Affine) for layer in layers[1:]) else _TOLERANCE
    # What holds in a subspace holds in every one inside it.
    proved, last_dim = torch.zeros_like(margins[:, :1]), region.dim
    for column in reversed(range(len(dims))):
        local = region.narrow(int(dims[column])).surveyed()
        threat = _threat(layers, clean, local, label, margins)
        if budgets is None:
            growth = (last_dim / local.dim) ** (1 / min(local.norm.q, 4))
            proved = _largest_radius(threat, local, proved, growth, work, tolerance)
        else:
            proved = _largest_budget(threat, budgets, proved, work)
        radii[rows, column], last_dim = proved[:, 0], local.dim
    return radii


def _threat(layers: list[Layer], clean: list[Tensor], region: Region, label: Tensor, margins: Tensor) -> Threat:
    spreads = dual_spreads(layers, region)

    def threat(rows: Tensor, radius: Tensor, work: int) -> Tensor:
        whole = len(rows) == len(label)
        taken = clean if whole else [each[rows] for each in clean]
        bounds = Bounds(
            layers, taken, {place: each[rows] for place, each in spreads.items()}, region.take(rows), radius, work
        )
        return bounds.threat(label[rows], margins[rows], work)

    return threat


def _largest_budget(threat: Threat, budgets: np.ndarray, proved: Tensor, work: int) -> Tensor:
    proved, hopeful = proved.clone(), torch.ones_like(proved, dtype=torch.bool)
    for budget in (budgets * _PAST_BUDGET).tolist():
        for allowed in sorted({0, work}):  # Intervals are far cheaper, and often enough.
            if len(rows := where(hopeful & (proved < budget))):
                proved[rows[where(threat(rows, torch.full_like(proved[rows], budget), allowed) < 1)]] = budget
        hopeful &= proved >= budget
    return proved


def _largest_radius(
    threat: Threat, region: Region, proved: Tensor, growth: float, work: int, tolerance: float
) -> Tensor:
    """A secant search on log threat against log radius, which is nearly a line. It bisects where that fails."""
    proved, whole = proved.clone(), region.diameter().clamp_min(_LEAST_RADIUS)
    rows, first = where(proved.isfinite()), _FIRST_RADIUS * whole
    if not (bounded := bool((region.high - region.low).isfinite().all())):
        whole = torch.full_like(whole, MAX_BUDGET)
    radius = torch.where(proved > 0, proved * growth, first).minimum(whole)[rows]
    if work and len(cold := where(proved[rows] == 0)):
        # Far too large a radius makes every unit switch, which is the dearest probe there is.
        by_intervals = _largest_radius(threat, region, proved, growth, 0, max(tolerance, 0.3))
        radius[cold] = (2 * by_intervals).clamp(min=_LEAST_RADIUS).minimum(whole)[rows[cold]]
    failed, slope = torch.full_like(radius, torch.inf), torch.ones_like(radius)
    last_radius = last_excess = torch.full_like(radius, torch.nan)
    for _ in range(_MOST_PROBES):
        if not len(rows):
            break
        excess = threat(rows, radius, work).clamp(1e-3, 1e30).log()
        holds = excess < 0
        proved[rows] = low = torch.where(holds, torch.maximum(radius, proved[rows]), proved[rows])
        failed = torch.where(holds, failed, radius)
        secant = (excess - last_excess) / (radius / last_radius).log()
        slope = torch.where(secant.isnan(), slope, secant.clamp(0.1, 20))
        guess = radius * (-(excess + tolerance / 2) / slope).clamp(-20, math.log(30)).exp()
        guess = torch.where(
            (guess > low) & (guess < failed) | (low == 0) | failed.isinf(), guess, low.sqrt() * failed.sqrt()
        )
        close = holds & (-excess < tolerance * slope) | (failed < low * (1 + tolerance))
        going = where(~close & (low < whole[rows]) & (failed > _LEAST_RADIUS))
        state = (rows, guess.clamp(min=_LEAST_RADIUS).minimum(whole[rows]), failed, slope, radius, excess)
        rows, radius, failed, slope, last_radius, last_excess = (each[going] for each in state)
    return torch.where((proved >= whole) & (bounded and region.aligned), torch.inf, proved)
