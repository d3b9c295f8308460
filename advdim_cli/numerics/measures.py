"""What a norm means for budgets, curves and checks. The search's operators for it are in `geometry`."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from advdim_cli.errors import InputError


@dataclass(frozen=True)
class Measure:
    """‖δ‖ₚ for 1 ≤ p ≤ ∞."""

    counts: ClassVar[bool] = False
    """Whether it counts coordinates. Such a norm has whole sizes, no dense subspaces, and no proof without a box."""

    p: float

    @property
    def name(self) -> str:
        return "ℓ∞" if math.isinf(self.p) else f"ℓ{self.p:g}"

    @property
    def exponent(self) -> float:
        """1/q, the scaling law's."""
        return 1 - 1 / self.p

    def size(self, vectors: np.ndarray) -> np.ndarray:
        top = np.abs(vectors).max(axis=-1, keepdims=True)
        return np.linalg.norm(vectors / np.where(top > 0, top, 1), self.p, axis=-1) * top[..., 0]

    def across(self, dims: np.ndarray, width: float) -> np.ndarray:
        """The size of a move of `dims` coordinates by `width` each."""
        return width * dims ** (1 / self.p)

    def usable(self, budgets: np.ndarray) -> np.ndarray:
        """The largest size that fits within each budget."""
        return budgets


class Count(Measure):
    """ℓ0."""

    counts = True

    @property
    def exponent(self) -> float:
        return math.nan

    def size(self, vectors: np.ndarray) -> np.ndarray:
        return np.count_nonzero(vectors, axis=-1)

    def across(self, dims: np.ndarray, width: float) -> np.ndarray:
        return dims

    def usable(self, budgets: np.ndarray) -> np.ndarray:
        return np.floor(budgets)


def measure(norm: float | str) -> Measure:
    try:
        p = float(norm)
    except TypeError, ValueError:
        p = math.nan
    if not (p >= 1 or p == 0):
        raise InputError(f"`norm`: {norm!r} is not inf, 0 or a number of at least 1")
    return Measure(p) if p else Count(0.0)
