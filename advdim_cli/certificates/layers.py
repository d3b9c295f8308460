"""The three kinds of layer that bounds are propagated through.

Every bound is on a change from the clean activation. Biases then drop out, and a change far below the activation's
float32 spacing is still held. A layer's `shape` is that of a batch of one: values are [B, *shape], and the rows of a
linear function of them, here called specs, are [B, S, *shape].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import vjp, vmap
from torch.nn.functional import pad

from advdim_cli.geometry.vectors import TINY

Function = Callable[..., Tensor]
PRODUCTS_A_VALUE = 64
"""What handling one value of a spec costs, in multiplications."""


class Footprint(NamedTuple):
    """Along one axis, output i reads `size` inputs from i·stride − padding on."""

    size: int = 1
    stride: int = 1
    padding: int = 0


class Interval(NamedTuple):
    low: Tensor
    high: Tensor


@dataclass(frozen=True, kw_only=True)
class Layer:
    """`sources` are places in the network's list of layers, whose first entry is the input itself."""

    sources: tuple[int, ...] = ()
    shape: tuple[int, ...]
    function: Function | None = None
    """The layer as the model runs it, on a batch of one."""
    fan_in: int = 1
    footprints: tuple[Footprint, ...] = ()
    """For the rows and columns, if the layer acts alike everywhere on planes of shape (1, C, H, W)."""


@dataclass(frozen=True, kw_only=True)
class Affine(Layer):
    linear: Function
    """The layer without its bias."""
    with_weights: Callable[[Callable[[Tensor], Tensor]], Function] | None = None
    """`linear` with a function applied to its weights. None if no weight is negative."""
    separate: bool = False
    """Whether each output depends on at most one input, and no two on the same."""
    examples: tuple[Tensor, ...]
    spread_back: Function | None = None
    """With footprints, the transpose of a convolution on a patch of any size, without padding."""
    channel_scales: tuple[Tensor | float, ...] = ()
    """With footprints and no convolution, what each source is multiplied by."""

    @cached_property
    def _absolute(self) -> Function:
        return self.with_weights(torch.abs) if self.with_weights else self.linear

    @cached_property
    def _transposed(self) -> Callable[[Tensor], tuple[Tensor, ...]]:
        with torch.enable_grad():
            return vmap(vjp(self.linear, *self.examples)[1])

    def magnitudes(self, *values: Tensor) -> Tensor:
        return vmap(self._absolute)(*values)

    def interval(self, *inputs: Interval) -> Interval:
        if not self.with_weights:
            return Interval(*(vmap(self.linear)(*ends) for ends in zip(*inputs, strict=True)))
        centre = vmap(self.linear)(*((high + low) / 2 for low, high in inputs))
        spread = self.magnitudes(*((high - low) / 2 for low, high in inputs))
        # After an overflow, a NaN would compare as false and so pass for a unit that cannot switch.
        return Interval(
            (centre - spread).nan_to_num(-math.inf, -math.inf, -math.inf),
            (centre + spread).nan_to_num(math.inf, math.inf, math.inf),
        )

    def backward(self, specs: Tensor) -> list[Tensor]:
        return [each.unflatten(0, specs.shape[:2]) for each in self._transposed(specs.flatten(0, 1))]


