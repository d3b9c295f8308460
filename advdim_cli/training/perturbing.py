"""Defences that perturb each training batch inside subspaces: Madry et al.'s min-max training, and Gaussian noise."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.pgd import ascend
from advdim_cli.attacks.search import survivors
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.geometry.build import draw_region, whole_space
from advdim_cli.geometry.norms import Norm
from advdim_cli.geometry.regions import Region
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import has_fast_bfloat16
from advdim_cli.models.gradients import activation_gains
from advdim_cli.models.scores import Logits
from advdim_cli.models.speedups import Precision
from advdim_cli.recipes.streams import Stream
from advdim_cli.recipes.subspaces import Recipe

_WARM_UP = 0.3
"""The share of the training over which the budget grows from 0. Started whole, it often leaves a constant network."""
_SEEDS = 2**53


@dataclass(frozen=True)
class Reach:
    """Where training samples may move. Without a recipe, that is the whole space."""

    norm: Norm
    box: list[Tensor]
    recipe: Recipe | None

    def region(self, values: Tensor, samples: np.ndarray, stream: Stream) -> Region:
        """Random subspaces are drawn afresh for each batch, at one of the recipe's dimensions."""
        if self.recipe is None:
            return whole_space(self.norm, values.flatten(1), self.box)
        dim = int(self.recipe.dims[stream.integers(len(self.recipe.dims), 1)[0]])
        recipe = replace(self.recipe, seed=int(stream.integers(_SEEDS, 1)[0]))
        return draw_region(self.norm, recipe, samples, dim, values.flatten(1), self.box)


@dataclass(frozen=True)
class Noise:
    reach: Reach
    sigma: float

    def added_to(self, values: Tensor, samples: np.ndarray, stream: Stream) -> Tensor:
        region = self.reach.region(values, samples, stream)
        noise = torch.from_numpy(stream.normal(len(values) * region.dim)).float().to(values.device)
        return region.inputs(region.reachable(self.sigma * noise.reshape(len(values), -1))).reshape(values.shape)


@dataclass(frozen=True)
class Adversary:
    """Both methods want the network in eval mode, so that the attack leaves batch norm's statistics alone."""

    reach: Reach
    budget: float
    steps: int

    def examples(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream, progress: float
    ) -> Tensor:
        """Ascent on cross-entropy from a random start. `progress` is the share of the training that is done."""
        fast = Precision(network, reduced=has_fast_bfloat16(values.device))
        objective, region = self._setting(fast, values, labels, samples, stream)
        objective.follow_cross_entropy()
        radius = torch.full_like(objective.clean_gap, self.budget * min(1, progress / _WARM_UP))
        return region.inputs(ascend(objective, region, radius, self.steps)).reshape(values.shape)

    def survivors(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream
    ) -> Tensor:
        """How many samples withstand the search without its restarts at the whole budget, in float32."""
        objective, region = self._setting(network, values, labels, samples, stream)
        objective.classifier.gains = activation_gains(objective.classifier.fast, values[:8], self.reach.box)
        return survivors(objective, region, self.budget, replace(STANDARD, most_rounds=0))

    def _setting(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream
    ) -> tuple[Objective, Region]:
        region, model = self.reach.region(values, samples, stream), Logits(network)
        classifier = Classifier(model, model, tuple(values.shape[1:]), batch_size=len(values))
        return Objective(classifier, region.clean, labels, samples.tolist(), int(stream.integers(_SEEDS, 1)[0])), region
