"""The options that say how data is read."""

from collections.abc import Mapping
from typing import TypedDict

from numpy.typing import ArrayLike

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.numerics.arrays import File

Data = ArrayLike | File
"""A batch of inputs, a file, an image folder, or a name such as "mnist"."""
Labels = ArrayLike | None
"""A class for each input of a batch. Files hold their own."""
BoundsOption = tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | File | None
"""(low, high), a dict of low, high and scale, a file of those, or None or "none" for no bounds."""


class ReadingOptions(TypedDict, total=False):
    data_root: File
    layout: str
    resize: int
    crop: int


class DataOptions(ReadingOptions, total=False):
    bounds: BoundsOption


def chosen_preprocessing(options: ReadingOptions, default: Preprocessing) -> Preprocessing:
    """The model's own, unless an option is given."""
    if side := options.get("crop") or options.get("resize"):
        return Preprocessing(options.get("resize"), (side, side), default.interpolation, default.grey)
    return default
