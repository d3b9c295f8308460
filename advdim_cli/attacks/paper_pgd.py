"""Appendix B.2 to the letter: cross-entropy, the paper's step sizes, and the last iterate, all in float32."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from advdim_cli.analysis.stepsizes import PAPER_STEPS, look_up, paper_stepsizes
from advdim_cli.attacks.attack import Attack
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import BudgetOutcome
from advdim_cli.errors import InputError
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY, where
from advdim_cli.store.records import Stepsizes


@dataclass(frozen=True, kw_only=True)
class PaperPGD(Attack):
    clips = False

    eps: np.ndarray
    steps: int = PAPER_STEPS
    stepsizes: Stepsizes | None = None

    def check(self, norm: float, dims: np.ndarray, dense: bool) -> None:
        self._stepsizes(norm, dims, dense)

    def passes(self, dims: int, sound_gradient: bool) -> float:
        return dims * len(self.eps) * self.steps

    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> BudgetOutcome:
        outcome = BudgetOutcome(objective, threat, dims, saved, self.eps)
        reached = outcome.tables["reached_boundary"] = torch.zeros_like(outcome.fooled)
        outside = outcome.tables["outside_box"] = torch.zeros_like(outcome.fooled, dtype=torch.float32)
        if not len(rows := where(objective.open)):
            return outcome
        stepsizes = self._stepsizes(threat.norm.p, dims, not threat.aligned)
        for cell, dim, budget in outcome.cells():
            local = threat.narrow(dim).take(rows)
            point, touched = self._iterate(objective, local, rows, budget, float(stepsizes[cell]))
            inputs = local.unclipped_inputs(point)
            reached[rows, *cell] = touched[:, 0].byte()
            outside[rows, *cell] = ((inputs < local.low) | (inputs > local.high)).float().mean(dim=1)
            if len(won := where(objective.decide(inputs, rows) > 0)):
                outcome.enter(rows[won], cell, local.take(won), point[won], inputs[won])
        return outcome

    def _stepsizes(self, norm: float, dims: np.ndarray, dense: bool) -> np.ndarray:
        return look_up(self.stepsizes or paper_stepsizes(norm, dims, self.eps, self.steps), norm, dims, self.eps, dense)

    def _direction(self, threat: ThreatModel, gradient: Tensor) -> Tensor:
        return threat.norm.unit(gradient)

    def _iterate(
        self, objective: Objective, threat: ThreatModel, rows: Tensor, budget: float, stepsize: float
    ) -> tuple[Tensor, Tensor]:
        label, sign = (objective.label[rows, 0], 1) if objective.target is None else (objective.target[rows, 0], -1)

        def loss(logits: Tensor, part: slice) -> Tensor:
            scale = objective.classifier.scale
            return sign * scale * ((logits * scale).softmax(dim=1) - one_hot(label[part], logits.shape[1]))

        point = threat.origin()
        touched = torch.zeros_like(point[:, :1], dtype=torch.bool)
        for step in range(self.steps):
            _, gradient = objective.gradient(
                threat.unclipped_inputs(point), rows, loss, at_origin=step == 0, exact=True
            )
            point = point + stepsize * self._direction(
                threat, threat.restrict(gradient.nan_to_num(0, 0, 0) * threat.scale)
            )
            size = threat.size(point)
            touched |= size >= budget * (1 - 1e-6)
            point = point * (budget / size.clamp_min(TINY)).clamp(max=1)  # Eqs. B.2 and B.3
            point = threat.towards_box(point)
        return point, touched


class PaperPGDArgmax(PaperPGD):
    def check(self, norm: float, dims: np.ndarray, dense: bool) -> None:
        if norm != 1:
            raise InputError("paper-pgd-argmax is Eq. B.16, which is for `norm=1`")
        super().check(norm, dims, dense)

    def _direction(self, threat: ThreatModel, gradient: Tensor) -> Tensor:
        """Eq. B.16, times the gradient's sign."""
        steepest = gradient.abs().argmax(dim=1, keepdim=True)
        return torch.zeros_like(gradient).scatter(1, steepest, gradient.gather(1, steepest).sign())
