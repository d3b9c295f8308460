"""Checking stored examples against the plain model, in NumPy, with none of the search's code."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch

from advdim_cli.errors import InputError
from advdim_cli.models.devices import choose_device, use_true_float32
from advdim_cli.models.scores import named_tensors
from advdim_cli.recipes.bases import Basis, Coordinates
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.reporting import progress
from advdim_cli.runs.subject import Subject, SubjectOptions, load_subject
from advdim_cli.store.records import Attack

CHECKS = ("box", "subspace", "norm", "misclassification")
NORM_TOLERANCE = 1e-4
_SUBSPACE_TOLERANCE = 1e-3
_BATCH = 32
_RANDOM_DRAWS, _LEAST_SHARE_OF_DRAWS = 64, 0.15


@dataclass
class Verdict:
    """Counts of cells: one for each sample, dimension and budget."""

    cells: int = 0
    claimed: int = 0
    after_rounding: np.ndarray | None = None
    """[N, D, E]: the examples that still fool the model at 8 bits; None without finite bounds."""
    failures: Counter[str] = field(default_factory=Counter)
    first_failure: dict[str, str] = field(default_factory=dict)


def verify(attack: Attack, options: SubjectOptions, device_text: str) -> Verdict:
    if attack.examples is None:
        raise InputError("this attack holds no examples; run it again with --save-examples")
    recipe, subject, device = Recipe.from_record(attack), load_subject(options), choose_device(device_text)
    inputs = subject.inputs
    recipe.check_fits(inputs.shape, len(inputs))
    if attack.sample[-1] >= len(inputs) or (inputs.labels[attack.sample] != attack.label).any():
        raise InputError(f"{inputs.dataset.name} is not the data that was attacked; give the same -d and --split")
    if inputs.box.envelope != attack.bounds:
        raise InputError(
            "the attack had other bounds (from {:g} to {:g}); give the same --bounds".format(*attack.bounds)
        )
    if recipe.family.dense and attack.perturbations is None:
        raise InputError("this attack's /perturbations are missing; run it again with --save-examples")
    use_true_float32(subject.model)
    subject.model.to(device)

    verdict = Verdict()
    if np.isfinite(attack.bounds).all():
        verdict.after_rounding = np.zeros((*attack.status.shape, 1 if attack.eps is None else len(attack.eps)), bool)
    with progress("verifying", len(attack.sample)) as report:
        stored = zip(attack.examples, attack.perturbations or attack.examples, strict=True)
        for row, (examples, perturbations) in enumerate(stored):
            _verify_sample(attack, row, examples, perturbations, recipe, subject, device, verdict)
            report(row + 1)
    return verdict


def rates(attack: Attack, verdict: Verdict) -> dict[str, np.ndarray]:
    """Columns: for each dimension and budget, the share of samples that have an example, as stored and at 8 bits."""
    rated, budgets = np.isin(attack.sample, attack.rated().sample), attack.eps
    fooled = np.asarray(attack.fooled) if attack.distance is None else np.isfinite(attack.distance)[..., None]
    shares = {"success": fooled, "success_at_8_bits": verdict.after_rounding}
    return {
        "dim": attack.dim.repeat(fooled.shape[2]),
        "eps": np.tile(["any"] if budgets is None else budgets, len(attack.dim)),
    } | {
        name: table[rated].sum(axis=0).reshape(-1) / max(1, rated.sum())
        for name, table in shares.items()
        if table is not None
    }


def _verify_sample(
    attack: Attack, row: int, examples: np.ndarray, perturbations: np.ndarray, recipe: Recipe, subject: Subject,
    device: torch.device, verdict: Verdict,
) -> None:  # fmt: skip
    box, sample = subject.inputs.box, attack.sample[row]
    clean = subject.inputs.read(attack.sample[row : row + 1]).reshape(-1).astype(float)
    examples = examples.reshape(len(attack.dim), -1, len(clean)).astype(float)
    deltas = perturbations.reshape(examples.shape).astype(float) if recipe.family.dense else examples - clean
    if attack.distance is not None:
        limits = attack.distance[row][:, None].astype(float)
        claimed = np.isfinite(limits)
    else:
        claimed = np.asarray(attack.fooled)[row] > 0
        limits = np.broadcast_to(np.asarray(attack.eps), claimed.shape)

    # Storing x + δ as float32 moves each changed coordinate by up to one unit in its last place.
    rounding = np.spacing(np.maximum(np.abs(examples), np.abs(clean)).astype(np.float32)) * (examples != clean)
    sizes, allowance = (_norms(each / box.scale, attack.norm) for each in (deltas, rounding))
    excess = np.abs(sizes - np.where(claimed, limits, 0)) if attack.distance is not None else sizes - limits * claimed
    unclipped = attack.method.startswith("paper-") and recipe.family.dense
    seen = clean + deltas if unclipped else (clean + deltas).clip(box.low, box.high)
    in_box = ((examples >= box.low) & (examples <= box.high)).all(axis=2) | unclipped
    matches = np.abs(seen - examples) <= 4 * rounding + 1e-6 * np.abs(deltas).max(axis=2, keepdims=True) + np.spacing(
        np.abs(clean).astype(np.float32)
    )
    bases = [recipe.draw(sample, chain[-1]) for chain in recipe.chains()]
    passed = {
        "box": in_box & matches.all(axis=2),
        "subspace": np.array(
            [_within(bases[column % len(bases)], dim, deltas[column]) for column, dim in enumerate(attack.dim)]
        ),
        "norm": excess <= (NORM_TOLERANCE * sizes + allowance) * (attack.norm > 0),
        "misclassification": ~claimed,
    }
    passed["misclassification"][claimed] = _fooled(subject, examples[claimed], attack, row, device)
    verdict.cells += claimed.size
    verdict.claimed += int(claimed.sum())
    if verdict.after_rounding is not None:
        step = np.where(box.high > box.low, box.high - box.low, 1).astype(float) / 255
        rounded = box.low + ((examples[claimed] - box.low) / step).round().clip(0, 255) * step
        verdict.after_rounding[row][claimed] = _fooled(subject, rounded, attack, row, device)
    for check, good in passed.items():
        for column, level in np.argwhere(~good):
            verdict.failures[check] += 1
            budget = "" if attack.eps is None else f", eps {attack.eps[level]:g}"
            verdict.first_failure.setdefault(check, f"sample {sample}, d = {attack.dim[column]}{budget}")


def _norms(vectors: np.ndarray, p: float) -> np.ndarray:
    if p == 0:
        return np.count_nonzero(vectors, axis=-1)
    top = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.linalg.norm(vectors / np.where(top > 0, top, 1), p, axis=-1) * top[..., 0]


def _within(basis: Basis, dim: int, deltas: np.ndarray) -> np.ndarray:
    outside = _norms(deltas - basis.combine(basis.coefficients(deltas, dim)), 2)
    return outside <= (0 if isinstance(basis, Coordinates) else _SUBSPACE_TOLERANCE) * _norms(deltas, 2)


def _fooled(subject: Subject, examples: np.ndarray, attack: Attack, row: int, device: torch.device) -> np.ndarray:
    """By the user's own forward. A random one must be fooled in a share of its draws that is not plainly below half."""
    batch = torch.tensor(examples, dtype=torch.float32, device=device).reshape(-1, *subject.inputs.shape)
    draws = _RANDOM_DRAWS if subject.fit.random else 1
    classes = np.array([
        [each for part in batch.split(_BATCH) if len(part) for each in _classes(subject, part)] for _ in range(draws)
    ])  # fmt: skip
    wrong = (classes != attack.label[row]) & (classes != attack.reject)
    return (wrong if attack.target is None else classes == attack.target[row]).mean(axis=0) > _LEAST_SHARE_OF_DRAWS


def _classes(subject: Subject, batch: torch.Tensor) -> list[int]:
    with torch.no_grad():
        output = named_tensors(subject.fit.network(batch.clone()))[subject.model.name]
    scores = output.cpu().double().numpy().reshape(len(batch), -1)
    return (scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > subject.model.threshold).tolist()
