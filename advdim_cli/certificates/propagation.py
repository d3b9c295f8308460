"""Bounds on a network's outputs over a threat model: by intervals (IBP), and by lines passed backwards (CROWN)."""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.func import vmap

from advdim_cli.certificates.forward import forward_bounds, is_small
from advdim_cli.certificates.layers import PRODUCTS_A_VALUE, Affine, Interval, Layer, Lines, Nonlinear, Relu
from advdim_cli.certificates.patches import Frame, Patches, frames, measure
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import largest, mix
from advdim_cli.models.devices import has_float64

_LARGEST_POWER = 8
"""A q-norm beyond this is bounded by this one, whose powers still fit in float64. In float32, only squares do."""
_CPU_VALUES_AT_ONCE, _GPU_VALUES_AT_ONCE = 2**21, 2**26
_FEWEST_CLASSES, _MOST_CLASSES = 32, 1024
_IBP_WORK = 2**31
_WORTH_OPTIMISING, _FIRST_TURN, _TURN_DECAY = 0.8, 0.5, 0.8


def dual_spreads(layers: list[Layer], threat: ThreatModel) -> dict[int, Tensor]:
    """How far a unit of radius can move the outputs of each first weighted layer, by Hölder's inequality.

    Off ℓ∞ that is far less than an interval gives, which lets every input take the whole budget at once.
    """
    wide = has_float64(threat.clean.device)
    power, dtype = min(threat.norm.q, _LARGEST_POWER if wide else 2), torch.float64 if wide else torch.float32
    units = {0: threat.units().unflatten(1, layers[0].shape)} if power > 1 else {}
    spreads = {}
    for place, layer in enumerate(layers):
        if isinstance(layer, Affine) and len(layer.sources) == 1 and layer.sources[0] in units:
            before = units[layer.sources[0]]
            if layer.separate:
                units[place] = layer.magnitudes(before)
            elif layer.with_weights and layer.fan_in > 1:
                top = largest(before.flatten(1)).reshape(-1, *[1] * len(layer.shape))
                powered = layer.with_weights(lambda weight: weight.to(dtype).abs() ** power)
                scaled = (before.flatten(1) / top.flatten(1)).view_as(before).to(dtype)
                spreads[place] = (vmap(powered)(scaled**power) ** (1 / power)).float() * top
    return spreads


class Effort(NamedTuple):
    """With no work, bounds are IBP's."""

    work: int = 0
    """How many multiplications a sample may spend on passing each layer's bounds backwards."""
    hidden: bool = True
    """Whether hidden layers get that work too, and not only the output."""
    steps: int = 0
    """Of gradient descent on the lower slopes of each bound, as in α-CROWN."""
    lifted: int = 0
    """For `forward_bounds`."""


