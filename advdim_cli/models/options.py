"""The options that say how a model is loaded and joined to its data."""

from collections.abc import Callable
from typing import Any, TypedDict

from advdim_cli.data.classes import ClassList
from advdim_cli.data.options import DataOptions
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Numbers
from advdim_cli.store.records import Model

ModelSource = Callable[..., Any] | Model | File
"""An nn.Module or a function of a batch, the result of `train`, or anything that the command's -m takes."""


class ModelOptions(TypedDict, total=False):
    weights: File
    weights_key: str
    mean: Numbers
    std: Numbers
    trust_pickle: bool


class PairingOptions(ModelOptions, DataOptions, total=False):
    split: str
    classes: ClassList
    scores: str | int
    batch_size: int
    device: Any
    quiet: bool
