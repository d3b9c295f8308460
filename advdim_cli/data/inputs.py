"""A data set as a model takes it: float32, in its axis order, and inside the box."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from advdim_cli.data.box import Box, make_box
from advdim_cli.data.dataset import Dataset
from advdim_cli.data.layouts import Layout
from advdim_cli.data.options import DataOptions
from advdim_cli.errors import InputError
from advdim_cli.store.fingerprint import digest

_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    layout: Layout
    box: Box
    bytes_are_pixels: bool

    @classmethod
    def of(cls, dataset: Dataset, layout: Layout, options: DataOptions) -> Inputs:
        bounds = options.get("bounds", None if dataset.feature_names else (0, 1))
        box = make_box(bounds, dataset, layout, options.get("levels"))
        # Pictures are 0 to 1 whatever their box, unless the box itself says that they are 0 to 255.
        return cls(dataset, layout, box, box.envelope != (0, 255) if dataset.pictures else "bounds" not in options)

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def labels(self) -> np.ndarray:
        return self.dataset.labels

    def read(self, indices: np.ndarray) -> np.ndarray:
        """float32 [B, *shape]. Values outside the box are refused, never clamped."""
        stored = self.dataset.fetch(indices).reshape(-1, *self.dataset.shape)
        with np.errstate(over="ignore"):
            values = np.array(self.layout.apply(stored), dtype=np.float32, order="C")
        if (stored.dtype == np.uint8 or self.dataset.pictures) and self.bytes_are_pixels:
            values /= 255
        flat = values.reshape(len(values), -1)
        inside = (flat >= self.box.low) & (flat <= self.box.high) & np.isfinite(flat)
        if (faulty := ~inside | self.box.impossible(flat)).any():
            row, column = np.argwhere(faulty)[0]
            place = f"in the column {self.feature_names[column]!r}" if self.feature_names else f"at coordinate {column}"
            where = f"sample {indices[row]} of {self.dataset.name} holds {flat[row, column]:.8g} {place}"
            if not np.isfinite(flat[row, column]):
                raise InputError(f"{where}; remove or repair it")
            if not inside[row, column]:
                raise InputError(
                    f"{where}, outside the bounds {self.box.low[column]:g},{self.box.high[column]:g}; give the real "
                    "range with `bounds` (0,255 or none, say), or give unnormalised data with `mean` and `std`"
                )
            if self.box.group is not None and self.box.group[column]:
                raise InputError(f"{where}, and its one-hot group must hold one 1 and otherwise 0")
            raise InputError(f"{where}, which is no whole number or none of the `levels`; round the data first")
        return values

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.dataset.feature_names

    def blocks(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        height = max(16, _BLOCK_VALUES // math.prod(self.shape))
        return (self.read(indices[start : start + height]) for start in range(0, len(indices), height))

    def content(self, indices: np.ndarray) -> str:
        """A hash of these samples. It reads them all, so a faulty one is found before any long work."""
        return digest([digest(block) for block in self.blocks(indices)], indices, self.labels[indices])
