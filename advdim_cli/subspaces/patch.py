"""Square patches that grow from one pixel."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import Dims, dimension_words, format_shape
from advdim_cli.numerics.streams import Stream
from advdim_cli.registry import one_of
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.family import Family


@dataclass(frozen=True)
class Patch(Family):
    place: tuple[int, int] | None = None
    """The pixel (row, column) that patches grow from, or None for a random one."""

    def __post_init__(self) -> None:
        if self.place and not all(0 <= at < side for at, side in zip(self.place, self.planes[1:], strict=True)):
            raise InputError(f"`place` lies outside an input of {format_shape(self.shape)}")

    @classmethod
    def from_options(cls, shape: tuple[int, ...], place: str | tuple[int, int] = "random") -> Self:
        if not isinstance(place, str):
            return cls(shape, (int(place[0]), int(place[1])))
        _, height, width = cls(shape).planes
        anywhere = one_of(place, ("random", "centre", "center"), "place") == "random"
        return cls(shape, None if anywhere else (height // 2, width // 2))

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        return cls.from_options(shape, stored["place"] or "random")

    def options(self) -> dict[str, Any]:
        return {"place": self.place and list(self.place)}

    @property
    def random(self) -> bool:
        return self.place is None

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        _, height, width = self.planes
        row, column = self.place or (stream.integers(height, 1)[0], stream.integers(width, 1)[0])
        side = np.maximum.outer(_first_covering_side(height, row), _first_covering_side(width, column))
        return Coordinates(self.whole_pixels(side.reshape(-1).argsort(kind="stable")))

    def offered_dims(self) -> np.ndarray:
        channels, height, width = self.planes
        sides = np.arange(1, max(height, width) + 1)
        return channels * sides.clip(max=height) * sides.clip(max=width)

    def grid(self, dims: Dims) -> np.ndarray:
        """Also takes a patch's sides, as 16x16."""
        return super().grid([self._from_sides(word) for word in dimension_words(dims)])

    def _from_sides(self, word: str) -> str:
        if not (sides := re.fullmatch(r"\s*([0-9]{1,9})[xX×]([0-9]{1,9})\s*", word)):
            return word
        (channels, *picture), wanted = self.planes, [int(side) for side in sides.groups()]
        if wanted != [min(max(wanted), side) for side in picture]:
            raise InputError(
                f"`dims={word}` is no square within {format_shape(picture)}; for another shape, use a mask"
            )
        return str(channels * math.prod(wanted))


def _first_covering_side(length: int, centre: int) -> np.ndarray:
    """For each position on an axis, the shortest side that covers it, as a window grows and slides off the edges."""
    sides = np.arange(1, length + 1)
    starts = np.clip(centre - sides // 2, 0, length - sides)
    added = np.where(np.diff(starts, prepend=centre) < 0, starts, starts + sides - 1)
    return sides[added.argsort()]
