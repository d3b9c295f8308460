"""A first convolution with a faster gradient on a CPU.

The gradient of a picture has 1 or 3 channels, and CPU kernels work on 16 at once. Here it is computed a square
block of pixels at a time, with the block's pixels as the channels of a strided convolution.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_CHANNELS = 4
_BLOCK = 4


def suits(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.in_channels <= MOST_CHANNELS
        and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and all(first == second for first, second in (layer.kernel_size, layer.stride))
        and _BLOCK % layer.stride[0] == 0
    )


class Stem(nn.Module):
    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        size, stride = convolution.kernel_size[0], convolution.stride[0]
        padding = convolution._reversed_padding_repeated_twice[0]
        # Pixel j of a block gets output t, counted from the block's first, through the weight j + padding − stride·t.
        first, last = math.ceil((padding - size + 1) / stride), (_BLOCK - 1 + padding) // stride
        taps = torch.arange(_BLOCK)[:, None] + padding - stride * torch.arange(first, last + 1)
        taps = torch.where((taps >= 0) & (taps < size), taps, size)
        weights = functional.pad(convolution.weight, (0, 1, 0, 1))[:, :, taps][..., taps]
        self.kernel = weights.permute(1, 2, 4, 0, 3, 5).flatten(0, 2).contiguous(memory_format=torch.channels_last)
        self.stride, self.padding = _BLOCK // stride, -first

    def forward(self, pictures: Tensor) -> Tensor:
        return _BlockedGradient.apply(pictures, self)


class _BlockedGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pictures: Tensor, stem: Stem) -> Tensor:
        ctx.stem, ctx.sides = stem, pictures.shape[2:]
        return stem.convolution(pictures)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        stem, (height, width) = ctx.stem, ctx.sides
        reach = stem.kernel.shape[2] - stem.stride - 2 * stem.padding
        below, right = (
            max(0, math.ceil(side / _BLOCK) * stem.stride + reach - held)
            for side, held in zip(ctx.sides, gradient.shape[2:], strict=True)
        )
        if below or right:
            gradient = functional.pad(gradient, (0, right, 0, below))
        blocks = functional.conv2d(gradient, stem.kernel, stride=stem.stride, padding=stem.padding)
        return functional.pixel_shuffle(blocks, _BLOCK)[..., :height, :width], None