class Bounds:
    """One batch at one radius [B, 1]. `clean` holds each layer's activations."""

    def __init__(
        self,
        layers: list[Layer],
        clean: list[Tensor],
        spreads: dict[int, Tensor],
        threat: ThreatModel,
        radius: Tensor,
        effort: Effort,
    ) -> None:
        self._effort, work = effort, effort.work * effort.hidden
        known = forward_bounds(layers, clean, threat, radius, effort.lifted) if effort.work and is_small(threat) else {}
        self._layers, self._clean, self._threat, self._radius = layers, clean, threat, radius
        self._lines: dict[int, Lines] = {}
        self._at_once = _CPU_VALUES_AT_ONCE if radius.device.type == "cpu" else _GPU_VALUES_AT_ONCE
        sizes = [math.prod(layer.shape) for layer in layers]
        self._widths = list(accumulate(sizes, max))
        self._costs = list(
            accumulate(size * (layer.fan_in + PRODUCTS_A_VALUE) for size, layer in zip(sizes, layers, strict=True))
        )
        self.changes = [Interval(*(end.unflatten(1, layers[0].shape) for end in threat.extent(radius)))]
        # Intervals and spreads are all but exact at the first units, or else lose so much that even IBP goes back.
        first, first_work = True, 0 if threat.aligned and threat.norm.q <= _LARGEST_POWER else work or _IBP_WORK
        for place, layer in enumerate(layers[1:], 1):
            if isinstance(layer, Affine):
                change = layer.interval(*(self.changes[source] for source in layer.sources))
                if place in spreads:
                    reach = spreads[place] * radius.reshape(-1, *[1] * len(layer.shape))
                    change = Interval(change.low.fmax(-reach), change.high.fmin(reach))
            else:
                assert isinstance(layer, Nonlinear)
                source = layer.sources[0]
                if source in known:
                    low, high = self.changes[source]
                    self.changes[source] = Interval(low.fmax(known[source].low), high.fmin(known[source].high))
                allowed = first_work * (source not in known) if first else work
                if allowed and (looseness := layer.looseness(clean[source], self.changes[source])) is not None:
                    self._tighten(source, looseness, allowed)
                    if effort.steps and not first:
                        self._tighten_units(
                            source,
                            cast(Tensor, layer.looseness(clean[source], self.changes[source])),
                            allowed // effort.steps,
                            effort.steps,
                        )
                change, first = layer.interval(clean[source], self.changes[source]), False
            self.changes.append(change)

    def margin_shares(self, label: Tensor, margins: Tensor) -> Tensor:
        """[B, K − 1]: the share of each class's margin [B, K] that the radius could use up, from the class after the
        label on. Below 1 for all is a proof.
        """
        last, classes, work = len(self._layers) - 1, margins.shape[1], self._effort.work
        wrong_classes = (label + torch.arange(1, classes, device=label.device)) % classes

        def shares(chosen: Tensor, through_relaxations: bool, steps: int = 0, counts: Tensor | None = None) -> Tensor:
            def specs(rows: Tensor, columns: slice) -> Tensor:
                ahead = chosen[rows, columns, None]
                blank = margins.new_zeros(*ahead.shape[:2], classes)
                return blank.scatter(2, ahead, 1).scatter(2, label[rows, None].expand_as(ahead), -1)

            counts = torch.full_like(label[:, 0], chosen.shape[1]) if counts is None else counts
            return self._upper(last, specs, counts, through_relaxations, steps) / margins.gather(1, chosen)

        if classes <= _MOST_CLASSES:
            shares_used = shares(wrong_classes, through_relaxations=False)
        else:
            # A spec for every class would take time in the square of their number.
            low, high = (end.flatten(1) for end in self.changes[last])
            shares_used = (
                ((high - low.gather(1, label)) / margins).gather(1, wrong_classes).nan_to_num(torch.inf, torch.inf)
            )
            worst = shares_used.topk(_MOST_CLASSES - 1, dim=1).indices
            shares_used = shares_used.scatter_reduce(1, worst, shares(wrong_classes.gather(1, worst), False), "amin")
        if work and any(isinstance(layer, Nonlinear) for layer in self._layers):
            worst = shares_used.topk(
                min(classes - 1, _MOST_CLASSES, max(_FEWEST_CLASSES, work // self._costs[-1])), dim=1
            ).indices
            shares_used = shares_used.scatter_reduce(1, worst, shares(wrong_classes.gather(1, worst), True), "amin")
            if (
                self._effort.steps
                and (counts := (shares_used >= _WORTH_OPTIMISING).sum(dim=1).clamp(max=_FEWEST_CLASSES)).any()
            ):
                worst = shares_used.topk(int(counts.max()), dim=1).indices
                optimised = shares(wrong_classes.gather(1, worst), True, 2 * self._effort.steps, counts)
                shares_used = shares_used.scatter_reduce(1, worst, optimised, "amin")
        return shares_used

    def _tighten(self, place: int, looseness: Tensor, work: int) -> None:
        """Bound the units that can switch from both sides, the loosest first, as far as the work allows."""
        if self._threat.aligned and (found := frames(self._layers, place)):
            self._tighten_positions(place, found, looseness, work)
        else:
            self._tighten_units(place, looseness, work)

    def _tighten_positions(self, place: int, found: dict[int, Frame], looseness: Tensor, work: int) -> None:
        assert isinstance(self._threat, CoordinateThreat)
        (width, cost), channels = measure(self._layers, found), self._layers[place].shape[1]
        by_position = looseness.unflatten(1, (channels, -1)).sum(dim=1)
        loosest, positions = by_position.topk(min(by_position.shape[1], work // cost), dim=1)
        low, high = (end.flatten(1).unflatten(1, (channels, -1)).clone() for end in self.changes[place])
        for chosen in filter(len, (loosest > 0).nonzero().split(max(1, self._at_once // width))):
            rows, at = chosen[:, 0], positions[chosen[:, 0], chosen[:, 1]]
            bounds = Patches(self._layers, found, rows, at).upper(self._relaxed, self._threat, self._radius)
            high[rows, :, at] = high[rows, :, at].fmin(bounds[:, :channels])
            low[rows, :, at] = low[rows, :, at].fmax(-bounds[:, channels:])
        self.changes[place] = Interval(*(end.view_as(self._clean[place]) for end in (low, high)))

    def _relaxed(self, place: int) -> Lines:
        if place not in self._lines:
            layer = self._layers[place]
            assert isinstance(layer, Nonlinear)
            self._lines[place] = layer.lines(self._clean[layer.sources[0]], self.changes[layer.sources[0]])
        return self._lines[place]

    def _tighten_units(self, place: int, looseness: Tensor, work: int, steps: int = 0) -> None:
        counts = (looseness > 0).sum(dim=1).clamp(max=work // (2 * self._costs[place]))
        if not counts.any():
            return
        units = looseness.topk(int(counts.max()), dim=1).indices
        both = units.repeat_interleave(2, dim=1)
        signs = looseness.new_tensor([1, -1]).repeat(units.shape[1])[None, :, None]

        def specs(rows: Tensor, columns: slice) -> Tensor:
            chosen = both[rows, columns, None]
            blank = looseness.new_zeros(*chosen.shape[:2], looseness.shape[1])
            return blank.scatter_(2, chosen, signs[:, columns].expand_as(chosen))

        found, (low, high) = self._upper(place, specs, 2 * counts, True, steps), self.changes[place]
        self.changes[place] = Interval(
            low.flatten(1).scatter_reduce(1, units, -found[:, 1::2], "amax").view_as(low),
            high.flatten(1).scatter_reduce(1, units, found[:, ::2], "amin").view_as(high),
        )

    def _upper(
        self,
        place: int,
        specs: Callable[[Tensor, slice], Tensor],
        counts: Tensor,
        through_relaxations: bool,
        steps: int = 0,
    ) -> Tensor:
        """Upper bounds [B, S] on each sample's first `counts` specs of a layer's change, and ∞ for the others.

        Samples with similar counts go together, in blocks that stay in the cache.
        """
        block = max(1, self._at_once // self._widths[place])
        ranked, order = counts.sort(descending=True)
        needed, start = ranked.tolist(), 0
        found = self._radius.new_full((len(counts), needed[0]), torch.inf)
        while start < len(needed) and needed[start]:
            rows = order[start : start + max(1, block // needed[start])]
            threat = self._threat.take(rows)
            for first in range(0, needed[start], block):
                columns = slice(first, min(first + block, needed[start]))
                shaped = specs(rows, columns).unflatten(2, self._layers[place].shape)
                found[rows, columns] = (
                    self._optimised(place, shaped, rows, threat, steps)
                    if steps
                    else self._backward(place, shaped, rows, threat, through_relaxations)
                )
            start += len(rows)
        unwanted = torch.arange(needed[0], device=counts.device) >= counts[:, None]
        return found.masked_fill(unwanted | found.isnan(), torch.inf)

    def _optimised(self, last: int, specs: Tensor, rows: Tensor, threat: ThreatModel, steps: int) -> Tensor:
        """The lowest bound on the way, as each spec turns its own lower lines. Every one of them is valid."""
        limits = {}
        for place, layer in enumerate(self._layers[: last + 1]):
            if (
                isinstance(layer, Relu)
                and (lines := self._relaxed(place)).kink
                and (switches := lines.kink[0][rows, None]).any()
            ):
                limits[place] = [(end - lines.lower_slope[rows, None]) * switches for end in (layer.leak, 1)]
        turns = {place: specs.new_zeros(*specs.shape[:2], low.shape[2]) for place, (low, _) in limits.items()}
        momenta, best = dict.fromkeys(turns, specs.new_zeros(())), specs.new_full(specs.shape[:2], torch.inf)
        for step in range(steps if turns else 0):
            with torch.enable_grad():
                bound = self._backward(
                    last, specs, rows, threat, True, {place: each.requires_grad_() for place, each in turns.items()}
                )
                if not bound.requires_grad:
                    break
                gradients = torch.autograd.grad(bound.sum(), list(turns.values()), materialize_grads=True)
            best = best.fmin(bound.detach())
            for (place, turn), gradient in zip(turns.items(), gradients, strict=True):
                momenta[place] = mix(gradient.nan_to_num_(0, 0, 0).sign_(), momenta[place], 0.3 * bool(step))
                turns[place] = (
                    turn.detach() - _FIRST_TURN * _TURN_DECAY ** (step * 10 / steps) * momenta[place]
                ).clamp(*limits[place])
        return best.fmin(self._backward(last, specs, rows, threat, True, turns))

    def _backward(
        self,
        last: int,
        specs: Tensor,
        rows: Tensor,
        threat: ThreatModel,
        through_relaxations: bool,
        turns: Mapping[int, Tensor] | None = None,
    ) -> Tensor:
        pending, bound = {last: specs}, specs.new_zeros(specs.shape[:2])
        while pending and (place := max(pending)):
            specs, layer = pending.pop(place), self._layers[place]
            if isinstance(layer, Affine):
                earlier = layer.backward(specs)
            elif through_relaxations:
                passed, constant = self._relaxed(place).backward(
                    specs, rows, self._layers[layer.sources[0]].shape, (turns or {}).get(place)
                )
                earlier, bound = [passed], bound + constant
            else:
                low, high = (end[rows].flatten(1)[..., None] for end in self.changes[place])
                bound += (specs.flatten(2).clamp_min(0) @ high + specs.flatten(2).clamp_max(0) @ low)[..., 0]
                continue
            for source, passed in zip(layer.sources, earlier, strict=True):
                pending[source] = pending[source] + passed if source in pending else passed
        return bound + threat.most_gain(pending[0].flatten(2), self._radius[rows]) if pending else bound
