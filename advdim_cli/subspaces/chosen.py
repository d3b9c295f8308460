"""Coordinates that `find-subspaces` chose: one set of each dimension for all samples, or one for each sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.streams import Stream
from advdim_cli.store.schema import require
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.family import Family


@dataclass(frozen=True)
class Chosen(Family):
    unit: str
    """The random family whose units were chosen."""
    dims: np.ndarray
    coordinates: np.ndarray
    """[1 or samples, D, largest d], padded with −1."""
    samples: np.ndarray | None = None
    """Ascending, if each has its own."""

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        family = cls(shape, stored["unit"], stored["dim"], stored["chosen"], stored.get("chosen_for"))
        ranked, padding = np.sort(family.coordinates, axis=2), np.arange(family.dims[-1]) >= family.dims[:, None]
        require(
            ((family.coordinates < 0) == padding).all() and ranked.max() < family.ambient_dim, "/chosen is out of range"
        )
        require(((np.diff(ranked, axis=2) > 0) | (ranked[..., 1:] < 0)).all(), "/chosen repeats a coordinate")
        return family

    def options(self) -> dict[str, Any]:
        return {"unit": self.unit}

    def arrays(self) -> dict[str, np.ndarray | None]:
        return {"chosen": self.coordinates, "chosen_for": self.samples}

    def only_samples(self) -> np.ndarray | None:
        return self.samples

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        row = 0 if self.samples is None else int(self.samples.searchsorted(sample))
        if self.samples is not None and sample not in self.samples[row : row + 1]:
            raise InputError(
                f"no subspace was chosen for sample {sample}; give the `samples` and `index` of the search, or neither"
            )
        first = self.coordinates[row, self.dims.searchsorted(dim)]
        others = np.ones(self.ambient_dim, bool)
        others[first[first >= 0]] = False
        return Coordinates(np.concatenate([first[first >= 0], np.flatnonzero(others)]))


def padded(sets: Sequence[np.ndarray]) -> tuple[np.ndarray, bool]:
    """From [G, d] for each dimension to [G, D, largest d], and whether the sets are nested.

    Each begins with what it shares with the one before, so nested ones are the leading parts of the last.
    """
    table = np.full((len(sets[0]), len(sets), sets[-1].shape[1]), -1, np.int32)
    nested = True
    for group, chosen in enumerate(zip(*sets, strict=True)):
        last = chosen[0]
        for column, each in enumerate(chosen):
            nested &= bool((kept := np.isin(last, each)).all())
            last = table[group, column, : len(each)] = np.concatenate([last[kept], each[~np.isin(each, last)]])
    return table, nested
