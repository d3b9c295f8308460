"""From the axis order that data is stored in to the one that a model takes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advdim_cli.data.dataset import Dataset
from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import format_shape
from advdim_cli.registry import one_of

MOVES = {"keep": (1, 1), "hwc-to-chw": (-1, 1), "chw-to-hwc": (1, -1)}
"""Each `layout` as the source and destination of one axis of a batch."""

_MOST_COLOURS = 4


@dataclass(frozen=True)
class Layout:
    move: str
    shape: tuple[int, ...]

    def apply(self, batch: np.ndarray) -> np.ndarray:
        return np.moveaxis(batch, *MOVES[self.move]).reshape(-1, *self.shape)


def _moved(shape: tuple[int, ...], move: str) -> tuple[int, ...]:
    return np.moveaxis(np.empty((0, *shape)), *MOVES[move]).shape[1:]


def _looks_channels_last(data: Dataset) -> bool:
    return not data.pictures and len(data.shape) == 3 and 1 < data.shape[-1] <= _MOST_COLOURS


def _ambiguous(data: Dataset) -> InputError:
    return InputError(
        f"the samples of {data.name} are {format_shape(data.shape)}, which could be channels first or last; give "
        "`layout=keep` to use them as they are, or `layout=hwc-to-chw` to move the last axis to the front"
    )


def accepted_layout(data: Dataset, move: str | None, accepts: Callable[[tuple[int, ...]], bool]) -> Layout | None:
    """The layout that a model takes, adding or dropping axes of length 1 as it needs."""

    def first_accepted(move: str) -> Layout | None:
        shape = _moved(data.shape, move)
        squeezed = tuple(side for side in shape if side > 1) or (1,)
        shapes = dict.fromkeys([shape, (1, *squeezed), squeezed, (*squeezed, 1), (math.prod(shape),)])
        if len(squeezed) == 1 and (side := math.isqrt(squeezed[0])) ** 2 == squeezed[0]:
            shapes[1, side, side] = None  # A grey picture that was saved flat.
        return next((Layout(move, each) for each in shapes if accepts(each)), None)

    if move:
        return first_accepted(one_of(move, MOVES, "layout"))
    if not (kept := first_accepted("keep")):
        return first_accepted("hwc-to-chw") or first_accepted("chw-to-hwc")
    if _looks_channels_last(data) and first_accepted("hwc-to-chw"):
        raise _ambiguous(data)
    return kept


def natural_layout(data: Dataset, move: str | None, needs_planes: bool = False) -> Layout:
    """Channels first, for when there is no model to ask."""
    if not move:
        channels_last = _looks_channels_last(data) or (len(data.shape) == 3 and data.shape[-1] == 1 < data.shape[0])
        if _looks_channels_last(data) and data.shape[0] <= _MOST_COLOURS:
            raise _ambiguous(data)
        move = "hwc-to-chw" if channels_last else "keep"
    shape = _moved(data.shape, one_of(move, MOVES, "layout"))
    return Layout(move, (1, *shape) if needs_planes and len(shape) == 2 else shape)
