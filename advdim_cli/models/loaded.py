"""A network with what its source says about it."""

from dataclasses import dataclass

from torch import nn

from advdim_cli.data.dataset import Preprocessing
from advdim_cli.numerics.broadcasting import Shape


@dataclass(frozen=True)
class LoadedModel:
    network: nn.Module
    mean: tuple[float, ...] | None = None
    """The model's own, which shows the units that it takes; None where the user gave one."""
    std: tuple[float, ...] | None = None
    input_shape: Shape | None = None
    class_names: tuple[str, ...] = ()
    preprocessing: Preprocessing | None = None
    trained_on: str = ""
    noise: float | None = None
    source: str = ""
    """A hash of the user's code."""
    head_classes: int = 0
    """Of a library's network: layers with this many outputs take the number that a checkpoint has."""
    feature_names: tuple[str, ...] = ()
    label_column: str = ""
    numbered_classes: bool = False
    """Whether a label that is a number is one of `class_names`, and not an index."""
    name: str = ""
