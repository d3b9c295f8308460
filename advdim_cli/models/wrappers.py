"""Modules that stand between a user's network and the search."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from advdim_cli.models.scores import named_tensors
from advdim_cli.numerics.broadcasting import aligned_shape
from advdim_cli.numerics.grids import format_shape


class Normalised(nn.Module):
    """A network behind (x − mean) / std, with one value for all, for each channel, or for each feature."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network((inputs - _along_channels(self.mean, inputs)) / _along_channels(self.std, inputs))


def _along_channels(values: Tensor, inputs: Tensor) -> Tensor:
    if shape := aligned_shape((len(values),), tuple(inputs.shape[1:]), "`mean`", channels_first=True):
        return values.reshape(shape)
    raise ValueError(f"`mean` or `std` has {len(values)} values for inputs of {format_shape(inputs.shape[1:])}")


class Function(nn.Module):
    """A plain function of a batch, or a module that has no eval() to call."""

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def train(self, mode: bool = True) -> Function:
        return self

    def forward(self, inputs: Tensor) -> Any:
        return self.function(inputs)


class Exported(Function):
    """A program from torch.export. Its graph names a device, which `to` would leave as it is."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__(program.module())

    def _apply(self, move: Callable[[Tensor], Tensor], recurse: bool = True) -> Exported:
        super()._apply(move, recurse)
        graph: Any = self.function
        device = move(torch.zeros(1)).device
        for name, value in vars(graph).items():
            if isinstance(value, Tensor):
                vars(graph)[name] = value.to(device)
        for node in graph.graph.nodes:
            node.args, node.kwargs = torch.fx.node.map_aggregate(
                (node.args, node.kwargs), lambda each: device if isinstance(each, torch.device) else each
            )
        graph.recompile()
        return self


class InBatchesOf(nn.Module):
    """A network that takes only one batch size, or whose output depends on the rest of its batch."""

    def __init__(self, network: nn.Module, size: int) -> None:
        super().__init__()
        self.network, self.size = network, size

    def forward(self, inputs: Tensor) -> Any:
        if len(inputs) == self.size > 1:
            return self.network(inputs)
        parts = [named_tensors(self.network(part.clone())) for part in _chunks(filled(inputs, self.size), self.size)]
        rows = {key: [part[key].reshape(self.size, -1) for part in parts] for key in _with_rows(parts[0], self.size)}
        return {key: torch.cat(each)[: len(inputs)] for key, each in rows.items()}


def _chunks(inputs: Tensor, size: int) -> list[Tensor]:
    return [inputs[start : start + size] for start in range(0, len(inputs), size)]


def _with_rows(tensors: dict[str, Tensor], count: int) -> list[str]:
    return [key for key, value in tensors.items() if value.shape[:1] == (count,) or (count == 1 and value.ndim == 1)]


class Cast(nn.Module):
    """A network whose weights have another precision than float32 inputs."""

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network, dtype

    def forward(self, inputs: Tensor) -> Any:
        return self.network(inputs.to(self.dtype))


class Padded(nn.Module):
    """Fills a batch up to whole blocks of rows, so that a row's result does not depend on how many others there are.

    Matrix libraries round the rows of a small or ragged batch differently, and a search magnifies that.
    """

    def __init__(self, inner: nn.Module, block: int = 8) -> None:
        super().__init__()
        self.inner, self.block = inner, block

    def forward(self, inputs: Tensor) -> Tensor:
        return self.inner(filled(inputs, self.block))[: len(inputs)]


def filled(inputs: Tensor, block: int) -> Tensor:
    lacking = -len(inputs) % block
    return torch.cat([inputs, inputs[:1].detach().expand(lacking, *inputs.shape[1:])]) if lacking else inputs
