"""Attacking one batch of samples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from advdim_cli.analysis.findings import UNSOUND_GRADIENT, count_dead, with_doubts
from advdim_cli.analysis.law import theory_exponent
from advdim_cli.attacks import evolution
from advdim_cli.attacks.attack import Attack
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.sensitivity import rungs, sensitivity
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.errors import InputError
from advdim_cli.evaluators import checks
from advdim_cli.evaluators.evaluator import Evaluator, Experiment, joined
from advdim_cli.models.devices import CPU
from advdim_cli.numerics.measures import measure
from advdim_cli.store.parts import Part
from advdim_cli.store.records import AttackResult, Distances, FixedBudgets, Status

MAX_EXAMPLE_VALUES = 2**29
_VECTORS_A_SAMPLE, _VECTORS_A_CANDIDATE = 17, 7
_CPU_SECONDS_A_VALUE = 1e-8
_FEWEST_TO_STOP_EARLY = 32


@dataclass(frozen=True)
class Attacker(Evaluator):
    """`targets` has a class for each sample of the data set."""

    title, record_type = "attacking", AttackResult

    experiment: Experiment
    attack: Attack
    targets: np.ndarray | None = None
    reject: int | None = None
    save_examples: bool = False

    def __post_init__(self) -> None:
        if self.example_values > MAX_EXAMPLE_VALUES:
            raise InputError(
                f"`save_examples` would hold {self.example_values} values for each sample, above the limit of "
                f"{MAX_EXAMPLE_VALUES}; use fewer dimensions or budgets"
            )

    @property
    def _saved(self) -> tuple[str, ...]:
        return ("examples", "perturbations")[: self.save_examples * (1 + self.experiment.recipe.family.dense)]

    @property
    def _budgets(self) -> np.ndarray | None:
        return getattr(self.attack, "eps", None)

    @property
    def _cells(self) -> int:
        return len(self.experiment.recipe.dims) * (1 if self._budgets is None else len(self._budgets))

    @property
    def example_values(self) -> int:
        return len(self._saved) * self._cells * self.experiment.recipe.family.ambient_dim

    def findings(self) -> dict[str, str]:
        paired, classifier = self.experiment.paired, self.experiment.classifier
        found = checks.check_unlabelled_output(paired) if self.reject is None else {}
        if not self.attack.uses_gradients or paired.model.opaque:  # The second shows as dead gradients.
            return found
        if not classifier.sound_gradient:
            return found | {"masked-gradients": UNSOUND_GRADIENT}
        return found | checks.check_unlimited_budget(paired, classifier, self.experiment.box)

    def review(self, status: np.ndarray, finished: bool) -> None:
        if self.attack.uses_gradients and not self.attack.falls_back:
            dead, searched = count_dead(status)
            if finished or searched >= _FEWEST_TO_STOP_EARLY:
                checks.refuse_dead_gradients(dead, searched)

    def state_bytes(self) -> int:
        candidates = max(STANDARD.restarts + 1, min(STANDARD.classes, self.experiment.paired.classes - 1))
        if measure(self.experiment.norm).counts:  # The exchange holds as much for each move that it tries.
            candidates = max(candidates, STANDARD.shortlist)
        vectors = _VECTORS_A_SAMPLE + _VECTORS_A_CANDIDATE * candidates
        box, few = self.experiment.box, self.experiment.recipe.family.ambient_dim <= evolution.MOST_FEATURES
        if box.group is not None or (few and (box.steps is not None or not self.experiment.classifier.sound_gradient)):
            vectors += evolution.VECTORS
        return 4 * self.experiment.recipe.family.ambient_dim * vectors + 8 * self._cells

    def guess_seconds(self) -> float:
        experiment, family = self.experiment, self.experiment.recipe.family
        sound = experiment.classifier.sound_gradient
        passes = sum(self.attack.passes(len(dims), sound) for dims in experiment.recipe.chains())
        geometry = _CPU_SECONDS_A_VALUE * family.ambient_dim * (experiment.device == CPU)
        if family.dense:
            geometry *= 2 if experiment.norm == 2 else 16
        return passes * max(geometry, experiment.time_a_pass())

    def _work(self, samples: np.ndarray) -> Part:
        experiment, classifier = self.experiment, self.experiment.classifier
        classifier.passes = classifier.queries = 0
        clean, label = experiment.read(samples)
        target = None if self.targets is None else torch.from_numpy(self.targets[samples]).to(experiment.device)
        objective = Objective(classifier, clean, label, samples.tolist(), experiment.seed, target, self.reject)
        chains = []
        for threat, dims in experiment.threats(samples, clean):
            outcome = self.attack(objective, threat, dims, self._saved)
            outcome.status[objective.dead] = Status.DEAD_GRADIENT
            vectors = {name: table.reshape(*outcome.grid, *classifier.shape) for name, table in outcome.vectors.items()}
            chains.append({name: table.cpu().numpy() for name, table in (outcome.tables | vectors).items()})
        part = joined(chains, axis=1)
        has_law = math.isfinite(theory_exponent(experiment.norm, experiment.recipe.name))
        if has_law and self.attack.falls_back and (self._budgets is None or len(self._budgets) > 1):
            part |= {name: each.cpu().numpy() for name, each in sensitivity(objective, threat, outcome.nearest).items()}
        part["prediction"] = objective.prediction.cpu().numpy()
        part["passes"], part["queries"] = np.array([classifier.passes]), np.array([classifier.queries])
        return part | ({"clean": clean.reshape(-1, *classifier.shape).cpu().numpy()} if self._saved else {})

    def record(self, fields: dict[str, Any]) -> AttackResult:
        fields = (
            fields
            | {name: int(fields[name].sum()) for name in ("passes", "queries")}
            | {
                "rung": rungs(int(fields["dim"][-1])) if "elasticity" in fields else None,
                "reject": -1 if self.reject is None else self.reject,
                "target": None if self.targets is None else self.targets[fields["sample"]],
                "unclipped": int(not self.attack.clips and self.experiment.recipe.family.dense),
            }
        )
        return with_doubts(Distances(**fields) if self._budgets is None else FixedBudgets(**fields, eps=self._budgets))
