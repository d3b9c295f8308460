"""Coordinates that the user marks: with an array, an image or a list of channels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from advdim_cli.data.names import places
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import ArrayOrFile, as_array, is_file_name, name_of
from advdim_cli.numerics.broadcasting import aligned_shape
from advdim_cli.numerics.grids import format_shape, indices_within
from advdim_cli.numerics.streams import Stream
from advdim_cli.registry import one_of
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.family import Family


@dataclass(frozen=True)
class Mask(Family):
    default_dims = "full"

    masks: np.ndarray
    """[1, n] or [samples, n], as 0 or 1."""

    @classmethod
    def from_options(
        cls, shape: tuple[int, ...], source: ArrayOrFile | None = None, channels: Iterable[int | slice] | None = None,
        channel_axis: str | None = None, features: Iterable[str] | None = None, feature_names: tuple[str, ...] = (),
    ) -> Self:  # fmt: skip
        if sum(each is not None for each in (source, channels, features)) != 1:
            raise InputError("`family=mask` needs one of `source`, `channels` and `features`")
        if features is not None:
            if not feature_names:
                raise InputError(
                    "`features` names columns, so give a table, or a model that was trained on one, as `like`"
                )
            return cls(
                shape,
                np.isin(range(len(feature_names)), places(features, feature_names, "`features`"))[None].astype(
                    np.uint8
                ),
            )
        return cls(
            shape, read_mask(source, shape) if channels is None else _channel_mask(channels, shape, channel_axis)
        )

    @classmethod
    def from_stored(cls, shape: tuple[int, ...], stored: dict[str, Any]) -> Self:
        return cls(shape, stored["mask"])

    def arrays(self) -> dict[str, np.ndarray | None]:
        return {"mask": self.masks, "sample_dim": self._unequal_sizes()}

    def _unequal_sizes(self) -> np.ndarray | None:
        sizes = np.count_nonzero(self.masks, axis=1)
        return None if sizes.min() == sizes.max() else sizes

    @property
    def largest_dim(self) -> int:
        return int(np.count_nonzero(self.masks, axis=1).max())

    def for_dims(self, dims: np.ndarray) -> Self:
        if self._unequal_sizes() is not None and list(dims) != [self.largest_dim]:
            raise InputError("masks of unequal size are each used whole, so drop `dims`")
        return self

    def check_samples(self, count: int) -> None:
        if len(self.masks) not in (1, count):
            raise InputError(f"there are {len(self.masks)} masks for {count} samples; give one, or one for each")

    def draw(self, stream: Stream, sample: int, dim: int) -> Basis:
        if 1 < len(self.masks) <= sample:
            raise InputError(f"there are only {len(self.masks)} masks, and so none for sample {sample}")
        mask = self.masks[sample if len(self.masks) > 1 else 0]
        shuffled = stream.permutation(self.ambient_dim)
        return Coordinates(shuffled[(mask[shuffled] == 0).argsort(kind="stable")], int(np.count_nonzero(mask)))


def read_mask(source: Any, shape: tuple[int, ...]) -> np.ndarray:
    name = name_of(source, "source")
    is_image = is_file_name(source) and Path(source).suffix.lower() != ".npy"
    array = _read_mask_image(name) if is_image else as_array(source, "source")
    values = np.unique(array)
    if len(values) > 2 or (len(values) == 2 and 0 not in values):
        raise InputError(f"{name} is not a mask: it must hold 0 where the attacker cannot reach, and one other value")
    masks = _stacked(array != 0, shape, name).reshape(-1, math.prod(shape))
    if not masks.any():
        raise InputError(f"{name} is empty: it leaves the attacker no coordinate")
    return masks.astype(np.uint8)


def _read_mask_image(path: str) -> np.ndarray:
    from PIL import Image, ImageOps

    with blame(f"cannot read {path} as a .npy array or an image"), Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
        deep = image.mode[0] in "IF"  # convert() would clip these at 255.
        pixels = np.asarray(image if deep else image.convert("RGBA"))
    # Painted masks have soft edges and compression noise, so they are cut at half of their brightest value.
    if deep:
        return pixels > pixels.max() / 2
    brightness = pixels[..., :3].max(axis=-1) * (pixels[..., 3] / 255)
    if brightness.max() < 128 and not pixels[..., 3].all():  # Dark ink on a transparent ground.
        brightness = pixels[..., 3]
    return brightness > brightness.max() / 2


def _stacked(mask: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Bring one mask, or a stack of them, to [masks, *shape]."""
    for stack in (mask[None], mask):
        each = stack.shape[1:]
        if len(shape) == 3 and each == (*shape[1:], shape[0]) != shape:
            return np.moveaxis(stack, -1, 1)
        if each and (aligned := aligned_shape(each, shape, name)):
            return np.broadcast_to(stack.reshape(-1, *aligned), (len(stack), *shape))
    raise InputError(f"{name} has the shape {format_shape(mask.shape)}, which is no mask of {format_shape(shape)}")


def _channel_mask(channels: Iterable[int | slice], shape: tuple[int, ...], axis: str | None) -> np.ndarray:
    place = -1 if one_of(axis, (None, "first", "last"), "channel_axis") == "last" else 0
    chosen = indices_within(channels, shape[place], "channels")
    if (
        not axis
        and len(shape) > 1
        and max(1, chosen[-1]) < shape[-1] < shape[0]
        and (len(shape) == 2 or shape[-1] <= 4)
    ):
        raise InputError(
            f"the channels of {format_shape(shape)} may be its last axis; give `channel_axis=first` or last"
        )
    mask = np.zeros(shape, np.uint8)
    np.moveaxis(mask, place, 0)[chosen] = 1
    return mask.reshape(1, -1)
