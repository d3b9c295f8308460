"""Success at fixed budgets."""

from dataclasses import dataclass

import numpy as np
import torch

from advdim_cli.analysis.stepsizes import look_up
from advdim_cli.attacks.expected_error import expected_error
from advdim_cli.attacks.min_norm import GradientSearch
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import BudgetOutcome
from advdim_cli.attacks.search import search
from advdim_cli.attacks.square import second_opinion
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.store.records import Stepsizes


@dataclass(frozen=True, kw_only=True)
class PGD(GradientSearch):
    """The search of `min-norm`, which stops once no budget is in doubt."""

    eps: np.ndarray
    stepsizes: Stepsizes | None = None

    def check(self, norm: float, dims: np.ndarray, dense: bool) -> None:
        if self.stepsizes:
            look_up(self.stepsizes, norm, dims, self.eps, dense)

    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> BudgetOutcome:
        outcome = BudgetOutcome(objective, threat, dims, saved, self.eps)
        search(objective, threat, outcome, outcome.budgets, self.settings, self.queries)
        if self.stepsizes:
            table = look_up(self.stepsizes, threat.norm.p, dims, self.eps, not threat.aligned)
            _fixed_steps(objective, threat, outcome, table, self.settings.steps)
        second_opinion(objective, threat, outcome, self.queries, audit=self.thorough)
        expected_error(objective, threat, outcome)
        return outcome


def _fixed_steps(
    objective: Objective, threat: ThreatModel, outcome: BudgetOutcome, stepsizes: np.ndarray, steps: int
) -> None:
    """Try the step sizes [D, E] that the user chose, from the clean input, in each cell that is left."""
    for cell, dim, budget in outcome.cells():
        outcome.inherit(cell)
        if not budget or not len(rows := where(outcome.fooled[:, *cell] == 0)):
            continue
        local = threat.narrow(dim).take(rows)
        point, first, radius = local.origin(), local.origin(), torch.full_like(objective.clean_gap[rows], budget)
        fooled = torch.zeros_like(radius, dtype=torch.bool)
        for _ in range(steps):
            _, _, gradient = objective.evaluate(local, rows, point, None)
            point = local.project(point + float(stepsizes[cell]) * local.norm.unit(gradient), radius)
            first = first.where(fooled, local.admissible(point, radius))
            fooled |= objective.decide(local.inputs(first), rows) > 0
        won = where(fooled)
        outcome.enter(rows[won], cell, local.take(won), first[won])
