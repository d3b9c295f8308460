"""Which axes of an input an array of bounds, means, mask values or trigger values runs along."""

import math

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import format_shape

Shape = tuple[int, ...]


def aligned_shape(given: Shape, shape: Shape, what: str, channels_first: bool = False) -> Shape | None:
    """The shape to give an array so that it broadcasts over one input, or None if there is none.

    It may hold a value for each flat coordinate, broadcast as in NumPy, or run along the first axis. One that fits
    either end is refused, unless `channels_first` decides.
    """
    if given == (math.prod(shape),):
        return shape
    readings = []
    if given == shape[:1]:
        readings.append((*given, *[1] * (len(shape) - 1)))
    padded = (*[1] * (len(shape) - len(given)), *given)
    if len(padded) == len(shape) and all(side in (1, full) for side, full in zip(padded, shape, strict=True)):
        readings.append(padded)
    if len(set(readings)) > 1 and not channels_first:
        raise InputError(f"{what} fits either axis of {format_shape(shape)}; give it that whole shape")
    return readings[0] if readings else None


def broadcast(values: np.ndarray, shape: Shape, what: str) -> np.ndarray:
    if (aligned := aligned_shape(values.shape, shape, what)) is None:
        raise InputError(f"{what} has the shape {format_shape(values.shape)}, which does not fit {format_shape(shape)}")
    return np.broadcast_to(values.reshape(aligned), shape)
