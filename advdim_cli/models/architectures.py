"""The built-in networks, for any input shape and number of classes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import format_shape

Shape = tuple[int, ...]


def _madry_cnn(shape: Shape, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in ((shape[0], 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, kernel_size=5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    features = 64 * (shape[1] // 4) * (shape[2] // 4)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(features, 1024), nn.ReLU(), nn.Linear(1024, classes))


def _normalised_convolution(inputs: int, outputs: int, *activation: nn.Module) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel_size=3, padding="same", bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), *activation)


class _BasicBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first = _normalised_convolution(channels, channels, nn.ReLU())
        self.body = nn.Sequential(first, _normalised_convolution(channels, channels))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.relu(self.body(features) + features)


def _resnet9(shape: Shape, classes: int) -> nn.Module:
    """The ResNet9 of MosaicML's Composer."""
    layers: list[nn.Module] = [_normalised_convolution(shape[0], 64, nn.ReLU())]
    for inputs, outputs, residual in ((64, 128, True), (128, 256, False), (256, 256, True)):
        layers += [_normalised_convolution(inputs, outputs, nn.ReLU()), nn.MaxPool2d(2)]
        if residual:
            layers.append(_BasicBlock(outputs))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, classes))


def _resnet50(shape: Shape, classes: int) -> nn.Module:
    from torchvision.models import resnet50

    network: nn.Module = resnet50(num_classes=classes)
    if shape[0] != 3:
        network.conv1 = nn.Conv2d(shape[0], 64, kernel_size=7, stride=2, padding=3, bias=False)
    return network


def _mlp(shape: Shape, classes: int) -> nn.Module:
    hidden = [nn.Linear(math.prod(shape), 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, classes))


def _linear(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes))


@dataclass(frozen=True)
class Architecture:
    make: Callable[[Shape, int], nn.Module]
    smallest_side: int = 0
    """Above 0 for a network that takes pictures."""
    head: str = "1.weight"
    """The weight whose first axis counts the classes."""


ARCHITECTURES = {
    "madry-cnn": Architecture(_madry_cnn, smallest_side=4, head="9.weight"),
    "resnet9": Architecture(_resnet9, smallest_side=8, head="11.weight"),
    "resnet50": Architecture(_resnet50, smallest_side=8, head="fc.weight"),
    "mlp": Architecture(_mlp, head="5.weight"),
    "linear": Architecture(_linear),
}


def build(name: str, shape: Shape, classes: int) -> nn.Module:
    architecture = ARCHITECTURES[name]
    if architecture.smallest_side and (len(shape) != 3 or min(shape[1:]) < architecture.smallest_side):
        side = architecture.smallest_side
        raise InputError(f"{name} takes pictures of at least {side}x{side}, not {format_shape(shape)}; try mlp")
    return architecture.make(shape, classes)
