"""The families of subspaces: how each draws one sample's basis, and which dimensions it offers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.recipes.bases import Basis, Columns, Coordinates, Cosines, Mixing
from advdim_cli.recipes.grids import format_shape
from advdim_cli.recipes.streams import Stream

MAX_MATRIX_VALUES = 2**27
MAX_COSINE_SIDE = 4096
_MIXING_ROUNDS = 3


@dataclass(frozen=True)
class Site:
    """What a family needs to know of the input and of the user's choices.

    `place` is the pixel (row, column) that patches grow from, or None for a random one. `mask` is [masks, n] and
    `basis` is [n, d].
    """

    shape: tuple[int, ...]
    place: tuple[int, int] | None = None
    highest_first: bool = False
    mask: np.ndarray | None = None
    basis: np.ndarray | None = None

    @property
    def ambient_dim(self) -> int:
        return math.prod(self.shape)

    @property
    def planes(self) -> tuple[int, int, int]:
        """The input as (channels, height, width): the last two axes are the picture."""
        *_, height, width = (1, *self.shape)
        if len(self.shape) == 3 and width <= 4 < min(self.shape[:2]):
            raise InputError(f"this family needs channels first, and {format_shape(self.shape)} has them last")
        return self.ambient_dim // (height * width), height, width


def _basis(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    return Coordinates(stream.permutation(site.ambient_dim))


def _grassmannian(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    """Haar measure: QR of a Gaussian matrix, with the signs that make R's diagonal positive."""
    gaussian = stream.normal(dim * site.ambient_dim).reshape(dim, -1).T
    q, r = np.linalg.qr(gaussian)
    return Columns((q * np.sign(r.diagonal())).astype(np.float32))


def _fast_dense(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    return Mixing(stream.signs(_MIXING_ROUNDS * site.ambient_dim).reshape(_MIXING_ROUNDS, -1))


def _whole_pixels(site: Site, pixels: np.ndarray) -> np.ndarray:
    return (pixels[:, None] + len(pixels) * np.arange(site.planes[0])).reshape(-1)


def _pixels(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    return Coordinates(_whole_pixels(site, stream.permutation(math.prod(site.planes[1:]))))


def _channels(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    by_channel = np.arange(site.ambient_dim).reshape(site.shape[0], -1)
    return Coordinates(by_channel[stream.permutation(site.shape[0])].reshape(-1))


def _first_covering_side(length: int, centre: int) -> np.ndarray:
    """For each position on an axis, the shortest side that covers it, as a window grows and slides off the edges."""
    sides = np.arange(1, length + 1)
    starts = np.clip(centre - sides // 2, 0, length - sides)
    added = np.where(np.diff(starts, prepend=centre) < 0, starts, starts + sides - 1)
    return sides[added.argsort()]


def _patch(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    _, height, width = site.planes
    row, column = site.place or (stream.integers(height, 1)[0], stream.integers(width, 1)[0])
    side = np.maximum.outer(_first_covering_side(height, row), _first_covering_side(width, column))
    return Coordinates(_whole_pixels(site, side.reshape(-1).argsort(kind="stable")))


def _patch_dims(site: Site) -> np.ndarray:
    channels, height, width = site.planes
    sides = np.arange(1, max(height, width) + 1)
    return channels * sides.clip(max=height) * sides.clip(max=width)


def _dct(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    _, height, width = site.planes
    squared_frequency = np.add.outer((np.arange(height) * width) ** 2, (np.arange(width) * height) ** 2)
    waves = squared_frequency.reshape(-1).argsort(kind="stable")
    return Cosines(_whole_pixels(site, waves[::-1] if site.highest_first else waves), site.planes)


def _mask(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    assert site.mask is not None
    mask = site.mask[sample if len(site.mask) > 1 else 0]
    shuffled = stream.permutation(site.ambient_dim)
    return Coordinates(shuffled[(mask[shuffled] == 0).argsort(kind="stable")], int(np.count_nonzero(mask)))


def _given_columns(site: Site, stream: Stream, sample: int, dim: int) -> Basis:
    assert site.basis is not None
    return Columns(site.basis)


def _multiples(unit: int, site: Site) -> np.ndarray:
    return np.arange(unit, site.ambient_dim + 1, unit)


@dataclass(frozen=True)
class Family:
    draw: Callable[[Site, Stream, int, int], Basis]
    """Takes the sample's stream, its index in the data set, and the largest dimension that will be used."""
    dense: bool = False
    uniform: bool = False
    """Whether every direction or coordinate is as likely as any other, which the scaling law assumes."""
    shared: bool = False
    """Whether all samples get the same basis."""
    own_matrix: bool = False
    """Whether each sample needs an n×d matrix."""
    whole_dims: Callable[[Site], np.ndarray] | None = None


FAMILIES = {
    "basis": Family(_basis, uniform=True),
    "grassmannian": Family(_grassmannian, dense=True, uniform=True, own_matrix=True),
    "fast-dense": Family(_fast_dense, dense=True, uniform=True),
    "pixels": Family(_pixels, uniform=True, whole_dims=lambda site: _multiples(site.planes[0], site)),
    "channels": Family(_channels, uniform=True, whole_dims=lambda site: _multiples(math.prod(site.shape[1:]), site)),
    "patch": Family(_patch, whole_dims=_patch_dims),
    "dct": Family(_dct, dense=True, shared=True),
    "pca": Family(_given_columns, dense=True, shared=True),
    "mask": Family(_mask),
    "matrix": Family(_given_columns, dense=True, shared=True),
}