@dataclass(frozen=True)
class Lines:
    """For each output, lines above and below it in one input each. All fields are [B, outputs].

    Without `upper_input` and `lower_input`, that input is the output's own.
    """

    upper_slope: Tensor
    upper_offset: Tensor
    lower_slope: Tensor
    lower_offset: Tensor
    upper_input: Tensor | None = None
    lower_input: Tensor | None = None

    def backward(self, specs: Tensor, rows: Tensor | slice, shape: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """Specs on the inputs, of the given shape, and constants [R, S], whose sum bounds `specs` from above."""
        rising, falling = specs.flatten(2).clamp_min(0), specs.flatten(2).clamp_max(0)
        constant = self.upper_offset[rows, None] @ rising.mT + self.lower_offset[rows, None] @ falling.mT
        rising = rising * self.upper_slope[rows, None]
        if self.upper_input is None or self.lower_input is None:
            earlier = rising.addcmul_(falling, self.lower_slope[rows, None])
        else:
            earlier = specs.new_zeros(*rising.shape[:2], math.prod(shape))
            earlier.scatter_add_(2, self.upper_input[rows, None].expand_as(rising), rising)
            earlier.scatter_add_(
                2, self.lower_input[rows, None].expand_as(rising), falling * self.lower_slope[rows, None]
            )
        return earlier.unflatten(2, shape), constant[:, 0]


@dataclass(frozen=True, kw_only=True)
class Relu(Layer):
    def interval(self, clean: Tensor, change: Interval) -> Interval:
        return Interval(*(torch.maximum(end + clean.clamp_max(0), -clean.clamp_min(0)) for end in change))

    def looseness(self, clean: Tensor, change: Interval) -> Tensor:
        """[B, outputs]: the height of the gap between the lines, which is 0 for a unit that cannot switch."""
        below, above = (-clean - change.low).clamp_min(0), (clean + change.high).clamp_min(0)
        return (below * (above / (below + above).clamp_min(TINY))).flatten(1).nan_to_num(0, 0, 0)

    def lines(self, clean: Tensor, change: Interval) -> Lines:
        """The chord above. Below, whichever of the two pieces covers more of the range, as in CROWN."""
        clean, low, high = (each.flatten(1) for each in (clean, *change))
        switches, active = (clean + low < 0) & (clean + high > 0), (clean + low >= 0).float()
        chord = torch.where(switches, (clean + high) / (high - low), active)
        piece = torch.where(switches, (2 * clean + low + high > 0).float(), active)
        return Lines(chord, (-chord * low - clean.relu()) * switches, piece, (piece * clean - clean.relu()) * switches)


@dataclass(frozen=True, kw_only=True)
class MaxPool(Layer):
    windows: Tensor
    """[K, outputs]: flat indices of the input, where the index past its end stands for padding."""

    def _gather(self, values: Tensor, padding: float) -> Tensor:
        padded = pad(values.flatten(1), (0, 1), value=padding)
        return padded.index_select(1, self.windows.flatten()).unflatten(1, self.windows.shape)

    def _gaps(self, clean: Tensor) -> Tensor:
        values = self._gather(clean, -torch.inf)
        return values - values.amax(dim=1, keepdim=True)

    def interval(self, clean: Tensor, change: Interval) -> Interval:
        gaps = self._gaps(clean)
        return Interval(*((self._gather(end, 0) + gaps).amax(dim=1).unflatten(1, self.shape) for end in change))

    def lines(self, clean: Tensor, change: Interval) -> Lines:
        """Below, the clean winner. Above, the chord of the input that can go highest, with the others at their top."""
        gaps, low = self._gaps(clean), self._gather(change.low, 0)
        tops = self._gather(change.high, 0) + gaps
        top, highest = tops.max(dim=1, keepdim=True)
        start = low.gather(1, highest)
        bottom = start + gaps.gather(1, highest)
        floor = torch.maximum(tops.scatter(1, highest, -torch.inf).amax(dim=1, keepdim=True), bottom)
        chord = (top - floor) / (top - bottom).clamp_min(TINY)
        upper, lower = (self.windows.gather(0, place[:, 0]) for place in (highest, gaps.max(dim=1, keepdim=True)[1]))
        one = torch.ones_like(chord[:, 0])
        return Lines(chord[:, 0], (floor - chord * start)[:, 0], one, 0 * one, upper, lower)


def activations(layers: list[Layer], inputs: Tensor) -> list[Tensor]:
    values = [inputs.reshape(len(inputs), *layers[0].shape)]
    for layer in layers[1:]:
        assert layer.function
        values.append(vmap(layer.function)(*(values[source] for source in layer.sources)))
    return values
