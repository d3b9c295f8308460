"""Defences that perturb each training batch inside subspaces: Madry et al.'s min-max training, and Gaussian noise."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.attacks.ascent import ascend
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.search import survivors
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.geometry.build import draw_threat, whole_space
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox, has_fast_bfloat16, normal_on
from advdim_cli.models.gradients import activation_gains
from advdim_cli.models.scores import Logits
from advdim_cli.models.speedups import Precision
from advdim_cli.numerics.streams import Stream
from advdim_cli.subspaces.recipe import SubspaceRecipe

_WARM_UP = 0.3
"""The share of the training over which the budget grows from 0. Started whole, it often leaves a constant network."""
_SEEDS = 2**53


@dataclass(frozen=True)
class RandomThreats:
    """Where training samples may move. Without a recipe, that is the whole space."""

    norm: float
    box: DeviceBox
    recipe: SubspaceRecipe | None

    def draw(self, values: Tensor, samples: np.ndarray, stream: Stream, relaxed: bool = False) -> ThreatModel:
        """Random subspaces are drawn afresh for each batch, at one of the recipe's dimensions."""
        if self.recipe is None:
            return whole_space(self.norm, values.flatten(1), self.box, relaxed)
        dim = int(self.recipe.dims[stream.integers(len(self.recipe.dims), 1)[0]])
        recipe = replace(self.recipe, seed=int(stream.integers(_SEEDS, 1)[0]))
        return draw_threat(self.norm, recipe, samples, dim, values.flatten(1), self.box, relaxed)


@dataclass(frozen=True)
class Noise:
    threats: RandomThreats
    sigma: float

    def added_to(self, values: Tensor, samples: np.ndarray, stream: Stream) -> Tensor:
        threat = self.threats.draw(values, samples, stream, relaxed=True)
        noise = normal_on(values.device, stream, (len(values), threat.dim))
        return threat.inputs(threat.reachable(self.sigma * noise)).reshape(values.shape)


@dataclass(frozen=True)
class Adversary:
    """Both methods want the network in eval mode, so that the attack leaves batch norm's statistics alone."""

    threats: RandomThreats
    budget: float
    steps: int

    def examples(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream, progress: float
    ) -> Tensor:
        """Ascent on cross-entropy from a random start. `progress` is the share of the training that is done."""
        fast = Precision(network, reduced=has_fast_bfloat16(values.device))
        objective, threat = self._objective_and_threat(fast, values, labels, samples, stream)
        radius = torch.full_like(objective.clean_gap, self.budget * min(1, progress / _WARM_UP))
        return threat.inputs(ascend(objective.with_cross_entropy(), threat, radius, self.steps)).reshape(values.shape)

    def survivors(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream
    ) -> Tensor:
        """How many samples withstand the search without its restarts at the whole budget, in float32."""
        objective, threat = self._objective_and_threat(network, values, labels, samples, stream)
        objective.classifier.gains = activation_gains(objective.classifier.fast, values[:8], self.threats.box)
        return survivors(objective, threat, self.budget, replace(STANDARD, most_rounds=0))

    def _objective_and_threat(
        self, network: nn.Module, values: Tensor, labels: Tensor, samples: np.ndarray, stream: Stream
    ) -> tuple[Objective, ThreatModel]:
        threat, model = self.threats.draw(values, samples, stream), Logits(network)
        classifier = Classifier(model, model, tuple(values.shape[1:]), batch_size=len(values))
        return Objective(classifier, threat.clean, labels, samples.tolist(), int(stream.integers(_SEEDS, 1)[0])), threat
