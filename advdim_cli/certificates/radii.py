"""Each sample's largest certified radius in each nested subspace, from the largest down."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from advdim_cli.certificates.forward import is_small
from advdim_cli.certificates.layers import Affine, Layer, Relu, activations
from advdim_cli.certificates.propagation import Bounds, Effort, dual_spreads
from advdim_cli.geometry.secant import Secant
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.numerics.grids import MAX_BUDGET

_MOST_PROBES = 16
_LIFTED = 64
_TOLERANCE, _LINEAR_TOLERANCE = 0.01, 2e-5
_FIRST_RADIUS = 0.01
"""As a share of the whole box."""
_SPACING = 2 * torch.finfo(torch.float32).eps
_LEAST_RADIUS = 1e-20
PAST_BUDGET = 1 + 1e-6
"""A budget is proved a little beyond itself, so that rounding it to float32 loses nothing."""

MarginShare = Callable[[Tensor, Tensor, Effort], Tensor]
"""Takes rows, their radii and the effort, and gives the largest of `Bounds.margin_shares`."""


def clean_margins(logits: Tensor, label: Tensor, slack: float) -> Tensor:
    """[B, K]: how far the label leads each class beyond rounding, and ∞ for itself."""
    margins = logits.gather(1, label[:, None]) - logits - slack - _SPACING * logits.amax(dim=1, keepdim=True).abs()
    return margins.scatter(1, label[:, None], torch.inf)


@torch.no_grad()
def certified_radii(
    layers: list[Layer],
    threat: ThreatModel,
    label: Tensor,
    dims: np.ndarray,
    budgets: np.ndarray | None,
    work: int,
    slack: float,
    steps: int = 0,
) -> Tensor:
    """[B, D]. A margin counts only beyond `slack`, which covers rounding in the model's logits. See `Effort`."""
    clean = activations(layers, threat.clean)
    margins = clean_margins(logits := clean[-1].flatten(1), label, slack)
    radii = logits.new_zeros(len(logits), len(dims))
    if not len(rows := where(margins.amin(dim=1) > 0)):
        return radii
    clean, margins, label, threat = [each[rows] for each in clean], margins[rows], label[rows, None], threat.take(rows)
    steps *= (rectified := any(isinstance(layer, Relu) for layer in layers))
    tolerance = _LINEAR_TOLERANCE if all(isinstance(layer, Affine) for layer in layers[1:]) else _TOLERANCE
    # What holds in a subspace holds in every one inside it.
    proved, last_dim = torch.zeros_like(margins[:, :1]), threat.dim
    for column in reversed(range(len(dims))):
        local = threat.narrow(int(dims[column])).surveyed()
        margin_share = _margin_share(layers, clean, local, label, margins)
        if budgets is None:
            growth = (last_dim / local.dim) ** (1 / min(local.norm.q, 4))
            proved = _largest_radius(margin_share, local, proved, growth, Effort(work), tolerance)
            if steps:
                proved = _largest_radius(margin_share, local, proved, 1.1, Effort(work, steps=steps), tolerance)
        else:
            proved = _largest_budget(margin_share, budgets, proved, _efforts(work, steps, is_small(local), rectified))
        radii[rows, column], last_dim = proved[:, 0], local.dim
    return radii


def _efforts(work: int, steps: int, small: bool, rectified: bool) -> list[Effort]:
    """The cheapest first, as they are often enough. Around curved activations, the lines themselves are dear."""
    quick = [Effort(work, hidden=False)] * (small or rectified) + [Effort(work, hidden=False, lifted=_LIFTED)] * small
    return [Effort(), *quick, Effort(work), *[Effort(work, steps=steps)] * bool(steps)] if work else [Effort()]


def _margin_share(
    layers: list[Layer], clean: list[Tensor], threat: ThreatModel, label: Tensor, margins: Tensor
) -> MarginShare:
    spreads = dual_spreads(layers, threat)

    def margin_share(rows: Tensor, radius: Tensor, effort: Effort) -> Tensor:
        whole = len(rows) == len(label)
        taken = clean if whole else [each[rows] for each in clean]
        bounds = Bounds(
            layers, taken, {place: each[rows] for place, each in spreads.items()}, threat.take(rows), radius, effort
        )
        return bounds.margin_shares(label[rows], margins[rows]).amax(dim=1, keepdim=True)

    return margin_share


def _largest_budget(margin_share: MarginShare, budgets: np.ndarray, proved: Tensor, efforts: list[Effort]) -> Tensor:
    proved, hopeful = proved.clone(), torch.ones_like(proved, dtype=torch.bool)
    for budget in (budgets * PAST_BUDGET).tolist():
        for effort in efforts:
            if len(rows := where(hopeful & (proved < budget))):
                proved[rows[where(margin_share(rows, torch.full_like(proved[rows], budget), effort) < 1)]] = budget
        hopeful &= proved >= budget
    return proved


def _largest_radius(
    margin_share: MarginShare, threat: ThreatModel, proved: Tensor, growth: float, effort: Effort, tolerance: float
) -> Tensor:
    """A secant search on the logarithms of the share and the radius, which lie nearly on a line."""
    proved, whole = proved.clone(), threat.diameter().clamp_min(_LEAST_RADIUS)
    rows, first = where(proved.isfinite()), _FIRST_RADIUS * whole
    if not (bounded := threat.bounded):
        whole = torch.full_like(whole, MAX_BUDGET)
    radius = torch.where(proved > 0, proved * growth, first).minimum(whole)[rows]
    if effort.work and len(cold := where(proved[rows] == 0)):
        # Far too large a radius makes every unit switch, which is the dearest probe there is.
        by_intervals = _largest_radius(margin_share, threat, proved, growth, Effort(), max(tolerance, 0.3))
        radius[cold] = (2 * by_intervals).clamp(min=_LEAST_RADIUS).minimum(whole)[rows[cold]]
    secant = Secant.start(rows, radius.log(), torch.ones_like(radius), proved[rows].log())
    for _ in range(_MOST_PROBES):
        if not len(rows := secant.rows):
            break
        # The exponential may round below the whole box, which would then never be proved.
        radius = torch.where(secant.x < whole[rows].log(), secant.x.exp(), whole[rows])
        excess = margin_share(rows, radius, effort).clamp(1e-3, 1e30).log()
        holds = excess < 0
        proved[rows] = low = torch.where(holds, torch.maximum(radius, proved[rows]), proved[rows])
        rise = secant.observe(secant.x, excess, ~holds)
        slope = secant.slope = torch.where(rise.isnan(), secant.slope, rise.clamp(0.1, 20))
        secant.aim(secant.x + (-(excess + tolerance / 2) / slope).clamp(-20, math.log(30)))
        secant.x = secant.x.clamp(min=math.log(_LEAST_RADIUS)).minimum(whole[rows].log())
        close = holds & (-excess < tolerance * slope) | (secant.above - secant.below < tolerance)
        secant = secant.take(where(~close & (low < whole[rows]) & (secant.above > math.log(_LEAST_RADIUS))))
    return torch.where((proved >= whole) & (bounded and threat.aligned), torch.inf, proved)
