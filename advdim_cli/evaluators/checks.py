"""Checks on a model before it is attacked. The worst outcome is a broken attack that looks like robustness."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from advdim_cli.analysis.findings import unlimited_budget_finding
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.search import survivors
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.errors import RunError, blame
from advdim_cli.geometry.build import whole_space
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.models.scores import MeanLogits
from advdim_cli.models.speedups import logits_and_gradient
from advdim_cli.numerics.grids import MAX_BUDGET
from advdim_cli.numerics.streams import Purpose, Stream

_ACCURACY_PROBES = (8, 32, 128, 512)
_FEWEST_TO_JUDGE = 10
_SCALE_PROBES, _MOST_SCALE_RATIO = (32, 8), 2.5


def signature(paired: ModelWithData) -> list[float]:
    """A few numbers that change when the model's function does, even if its weights do not.

    The probe is moved off the data, on which a forward that rounds would look the same.
    """
    probe, stream = paired.probe.cpu(), Stream(0, Purpose.PROBE, 1)
    noise = torch.from_numpy(stream.normal(probe.numel())).float().view_as(probe)
    noise *= torch.logspace(-2, 0.2, len(probe)).reshape(-1, *[1] * (probe.ndim - 1))
    torch.manual_seed(0)
    low, high = (
        torch.from_numpy(wall).view(probe.shape[1:]) for wall in (paired.inputs.box.low, paired.inputs.box.high)
    )
    moved = (probe + (probe.std(correction=0) or 1) * noise).clamp(low, high)
    with blame("the model fails on its probe batch"):
        logits, gradient = (each.cpu() for each in logits_and_gradient(paired.model, moved.to(paired.device)))
    mixed = logits.nan_to_num(0, 0, 0).double().numpy() @ stream.normal(logits.shape[1] * 4).reshape(-1, 4)
    alive = (gradient.abs().sum(dim=1) > 0).numpy() * np.abs(mixed).max()
    return np.nan_to_num(np.concatenate([mixed.reshape(-1), alive])).tolist()


def measure_noise(paired: ModelWithData) -> tuple[float, dict[str, str]]:
    """How far the best logits of one input vary with its batch, and what there is to say about such variation."""
    if paired.fit.random:
        return 0, {
            "random": "the model is random even in eval mode, so it is attacked through the mean of "
            f"{MeanLogits.draws} draws; with --eps, pgd's success is the expected error, and otherwise an example "
            "fools about half the draws"
        }
    with torch.no_grad():
        best, places = paired.model(paired.probe).topk(2)
        alone = torch.cat([paired.model(row) for row in paired.probe.split(1)])
    text = "the model's output depends on the rest of the batch, so each sample was evaluated alone"
    findings = {"batch-dependent": text} if paired.fit.batch_dependent else {}
    return float((alone.gather(1, places) - best).abs().max()), findings


def check_accuracy(paired: ModelWithData, classifier: Classifier, go_on: bool) -> dict[str, str]:
    """Judge on a probe of the whole data set, which grows only for as long as the answer is in doubt."""
    chance, correct, seen = 1 / paired.classes, 0, 0
    for count in _ACCURACY_PROBES:
        if len(indices := paired.shuffled[seen:count]):
            for part in np.array_split(indices, math.ceil(len(indices) / 32)):
                classes = classifier.judge(paired.read(part))[1]
                correct += int((classes.cpu().numpy() == paired.inputs.labels[part]).sum())
            seen += len(indices)
        if _chance_of_at_least(correct, seen, chance) < 1e-4:
            return {}
    if seen < _FEWEST_TO_JUDGE or _chance_of_at_least(correct, seen, chance) < 0.02 or correct > 0.75 * seen:
        return {}
    problem = f"clean accuracy is no better than chance: {correct} of {seen} samples, with {paired.classes} classes"
    if not go_on:
        raise RunError(
            f"{problem}. Likely causes are missing `weights`, wrong `mean` and `std`, wrong units or `layout`, or "
            "labels in another order (`classes`); `ignore_accuracy` goes on anyway"
        )
    return {"chance-accuracy": problem}


def _chance_of_at_least(correct: int, seen: int, chance: float) -> float:
    return sum(math.comb(seen, k) * chance**k * (1 - chance) ** (seen - k) for k in range(correct, seen + 1))


def check_unlimited_budget(paired: ModelWithData, classifier: Classifier, box: DeviceBox) -> dict[str, str]:
    """With every dimension and the whole box, any classifier that is not constant can be fooled."""
    if not paired.inputs.box.movable.all() or paired.inputs.box.relative is not None:
        return {}
    clean = paired.probe.flatten(1)
    objective = Objective(classifier, clean, classifier.judge(clean)[1], range(len(clean)), seed=0)
    left = int(
        survivors(objective, whole_space(math.inf, clean, box._replace(steps=None, group=None)), MAX_BUDGET, STANDARD)
    )
    return {"unlimited-budget": unlimited_budget_finding(left, len(clean))} if left else {}


def check_input_scale(paired: ModelWithData) -> dict[str, str]:
    """The first batch norm remembers the mean and spread of what it was trained on."""
    norms = [each for each in paired.model.modules() if isinstance(each, _BatchNorm) and each.running_var is not None]
    count = _SCALE_PROBES[paired.probe[0].numel() > 2**13]
    if not norms or len(paired.inputs) < count or paired.fit.random:
        return {}
    seen: list[tuple[Any, Tensor]] = []

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if not seen or seen[0][0] is layer:
            seen.append((layer, inputs[0].float().transpose(0, 1).flatten(1).clone()))

    with ExitStack() as hooks, torch.no_grad():
        for layer in norms:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        for part in paired.read(paired.shuffled[:count]).split(8):
            paired.model(part)
    if not seen or (not seen[0][0].num_batches_tracked and (seen[0][0].running_var == 1).all()):
        return {}
    layer, values = seen[0][0], torch.cat([values for _, values in seen], dim=1)
    alive = layer.running_var > layer.eps
    ratio = float((values.var(dim=1) / layer.running_var)[alive].sqrt().nanmedian())
    shift = float(((values.mean(dim=1) - layer.running_mean).abs() / layer.running_var.sqrt())[alive].nanmedian())
    if not (ratio > _MOST_SCALE_RATIO or ratio < 1 / _MOST_SCALE_RATIO or shift > _MOST_SCALE_RATIO):
        return {}
    return {
        "input-scale": f"the first batch norm sees {ratio:.2g} times the spread that it was trained on, with the mean "
        f"{shift:.1f} deviations away, so this may not be the model as it is used; check --mean, --std and --bounds"
    }


def check_unlabelled_output(paired: ModelWithData) -> dict[str, str]:
    """A lone output that a large data set never has as its label may well mean "no answer"."""
    absent = np.flatnonzero(np.bincount(paired.inputs.labels, minlength=paired.classes) == 0)
    if (
        not paired.inputs.dataset.labelled
        or len(absent) != 1
        or paired.classes < 3
        or len(paired.inputs) < 5 * paired.classes
    ):
        return {}
    return {
        "unlabelled-output": f"output {absent[0]} is no sample's label, yet reaching it counts as success; if it means "
        f"that the model gives no answer, add --reject {absent[0]}"
    }


def refuse_dead_gradients(dead: int, correct: int) -> None:
    if dead > correct / 2:
        raise RunError(
            f"the gradient is zero or NaN for {dead} of {correct} samples, so any robustness would be false; look for "
            "rounding, detach() or no_grad() in the model's forward (in paper-pgd, huge logits do this too), or use "
            "the default method, which falls back on a black-box search"
        )
