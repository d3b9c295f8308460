"""What an attack and a certificate share: they turn a batch of samples into rows of a file's datasets."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from advdim_cli.errors import RunError
from advdim_cli.geometry.build import draw_threat
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox, free_bytes, is_out_of_memory
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Sweep
from advdim_cli.subspaces.recipe import SubspaceRecipe

_HOST_BYTES, _HOST_BYTES_WITH_EXAMPLES = 2**28, 3 * 2**23


@dataclass(frozen=True)
class Experiment:
    """What all batches of a sweep share."""

    paired: ModelWithData
    classifier: Classifier
    box: DeviceBox
    recipe: SubspaceRecipe
    norm: float
    seed: int

    @property
    def device(self) -> torch.device:
        return self.paired.device

    def read(self, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        """Flat inputs and labels."""
        return self.paired.read(samples).flatten(1), torch.from_numpy(self.paired.inputs.labels[samples]).to(
            self.device
        )

    def threats(
        self, samples: np.ndarray, clean: Tensor, relaxed: bool = False
    ) -> Iterator[tuple[ThreatModel, np.ndarray]]:
        """For each run of nested dimensions, the threat model of its largest, and the dimensions."""
        for dims in self.recipe.chains():
            yield draw_threat(self.norm, self.recipe, samples, int(dims[-1]), clean, self.box, relaxed), dims

    def time_a_pass(self) -> float:
        return self.classifier.time_a_pass(self.paired.probe[:1])


class Evaluator(ABC):
    title: ClassVar[str]
    record_type: ClassVar[type[Sweep]]
    experiment: Experiment

    @property
    def example_values(self) -> int:
        """How many floats are saved for each sample."""
        return 0

    def findings(self) -> dict[str, str]:
        """Reasons to doubt this method on this model."""
        return {}

    def review(self, status: np.ndarray, finished: bool) -> None:  # noqa: B027
        """Stop the run if the /status so far shows that its result would mislead."""

    @abstractmethod
    def record(self, fields: dict[str, Any]) -> Sweep:
        """From the fields that every sweep has, and the batches' tables."""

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
        recipe, state = self.experiment.recipe, self.state_bytes()
        matrices = 12 * recipe.family.ambient_dim * int(recipe.dims[-1]) * recipe.family.own_matrix
        free = free_bytes(self.experiment.device)
        if free is None:
            each = state + matrices // 4 + 4 * self.example_values
            most = _HOST_BYTES // each
            if self.example_values:
                # Samples that do not fill the batch of a light model would spend their time on each step's fixed cost.
                most = min(most, max(self.experiment.classifier.batch_size, _HOST_BYTES_WITH_EXAMPLES // each))
            # Small batches would leave the model idle, so large inputs may go over the allowance.
            fewest = 1 if matrices + self.example_values > 2**26 or state > _HOST_BYTES else 8
            return max(fewest, most)
        return max(1, min(free // 4 // (state + matrices), 2**30 // max(1, 4 * self.example_values + matrices)))

    def work(self, samples: np.ndarray) -> Part:
        """If memory runs out even with the model's smallest batch, the fault lies with the state of so many samples."""
        classifier = self.experiment.classifier
        batch_size = classifier.batch_size
        try:
            return self._work(samples)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            if len(samples) == 1:
                raise RunError("out of memory on a single sample; use a device with more") from error
        classifier.batch_size = batch_size
        return joined([self.work(half) for half in np.array_split(samples, 2)], axis=0)


def joined(parts: list[Part], axis: int) -> Part:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis=axis) for name in parts[0]}
