"""What the gradient at each sample's nearest example says of smaller subspaces, at the cost of one pass."""

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY, power, total, where

_LEAST_GROWTH = 0.3


def rungs(dim: int) -> np.ndarray:
    """A dimension and its halves, ascending from 1."""
    return np.array([dim >> shift for shift in reversed(range(dim.bit_length()))])


def sensitivity(objective: Objective, threat: ThreatModel, point: Tensor) -> dict[str, Tensor]:
    """/gradient_factor [B, rungs] and /elasticity [B]; NaN where `point` is 0, for want of an example.

    A linear model with this gradient gains less in a smaller subspace. The factor is the share of the radius with
    which it gains that little in the whole one, within the box. The elasticity is its gain in the whole one over
    the network's: 1 on a linear model, and far more on one that ignores small moves.
    """
    dims = rungs(threat.dim).tolist()
    factor, elasticity = point.new_full((len(point), len(dims)), torch.nan), point.new_full((len(point),), torch.nan)
    if len(rows := where((total(point.abs())[:, 0] > 0) & ~objective.dead)):
        threat, point = threat.take(rows), point[rows]
        target, radius = objective.leader(threat.inputs(point), rows), threat.size(point)
        margin, _, gradient = objective.evaluate(threat, rows, point, target)

        def gain(dim: int, radius: Tensor) -> Tensor:
            return total(gradient[:, :dim] * threat.narrow(dim).steepest(gradient[:, :dim], radius, roughly=True))

        gains = torch.cat([gain(dim, radius) for dim in dims], dim=1)
        whole = gains[:, -1:].clamp_min(TINY)
        elasticity[rows] = (whole / (margin - objective.clean_margin(rows, target)))[:, 0]
        growth = (whole / gain(threat.dim, radius / 2).clamp_min(TINY)).log2().clamp(_LEAST_GROWTH, 1)
        factor[rows] = power(gains / whole, 1 / growth)
    return {"gradient_factor": factor, "elasticity": elasticity}
