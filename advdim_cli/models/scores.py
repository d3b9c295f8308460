"""From what a forward returns to the class that it decides on, and to logits that a search can follow."""

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode

from advdim_cli.models.surrogate import Uncut, operator_name

_SQUASHES = ("softmax", "log_softmax", "sigmoid", "tanh")
_RESHAPES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous", "clone", "float", "getitem")
_LEAST_TOTAL = 0.99
"""Of probabilities. Their sum may be higher, as when a threshold for rejection stands beside them."""


def named_tensors(output: Any) -> dict[str, Tensor]:
    """The floating-point tensors in an output, by key, attribute or position. A lone tensor has the name ""."""
    if isinstance(output, Tensor):
        entries = {"": output}
    elif isinstance(output, Mapping):
        entries = dict(output)
    elif isinstance(output, tuple | list):
        entries = dict(zip(getattr(output, "_fields", map(str, range(len(output)))), output, strict=True))
    else:
        entries = {"logits": output.logits} if hasattr(output, "logits") else getattr(output, "__dict__", {})
    return {str(key): value for key, value in entries.items() if torch.is_tensor(value) and value.is_floating_point()}


class _SquashWatch(TorchFunctionMode):
    """Follows a softmax, sigmoid or tanh through later operations that keep the order of the scores."""

    def __init__(self) -> None:
        self._chain: tuple[Tensor, Tensor, int, tuple[str, ...]] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, first = operator_name(func), args[0] if args and isinstance(args[0], Tensor) else None
        earlier = None if first is None else self.origin(first)
        in_place = getattr(func, "__name__", "").split(".")[0].endswith("_")
        source = first.clone() if name in _SQUASHES and in_place and first is not None else first
        result = func(*args, **(kwargs or {}))
        scaled = name in ("mul", "div") and not kwargs and isinstance(args[-1], int | float) and args[-1] > 0
        reshaped = name in _RESHAPES and first is not None and _is_reshaped(first, result, args[1:])
        if source is not None and (name in _SQUASHES or (earlier and (scaled or reshaped))):
            source, steps = earlier or (source, ())
            versions = source._version + result._version
            self._chain = source, result, versions, steps + (name,) * (name not in _RESHAPES)
        return result

    def origin(self, scores: Tensor) -> tuple[Tensor, tuple[str, ...]] | None:
        """What was squashed into these very scores, and by which steps, unless either has been changed in place."""
        if self._chain is None:
            return None
        source, result, versions, steps = self._chain
        return (source, steps) if result is scores and source._version + result._version == versions else None


def _is_reshaped(before: Tensor, after: Any, arguments: tuple[Any, ...]) -> bool:
    """Indexing by a list or a tensor could change the order."""
    indices = [each for argument in arguments for each in (argument if isinstance(argument, tuple) else (argument,))]
    plain = not any(isinstance(each, Tensor | list) for each in indices)
    return plain and isinstance(after, Tensor) and after.numel() == before.numel()


