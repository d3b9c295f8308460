"""The models that are measured, and how many samples each part of the benchmark gives them."""

import os
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from advdim_cli.recipes.families import Site
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.runs.subject import SubjectOptions, load_subject

DATA, MODELS = os.environ.get("ADVDIM_DATA"), os.environ.get("ADVDIM_MODELS")


@dataclass
class Case:
    name: str
    options: dict
    sweep_samples: int
    fixed_samples: int
    few_samples: int
    """For the peers' long minimum-norm runs."""
    batch_sizes: tuple[int, ...]
    grid: int = 32
    checked_dims: int = 4
    robust: bool = False
    device: str = "cpu"

    @property
    def flags(self):
        return [f"--{key}={value}" for key, value in self.options.items()] + [f"--device={self.device}"]

    @cached_property
    def subject(self):
        return load_subject(SubjectOptions(**self.options, data_root=DATA))

    @cached_property
    def network(self):
        """The same weights for the peers, in the fastest form that leaves their float32 results unchanged."""
        return self.subject.model.network.to(self.device, memory_format=torch.channels_last)

    @property
    def ambient_dim(self):
        return int(np.prod(self.subject.inputs.shape))

    def batch(self, samples, dim):
        """Inputs, labels, and the masks of the subspaces that `advdim attack --dims` gives these samples."""
        inputs = self.subject.inputs
        recipe = Recipe.plan("basis", Site(inputs.shape), str(dim), seed=0)
        masks = np.stack([recipe.draw(sample, dim).order.argsort() < dim for sample in samples])
        arrays = inputs.read(samples), inputs.labels[samples], masks.reshape(-1, *inputs.shape).astype(np.float32)
        return [torch.from_numpy(array).to(self.device) for array in arrays]


def _shared(network, weights, **options):
    return {"model": f"{MODELS}/nets.py:{network}", "weights": f"{MODELS}/{weights}", "data": "mnist", **options}


_CIFAR = {"data": f"{DATA}/cifar10-test.npz", "mean": "0.4914,0.4822,0.4465", "std": "0.247,0.243,0.261"}
_IMAGENET = {"model": "timm:resnet50.tv_in1k", "data": f"{DATA}/imagenet-sample"}

CASES = {
    case.name: case
    for case in [
        Case("madry", _shared("madry_cnn", "madry-mnist.safetensors"), 1000, 5000, 60, (64, 256)),
        Case("wong", _shared("strided_cnn", "wong-mnist.pth"), 500, 10000, 100, (256, 1024), robust=True),
        Case("trades", _shared("trades_cnn", "trades-mnist.pt"), 200, 5000, 60, (64, 256), robust=True),
        Case("resnet9", _shared("resnet9", "resnet9-cifar10.safetensors", **_CIFAR), 100, 500, 12, (8, 32), 32, 2),
        Case("resnet50", _IMAGENET, 12, 32, 3, (4,), grid=8, checked_dims=1),
    ]
}
