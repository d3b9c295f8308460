"""Certifying by randomised smoothing."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from torch import Tensor

from advdim_cli.certificates.smoothing import Smoothing
from advdim_cli.errors import InputError
from advdim_cli.evaluators.certifier import Certifier, CertifyingEvaluator
from advdim_cli.evaluators.evaluator import Experiment
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.models.scores import MeanLogits
from advdim_cli.numerics.grids import positive, whole
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Certificate
from advdim_cli.subspaces.recipe import SubspaceRecipe


@dataclass(frozen=True, kw_only=True)
class RandomisedSmoothing(Certifier):
    sigma: float | None = None
    draws: int = 1000
    alpha: float = 0.001

    def fitted_to(self, paired: ModelWithData, norm: float, recipe: SubspaceRecipe) -> Self:
        if norm != 2:
            raise InputError("smoothing certifies an ℓ2 radius; give `norm=2`")
        if paired.inputs.box.relative is not None:
            raise InputError("smoothing needs the same noise around every input, so it cannot take relative scales")
        if (sigma := paired.loaded.noise if self.sigma is None else self.sigma) is None:
            raise InputError("smoothing needs `sigma`, or a model that was trained with --noise")
        draws, alpha = whole(self.draws, "draws", most=10**8), positive(self.alpha, "alpha", most=0.5)
        return replace(self, sigma=positive(sigma, "sigma"), draws=draws, alpha=alpha)

    def evaluator(self, experiment: Experiment) -> Smoother:
        assert self.sigma
        if isinstance(model := experiment.classifier.plain, MeanLogits):
            single = model.variant(draws=1)  # A random model's own noise is smoothed over like the added one.
            experiment = replace(experiment, classifier=replace(experiment.classifier, plain=single, fast=single))
        return Smoother(experiment, Smoothing(self.sigma, self.draws, self.alpha))


@dataclass(frozen=True)
class Smoother(CertifyingEvaluator):
    experiment: Experiment
    smoothing: Smoothing

    def state_bytes(self) -> int:
        return 64 * self.experiment.recipe.family.ambient_dim

    def guess_seconds(self) -> float:
        return self.smoothing.draws * len(self.experiment.recipe.dims) * self.experiment.time_a_pass()

    def record(self, fields: dict[str, Any]) -> Certificate:
        return Certificate(**fields, smoothed=1, sigma=self.smoothing.sigma, alpha=self.smoothing.alpha)

    def _chain(self, threat: ThreatModel, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part:
        results = [
            self.smoothing.certify(
                self.experiment.classifier, threat.take(label.new_tensor([row])), dims,
                Stream(self.experiment.seed, Purpose.SMOOTHING, sample, threat.dim),
            )
            for row, sample in enumerate(samples)
        ]  # fmt: skip
        classes, radius = (np.stack(each) for each in zip(*results, strict=True))
        return {"smoothed_prediction": classes, "radius": radius * (classes == label.cpu().numpy()[:, None])}
