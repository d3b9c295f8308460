"""Attacking one batch of samples."""

import math

import numpy as np
import torch

from advdim_cli.analysis.law import theory_exponent
from advdim_cli.attacks.methods import Method
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.sensitivity import sensitivity
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.errors import InputError
from advdim_cli.geometry.build import draw_region
from advdim_cli.runs.batches import Batcher, Setting, joined
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Status

MAX_EXAMPLE_VALUES = 2**29
_VECTORS_A_SAMPLE = 80
_CPU_SECONDS_A_VALUE = 1e-8
_QUERIES_A_PASS, _RUNS_OF_A_COLD_START = 3, 8


class Attacker(Batcher):
    """`targets` has a class for each sample of the data set."""

    title = "attacking"

    def __init__(
        self, setting: Setting, method: Method, tasks: list[Task], targets: np.ndarray | None, reject: int | None,
        save_examples: bool,
    ) -> None:  # fmt: skip
        self.reject = reject
        self.setting, self.method, self.tasks, self.targets = setting, method, tasks, targets
        recipe, budgets = setting.recipe, tasks[0].budgets
        self._saved = ("examples", "perturbations")[: save_examples * (1 + recipe.family.dense)]
        self._cells = len(recipe.dims) * (1 if budgets is None else len(budgets))
        has_law = math.isfinite(theory_exponent(setting.norm.p, recipe.family_name))
        self._measures_sensitivity = has_law and method.falls_back and (budgets is None or len(budgets) > 1)
        self.example_values = len(self._saved) * self._cells * recipe.site.ambient_dim
        if self.example_values > MAX_EXAMPLE_VALUES:
            raise InputError(
                f"--save-examples would hold {self.example_values} values for each sample, above the limit of "
                f"{MAX_EXAMPLE_VALUES}; use fewer dimensions or budgets"
            )

    def state_bytes(self) -> int:
        vectors = _VECTORS_A_SAMPLE * (1 + self.tasks[0].thorough / 2)
        return int(4 * self.setting.recipe.site.ambient_dim * vectors) + 8 * self._cells

    def guess_seconds(self) -> float:
        task, setting = self.tasks[0], self.setting
        runs = len(setting.recipe.dims) if self.method.falls_back else self._cells
        steps = task.steps or STANDARD.steps
        passes = (runs + _RUNS_OF_A_COLD_START * len(self.tasks)) * steps * (10 if task.thorough else 1)
        if task.thorough or self.method.black_box or not setting.classifier.sound_gradient:
            passes += task.queries * len(self.tasks) // _QUERIES_A_PASS
        geometry = _CPU_SECONDS_A_VALUE * setting.recipe.site.ambient_dim * (setting.device.type == "cpu")
        if setting.recipe.family.dense:
            geometry *= 2 if setting.norm.p == 2 else 16
        return passes * max(geometry, setting.time_a_pass())

    def _work(self, samples: np.ndarray) -> Part:
        setting, classifier = self.setting, self.setting.classifier
        classifier.passes = classifier.queries = 0
        clean, label = setting.read(samples)
        target = None if self.targets is None else torch.from_numpy(self.targets[samples]).to(setting.device)
        objective = Objective(classifier, clean, label, samples.tolist(), setting.seed, target, self.reject)
        chains = []
        for task in self.tasks:
            region = draw_region(setting.norm, setting.recipe, samples, int(task.dims[-1]), clean, setting.box)
            outcome = Outcome(objective, region, task, self._saved)
            for search in self.method.searches:
                search(objective, region, task, outcome)
            outcome.status[objective.dead] = Status.DEAD_GRADIENT
            vectors = {name: table.reshape(*outcome.grid, *classifier.shape) for name, table in outcome.vectors.items()}
            chains.append({name: table.cpu().numpy() for name, table in (outcome.tables | vectors).items()})
        part = joined(chains, axis=1)
        if self._measures_sensitivity:
            part |= {
                name: table.cpu().numpy() for name, table in sensitivity(objective, region, outcome.nearest).items()
            }
        part["prediction"] = objective.prediction.cpu().numpy()
        part["passes"], part["queries"] = np.array([classifier.passes]), np.array([classifier.queries])
        return part | ({"clean": clean.reshape(-1, *classifier.shape).cpu().numpy()} if self._saved else {})
