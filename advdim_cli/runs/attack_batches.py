"""Attacking one batch of samples, and choosing how many make a batch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.methods import METHODS
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.data.inputs import Inputs
from advdim_cli.errors import InputError
from advdim_cli.geometry.norms import Norm
from advdim_cli.geometry.regions import make_region
from advdim_cli.models.classifier import Classifier, is_out_of_memory
from advdim_cli.models.devices import free_bytes
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Status

SECONDS_A_BATCH = 17
"""Progress is saved after each batch, so this leaves a wide margin within 30 s of lost work."""
MAX_EXAMPLE_VALUES = 2**29
_HOST_BYTES, _HOST_BYTES_WITH_EXAMPLES = 2**27, 3 * 2**23
_VECTORS_A_SAMPLE = 64
_CPU_SECONDS_A_VALUE = 1e-7


@dataclass
class Attacker:
    classifier: Classifier
    inputs: Inputs
    box: list[Tensor]
    recipe: Recipe
    norm: Norm
    method: str
    tasks: list[Task]
    seed: int
    save_examples: bool

    def __post_init__(self) -> None:
        self._saved = ("examples", "perturbations")[: self.save_examples * (1 + self.recipe.family.dense)]
        budgets = self.tasks[0].budgets
        self._cells = len(self.recipe.dims) * (1 if budgets is None else len(budgets))
        self.example_values = len(self._saved) * self._cells * self.recipe.site.ambient_dim
        if self.example_values > MAX_EXAMPLE_VALUES:
            raise InputError(
                f"--save-examples would hold {self.example_values} values for each sample, above the limit of "
                f"{MAX_EXAMPLE_VALUES}; use fewer dimensions or budgets"
            )

    def largest_batch(self) -> int:
        """What memory allows. It does not depend on how many samples there are."""
        ambient_dim, thorough = self.recipe.site.ambient_dim, self.tasks[0].thorough
        state = 4 * ambient_dim * _VECTORS_A_SAMPLE * (1 + thorough) + 8 * self._cells
        matrices = 12 * ambient_dim * int(self.recipe.dims[-1]) * (self.recipe.family_name == "grassmannian")
        free = free_bytes(self.box[0].device)
        if free is None:
            allowance = _HOST_BYTES_WITH_EXAMPLES if self.save_examples else _HOST_BYTES
            # Small batches would leave the model idle, so large inputs may go over the allowance.
            fewest = 1 if matrices + self.example_values > 2**26 else 8
            return max(fewest, allowance // (state + matrices // 4 + 4 * self.example_values))
        return max(1, min(free // 4 // (state + matrices), 2**30 // max(1, 4 * self.example_values + matrices)))

    def guess_seconds(self) -> float:
        """A cautious guess at one sample's time, before any has been timed."""
        task, device = self.tasks[0], self.box[0].device
        passes = self._cells * (task.steps or 16) * (10 if task.thorough else 1) + 64 * len(self.tasks)
        geometry = _CPU_SECONDS_A_VALUE * self.recipe.site.ambient_dim * (device.type == "cpu")
        if self.recipe.family.dense:
            geometry *= 2 if self.norm.p == 2 else 16
        return passes * max(
            geometry, self.classifier.time_a_pass(torch.from_numpy(self.inputs.read(np.arange(1))).to(device))
        )

    def attack(self, samples: np.ndarray) -> Part:
        try:
            return self._attack(samples)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or len(samples) == 1:
                raise
        halves = [self.attack(half) for half in np.array_split(samples, 2)]
        return {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}

    def _attack(self, samples: np.ndarray) -> Part:
        classifier, device = self.classifier, self.box[0].device
        classifier.passes = classifier.queries = 0
        values = self.inputs.read(samples)
        clean = torch.from_numpy(values).flatten(1).to(device)
        objective = Objective(
            classifier, clean, torch.from_numpy(self.inputs.labels[samples]).to(device), samples.tolist(), self.seed
        )
        chains = []
        for task in self.tasks:
            dim = int(task.dims[-1])
            bases = [self.recipe.draw(sample, dim) for sample in samples[: 1 if self.recipe.family.shared else None]]
            region = make_region(self.norm, bases, dim, clean, self.box)
            outcome = Outcome(objective, region, task, self._saved)
            METHODS[self.method](objective, region, task, outcome)
            outcome.status[objective.dead] = Status.DEAD_GRADIENT
            vectors = {name: table.reshape(*outcome.grid, *values.shape[1:]) for name, table in outcome.vectors.items()}
            chains.append({name: table.cpu().numpy() for name, table in (outcome.tables | vectors).items()})
        part = (
            chains[0]
            if len(chains) == 1
            else {name: np.concatenate([each[name] for each in chains], axis=1) for name in chains[0]}
        )
        part["prediction"] = objective.prediction.cpu().numpy()
        part["passes"], part["queries"] = np.array([classifier.passes]), np.array([classifier.queries])
        return part | ({"clean": values} if self.save_examples else {})


class Pacer:
    """Sizes batches so that each takes about SECONDS_A_BATCH."""

    def __init__(self, guess_seconds: float, largest: int) -> None:
        self._seconds, self._samples, self._largest = guess_seconds, 1.0, largest

    def record(self, searched: float, seconds: float) -> None:
        """Count only the samples that needed a search. Older batches weigh less."""
        self._seconds, self._samples = self._seconds / 2 + seconds, self._samples / 2 + searched

    def next_size(self, left: int) -> int:
        """Evened out over what is left, so that the last batch is not a small, slow one."""
        size = int(np.clip(SECONDS_A_BATCH * self._samples / self._seconds, 1, self._largest))
        return math.ceil(left / math.ceil(left / size))
