"""Training samples as tensors on the device."""

import math

import numpy as np
import torch
from torch import Tensor

from advdim_cli.data.inputs import Inputs
from advdim_cli.models.devices import free_bytes
from advdim_cli.numerics.streams import Stream

_HOST_BYTES = 2**31
_STATISTICS_VALUES = 2**26


class Samples:
    """Held on the device whole if they fit, and otherwise read batch by batch."""

    def __init__(self, inputs: Inputs, device: torch.device) -> None:
        self.inputs, self.device = inputs, device
        self._labels = torch.from_numpy(inputs.labels).to(device)
        self._held = None
        if 4 * len(inputs) * math.prod(inputs.shape) <= (free_bytes(device) or 2 * _HOST_BYTES) // 2:
            self._held, start = torch.empty(len(inputs), *inputs.shape, device=device), 0
            for block in inputs.blocks(np.arange(len(inputs))):
                self._held[start : start + len(block)] = torch.from_numpy(block)
                start += len(block)

    def __getitem__(self, indices: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(indices).to(self.device, non_blocking=True)
        values = torch.from_numpy(self.inputs.read(indices)).to(self.device) if self._held is None else self._held[rows]
        return values, self._labels[rows]

    def statistics(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and standard deviation along the first axis: each channel's, or each feature's in a vector."""
        values = self[indices[: max(2, _STATISTICS_VALUES // math.prod(self.inputs.shape))]][0]
        std, mean = torch.std_mean(values.transpose(0, 1).flatten(1), dim=1, correction=0)
        if self.inputs.box.envelope == (0, 1) and values.ndim > 1:
            # Values that share the unit box share a unit, and a pixel that is nearly always 0 must not be magnified.
            std = std.clamp_min(values.std(correction=0) / 2)
        return mean.cpu().numpy(), torch.where(std > 0, std, 1).cpu().numpy()


def augment(pictures: Tensor, stream: Stream) -> Tensor:
    """Shift each picture by up to an eighth of its side, and mirror half of them."""
    count, _, height, width = pictures.shape
    draws = (
        torch.from_numpy(stream.uniform(3 * count).reshape(3, count, 1)).float().to(pictures.device, non_blocking=True)
    )

    def shifted(length: int, draw: Tensor) -> Tensor:
        offset = (draw * (2 * (length // 8) + 1)).long().clamp(max=2 * (length // 8)) - length // 8
        return (torch.arange(length, device=pictures.device) + offset).clamp(0, length - 1)

    rows, columns = shifted(height, draws[0]), shifted(width, draws[1])
    columns = torch.where(draws[2] < 0.5, columns, columns.flip(1))
    samples = torch.arange(count, device=pictures.device)[:, None, None]
    return pictures[samples, :, rows[:, :, None], columns[:, None, :]].permute(0, 3, 1, 2)
