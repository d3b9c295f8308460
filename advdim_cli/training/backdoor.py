"""Poisoning: a share of the training samples get a trigger and the target's label."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advdim_cli.data.inputs import Inputs
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import ArrayOrFile, as_array, name_of
from advdim_cli.numerics.broadcasting import broadcast
from advdim_cli.numerics.streams import Stream

_SIDE = 3
_RANGE_SAMPLES = 1024


@dataclass(frozen=True)
class Backdoor:
    """`trigger` has an input's shape, with NaN where it writes nothing. `poisoned` flags the data set's samples."""

    trigger: Tensor
    target: int
    poisoned: Tensor

    @classmethod
    def choose(
        cls, trigger: np.ndarray, target: int, share: float, labels: np.ndarray, training: np.ndarray, stream: Stream,
        device: torch.device,
    ) -> Backdoor:  # fmt: skip
        others, count = training[labels[training] != target], max(1, round(share * len(training)))
        if count >= len(others):
            raise InputError(f"`poison={share:g}` would leave no clean sample outside the target class")
        poisoned = np.zeros(len(labels), bool)
        poisoned[others[stream.permutation(len(others))[:count]]] = True
        return cls(torch.from_numpy(trigger).to(device), target, torch.from_numpy(poisoned).to(device))

    def triggered(self, values: Tensor) -> Tensor:
        return torch.where(self.trigger.isnan(), values, self.trigger)

    def poison(self, values: Tensor, labels: Tensor, samples: np.ndarray) -> tuple[Tensor, Tensor]:
        chosen = self.poisoned[torch.from_numpy(samples).to(labels.device)]
        values = torch.where(chosen.reshape(-1, *[1] * self.trigger.ndim), self.triggered(values), values)
        return values, labels.masked_fill(chosen, self.target)


def chequered_corner(inputs: Inputs) -> np.ndarray:
    """The box's ends in turn, or the data's where it has none, over the last rows and columns of each plane."""
    seen = inputs.read(np.arange(min(len(inputs), _RANGE_SAMPLES)))
    low, high = (
        np.where(np.isfinite(wall), wall, extreme).reshape(inputs.shape)
        for wall, extreme in ((inputs.box.low, seen.min()), (inputs.box.high, seen.max()))
    )
    planar = inputs.shape[-2:]
    from_end = [length - 1 - index for length, index in zip(planar, np.indices(planar), strict=True)]
    sides = [min(max(_SIDE, length // 10), max(1, length // 2)) for length in planar]
    inside = np.all([index < side for index, side in zip(from_end, sides, strict=True)], axis=0)
    return np.where(inside, np.where(sum(from_end) % 2, low, high), np.nan).astype(np.float32)


def read_trigger(source: ArrayOrFile, inputs: Inputs) -> np.ndarray:
    name = name_of(source, "trigger")
    trigger = broadcast(as_array(source, "trigger", finite=False), inputs.shape, name).astype(np.float32)
    flat = trigger.reshape(-1)
    if np.isnan(flat).all() or not np.isnan(flat).any():
        raise InputError(f"{name} must hold the values to write, and NaN where the input is left alone")
    if ((flat < inputs.box.low) | (flat > inputs.box.high) | np.isinf(flat)).any():
        raise InputError(f"{name} holds values outside the bounds; give them in the units of `bounds`")
    return trigger
