"""Checks on a model before it is attacked. The worst outcome is a broken attack that looks like robustness."""

import math

import numpy as np
import torch
from torch import Tensor

from advdim_cli.analysis.findings import unlimited_budget_finding
from advdim_cli.attacks.climb import attempts, climb
from advdim_cli.attacks.objective import Objective, where
from advdim_cli.errors import InputError, RunError, blame
from advdim_cli.geometry.build import whole_space
from advdim_cli.geometry.norms import EUCLIDEAN
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.speedups import logits_and_gradient
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.runs.subject import Subject

_ACCURACY_PROBES = (8, 32, 128, 512)
_FEWEST_TO_JUDGE = 10
_FLOAT_NOISE = 1e-3


def signature(subject: Subject) -> list[float]:
    """A few numbers that change when the model's function does, even if its weights do not.

    The probe is moved off the data, on which a forward that rounds would look the same.
    """
    probe, stream = subject.probe, Stream(0, Purpose.PROBE, 1)
    noise = torch.from_numpy(stream.normal(probe.numel())).float().view_as(probe)
    noise *= torch.logspace(-2, 0.2, len(probe)).reshape(-1, *[1] * (probe.ndim - 1))
    torch.manual_seed(0)
    low, high = (
        torch.from_numpy(wall).view(probe.shape[1:]) for wall in (subject.inputs.box.low, subject.inputs.box.high)
    )
    moved = (probe + (probe.std(correction=0) or 1) * noise).clamp(low, high)
    with blame("the model fails on its probe batch"):
        logits, gradient = logits_and_gradient(subject.model, moved)
    mixed = logits.double().numpy() @ stream.normal(logits.shape[1] * 4).reshape(-1, 4)
    alive = (gradient.abs().sum(dim=1) > 0).numpy() * np.abs(mixed).max()
    return np.nan_to_num(np.concatenate([mixed.reshape(-1), alive])).tolist()


def measure_noise(model: torch.nn.Module, probe: Tensor) -> tuple[float, dict[str, str]]:
    """How far one input's logits vary between evaluations, and a finding if that is more than rounding."""
    with torch.no_grad(), blame("the model fails on a batch of one"):
        together, alone, again = model(probe), model(probe[:1]), model(probe[:1])
    if not together.isfinite().all():
        raise InputError("the model's output on clean data is NaN or infinite; check its weights, --mean and --std")
    noise = float((together[:1] - alone).abs().max())
    limit = _FLOAT_NOISE * float(together.abs().max())
    if noise <= limit:
        return noise, {}
    if (again - alone).abs().max() > limit:
        return noise, {
            "random": "the model is random even in eval mode, so success is too low and examples may not repeat"
        }
    return noise, {"batch-dependent": "the model's output depends on the rest of the batch, so examples may not repeat"}


def check_accuracy(subject: Subject, classifier: Classifier, device: torch.device, go_on: bool) -> dict[str, str]:
    """Judge on a probe of the whole data set, which grows only for as long as the answer is in doubt."""
    chance, correct, seen = 1 / subject.classes, 0, 0
    for count in _ACCURACY_PROBES:
        if len(indices := subject.shuffled[seen:count]):
            for part in np.array_split(indices, math.ceil(len(indices) / 32)):
                logits = classifier.logits(torch.from_numpy(subject.inputs.read(part)).to(device))
                correct += int((logits.argmax(dim=1).cpu().numpy() == subject.inputs.labels[part]).sum())
            seen += len(indices)
        if _chance_of_at_least(correct, seen, chance) < 1e-4:
            return {}
    if seen < _FEWEST_TO_JUDGE or _chance_of_at_least(correct, seen, chance) < 0.02 or correct > 0.75 * seen:
        return {}
    problem = f"clean accuracy is no better than chance: {correct} of {seen} samples, with {subject.classes} classes"
    if not go_on:
        raise RunError(
            f"{problem}. Likely causes are missing --weights, wrong --mean and --std, wrong units or --layout, or "
            "labels in another order (--classes); --ignore-accuracy goes on anyway"
        )
    return {"chance-accuracy": problem}


def _chance_of_at_least(correct: int, seen: int, chance: float) -> float:
    return sum(math.comb(seen, k) * chance**k * (1 - chance) ** (seen - k) for k in range(correct, seen + 1))


def check_unlimited_budget(subject: Subject, classifier: Classifier, box: list[Tensor]) -> dict[str, str]:
    """With every dimension and the whole box, any classifier that is not constant can be fooled."""
    clean = subject.probe.flatten(1).to(box[0].device)
    objective = Objective(classifier, clean, classifier.logits(clean).argmax(dim=1), range(len(clean)), seed=0)
    region, radius = whole_space(EUCLIDEAN, clean, box).unlimited()
    left = where(objective.open)
    for rivals, randoms in ((1, 0), (3, 3)):
        climbers = climb(objective, region, attempts(objective, region, left, radius, rivals, randoms), steps=20)
        if not len(left := left[~torch.isin(left, climbers.sample[where(climbers.fooled)])]):
            return {}
    return {"unlimited-budget": unlimited_budget_finding(len(left), len(clean))}


def refuse_dead_gradients(dead: int, correct: int) -> None:
    if dead > correct / 2:
        raise RunError(
            f"the gradient is zero or NaN for {dead} of {correct} samples, so any robustness would be false; look for "
            "rounding, detach() or no_grad() in the model's forward (in paper-pgd, huge logits do this too), or use "
            "the default method, which falls back on a black-box search"
        )
