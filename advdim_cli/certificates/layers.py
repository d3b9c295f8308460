"""The kinds of layer that bounds are propagated through.

Every bound is on a change from the clean activation. Biases then drop out, and a change far below the activation's
float32 spacing is still held. A layer's `shape` is that of a batch of one: values are [B, *shape], and the rows of a
linear function of them, here called specs, are [B, S, *shape].
"""

import math
from abc import ABC, abstractmethod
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

_GRID, _FAR = 16, 1e18
_ROUNDING = 4 * torch.finfo(torch.float32).eps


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
    kink: tuple[Tensor, Tensor] | None = None
    """For a ReLU, the units that can switch and their clean inputs. Any lower line through the kink will do there."""

    def backward(
        self, specs: Tensor, rows: Tensor | slice, shape: tuple[int, ...], turn: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Specs on the inputs, of the given shape, and constants [R, S], whose sum bounds `specs` from above.

        `turn` [R, S, outputs] is added to the lower slopes, which it turns about their kinks.
        """
        rising, falling = specs.flatten(2).clamp_min(0), specs.flatten(2).clamp_max(0)
        constant = self.upper_offset[rows, None] @ rising.mT + self.lower_offset[rows, None] @ falling.mT
        rising = rising * self.upper_slope[rows, None]
        if turn is not None and self.kink:
            turned = falling * turn
            rising, constant = rising + turned, constant + self.kink[1][rows, None] @ turned.mT
        if self.upper_input is None or self.lower_input is None:
            earlier = rising.addcmul(falling, self.lower_slope[rows, None])
        else:
            earlier = specs.new_zeros(*rising.shape[:2], math.prod(shape))
            earlier.scatter_add_(2, self.upper_input[rows, None].expand_as(rising), rising)
            earlier.scatter_add_(
                2, self.lower_input[rows, None].expand_as(rising), falling * self.lower_slope[rows, None]
            )
        return earlier.unflatten(2, shape), constant[:, 0]


@dataclass(frozen=True, kw_only=True)
class Nonlinear(Layer, ABC):
    """Each method takes the clean activation of the layer's one source, and bounds on its change."""

    @abstractmethod
    def interval(self, clean: Tensor, change: Interval) -> Interval: ...

    @abstractmethod
    def lines(self, clean: Tensor, change: Interval) -> Lines: ...

    def looseness(self, clean: Tensor, change: Interval) -> Tensor | None:
        """[B, inputs]: what tighter bounds on each input could gain; None if they are not worth their cost."""
        return None


@dataclass(frozen=True, kw_only=True)
class Elementwise(Nonlinear):
    @abstractmethod
    def band(self, clean: Tensor, change: Interval) -> tuple[Tensor, Interval]:
        """A slope, and bounds on the output's change minus that slope times the input's."""


@dataclass(frozen=True, kw_only=True)
class Relu(Elementwise):
    leak: float = 0.0
    """The slope below 0, from 0 to 1."""

    def _leaky(self, rectified: Tensor, unchanged: Tensor | float) -> Tensor:
        return self.leak * unchanged + (1 - self.leak) * rectified if self.leak else rectified

    def interval(self, clean: Tensor, change: Interval) -> Interval:
        return Interval(
            *(self._leaky(torch.maximum(end + clean.clamp_max(0), -clean.clamp_min(0)), end) for end in change)
        )

    def looseness(self, clean: Tensor, change: Interval) -> Tensor:
        """The height of the gap between the lines, which is 0 for a unit that cannot switch."""
        below, above = (-clean - change.low).clamp_min(0), (clean + change.high).clamp_min(0)
        return (below * (above / (below + above).clamp_min(TINY))).flatten(1).nan_to_num(0, 0, 0)

    def lines(self, clean: Tensor, change: Interval) -> Lines:
        """The chord above. Below, whichever of the two pieces covers more of the range, as in CROWN."""
        clean, low, high = (each.flatten(1) for each in (clean, *change))
        switches, active = (clean + low < 0) & (clean + high > 0), (clean + low >= 0).float()
        chord = torch.where(switches, (clean + high) / (high - low), active)
        piece = torch.where(switches, (2 * clean + low + high > 0).float(), active)
        offsets = (
            self._leaky(each * switches, 0) for each in (-chord * low - clean.relu(), piece * clean - clean.relu())
        )
        return Lines(self._leaky(chord, 1), next(offsets), self._leaky(piece, 1), next(offsets), kink=(switches, clean))

    def band(self, clean: Tensor, change: Interval) -> tuple[Tensor, Interval]:
        lines, gap = self.lines(clean, change), (1 - self.leak) * self.looseness(clean, change)
        slope, top, bottom = (
            each.view_as(clean) for each in (lines.upper_slope, lines.upper_offset, lines.upper_offset - gap)
        )
        return slope, Interval(bottom, top)


@dataclass(frozen=True, kw_only=True)
class Curved(Elementwise):
    """An activation whose second derivative is at most `curvature` in size, but for a kink at 0.

    It is evaluated on a grid, between whose points it strays from their chord by at most curvature·spacing²/8.
    """

    curvature: float
    lowest_at: float | None = None
    """Where it has its minimum, if it falls before it rises."""

    def _changes(self, clean: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """For moves [K, ...], and what rounding may have done to them."""
        assert self.function
        before = self.function(clean)
        return self.function(clean + moves) - before, _ROUNDING * (before.abs() + clean.abs().clamp(max=1))

    def interval(self, clean: Tensor, change: Interval) -> Interval:
        ends = [end.clamp(-_FAR, _FAR) for end in change]
        ends += [] if self.lowest_at is None else [(self.lowest_at - clean).clamp(*ends)]
        values, rounding = self._changes(clean, torch.stack(ends))
        rounding = rounding * (change.high > change.low)
        high = (values.amax(dim=0) + rounding).where(change.high < _FAR, torch.inf)
        return Interval(values.amin(dim=0) - rounding, high)

    def looseness(self, clean: Tensor, change: Interval) -> Tensor:
        return (change.high - change.low).flatten(1).nan_to_num(0, 0, 0)

    def _grid(self, clean: Tensor, change: Interval) -> tuple[Tensor, Tensor, Tensor]:
        """Moves and changes [points + 1, ...], the last at the kink, and how far the function may stray between."""
        low, high = (end.clamp(-_FAR, _FAR) for end in change)
        shares = torch.linspace(0, 1, _GRID + 1, device=clean.device).view(-1, *[1] * clean.ndim)
        moves = torch.cat([low + shares * (high - low), (-clean).clamp(low, high)[None]])
        values, rounding = self._changes(clean, moves)
        return moves, values, self.curvature / 8 * ((change.high - change.low) / _GRID) ** 2 + rounding * (high > low)

    def lines(self, clean: Tensor, change: Interval) -> Lines:
        """The lines that are lowest and highest at the middle of the range, and so enclose the least area."""
        clean, change = clean.flatten(1), Interval(*(end.flatten(1) for end in change))
        (moves, values, stray), flat, found = self._grid(clean, change), self.interval(clean, change), []
        middle, spacing = _GRID // 2, (moves[_GRID] - moves[0]).clamp_min(TINY) / _GRID
        steps = torch.arange(1, middle + 1, device=clean.device).view(-1, 1, 1)
        for sign, level in ((1, flat.high), (-1, -flat.low)):
            heights = sign * values
            # The envelope at the middle is a chord between a point on each side, found by turns.
            before, after = heights[:middle].flip(0), heights[middle + 1 : _GRID + 1]
            left = torch.full_like(clean, middle - 1, dtype=torch.long)[None]
            for _ in range(2):
                right = ((after - before.gather(0, left)) / (steps + left + 1)).argmax(dim=0, keepdim=True)
                rise, left = ((after.gather(0, right) - before) / (steps + right + 1)).min(dim=0, keepdim=True)
            slope = rise[0] / spacing
            offset = (heights - slope * moves).amax(dim=0) + stray
            sloped = slope * moves[middle] + offset < level
            found += [sign * slope.where(sloped, 0), sign * offset.where(sloped, level)]
        return Lines(found[0], found[1], found[2], found[3])

    def band(self, clean: Tensor, change: Interval) -> tuple[Tensor, Interval]:
        moves, values, stray = self._grid(clean, change)
        slope = (values[_GRID] - values[0]) / (moves[_GRID] - moves[0]).clamp_min(TINY)
        lowest, highest = (values - slope * moves).aminmax(dim=0)
        return slope, Interval(lowest - stray, highest + stray)


@dataclass(frozen=True, kw_only=True)
class MaxPool(Nonlinear):
    windows: Tensor
    """[K, outputs]: flat indices of the input, where the index past its end stands for padding."""

    def gather(self, values: Tensor, padding: float) -> Tensor:
        padded = pad(values.flatten(1), (0, 1), value=padding)
        return padded.index_select(1, self.windows.flatten()).unflatten(1, self.windows.shape)

    def gaps(self, clean: Tensor) -> Tensor:
        values = self.gather(clean, -torch.inf)
        return values - values.amax(dim=1, keepdim=True)

    def interval(self, clean: Tensor, change: Interval) -> Interval:
        gaps = self.gaps(clean)
        return Interval(*((self.gather(end, 0) + gaps).amax(dim=1).unflatten(1, self.shape) for end in change))

    def lines(self, clean: Tensor, change: Interval) -> Lines:
        """Below, the clean winner. Above, the chord of the input that can go highest, with the others at their top."""
        gaps, low = self.gaps(clean), self.gather(change.low, 0)
        tops = self.gather(change.high, 0) + gaps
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
