"""A data set as it is stored, before anything is known of the model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Dataset:
    name: str
    labels: np.ndarray
    shape: tuple[int, ...]
    fetch: Callable[[np.ndarray], np.ndarray]
    """Indices in, stored values [B, *shape] out."""
    identity: str
    """A hash that tells this data from other data."""
    class_names: tuple[str, ...] = ()
    pictures: bool = False
    """Whether the values are known to be 8-bit pixels, channels first."""
    splits: tuple[str, ...] = ()
    """Which of train and test the source has; none if it is not divided."""

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Preprocessing:
    """How image files become arrays. The shorter side is resized, then the centre is cropped."""

    resize: int | None = None
    crop: tuple[int, int] | None = None
    interpolation: str = "bilinear"
    grey: bool = False
