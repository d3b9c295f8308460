"""Backward passes that steer a search better than the true one. The forward pass is left as it is.

An inactive ReLU hides from the gradient whatever lies behind it, however little it takes to switch it on. Here each
activation's derivative is averaged over a width that the search chooses, so such units show.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_LEAST_WIDTHS = {
    **dict.fromkeys(("gelu", "silu", "mish", "elu", "selu", "celu", "softplus", "hardswish", "sigmoid", "tanh"), 0.25),
    **dict.fromkeys(("leaky_relu", "relu6", "hardtanh", "hardsigmoid"), 1e-3),
    "sign": 0.5,
}
"""For activations other than ReLU, the narrowest central difference, in the units of their input."""
_TAIL = 15
"""Past this the sigmoid is all but constant, and several times slower."""


def operator_name(function: Callable[..., Any]) -> str:
    """`relu`, `relu_` and an exported graph's `relu.default` are one operator."""
    return getattr(function, "__name__", "").split(".")[0].strip("_")


def _is_activation(name: str, args: Any) -> bool:
    return (
        (name == "relu" or name in _LEAST_WIDTHS)
        and bool(args)
        and torch.is_tensor(args[0])
        and args[0].requires_grad
        and args[0].ndim > 1
    )


class _WithSlope(torch.autograd.Function):
    """An elementwise function whose derivative is given."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, activation: Callable[[Tensor], Tensor], slope: Tensor) -> Tensor:
        ctx.save_for_backward(slope)
        outputs = activation(inputs)
        if outputs is inputs:
            ctx.mark_dirty(inputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.saved_tensors[0], None, None


class Smoothing(TorchFunctionMode):
    """While this is active, ReLU's derivative is sigmoid(z / w), and another activation's a central difference over ±w.

    w is the row's `width` [B], in units of the input, times the channel's entry in `gains`, which has a tensor for
    each activation in the order in which they run.
    """

    def __init__(self, gains: list[Tensor], width: Tensor) -> None:
        self._gains, self._width = iter(gains), width

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def activation(inputs: Tensor) -> Tensor:
            return func(inputs, *args[1:], **(kwargs or {}))

        name = operator_name(func)
        gain = next(self._gains, None) if _is_activation(name, args) else None
        if gain is None or args[0].shape[1] != len(gain):
            return func(*args, **(kwargs or {}))
        inputs = args[0].detach()
        # A layer that does not keep the batch first gets the mean width.
        rows = self._width if len(inputs) == len(self._width) else self._width.mean(dim=0, keepdim=True)
        width = (rows[:, None] * gain).reshape(len(rows), -1, *[1] * (inputs.ndim - 2))
        if name == "relu":
            slope = (inputs * width.clamp_min(1e-20).reciprocal().to(inputs.dtype)).clamp_(-_TAIL, _TAIL).sigmoid_()
        else:
            width = width.clamp_min(_LEAST_WIDTHS[name]).to(inputs.dtype)
            slope = (activation(inputs + width) - activation(inputs - width)).div_(2 * width)
        return _WithSlope.apply(args[0], activation, slope)


class Uncut(TorchFunctionMode):
    """While this is active, the gradient passes through no_grad, detach and rounding (Athalye et al.'s BPDA)."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator_name(func)
        if name == "detach" or getattr(func, "__self__", None) is Tensor.data:
            return args[0] if name != "set" else func(*args)
        if name == "set_grad_enabled":
            return None
        with torch.enable_grad():
            if name in ("round", "floor", "ceil", "trunc") and args[0].requires_grad:
                slope = args[0].new_ones(())
                return _WithSlope.apply(args[0], lambda inputs: func(inputs, *args[1:], **(kwargs or {})), slope)
            return func(*args, **(kwargs or {}))


class Recording(TorchFunctionMode):
    """Keeps the input of each activation that `Smoothing` would smooth."""

    def __init__(self) -> None:
        self.inputs: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _is_activation(operator_name(func), args):
            self.inputs.append(args[0].detach().to(torch.float32, copy=True))
        return func(*args, **(kwargs or {}))
