"""Finding out, by trying, how a network must be called: with which shape, precision and batch size."""

import copy
import inspect
import pickle
import random
from annotationlib import Format
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advdim_cli.data.dataset import Dataset
from advdim_cli.data.layouts import Layout, accepted_layout
from advdim_cli.errors import InputError, blame, describe
from advdim_cli.models.loaded import LoadedModel
from advdim_cli.models.scores import named_tensors
from advdim_cli.models.wrappers import Cast, InBatchesOf
from advdim_cli.numerics.grids import format_shape

_TRIAL_BATCH = 2
_REPEATS = 24
"""A forward that picks one of two members by a generator of its own passes for fixed once in 2²⁴ times."""
_REPEATED_VALUES = 2**14
"""Past this size of input the forward is repeated only twice, since a large one is slow."""
_ROUNDING = 1e-3
"""The share of a clean lead by which scores may differ between batch sizes for no other reason."""


@dataclass(frozen=True)
class Fit:
    """A network that takes batches of any size in `layout`. `widths` has the outputs with a row for each sample."""

    network: nn.Module
    layout: Layout
    widths: dict[str, int]
    random: bool = False
    batch_dependent: bool = False

    def observed(self, name: str, probe: Tensor) -> Fit:
        """With what real inputs show: randomness, or a dependence on the batch, which is then taken away."""

        def scores(batch: Tensor) -> Tensor:
            with torch.no_grad():
                return named_tensors(self.network(batch.clone()))[name].reshape(len(batch), -1).cpu().double()

        before = _random_states()
        together = scores(probe)
        drew = _random_states() != before
        if together.isnan().any() or together.isposinf().any() or together.isneginf().all(dim=1).any():
            raise InputError("the model's output on clean data is NaN or infinite; check its weights, `mean` and `std`")
        best, places = together.topk(min(2, together.shape[1]))
        lead = float((best[:, 0] - best[:, -1]).mean()) or float(best.abs().max())
        limit = _ROUNDING * lead + 4 * torch.finfo(_dtype(self.network)).eps * float(best.abs().max())

        def differs(other: Tensor) -> bool:
            return bool((other.gather(1, places) - best).abs().max() > limit)

        repeats = _REPEATS if drew or probe[0].numel() <= _REPEATED_VALUES else 2
        if any(differs(scores(probe)) for _ in range(repeats)):
            return replace(self, random=True)
        with blame("the model fails on a batch of one"):
            alone = torch.cat([scores(row) for row in probe.split(1)])
        return replace(self, network=InBatchesOf(self.network, 1), batch_dependent=True) if differs(alone) else self


class MisfitError(InputError):
    """The network does not take the data. The message is its reason."""


def fit_network(
    loaded: LoadedModel, dataset: Dataset, move: str | None, batch_size: int | None, device: torch.device
) -> Fit:
    """The first way of calling the network under which it takes the data in some axis order."""
    reasons: list[str] = []
    for network in _ways(loaded.network, batch_size):
        widths: dict[tuple[int, ...], dict[str, int]] = {}

        def accepts(shape: tuple[int, ...], network: nn.Module = network, widths: Any = widths) -> bool:
            try:
                if loaded.input_shape in (None, shape):
                    widths[shape] = _widths(network, shape, device)
            except MisfitError as reason:
                reasons.append(str(reason))
            return shape in widths

        if layout := accepted_layout(dataset, move, accepts):
            return Fit(network, layout, widths[layout.shape])
    raise MisfitError(reasons[0] if reasons else f"it takes {format_shape(loaded.input_shape or ())}")


def _ways(network: nn.Module, batch_size: int | None) -> Iterator[nn.Module]:
    networks = [network]
    # Double weights keep their precision. Half ones are taken for a way of storing, unless the forward casts.
    if (dtype := _dtype(network)) != torch.float32:
        networks.append(Cast(network, dtype) if dtype == torch.float64 else copy.deepcopy(network).float())
    yield from networks
    for size in dict.fromkeys([batch_size or 1, 1]):
        yield from (InBatchesOf(each, size) for each in networks)


def _widths(network: nn.Module, shape: tuple[int, ...], device: torch.device) -> dict[str, int]:
    # Some layers read a batch that lacks an axis as one unbatched input, so the batch size must match no axis.
    size = next(size for size in range(_TRIAL_BATCH, 20) if size not in shape)
    held, states = _held_tensors(network), _random_states()
    try:
        with torch.no_grad():
            outputs = named_tensors(network(torch.zeros(size, *shape, device=device)))
    except Exception as error:  # The user's forward may refuse a shape in any way.
        _refuse_other_causes(error, network)
        raise MisfitError(describe(error)) from error
    if not outputs and not isinstance(network, InBatchesOf):
        raise InputError("the model must return a tensor of class scores, or a tuple, dict or object with one")
    if _held_tensors(network) != held and _random_states() == states:
        _refuse_memory(network, outputs, (size, *shape), device)
    widths = {
        name: scores.numel() // size
        for name, scores in outputs.items()
        if scores.shape[:1] == (size,) and scores.numel() == size * max(scores.shape[1:], default=1)
    }
    if not widths:
        given = " and ".join(format_shape(scores.shape) or "a number" for scores in outputs.values())
        raise MisfitError(f"it gives {given} for a batch of {size}, not a row of scores each")
    return widths


def _dtype(network: nn.Module) -> torch.dtype:
    return next((each.dtype for each in network.parameters() if each.is_floating_point()), torch.float32)


def _random_states() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def _held_tensors(network: nn.Module) -> list[tuple[int, int]]:
    held = (value for module in network.modules() for value in (*vars(module).values(), *module.buffers(False)))
    return [(id(value), value._version) for value in held if isinstance(value, Tensor)]


def _refuse_memory(network: nn.Module, first: dict[str, Tensor], shape: tuple[int, ...], device: torch.device) -> None:
    """A forward may store what it likes, as long as that does not change its next output."""
    first = {name: scores.clone() for name, scores in first.items()}
    with torch.no_grad():
        network(torch.ones(shape, device=device))
        again = named_tensors(network(torch.zeros(shape, device=device)))
    if not all(torch.allclose(first[name], again[name], equal_nan=True) for name in first):
        raise InputError("the model keeps state from one call to the next; reset it at the start of the forward")


def _refuse_other_causes(error: Exception, network: nn.Module) -> None:
    """Errors that no other shape would mend."""
    if isinstance(error, InputError):
        raise error
    if isinstance(error, TypeError) and "required" in str(error) and "argument" in str(error):
        forwards = (getattr(each, "function", each.forward) for each in network.modules())
        wanted = next((each for each in map(_required_arguments, forwards) if len(each) > 1), ["several inputs"])
        raise InputError(
            f"the model's forward needs {', '.join(wanted)}, and advdim passes one input; wrap it in a module that "
            "supplies the others"
        ) from error
    if any(word in str(error).lower() for word in ("cuda", "nvidia")):
        raise InputError(
            f"the forward keeps tensors on a device of its own choice ({describe(error)}); name that one with "
            "`device`, or remove .cuda() from it"
        ) from error


def _required_arguments(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    except TypeError, ValueError:
        return []
    variable = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [each.name for each in parameters if each.default is each.empty and each.kind not in variable]
