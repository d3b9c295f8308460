"""From a model to a list of layers, through torch.fx.

The trace is taken at the level of ATen operators, where a module, a function and a method all look the same.
"""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.func import functionalize, vjp
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from advdim_cli.certificates.guards import is_bounded_rightly, require_agreement, require_traceable
from advdim_cli.certificates.layers import Affine, Curved, Footprint, Function, Layer, MaxPool, Relu
from advdim_cli.certificates.patches import PatchTranspose
from advdim_cli.errors import InputError, blame
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits

_REARRANGING = {
    "view", "_unsafe_view", "reshape", "permute", "transpose", "t", "squeeze", "unsqueeze", "clone", "alias", "detach",
    "slice", "select", "_to_copy", "constant_pad_nd", "as_strided",
}  # fmt: skip
_AVERAGING = {
    "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "mean", "sum", "cat", "expand",
    "repeat", "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d",
}  # fmt: skip
_BATCH_NORMS = {"native_batch_norm", "_native_batch_norm_legit_no_training", "cudnn_batch_norm"}
_ELEMENTWISE = {"add", "sub", "rsub", "neg", "mul", "div", *_BATCH_NORMS}
_WEIGHTED = {"convolution": (0, 1, 2), "addmm": (1, 2, 0), "mm": (0, 1, None), "mv": (0, 1, None)}
"""The places of the input, the weight and the bias among the arguments."""
_MAX_POOLS = {"max_pool2d_with_indices": 2, "max_pool3d_with_indices": 3, "adaptive_max_pool2d": 2}
_CURVED = {
    "sigmoid": (0.0963, None), "tanh": (0.77, None), "silu": (0.5, -1.2784645), "gelu": (0.8, -0.7517915),
    "tanh gelu": (0.8, -0.7524614),
}  # fmt: skip
"""The largest size of each one's second derivative, and where it has a minimum."""
_SHAPE_ONLY = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones"}
_SUPPORTED = "linear, convolution, pooling, batch-norm and residual layers, with ReLU, ELU, GELU, SiLU, sigmoid or tanh"


def trace(model: Logits, probe: Tensor, box: DeviceBox) -> list[Layer]:
    """Layers in the order in which they run: the input first, and the logits last."""
    require_traceable(model, probe)
    with blame(f"the model cannot be traced; bounds need a fixed graph of {_SUPPORTED}, and smoothing does not"):
        graph, owners = _graph(copy.deepcopy(model).cpu(), probe[:1].cpu())
    interpreter = fx.Interpreter(graph, garbage_collect_values=False)
    interpreter.run(probe[:1].cpu())
    values = {node: _moved(value, probe.device) for node, value in interpreter.env.items()}
    layers: list[Layer] = []
    places: dict[fx.Node, int] = {}
    for node in graph.graph.nodes:
        variables = [each for each in node.all_input_nodes if each in places]
        if node.op == "placeholder":
            layers.append(Layer(shape=values[node].shape))
        elif _has_effects(node):
            raise _refusal(node, owners)
        elif node.op == "output" or not variables or _name(node) in _SHAPE_ONLY:
            continue
        elif _name(node) == "getitem" and node.args[1] == 0:
            places[node] = places[variables[0]]
            continue
        elif (
            layer := _layer(_Call(node, variables, values), tuple(places[each] for each in variables))
        ) and is_bounded_rightly(layer):
            layers.append(layer)
        else:
            raise _refusal(node, owners)
        places[node] = len(layers) - 1
    require_agreement(layers, model, probe, box)
    return layers


