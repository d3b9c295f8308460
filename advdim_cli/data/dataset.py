"""A data set as it is stored, before anything is known of the model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    """Whether the values are known to be pixels from 0 to 255, channels first."""
    named_labels: bool = False
    """Whether the labels were text, and so count `class_names` in sorted order like class folders."""
    file_hash: Callable[[np.ndarray], str] = lambda indices: ""
    """A hash of what some samples hold, where `identity` does not cover that."""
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
    transform: Callable[[Any], Any] | None = None
    """A library's own resizing of a PIL image, in place of `resize`."""
    keeps_crops: bool = False
    """Whether files that already have the crop's size are taken to have been through all this."""
