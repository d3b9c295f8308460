"""Modules that stand between a user's network and the search."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from advdim_cli.errors import InputError
from advdim_cli.recipes.grids import format_shape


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
    if len(values) in (1, inputs.shape[1]):
        return values.reshape(-1, *[1] * (inputs.ndim - 2))
    if len(values) == inputs.shape[-1]:
        return values
    raise ValueError(f"--mean or --std has {len(values)} values for inputs of {format_shape(inputs.shape[1:])}")


class Function(nn.Module):
    """A plain function of a batch, or a module that has no eval() to call."""

    def __init__(self, function: Callable[[Tensor], Any], batch_size: int | None = None) -> None:
        super().__init__()
        self.function, self.batch_size = function, batch_size

    def train(self, mode: bool = True) -> "Function":
        return self

    def forward(self, inputs: Tensor) -> Any:
        if not self.batch_size:
            return self.function(inputs)
        padded = _filled(inputs, self.batch_size)
        return torch.cat([scores_of(self.function(part)) for part in padded.split(self.batch_size)])[: len(inputs)]


class Padded(nn.Module):
    """Fills a batch up to whole blocks of rows, so that a row's result does not depend on how many others there are.

    Matrix libraries round the rows of a small or ragged batch differently, and a search magnifies that.
    """

    def __init__(self, inner: nn.Module, block: int = 8) -> None:
        super().__init__()
        self.inner, self.block = inner, block

    def forward(self, inputs: Tensor) -> Tensor:
        return self.inner(_filled(inputs, self.block))[: len(inputs)]


def _filled(inputs: Tensor, block: int) -> Tensor:
    lacking = -len(inputs) % block
    return torch.cat([inputs, inputs[:1].detach().expand(lacking, *inputs.shape[1:])]) if lacking else inputs


def scores_of(output: Any) -> Tensor:
    """The tensor in an output that may be an object with .logits, a dict or a tuple."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        raise InputError("the model must return a tensor of class scores, or an object with .logits")
    return output


class _SquashWatch(TorchFunctionMode):
    """Notes the input and output of the last softmax or sigmoid that runs."""

    last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "").split(".")[0] in ("softmax", "log_softmax", "sigmoid"):
            self.last = args[0], result
        return result


class Logits(nn.Module):
    """Logits [B, K] with K ≥ 2, from a network whose output is of the given form.

    `squashed` takes the input of the final softmax or sigmoid, because probabilities saturate in float32 and their
    gradients vanish. `probabilities` is for outputs that were squashed out of sight.
    """

    def __init__(self, network: nn.Module, form: str = "logits") -> None:
        super().__init__()
        self.network, self.form, self.opaque = network, form, False

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.detach() if self.opaque else inputs
        if self.form == "squashed":
            with _SquashWatch() as watch:
                self.network(inputs.clone())
            assert watch.last
            scores = watch.last[0]
        else:
            scores = scores_of(self.network(inputs.clone()))  # The clone lets a forward work in place.
        scores = scores.float().reshape(len(inputs), -1)
        if self.form == "probabilities":
            scores = torch.cat([1 - scores, scores], dim=1) if scores.shape[1] == 1 else scores
            return scores.clamp_min(torch.finfo(torch.float32).tiny).log()
        return torch.cat([torch.zeros_like(scores), scores], dim=1) if scores.shape[1] == 1 else scores


def output_form(network: nn.Module, probe: Tensor, many: Callable[[], Tensor]) -> str:
    """The form of a network's output, for `Logits`. `many` gives a larger batch, should the probe leave doubt."""
    with torch.no_grad(), _SquashWatch() as watch:
        scores = scores_of(network(probe.clone())).reshape(len(probe), -1)
    if watch.last and watch.last[1].numel() == scores.numel() and torch.equal(watch.last[1].view_as(scores), scores):
        return "squashed"
    if not ((scores >= 0) & (scores <= 1)).all():
        return "logits"
    if scores.shape[1] > 1:
        return "probabilities" if ((scores.sum(dim=1) - 1).abs() < 1e-3).all() else "logits"
    # A lone logit can stay between 0 and 1 on a few samples, but not on many and far away from them too.
    with torch.no_grad():
        scores = torch.cat(
            [scores_of(network(part)) for part in torch.cat([many(), probe * 100, probe * -100]).split(16)]
        )
    return "logits" if ((scores < 0) | (scores > 1)).any() else "probabilities"
