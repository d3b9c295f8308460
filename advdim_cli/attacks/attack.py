"""What every attack is: an object whose fields are its settings, and which returns its result for a batch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import Outcome
from advdim_cli.geometry.threat_model import ThreatModel


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """A subclass's fields are the options of `attack` that it takes. One without a default is needed."""

    uses_gradients: ClassVar[bool] = True
    falls_back: ClassVar[bool] = False
    """Whether it turns to a black-box search where the gradient fails."""
    clips: ClassVar[bool] = True
    """Whether its examples stay in the box even in a dense subspace."""

    @abstractmethod
    def __call__(
        self, objective: Objective, threat: ThreatModel, dims: np.ndarray, saved: tuple[str, ...] = ()
    ) -> Outcome:
        """Attack a batch in the subspaces of `dims`, which ascend to that of `threat`. See `Outcome` for `saved`."""

    @abstractmethod
    def passes(self, dims: int, sound_gradient: bool) -> float:
        """A cautious guess at one sample's cost, for a run of so many nested dimensions."""

    def check(self, norm: float, dims: np.ndarray, dense: bool) -> None:  # noqa: B027
        """Refuse a threat model that it is not made for."""
