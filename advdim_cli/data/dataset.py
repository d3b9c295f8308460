"""A data set as it is stored, before anything is known of the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

EXPORT_PREFIX = "advdim_"
"""Of the columns that `export` adds to a table. They are no features."""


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
    labelled: bool = True
    """If not, `labels` are all 0."""
    feature_names: tuple[str, ...] = ()
    label_column: str = ""
    sample_names: Sequence[str] = ()
    """The files of an image folder, relative to it."""
    frame: Callable[[], tuple[int, ...]] = tuple
    """For pictures: the height and width of a file that reading only crops, and the crop's top and left."""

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


@dataclass(frozen=True)
class Request:
    """What the options and the model ask of a source of data. Each form takes what applies to it."""

    split: str = "test"
    preprocessing: Preprocessing = Preprocessing()
    labelled: bool = True
    """Whether its labels are wanted."""
    label_column: str = ""
    drop_columns: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    """The model's features in order, if it knows their names."""
    usual_label_column: str = ""
