"""The fast gradient method: the one best step for the linearised cross-entropy, in any norm."""

from dataclasses import dataclass

import numpy as np
import torch

from advdim_cli.attacks.attack import Attack
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import BudgetOutcome
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where


@dataclass(frozen=True, kw_only=True)
class FGSM(Attack):
    """One pass serves every nested subspace and budget; each cell then costs a query."""

    eps: np.ndarray

    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> BudgetOutcome:
        outcome = BudgetOutcome(objective, threat, dims, saved, self.eps)
        if not len(rows := where(objective.open)):
            return outcome
        threat, one = threat.take(rows), torch.ones_like(objective.clean_gap[rows])
        _, _, gradient = objective.with_cross_entropy().evaluate(threat, rows, threat.origin(), None, at_origin=True)
        for cell, dim, budget in outcome.cells():
            local = threat.narrow(dim)
            point = local.steepest(gradient[:, :dim], one * budget) if budget else None
            if point is not None and len(won := where(objective.decide(local.inputs(point), rows) > 0)):
                outcome.enter(rows[won], cell, local.take(won), point[won])
        return outcome

    def passes(self, dims: int, sound_gradient: bool) -> float:
        return 1 + dims * len(self.eps)
