"""Plain projected gradient ascent within a fixed radius, for adversarial training and for random models."""

import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import mix


def ascend(objective: Objective, threat: ThreatModel, radius: Tensor, steps: int) -> Tensor:
    """The last of some ever shorter steps from a random start, for every sample of the batch."""
    rows = torch.arange(len(radius), device=radius.device)
    point = threat.fit(objective.noise(rows, rows * 0, threat.dim).mul(0.5**0.5).erf(), radius)
    momentum, dual = threat.origin(), threat.new_dual()
    for step in range(steps):
        _, _, gradient = objective.evaluate(threat, rows, point, None)
        momentum = mix(gradient / threat.steepness(point, gradient), momentum, STANDARD.momentum)
        length = torch.full_like(radius, 1 - step / steps)
        point = threat.project(threat.advance(point, radius, momentum, length, dual), radius)
    return threat.admissible(point, radius)