class Logits(nn.Module):
    """Logits [B, K] with K ≥ 2, from the output of the given name and form.

    `squashed` takes the input of a final softmax, sigmoid or tanh, whose outputs saturate and lose their gradient.
    `probabilities` is for outputs that were squashed out of sight. A lone score decides by `threshold`. An `opaque`
    forward refuses a gradient, one that `overwrites` changes what its backward pass needs, and an `uncut` one has the
    cuts in its graph undone.
    """

    def __init__(
        self, network: nn.Module, name: str = "", form: str = "logits", threshold: float = 0.0, *, opaque: bool = False,
        overwrites: bool = False, uncut: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.network, self.name, self.form, self.threshold = network, name, form, threshold
        self.opaque, self.overwrites, self.uncut = opaque, overwrites, uncut

    def variant(self, **settings: Any) -> Self:
        """Around the same network."""
        twin = copy.copy(self)
        vars(twin).update(settings)
        return twin

    def forward(self, inputs: Tensor) -> Tensor:
        return self._logits_and_scores(inputs)[0]

    def judge(self, inputs: Tensor) -> tuple[Tensor, Tensor, float]:
        """Also the class [B] that the forward's own output gives, and the relative spacing of that output's numbers."""
        logits, scores = self._logits_and_scores(inputs)
        return logits, self._classes(scores), max(torch.finfo(scores.dtype).eps, torch.finfo(logits.dtype).eps)

    def _classes(self, scores: Tensor) -> Tensor:
        return (scores[:, 0] > self.threshold).long() if scores.shape[1] == 1 else scores.argmax(dim=1)

    def _logits_and_scores(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs, watch = inputs.detach() if self.opaque else inputs, _SquashWatch()
        uncut = Uncut() if self.uncut and inputs.requires_grad else nullcontext()
        copies = (
            saved_tensors_hooks(lambda each: each.detach().clone(), lambda each: each)
            if self.overwrites
            else nullcontext()
        )
        with watch if self.form == "squashed" else nullcontext(), uncut, copies:
            scores = named_tensors(self.network(inputs.clone()))[self.name]  # The clone lets a forward work in place.
        logits = (watch.origin(scores) or (scores,))[0].float().reshape(len(inputs), -1)
        if self.form == "probabilities":
            logits = torch.cat([1 - logits, logits], dim=1) if logits.shape[1] == 1 else logits
            logits = logits.clamp_min(torch.finfo(torch.float32).tiny).log()
        elif logits.shape[1] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits, scores.reshape(len(inputs), -1)


class MeanLogits(Logits):
    """A random model, judged and steered by the mean of its logits over several draws."""

    draws = 32

    def _logits_and_scores(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        mean = torch.stack([Logits._logits_and_scores(self, inputs)[0] for _ in range(self.draws)]).mean(dim=0)
        return mean, mean

    @torch.no_grad()
    def draw(self, inputs: Tensor, count: int) -> Tensor:
        """The classes [B, count] of single evaluations."""
        return torch.stack([self._classes(Logits._logits_and_scores(self, inputs)[1]) for _ in range(count)], dim=1)


def squashing(network: nn.Module, name: str, probe: Tensor) -> tuple[str, ...]:
    """The final operations that squash the scores without changing their order, if any."""
    with torch.no_grad(), _SquashWatch() as watch:
        scores = named_tensors(network(probe.clone()))[name]
    if not (origin := watch.origin(scores)):
        return ()
    before, after = (each.reshape(len(probe), -1) for each in (origin[0], scores))
    # A softmax along another axis than the classes' does change the order.
    ordered = (after.gather(1, before.argsort(dim=1)).diff() >= 0).all()
    return origin[1] if ordered and (after.shape[1] > 1 or origin[1] in (("sigmoid",), ("tanh",))) else ()


def output_form(network: nn.Module, name: str, probe: Tensor, many: Callable[[], Tensor]) -> tuple[str, float]:
    """The form and threshold for `Logits`. `many` gives a larger batch, should the probe leave doubt."""
    if steps := squashing(network, name, probe):
        return "squashed", 0.5 * (steps == ("sigmoid",))

    def scores_of(batch: Tensor) -> Tensor:
        with torch.no_grad():
            return torch.cat(
                [named_tensors(network(part.clone()))[name].reshape(len(part), -1) for part in batch.split(16)]
            )

    scores = scores_of(probe)
    if scores.shape[1] == 1 and _within_unit_interval(scores):
        # A lone logit can stay between 0 and 1 on a few samples, but not on many and far away from them too.
        scores = scores_of(torch.cat([many(), probe * 100, probe * -100]))
    total = scores.float().sum(dim=1) if scores.shape[1] > 1 else scores.new_ones(1)
    if _within_unit_interval(scores) and (total > _LEAST_TOTAL).all():
        return "probabilities", 0.5
    return "logits", 0.0


def _within_unit_interval(scores: Tensor) -> bool:
    return not ((scores < 0) | (scores > 1)).any()
