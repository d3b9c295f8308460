"""Certifying by bounds through a traced network."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import AUDITED_ONE_IN, Objective
from advdim_cli.attacks.search import Search
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.certificates.layers import Layer
from advdim_cli.certificates.radii import certified_radii
from advdim_cli.certificates.tracing import trace
from advdim_cli.errors import InputError, RunError
from advdim_cli.evaluators.certifier import Certifier, CertifyingEvaluator
from advdim_cli.evaluators.evaluator import Experiment
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import where
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.numerics.measures import measure
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Certificate
from advdim_cli.subspaces.recipe import SubspaceRecipe

_COPIES_OF_ACTIVATIONS = 6
_FEWEST_ATTACKED, _ROUNDING = 4, 1 - 1e-4
_PROBES_A_RADIUS = 6
_PRODUCTS_A_SECOND = 2e10
OPTIMISING_STEPS = 8
_WORK = {"standard": 2**33, "thorough": 2**39}


@dataclass(frozen=True, kw_only=True)
class IBP(Certifier):
    eps: np.ndarray | None = None

    @property
    def work(self) -> int:
        """How many multiplications a sample may spend on tightening each layer."""
        return 0

    @property
    def steps(self) -> int:
        """Of the optimisation of slopes."""
        return 0

    def fitted_to(self, paired: ModelWithData, norm: float, recipe: SubspaceRecipe) -> Self:
        if paired.fit.random:
            raise InputError("the model is random even in eval mode, so no bound holds; `method=smoothing` takes it")
        return super().fitted_to(paired, norm, recipe)

    def evaluator(self, experiment: Experiment) -> Bounder:
        return Bounder(experiment, trace(experiment.paired.model, experiment.paired.probe, experiment.box), self)


@dataclass(frozen=True, kw_only=True)
class Crown(IBP):
    effort: str = "standard"

    @property
    def work(self) -> int:
        return _WORK[self.effort]

    @property
    def steps(self) -> int:
        return OPTIMISING_STEPS * (self.effort == "thorough")


@dataclass
class Bounder(CertifyingEvaluator):
    experiment: Experiment
    layers: list[Layer]
    method: IBP
    attacked: int = 0
    """How many samples' radii have been put to an attack."""

    def state_bytes(self) -> int:
        return 4 * _COPIES_OF_ACTIVATIONS * sum(math.prod(layer.shape) for layer in self.layers)

    def guess_seconds(self) -> float:
        probe = 8 * self.experiment.time_a_pass() + 2 * self.method.work / _PRODUCTS_A_SECOND
        return _PROBES_A_RADIUS * len(self.experiment.recipe.dims) * probe

    def record(self, fields: dict[str, Any]) -> Certificate:
        return Certificate(**fields, eps=self.method.eps)

    def _chain(self, threat: ThreatModel, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part:
        classifier, budgets = self.experiment.classifier, self.method.eps
        slack = classifier.tolerance * classifier.scale
        radius = certified_radii(self.layers, threat, label, dims, budgets, self.method.work, slack, self.method.steps)
        self._attack(threat, dims, samples, label, radius)
        radii = radius.cpu().double().numpy()
        return {"radius": measure(self.experiment.norm).usable(radii) if budgets is None else radii}

    def _attack(
        self, threat: ThreatModel, dims: np.ndarray, samples: np.ndarray, label: Tensor, radius: Tensor
    ) -> None:
        """The first few radii and some later ones must stand up to the search, which shares nothing with the bounds."""
        proved = where(radius.amax(dim=1) > 0)
        if not len(rows := proved[: max(_FEWEST_ATTACKED - self.attacked, len(proved) // AUDITED_ONE_IN)]):
            return
        self.attacked += len(rows)
        experiment, threat, chosen = self.experiment, threat.take(rows), samples[rows.cpu().numpy()]
        objective = Objective(experiment.classifier, threat.clean, label[rows], chosen.tolist(), experiment.seed)
        everyone = torch.arange(len(rows), device=rows.device)
        state = Search(objective, threat, everyone, self.method.eps, replace(STANDARD, most_rounds=1))
        for column in sorted({len(dims) - 1, len(dims) // 2, 0}, reverse=True):
            distance = state.solve(threat.narrow(int(dims[column]))).distance[:, 0]
            if len(fallen := where(distance < radius[rows, column] * _ROUNDING).tolist()):
                raise RunError(
                    f"sample {chosen[fallen[0]]} at d = {dims[column]} has an example inside the radius that was "
                    "derived for it, so the bounds do not describe this model and nothing was written; "
                    "`method=smoothing` takes any model"
                )
