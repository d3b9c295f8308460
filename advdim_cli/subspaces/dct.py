"""Cosine waves, by frequency."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.streams import Stream
from advdim_cli.registry import one_of
from advdim_cli.subspaces.bases import Basis, Cosines
from advdim_cli.subspaces.family import Family

MAX_COSINE_SIDE = 4096


@dataclass(frozen=True)
class DCT(Family):
    dense = shared = needs_one_scale = True

    highest_first: bool = False

    def __post_init__(self) -> None:
        if max(self.planes[1:]) > MAX_COSINE_SIDE:
            raise InputError(f"dct takes inputs of at most {MAX_COSINE_SIDE} rows and columns")

    @classmethod
    def from_options(cls, shape: tuple[int, ...], frequencies: str = "low") -> Self:
        return cls(shape, one_of(frequencies, ("low", "high"), "frequencies") == "high")

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        return cls(shape, bool(stored["highest_first"]))

    def options(self) -> dict[str, Any]:
        return {"highest_first": self.highest_first}

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        _, height, width = self.planes
        squared_frequency = np.add.outer((np.arange(height) * width) ** 2, (np.arange(width) * height) ** 2)
        waves = squared_frequency.reshape(-1).argsort(kind="stable")
        return Cosines(self.whole_pixels(waves[::-1] if self.highest_first else waves), self.planes)
