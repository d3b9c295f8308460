"""The networks that are timed, with their numbers of samples and the peers' batch sizes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

import networks
from advdim_cli.subspaces.recipe import SubspaceRecipe


@dataclass
class Case:
    name: str
    sweep_samples: int
    batch_sizes: tuple[int, ...]
    grid: int = 32
    checked_dims: int = 4
    device: str = "cpu"

    @property
    def flags(self):
        return [*networks.flags(self.name), f"--device={self.device}"]

    @property
    def subject(self):
        return networks.subject(self.name)

    @cached_property
    def network(self):
        return networks.for_peers(self.name, self.device)

    @property
    def ambient_dim(self):
        return int(np.prod(self.subject.inputs.shape))

    def batch(self, samples, dim):
        """Inputs, labels, and the masks of the subspaces that `advdim attack --dims` gives these samples."""
        inputs = self.subject.inputs
        recipe = SubspaceRecipe.plan("basis", inputs.shape, str(dim), seed=0)
        masks = np.stack([recipe.draw(sample, dim).order.argsort() < dim for sample in samples])
        arrays = inputs.read(samples), inputs.labels[samples], masks.reshape(-1, *inputs.shape).astype(np.float32)
        return [torch.from_numpy(array).to(self.device) for array in arrays]


CASES = {
    case.name: case
    for case in [
        Case("madry", 500, (64, 256), checked_dims=2),
        Case("wong", 500, (256, 1024)),
        Case("trades", 200, (64, 256)),
        Case("robust-resnet", 200, (128, 512)),
        Case("resnet9", 48, (8, 32), checked_dims=2),
        Case("resnet50", 3, (3,), grid=8, checked_dims=1),
    ]
}
