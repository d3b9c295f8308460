"""Frozen layers whose weights are laid out for oneDNN once.

torch lays them out again in every call, forward and backward, which is half the time of a small batch.
"""

from typing import Any

import torch
from torch import Tensor, nn


def suits(layer: nn.Module) -> bool:
    if type(layer) not in (nn.Conv2d, nn.Linear) or layer.weight.dtype != torch.bfloat16:
        return False
    if isinstance(layer, nn.Conv2d):
        return (layer.groups, layer.stride, layer.dilation, layer.padding_mode) == (1, (1, 1), (1, 1), "zeros")
    return True


class Packed(nn.Module):
    """The gradient of such a layer is the same operation with transposed weights."""

    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.ahead: _Operation
        if isinstance(layer, nn.Linear):
            self.ahead, self.back = _Operation(layer.weight, layer.bias), _Operation(layer.weight.T, None)
        else:
            padding = layer._reversed_padding_repeated_twice[::-2]
            rest = [size - 1 - each for size, each in zip(layer.kernel_size, padding, strict=True)]
            self.ahead = _Operation(layer.weight, layer.bias, padding)
            self.back = _Operation(layer.weight.flip(2, 3).transpose(0, 1), None, rest)

    def forward(self, inputs: Tensor) -> Tensor:
        return _Apply.apply(inputs.bfloat16(), self)


class _Operation:
    def __init__(self, weight: Tensor, bias: Tensor | None, padding: list[int] | None = None) -> None:
        self.weight, self.bias, self.padding = weight, bias, padding

    def __call__(self, inputs: Tensor) -> Tensor:
        """The best layout depends on the input's size, so the weights are packed when the first one comes."""
        onednn = torch.ops.mkldnn
        if self.padding is None:
            if not self.weight.is_mkldnn:
                self.weight = onednn._reorder_linear_weight(self.weight.contiguous(), 64)
            return onednn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        geometry = (self.padding, [1, 1], [1, 1], 1)
        if not self.weight.is_mkldnn:
            weight = self.weight.contiguous(memory_format=torch.channels_last)
            self.weight = onednn._reorder_convolution_weight(weight, *geometry, list(inputs.shape))
        return onednn._convolution_pointwise(inputs, self.weight, self.bias, *geometry, "none", [], "")


class _Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: Packed) -> Tensor:
        ctx.layer = layer
        return layer.ahead(inputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.back(gradient), None
