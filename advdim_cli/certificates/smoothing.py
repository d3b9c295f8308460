"""Randomised smoothing inside a subspace, after Cohen, Rosenfeld and Kolter (arXiv 1902.02918).

The smoothed classifier gives the class that the model gives most often to clip(x + Uz), with z Gaussian.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import betaincinv, ndtri
from torch import Tensor

from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import normal_on
from advdim_cli.numerics.streams import Stream

ABSTAIN = -1
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Smoothing:
    sigma: float
    draws: int
    alpha: float

    @property
    def guessing_draws(self) -> int:
        """They pick the class, and are then left out, because counting them would bias the bound."""
        return min(100, self.draws)

    def certify(
        self, classifier: Classifier, threat: ThreatModel, dims: np.ndarray, stream: Stream
    ) -> tuple[np.ndarray, np.ndarray]:
        """For a threat model of one sample, the class [D], or ABSTAIN, and the ℓ2 radius [D] within which it stays."""
        guess = self._votes(classifier, threat, dims, stream, self.guessing_draws).argmax(axis=1)
        agreeing = self._votes(classifier, threat, dims, stream, self.draws)[np.arange(len(dims)), guess]
        least = clopper_pearson(agreeing, self.draws, self.alpha)
        return np.where(least > 0.5, guess, ABSTAIN), self.sigma * ndtri(least.clip(0.5))

    def _votes(
        self, classifier: Classifier, threat: ThreatModel, dims: np.ndarray, stream: Stream, draws: int
    ) -> np.ndarray:
        """[D, K]. Nested subspaces share their draws."""
        votes: list[Tensor] = []
        height = 2 * max(1, _VALUES_AT_ONCE // 2 // threat.clean.shape[1])
        for start in range(0, draws, height):
            points = self.sigma * normal_on(threat.clean.device, stream, (1, min(height, draws - start), threat.dim))
            counts = []
            for dim in dims.tolist():
                local = threat.narrow(dim)
                logits, classes, _ = classifier.judge(local.inputs(local.reachable(points[..., :dim]))[0])
                counts.append(classes.bincount(minlength=logits.shape[1]))
            votes = [sum(votes, torch.stack(counts))]
        return votes[0].cpu().numpy()


def clopper_pearson(successes: np.ndarray, trials: int, alpha: float) -> np.ndarray:
    """A lower bound on the probability of success that is wrong with a chance of at most `alpha`."""
    return np.where(successes > 0, betaincinv(successes.clip(1), trials - successes + 1, alpha), 0)
