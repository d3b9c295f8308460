"""Linear bounds on a convolutional layer, passed back through only the patch of each earlier layer that it sees.

All channels at one position share their patches, so a position is handled as a sample of a small network.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.grad import conv2d_input

from advdim_cli.certificates.layers import PRODUCTS_A_VALUE, Affine, Footprint, Layer, Lines
from advdim_cli.geometry.coordinates import CoordinateThreat

_LARGEST_MATRIX = 2**17
_LARGEST_SHARE = 0.6
"""Of the input. A patch that covers more saves nothing."""


class Span(NamedTuple):
    """Along one axis, the patch for a position starts at position·stride − shift."""

    size: int
    stride: int
    shift: int

    def through(self, footprint: Footprint) -> Span:
        return Span(
            (self.size - 1) * footprint.stride + footprint.size, self.stride * footprint.stride,
            self.shift * footprint.stride + footprint.padding,
        )  # fmt: skip

    def joined(self, other: Span) -> Span:
        shift = max(self.shift, other.shift)
        return Span(shift + max(self.size - self.shift, other.size - other.shift), self.stride, shift)


Frame = tuple[Span, ...]


@dataclass(frozen=True)
class PatchTranspose:
    """The transpose of a convolution, on patches [N, C, h, w] and without padding."""

    weight: Tensor
    stride: list[int]
    dilation: list[int]
    groups: int
    footprints: tuple[Footprint, ...]
    _matrices: dict[torch.Size, Tensor] = field(default_factory=dict)

    def __call__(self, patches: Tensor) -> Tensor:
        sides = (
            Span(size, 1, 0).through(each).size for size, each in zip(patches.shape[2:], self.footprints, strict=True)
        )
        shape, size = (self.weight.shape[1] * self.groups, *sides), patches[0].numel()

        def transposed(values: Tensor) -> Tensor:
            return conv2d_input((len(values), *shape), self.weight, values, self.stride, 0, self.dilation, self.groups)

        if size * math.prod(shape) > _LARGEST_MATRIX:
            return transposed(patches)
        # Convolution libraries are slow on few channels and small planes; a matrix product is not.
        if (key := patches.shape[1:]) not in self._matrices:
            self._matrices[key] = transposed(torch.eye(size, device=patches.device).unflatten(1, key)).flatten(1)
        return (patches.flatten(1) @ self._matrices[key]).unflatten(1, shape)


def frames(layers: list[Layer], last: int) -> dict[int, Frame] | None:
    """The patch of each layer that one position of `last` depends on; None unless they are all small and local."""
    found: dict[int, Frame] = {last: (Span(1, 1, 0),) * 2}
    for place in range(last, 0, -1):
        if place not in found:
            continue
        if not (footprints := layers[place].footprints):
            return None
        frame = tuple(map(Span.through, found[place], footprints, strict=True))
        for source in layers[place].sources:
            known = found.get(source, frame)
            if [span.stride for span in known] != [span.stride for span in frame]:
                return None
            found[source] = tuple(map(Span.joined, known, frame, strict=True))
    small = math.prod(span.size for span in found[0]) <= _LARGEST_SHARE * math.prod(layers[0].shape[2:])
    return found if small else None


@dataclass(frozen=True)
class Patches:
    """Some positions of a layer: `rows` of the batch and flat `positions`, one entry each."""

    layers: list[Layer]
    frames: dict[int, Frame]
    rows: Tensor
    positions: Tensor

    def upper(self, lines: Callable[[int], Lines], threat: CoordinateThreat, radius: Tensor) -> Tensor:
        """[P, 2C]: upper bounds on each channel's change, and then on its negative."""
        last = max(self.frames)
        identity = torch.eye(self.layers[last].shape[1], device=radius.device)
        pending, bound = {last: torch.cat([identity, -identity])[None, :, None, :, None, None]}, radius.new_zeros(1, 1)
        while place := max(pending):
            specs, layer = pending.pop(place), self.layers[place]
            assert layer.footprints
            frame = tuple(map(Span.through, self.frames[place], layer.footprints, strict=True))
            if isinstance(layer, Affine):
                earlier = self._through_affine(layer, place, specs)
            else:
                shape = (*self.layers[layer.sources[0]].shape[:2], *(span.size for span in frame))
                passed, constant = self._lines(lines(place), place, frame).backward(specs, slice(None), shape)
                earlier, bound = [passed], bound + constant
            for source, passed in zip(layer.sources, earlier, strict=True):
                passed = _widened(passed, frame, self.frames[source])
                pending[source] = pending[source] + passed if source in pending else passed
        fall, rise, scale = (
            self._crop(each.expand_as(threat.clean), 0)[:, None] for each in (*threat.walls, threat.scale)
        )
        weights = pending[0].flatten(2) * scale
        return bound + threat.norm.most_signed_gain(weights, fall, rise, radius[self.rows, None])[..., 0]

    def _starts(self, frame: Frame) -> list[Tensor]:
        width = self.layers[max(self.frames)].shape[3]
        places = (self.positions // width, self.positions % width)
        return [at[:, None] * span.stride - span.shift for at, span in zip(places, frame, strict=True)]

    def _grid(self, place: int) -> tuple[Tensor, Tensor]:
        """[P, h·w]: flat positions in the layer, and whether they lie inside it."""
        frame, (height, width) = self.frames[place], self.layers[place].shape[2:]
        down, across = (
            start + torch.arange(span.size, device=start.device)
            for start, span in zip(self._starts(frame), frame, strict=True)
        )
        inside = ((down >= 0) & (down < height))[:, :, None] & ((across >= 0) & (across < width))[:, None]
        return ((down[:, :, None] * width + across[:, None]) * inside).flatten(1), inside.flatten(1)

    def _crop(self, values: Tensor, place: int) -> Tensor:
        """From [B, C·H·W] to [P, C·h·w], with zeros outside the layer."""
        (flat, inside), channels = self._grid(place), self.layers[place].shape[1]
        patches = values.reshape(len(values), channels, -1)[self.rows[:, None], :, flat] * inside[..., None]
        return patches.mT.flatten(1)

    def _through_affine(self, layer: Affine, place: int, specs: Tensor) -> list[Tensor]:
        if layer.spread_back is None:
            return [specs * scale for scale in layer.channel_scales]
        if place != max(self.frames):  # What lies outside the layer is padding, not an output of it.
            specs = specs * self._grid(place)[1].reshape(-1, 1, 1, 1, *specs.shape[-2:])
        return [layer.spread_back(specs.flatten(0, 2)).unflatten(0, specs.shape[:3])]

    def _lines(self, lines: Lines, place: int, before: Frame) -> Lines:
        cropped = {
            name: self._crop(values, place) for name, values in vars(lines).items() if isinstance(values, Tensor)
        }
        height, width = self.layers[self.layers[place].sources[0]].shape[2:]
        top, left = self._starts(before)
        for name in {"upper_input", "lower_input"} & cropped.keys():
            flat = cropped[name]
            down = (flat // width % height - top).clamp(0, before[0].size - 1)
            across = (flat % width - left).clamp(0, before[1].size - 1)
            cropped[name] = (flat // (height * width) * before[0].size + down) * before[1].size + across
        return replace(lines, **cropped, kink=None)


def measure(layers: list[Layer], found: dict[int, Frame]) -> tuple[int, int]:
    """For one position, the most values held at once and the multiplications."""
    specs = 2 * layers[max(found)].shape[1]
    sizes = {
        place: specs * layers[place].shape[1] * math.prod(span.size for span in frame) for place, frame in found.items()
    }
    return max(sizes.values()), sum(size * (layers[place].fan_in + PRODUCTS_A_VALUE) for place, size in sizes.items())


def _widened(specs: Tensor, frame: Frame, wider: Frame) -> Tensor:
    margins = [
        margin
        for span, wide in zip(reversed(frame), reversed(wider), strict=True)
        for margin in (wide.shift - span.shift, wide.size - wide.shift - span.size + span.shift)
    ]
    return pad(specs, margins) if any(margins) else specs
