"""Fixed budgets on a random model, whose success is a chance and not a yes or no."""

import torch

from advdim_cli.attacks.ascent import ascend
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import BudgetOutcome
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.models.scores import MeanLogits

_STEPS, _DRAWS = 20, 200


def expected_error(objective: Objective, threat: ThreatModel, outcome: BudgetOutcome) -> None:
    """Spend each whole budget on the mean margin (Athalye et al.'s EOT), and count the errors of fresh draws there."""
    model = objective.classifier.plain
    if not isinstance(model, MeanLogits):
        return
    fooled = outcome.fooled
    error = torch.zeros_like(fooled, dtype=torch.float32)
    for cell, dim, budget in outcome.cells():
        local = threat.narrow(dim)
        radius = torch.full_like(objective.clean_gap, budget)
        point = ascend(objective, local, radius, _STEPS) if budget else local.origin()
        batches = local.inputs(point).view(-1, *objective.classifier.shape).split(objective.classifier.batch_size)
        error[:, *cell] = (
            objective.wins(torch.cat([model.draw(batch, _DRAWS) for batch in batches])).float().mean(dim=1)
        )
        objective.classifier.queries += len(point) * _DRAWS // model.draws
        rows = where((error[:, *cell] > 0.5) & objective.open)
        outcome.enter(rows, cell, local.take(rows), point[rows])
    outcome.pass_upwards()
    # An example of the search lies where the mean scores flip, so it fools about half of the draws.
    outcome.tables["expected_error"] = torch.maximum(error, fooled / 2).cummax(dim=1).values.cummax(dim=2).values
