"""What every method of `certify` is: an object whose fields are its settings, and which evaluates batches."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from advdim_cli.errors import InputError
from advdim_cli.evaluators.evaluator import Evaluator, Experiment, joined
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.numerics.measures import measure
from advdim_cli.store.parts import Part
from advdim_cli.store.records import Certificate, Status
from advdim_cli.subspaces.recipe import SubspaceRecipe


@dataclass(frozen=True, kw_only=True)
class Certifier(ABC):
    """A subclass's fields are the options of `certify` that it takes."""

    def fitted_to(self, paired: ModelWithData, norm: float, recipe: SubspaceRecipe) -> Self:
        """Refuse what it cannot certify, and fill in the settings that come from the model."""
        if measure(norm).counts and not np.isfinite((box := paired.inputs.box).high - box.low)[box.movable].all():
            raise InputError("without finite `bounds` one coordinate can move any distance, so `norm=0` proves nothing")
        return self

    @abstractmethod
    def evaluator(self, experiment: Experiment) -> CertifyingEvaluator: ...


class CertifyingEvaluator(Evaluator):
    title, record_type = "certifying", Certificate

    @abstractmethod
    def _chain(self, threat: ThreatModel, dims: np.ndarray, samples: np.ndarray, label: Tensor) -> Part:
        """/radius and any other tables, for one run of nested dimensions."""

    def _work(self, samples: np.ndarray) -> Part:
        clean, label = self.experiment.read(samples)
        prediction = self.experiment.classifier.judge(clean)[1]
        chains = [
            self._chain(threat, dims, samples, label)
            for threat, dims in self.experiment.threats(samples, clean, relaxed=True)
        ]
        part, wrong = joined(chains, axis=1), (prediction != label).cpu().numpy()[:, None]
        part["status"] = np.where(wrong, Status.CLEAN_ERROR, np.zeros(part["radius"].shape)).astype(np.uint8)
        return part | {"prediction": prediction.cpu().numpy()}