def _has_effects(node: fx.Node) -> bool:
    """Whether an operator changes a tensor in place, draws random numbers or reads memory that was never written."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    random = torch.Tag.nondeterministic_seeded in node.target.tags
    return node.target._schema.is_mutable or random or ("empty" in _name(node) and bool(node.users))


def _refusal(node: fx.Node, owners: dict[fx.Node, str]) -> InputError:
    return InputError(
        f"bounds cannot pass through {_name(node)}{owners.get(node, '')}; they take {_SUPPORTED}, and "
        "`method=smoothing` takes any model"
    )


def _graph(model: nn.Module, sample: Tensor) -> tuple[fx.GraphModule, dict[fx.Node, str]]:
    """The graph, and words for the innermost module that made each node."""
    owners: dict[fx.Node, str] = {}
    firsts: list[int] = []

    def nodes() -> list[fx.Node]:
        return list(get_proxy_mode().tracer.graph.nodes)  # type: ignore[union-attr]

    def leave(words: str) -> None:
        for node in nodes()[firsts.pop() :]:
            owners.setdefault(node, words)

    for name, module in model.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            path = ".".join(part for part in name.split(".") if part != "network")
            words = f", in the layer {path} ({type(module).__name__})" if path else ", in the model's forward"
            module.register_forward_pre_hook(lambda *_: firsts.append(len(nodes())))
            module.register_forward_hook(lambda *_, words=words: leave(words))
    with torch.no_grad():
        graph = make_fx(functionalize(model))(sample)
    # A model's final softmax still runs, although only its input is used.
    graph.graph.eliminate_dead_code(lambda node: node.op != "call_function" or _has_effects(node))
    return graph, owners


def _name(node: fx.Node) -> str:
    return getattr(node.target, "__name__", "").split(".")[0]


def _moved(value: Any, device: torch.device) -> Any:
    value = value[0] if isinstance(value, tuple | list) else value
    return value.detach().to(device) if isinstance(value, Tensor) else value


class _Call:
    """One operator, with its constant arguments at hand."""

    def __init__(self, node: fx.Node, variables: list[fx.Node], values: dict[fx.Node, Any]) -> None:
        self.node, self.variables, self.values = node, variables, values
        self.examples, self.output = tuple(values[each] for each in variables), values[node]

    def argument(self, place: int, default: Any = None) -> Any:
        return fx.map_arg(self.node.args[place], self.values.get) if place < len(self.node.args) else default

    def function(self, replaced: dict[int, Any] | None = None, constant: Function = lambda value: value) -> Function:
        """Of the variables. `replaced` gives other arguments by their place, and `constant` changes the rest."""
        # Bounds need not lie in memory as the traced activations did, and only a view minds that.
        target: Any = Tensor.reshape if _name(self.node) in ("view", "_unsafe_view") else self.node.target

        def call(*inputs: Tensor) -> Tensor:
            given = dict(zip(self.variables, inputs, strict=True))
            traced = fx.map_arg(
                self.node.args, lambda node: given[node] if node in given else constant(self.values[node])
            )
            arguments = [(replaced or {}).get(place, value) for place, value in enumerate(traced)]
            keywords = {key: value for key, value in self.node.kwargs.items() if key != "device"}
            result = target(*arguments, **keywords)
            return result[0] if isinstance(result, tuple | list) else result

        return call


def _layer(call: _Call, sources: tuple[int, ...]) -> Layer | None:
    name, arguments, output = _name(call.node), call.node.args, call.output
    if not isinstance(output, Tensor) or output.dtype != torch.float32:
        return None
    common: dict[str, Any] = {"sources": sources, "shape": output.shape, "function": call.function()}
    pointwise = (Footprint(),) * 2 if output.ndim == 4 and len(output) == 1 else ()
    if name == "relu":
        return Relu(**common, footprints=pointwise)
    if name == "leaky_relu" and 0 <= (leak := call.argument(1, 0.01)) <= 1:
        return Relu(**common, footprints=pointwise, leak=leak)
    if name == "elu" and min(factors := [call.argument(place, 1) for place in (1, 2, 3)]) > 0:
        return Curved(**common, footprints=pointwise, curvature=math.prod(factors) * factors[2])
    if name in _CURVED:
        curvature, lowest_at = _CURVED["tanh gelu" if call.node.kwargs.get("approximate") == "tanh" else name]
        return Curved(**common, footprints=pointwise, curvature=curvature, lowest_at=lowest_at)
    if name in _MAX_POOLS:
        local = pointwise and name == "max_pool2d_with_indices"
        footprints = _footprints(*_pool_settings(call, 2)) if local else ()
        return MaxPool(**common, windows=_windows(call, _MAX_POOLS[name]), footprints=footprints)
    common["examples"] = call.examples
    if name == "as_strided" and output.numel() == call.examples[0].numel() == output.shape[1]:
        # Global average pooling sets its result's strides, which changes no value.
        common["function"] = torch.clone
        return Affine(**common, linear=torch.clone)
    if name in _REARRANGING - {"as_strided"} | _AVERAGING:
        linear = call.function({2: 0} if name == "constant_pad_nd" else None, torch.zeros_like)
        if name in ("clone", "alias", "detach", "_to_copy"):
            common |= {"footprints": pointwise, "channel_scales": (1,)}
        return Affine(**common, linear=linear, separate=name in _REARRANGING)
    if (
        name in _WEIGHTED
        and call.variables == [arguments[_WEIGHTED[name][0]]]
        and arguments.count(call.variables[0]) == 1
    ):
        return None if call.node.kwargs else _weighted(call, *_WEIGHTED[name][1:], common)
    if name in _ELEMENTWISE and _scales_each_element(call):
        with torch.enable_grad():
            weights = vjp(call.function(), *call.examples)[1](torch.ones_like(output))

        if pointwise and all((each == each[..., :1, :1]).all() for each in weights):
            common |= {"footprints": pointwise, "channel_scales": tuple(each[..., :1, :1] for each in weights)}

        def with_weights(change: Callable[[Tensor], Tensor]) -> Function:
            changed = [change(each) for each in weights]
            return lambda *inputs: sum(map(torch.mul, inputs[1:], changed[1:], strict=True), inputs[0] * changed[0])

        return Affine(**common, linear=with_weights(torch.clone), with_weights=with_weights, separate=len(sources) == 1)
    return None


def _scales_each_element(call: _Call) -> bool:
    name, arguments = _name(call.node), call.node.args
    varying = [
        argument in call.variables for argument in arguments if isinstance(argument, fx.Node) or argument is not None
    ]
    if any(each.shape != call.output.shape for each in call.examples) or call.node.kwargs.get("rounding_mode"):
        return False
    if name in _BATCH_NORMS:
        return not any(varying[1:]) and call.argument(5) is not True
    return not {"mul": all(varying), "div": varying[-1]}.get(name)


def _weighted(call: _Call, weight_place: int, bias_place: int | None, common: dict[str, Any]) -> Affine:
    weight, bias = call.argument(weight_place), None if bias_place is None else call.argument(bias_place)

    def with_weights(change: Callable[[Tensor], Tensor]) -> Function:
        changed = change(weight)
        if weight.ndim <= 2:
            return lambda inputs: inputs @ changed
        return call.function({weight_place: changed} | ({} if bias is None else {2: None}))

    if weight.ndim == 4 and len(call.output) == 1 and not call.argument(6):
        stride, padding, dilation = (_each_axis(call.argument(place), 2) for place in (3, 4, 5))
        common["footprints"] = _footprints(list(weight.shape[2:]), stride, padding, dilation)
        common["spread_back"] = PatchTranspose(weight, stride, dilation, call.argument(8), common["footprints"])
    fan_in = len(weight) if weight.ndim <= 2 else weight[0].numel()
    return Affine(**common, fan_in=fan_in, linear=with_weights(torch.clone), with_weights=with_weights)


def _each_axis(values: list[int], rank: int) -> list[int]:
    return list(values) * (rank // len(values))


def _pool_settings(call: _Call, rank: int) -> list[list[int]]:
    """Kernel, stride, padding and dilation."""
    defaults = (call.argument(1), call.argument(1), [0], [1])
    return [_each_axis(call.argument(place) or default, rank) for place, default in enumerate(defaults, 1)]


def _footprints(*settings: list[int]) -> tuple[Footprint, ...]:
    return tuple(
        Footprint((kernel - 1) * dilation + 1, stride, padding)
        for kernel, stride, padding, dilation in zip(*settings, strict=True)
    )


def _windows(call: _Call, rank: int) -> Tensor:
    before, after = call.examples[0].shape, call.output.shape

    flat = torch.arange(math.prod(before[:-rank]))[None]
    padding = torch.zeros_like(flat, dtype=torch.bool)
    for axis, (length, count) in enumerate(zip(before[-rank:], after[-rank:], strict=True)):
        outputs = torch.arange(count)
        if _name(call.node).startswith("adaptive"):
            first, end = outputs * length // count, -(-(outputs + 1) * length // count)
            positions = first + torch.arange(int((end - first).max()))[:, None]
        else:
            kernel, stride, margin, dilation = (each[axis] for each in _pool_settings(call, rank))
            positions, end = outputs * stride - margin + torch.arange(kernel)[:, None] * dilation, torch.tensor(length)
        size = (len(flat) * len(positions), -1)
        flat = (flat[:, None, :, None] * length + positions[:, None]).reshape(size)
        padding = (padding[:, None, :, None] | ((positions < 0) | (positions >= end))[:, None]).reshape(size)
    return flat.masked_fill(padding, math.prod(before)).to(call.output.device)
