"""Work on one batch of samples, and choosing how many make a batch."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.norms import Norm
from advdim_cli.models.classifier import Classifier, is_out_of_memory
from advdim_cli.models.devices import free_bytes
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs.subject import Subject
from advdim_cli.store.parts import Part

SECONDS_A_BATCH = 22
"""Progress is saved after each batch, so this stays within 30 s of lost work."""
_HOST_BYTES, _HOST_BYTES_WITH_EXAMPLES = 2**28, 3 * 2**23
_SMALL_BATCH = 16


@dataclass(frozen=True)
class Setting:
    """What all batches of a job share. `box` is low, high and scale, on the device."""

    subject: Subject
    classifier: Classifier
    box: list[Tensor]
    recipe: Recipe
    norm: Norm
    seed: int

    @property
    def device(self) -> torch.device:
        return self.box[0].device

    def read(self, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        """Flat inputs and labels."""
        inputs = self.subject.inputs
        values = torch.from_numpy(inputs.read(samples)).flatten(1)
        return values.to(self.device), torch.from_numpy(inputs.labels[samples]).to(self.device)

    def time_a_pass(self) -> float:
        return self.classifier.time_a_pass(self.subject.probe[:1].to(self.device))


class Batcher(ABC):
    """Turns a batch of samples into rows of a file's datasets."""

    setting: Setting
    title: str
    example_values = 0
    """How many floats are saved for each sample."""

    @abstractmethod
    def state_bytes(self) -> int:
        """The memory that one sample takes while it is worked on."""

    @abstractmethod
    def guess_seconds(self) -> float:
        """A cautious guess at one sample's time, before any has been timed."""

    @abstractmethod
    def _work(self, samples: np.ndarray) -> Part: ...

    def largest_batch(self) -> int:
        """What memory allows. It does not depend on how many samples there are."""
        recipe, state = self.setting.recipe, self.state_bytes()
        matrices = 12 * recipe.site.ambient_dim * int(recipe.dims[-1]) * recipe.family.own_matrix
        free = free_bytes(self.setting.device)
        if free is None:
            allowance = _HOST_BYTES_WITH_EXAMPLES if self.example_values else _HOST_BYTES
            # Small batches would leave the model idle, so large inputs may go over the allowance.
            fewest = 1 if matrices + self.example_values > 2**26 or state > _HOST_BYTES else 8
            return max(fewest, allowance // (state + matrices // 4 + 4 * self.example_values))
        return max(1, min(free // 4 // (state + matrices), 2**30 // max(1, 4 * self.example_values + matrices)))

    def work(self, samples: np.ndarray) -> Part:
        try:
            return self._work(samples)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error) or len(samples) == 1:
                raise
        return joined([self.work(half) for half in np.array_split(samples, 2)], axis=0)


def joined(parts: list[Part], axis: int) -> Part:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=axis) for name in parts[0]}


class Pacer:
    """Sizes batches so that each takes about SECONDS_A_BATCH."""

    def __init__(self, guess_seconds: float, largest: int) -> None:
        self._seconds, self._samples, self._largest = guess_seconds, 1.0, largest
        # A batch of a long sweep has a large cost of its own, which smaller batches would only pay more often.
        self._smallest = max(1, min(largest, _SMALL_BATCH, int(SECONDS_A_BATCH / guess_seconds)))

    def record(self, searched: float, seconds: float) -> None:
        """Count only the samples that needed a search. Older batches weigh less."""
        self._seconds, self._samples = self._seconds / 2 + seconds, self._samples / 2 + searched

    def next_size(self, left: int) -> int:
        """Evened out over what is left, so that the last batch is not a small, slow one."""
        size = int(np.clip(SECONDS_A_BATCH * self._samples / self._seconds, self._smallest, self._largest))
        return math.ceil(left / math.ceil(left / size))
