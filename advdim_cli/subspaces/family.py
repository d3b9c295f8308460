"""What a family of subspaces has to say: how it draws one sample's basis, and which dimensions it offers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import Dims, dimension_grid, format_shape
from advdim_cli.numerics.streams import Stream
from advdim_cli.registry import STORED_FAMILIES
from advdim_cli.subspaces.bases import Basis

MAX_MATRIX_VALUES = 2**27


@dataclass(frozen=True)
class Family(ABC):
    dense: ClassVar[bool] = False
    uniform: ClassVar[bool] = False
    """Whether every direction or coordinate is as likely as any other, which the scaling law assumes."""
    shared: ClassVar[bool] = False
    """Whether all samples get the same basis."""
    own_matrix: ClassVar[bool] = False
    """Whether each sample needs an n×d matrix."""
    needs_one_scale: ClassVar[bool] = False
    default_dims: ClassVar[str | None] = None

    shape: tuple[int, ...]

    @classmethod
    def from_options(cls, shape: tuple[int, ...]) -> Self:
        """A family's options are the further keywords of this method."""
        return cls(shape)

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        """`stored` holds what `options` and `arrays` gave."""
        return cls(shape)

    def options(self) -> dict[str, Any]:
        """For the recipe's JSON."""
        return {}

    def arrays(self) -> dict[str, np.ndarray | None]:
        """By the names of a record's datasets."""
        return {}

    @abstractmethod
    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        """Takes the sample's stream, its index in the data set, and the largest dimension that will be used."""

    @property
    def ambient_dim(self) -> int:
        return math.prod(self.shape)

    @property
    def largest_dim(self) -> int:
        return self.ambient_dim

    @property
    def random(self) -> bool:
        return not self.shared

    def offered_dims(self) -> np.ndarray | None:
        """Ascending, if not every dimension is possible."""
        return None

    def grid(self, dims: Dims) -> np.ndarray:
        return dimension_grid(dims, self.ambient_dim, self.largest_dim)

    def for_dims(self, dims: np.ndarray) -> Self:
        """Refuse dimensions that it cannot give, and drop what they do not need."""
        return self

    def only_samples(self) -> np.ndarray | None:
        """The samples that have a subspace, if not all do."""
        return None

    def check_samples(self, count: int) -> None:  # noqa: B027
        """Refuse a data set of a size that it was not made for."""

    @property
    def planes(self) -> tuple[int, int, int]:
        """The input as (channels, height, width): the last two axes are the picture."""
        *_, height, width = (1, *self.shape)
        if len(self.shape) == 3 and width <= 4 < min(self.shape[:2]):
            raise InputError(f"this family needs channels first, and {format_shape(self.shape)} has them last")
        return self.ambient_dim // (height * width), height, width

    def whole_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """From an order of all pixels to that of all coordinates."""
        return (pixels[:, None] + len(pixels) * np.arange(self.planes[0])).reshape(-1)


def family_type(name: str) -> type[Family]:
    """For a name in a file. One from a later version has the properties of the base class."""
    return STORED_FAMILIES.load(name, "family") if name in STORED_FAMILIES else Family
