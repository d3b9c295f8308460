"""Fast copies of a network. They only steer the search: the plain network decides every result."""

import copy
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from advdim_cli.errors import describe
from advdim_cli.models import packed, stem
from advdim_cli.models.devices import has_fast_bfloat16
from advdim_cli.models.scores import Logits
from advdim_cli.models.wrappers import InBatchesOf, Normalised, Padded, filled
from advdim_cli.reporting import log

_LEAST_GRADIENT_AGREEMENT = 0.7
"""A cosine. bfloat16 gives about 0.9 on a ResNet50, whose gradient one adversarial step turns much further."""
_CONTENDERS = 10
_TRACED_BATCH = 16

Speedup = Callable[[Logits], None]


def _fold_batch_norm(model: Logits) -> None:
    if not any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in model.modules()):
        return
    from torch.fx.experimental.optimization import fuse

    owner = model.network if isinstance(model.network, Normalised) else model
    owner.network = fuse(owner.network, inplace=True).requires_grad_(False)


def _pool_before_relu(model: Logits) -> None:
    """The two commute, and this way ReLU sees a quarter of the values."""
    for layers in [each._modules for each in model.modules() if type(each) is nn.Sequential]:
        for first, second in pairwise(list(layers)):
            if type(layers[first]) is nn.ReLU and type(layers[second]) is nn.MaxPool2d:
                layers[first], layers[second] = layers[second], nn.ReLU()


def channels_last(model: Logits) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)


class Precision(nn.Module):
    def __init__(self, inner: nn.Module, reduced: bool) -> None:
        super().__init__()
        self.inner, self.reduced = inner, reduced

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.reduced):
            return self.inner(inputs.float())


class _Rounded(nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs.bfloat16()


def _bfloat16(model: Logits) -> None:
    """Two layers stay in float32.

    One is the last, since a margin is a small difference of large logits. The other is a strided first convolution:
    it means large pictures, whose perturbations are finer than bfloat16 can hold.
    """
    heavy = {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)}
    last = next(reversed(heavy), "")
    if isinstance(heavy.get(last), nn.Linear):
        model.set_submodule(last, Precision(Padded(heavy.pop(last)), reduced=False))
    for name, layer in heavy.items():
        if isinstance(layer, nn.Conv2d) and layer.in_channels <= stem.MOST_CHANNELS and layer.stride != (1, 1):
            model.set_submodule(name, nn.Sequential(Precision(layer, reduced=False), _Rounded()))
        else:
            layer.bfloat16()
    model.network = Precision(model.network, reduced=True)


def _blocked_stem(model: Logits) -> None:
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d) and stem.suits(layer):
            model.set_submodule(name, stem.Stem(layer))


def _packed_weights(model: Logits) -> None:
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d | nn.Linear) and packed.suits(layer):
            model.set_submodule(name, packed.Packed(layer))


def _compile(model: Logits) -> None:
    model.network.compile(dynamic=True)


def unscripted(model: Logits, probe: Tensor) -> Logits:
    """A TorchScript program as a graph of Python calls, since its activations cannot be smoothed otherwise."""
    if not any(isinstance(layer, torch.jit.ScriptModule) for layer in model.modules()):
        return model
    from torch.fx.experimental.proxy_tensor import make_fx

    def _traced(copied: Logits) -> None:
        graph = make_fx(copied.network)(filled(probe, _TRACED_BATCH))
        copied.network = InBatchesOf(graph, _TRACED_BATCH)

    return accelerate(model, probe, logits_and_gradient(model, probe), [_traced])[0]


def logits_and_gradient(model: nn.Module, probe: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Logits, and the flat gradient of a combination of them: by default a fixed one that ignores any common shift."""
    probe = probe.detach().requires_grad_()
    with torch.enable_grad():
        logits = model(probe)
    if weights is None:
        weights = torch.full_like(logits, -1 / (logits.shape[1] - 1)).index_fill(1, logits.new_zeros(1).long(), 1)
    return logits.detach(), input_gradient(logits, weights, probe).flatten(1)


def input_gradient(logits: Tensor, weights: Tensor, inputs: Tensor) -> Tensor:
    """Zero where the model has cut the graph. The weights are never multiplied by the logits, which may be −∞."""
    if not logits.requires_grad:
        return torch.zeros_like(inputs)
    return torch.autograd.grad(logits, inputs, weights, materialize_grads=True)[0]


def speedups(device: torch.device, bfloat16: bool, compiled: bool, uncut: bool) -> list[Speedup]:
    wanted: list[Speedup] = [_pool_before_relu, _fold_batch_norm, channels_last]
    if bfloat16:
        wanted.append(_bfloat16)
    if compiled:
        return [*wanted, _compile]
    if device.type != "cpu" or uncut:
        return wanted
    return [*wanted, _blocked_stem, *[_packed_weights] * has_fast_bfloat16(device)]


def accelerate(
    plain: Logits, probe: Tensor, expected: tuple[Tensor, Tensor], wanted: list[Speedup]
) -> tuple[Logits, float]:
    """Apply every speed-up under which the model still gives the same outputs and gradients on the probe.

    `expected` is the plain model's `logits_and_gradient`. Also returns how far the logits moved.
    """
    logits, gradient = expected
    # Classes that are masked with a huge negative logit must not widen the tolerance.
    top, contenders = logits.topk(min(_CONTENDERS, logits.shape[1]))
    spread = (top[:, :1] - top).clamp(max=_CONTENDERS * (top[:, :1] - top[:, 1:2]).max()).max()
    tolerance = (0.05 if _bfloat16 in wanted else 1e-4) * spread

    def attempt(steps: list[Speedup]) -> tuple[Logits, float] | None:
        names = ", ".join(step.__name__.strip("_") for step in steps)
        try:
            model = copy.deepcopy(plain)
            for step in steps:
                step(model)
            new_logits, new_gradient = logits_and_gradient(model, probe)
        except Exception as error:  # Any forward may refuse to be copied, traced or rearranged.
            log.debug("speed-ups (%s) failed: %s", names, describe(error))
            return None
        first, second = (each.cpu().double().flatten() for each in (gradient, new_gradient))
        first, second = first.nan_to_num(0), second.nan_to_num(0)
        parallel = first @ second >= _LEAST_GRADIENT_AGREEMENT * first.norm() * second.norm()
        error_size = float((new_logits.gather(1, contenders) - top).nan_to_num(0).abs().max())
        if parallel and bool(first.any()) == bool(second.any()) and error_size <= tolerance:
            log.debug("speed-ups in use: %s", names)
            return model, error_size
        log.debug("speed-ups (%s) disagree with the plain model", names)
        return None

    if found := attempt(wanted):
        return found
    best = plain, 0.0
    kept: list[Speedup] = []
    for step in wanted if len(wanted) > 1 else ():
        if found := attempt([*kept, step]):
            best = found
            kept.append(step)
    return best
