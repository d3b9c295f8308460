"""A proof is about a trace, so these checks make sure that the trace is the model."""

from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from advdim_cli.certificates.layers import Affine, Layer, activations
from advdim_cli.errors import InputError
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits, named_tensors, squashing
from advdim_cli.models.surrogate import operator_name
from advdim_cli.numerics.streams import Purpose, Stream

_EXITS = {
    "numpy", "array", "tolist", "item", "bool", "float", "int", "index", "complex", "dlpack", "data_ptr", "storage",
    "untyped_storage", "set", "repr", "format", "equal", "allclose", "is_nonzero", "contains", "apply", "map",
}  # fmt: skip
"""The ways in which a tensor's values reach Python, or are replaced behind the tracer's back."""
_SHARES_OF_THE_BOX = (1e-3, 0.03, 0.3, 1.0, 3.0)
_AGREEMENT = 1e-3
_SMOOTHING = "`method=smoothing` takes any model"


class _ExitWatch(TorchFunctionMode):
    """Refuses a forward that takes values which depend on its input out of torch."""

    def __init__(self, inputs: Tensor) -> None:
        self._dependent = {inputs.untyped_storage().data_ptr(): inputs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        dependent = any(each.untyped_storage().data_ptr() in self._dependent for each in tensors)
        result, name = func(*args, **(kwargs or {})), operator_name(func)
        if dependent and name in _EXITS and (name in ("apply", "map") or not isinstance(result, Tensor)):
            raise InputError(
                f"the model cannot be traced: its forward takes values out of torch ({func.__name__}), to branch on "
                f"them or for other code; {_SMOOTHING}"
            )
        # Assignment to a slice changes its first argument and returns nothing.
        for each in tree_leaves((result, args[:1] if name == "setitem" else ())) if dependent else ():
            if isinstance(each, Tensor):
                self._dependent[each.untyped_storage().data_ptr()] = each
        return result


def require_traceable(model: Logits, probe: Tensor) -> None:
    steps, inputs = squashing(model.network, model.name, probe), probe[:1].clone()
    with torch.no_grad(), _ExitWatch(inputs):
        output = model.network(inputs)
    if {"sigmoid", "tanh"} & set(steps) and named_tensors(output)[model.name].numel() > 1:
        raise InputError(
            "the model's scores pass through a sigmoid or tanh, which can round two classes to a tie; return the "
            f"logits instead; {_SMOOTHING}"
        )


def require_agreement(layers: list[Layer], model: Logits, probe: Tensor, box: DeviceBox) -> None:
    """Compare the layers with the model from the clean inputs out to the corners of the box."""
    (low, high, unit), flat, stream = box[:3], probe.flatten(1), Stream(0, Purpose.PROBE, 3)
    width = torch.where((high - low).isfinite(), high - low, 10 * torch.maximum(flat.abs().amax(dim=0), unit))
    for share in (0, *_SHARES_OF_THE_BOX):
        noise = torch.from_numpy(2 * stream.uniform(flat.numel()) - 1).float().to(flat).view_as(flat)
        inputs = (flat + share * width * noise).clamp(low, high).view_as(probe)
        with torch.no_grad():
            found, expected = activations(layers, inputs)[-1].flatten(1), model(inputs)
        limit = _AGREEMENT * expected.topk(2).values.abs().max()
        # A NaN is close to nothing, not even to itself.
        if (
            found.shape != expected.shape
            or not torch.isclose(found, expected, _AGREEMENT, float(limit.nan_to_num(0))).all()
        ):
            raise InputError(
                "the model's trace does not give its outputs throughout the bounds: it is random, mixes samples, "
                f"leaves torch or gives NaN; {_SMOOTHING}"
            )


def is_bounded_rightly(layer: Layer) -> bool:
    """Whether an affine layer's intervals hold its outputs, which an unforeseen option of its operator can break."""
    if not isinstance(layer, Affine):
        return True
    generator = torch.Generator().manual_seed(0)
    moves = [torch.randn(2, *each.shape, generator=generator).to(each.device) for each in layer.examples]
    with torch.no_grad():
        reach = layer.magnitudes(*(each.abs() for each in moves))
        return bool((vmap(layer.linear)(*moves).abs() <= reach * (1 + _AGREEMENT)).all())
