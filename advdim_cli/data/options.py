"""The options that say how data is read."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from numpy.typing import ArrayLike

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.numerics.arrays import File
from advdim_cli.registry import one_of

Data = ArrayLike | File
"""A batch of inputs, a data frame, a file, an image folder, or a name such as "mnist"."""
Labels = ArrayLike | None
"""A class for each input of a batch, or "predicted" for the model's own decisions. Files hold their own."""
BoundsOption = tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike] | File | None
"""(low, high), a dict with the columns of a bounds file, such a file, or None or "none" for no bounds."""


class ReadingOptions(TypedDict, total=False):
    data_root: File
    layout: str
    resize: int
    crop: int
    label_column: str
    drop_columns: Sequence[str]


class DataOptions(ReadingOptions, total=False):
    bounds: BoundsOption
    levels: int


def chosen_preprocessing(options: ReadingOptions, default: Preprocessing) -> Preprocessing:
    """The model's own, unless an option is given."""
    if side := options.get("crop") or options.get("resize"):
        return Preprocessing(options.get("resize"), (side, side), default.interpolation, default.grey)
    return default


def is_predicted(labels: Labels) -> bool:
    return isinstance(labels, str) and one_of(labels, ("predicted",), "labels") == "predicted"
