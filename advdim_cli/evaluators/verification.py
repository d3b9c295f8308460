"""Checking stored examples against the plain model, in NumPy, with none of the search's code."""

from dataclasses import dataclass

import numpy as np
import torch

from advdim_cli.errors import InputError
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.models.scores import named_tensors
from advdim_cli.numerics.measures import measure
from advdim_cli.reporting import progress
from advdim_cli.store.records import AttackResult, Distances, FixedBudgets
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.recipe import SubspaceRecipe

CHECKS = ("box", "values", "subspace", "norm", "misclassification")
NORM_TOLERANCE = 1e-4
_SUBSPACE_TOLERANCE = 1e-3
_BATCH = 32
_RANDOM_DRAWS, _LEAST_SHARE_OF_DRAWS = 64, 0.15


@dataclass(frozen=True)
class Verdict:
    """Counts are of cells: one for each sample, dimension and budget."""

    cells: int
    examples: int
    failures: dict[str, int]
    """For each of the checks that some example failed."""
    first_failure: dict[str, str]
    rates: dict[str, np.ndarray]
    """Columns: for each dimension and budget, the share of samples that have an example, as stored and at 8 bits."""

    def __bool__(self) -> bool:
        return not self.failures


def verify_examples(attack: AttackResult, paired: ModelWithData) -> Verdict:
    recipe, inputs = (
        SubspaceRecipe.from_record(attack),
        paired.labelled(attack.sample[attack.sample < len(paired.inputs)]).inputs,
    )
    recipe.check_fits(inputs.shape, len(inputs))
    if attack.sample[-1] >= len(inputs) or (inputs.labels[attack.sample] != attack.label).any():
        raise InputError(f"{inputs.dataset.name} is not the data that was attacked; give the same `data` and `split`")
    if inputs.box.envelope != attack.bounds:
        raise InputError(
            "the attack had other bounds (from {:g} to {:g}); give the same `bounds`".format(*attack.bounds)
        )
    if inputs.box.limits(attack.limits.get("levels")) != attack.limits:
        raise InputError("the attack had other relative, fixed, integer or one-hot columns; give the same `bounds`")
    if recipe.family.dense and attack.perturbations is None:
        raise InputError("this attack's /perturbations are missing; run it again with `save_examples`")
    assert attack.examples is not None
    claimed = np.isfinite(attack.sizes)
    passed: dict[str, np.ndarray] = {}
    with progress("verifying", len(attack.sample)) as report:
        stored = zip(attack.examples, attack.perturbations if recipe.family.dense else attack.examples, strict=True)  # type: ignore[arg-type]
        for row, (examples, perturbations) in enumerate(stored):
            for check, good in _verify_sample(
                attack, row, claimed[row], examples, perturbations, recipe, paired
            ).items():
                passed.setdefault(check, np.zeros_like(claimed))[row] = good
            report(row + 1)
    failed = {check: np.argwhere(~passed[check]) for check in CHECKS if not passed[check].all()}

    def place(row: int, column: int, level: int) -> str:
        budget = f", eps {attack.eps[level]:g}" if isinstance(attack, FixedBudgets) else ""
        return f"sample {attack.sample[row]}, d = {attack.dim[column]}{budget}"

    return Verdict(
        claimed.size, int(claimed.sum()), {check: len(cells) for check, cells in failed.items()},
        {check: place(*cells[0]) for check, cells in failed.items()}, _rates(attack, claimed, passed.get("8 bits")),
    )  # fmt: skip


def _rates(attack: AttackResult, fooled: np.ndarray, at_8_bits: np.ndarray | None) -> dict[str, np.ndarray]:
    rated, budgets = np.isin(attack.sample, attack.rated().sample), getattr(attack, "eps", None)
    shares = {"success": fooled, "success_at_8_bits": at_8_bits}
    return {
        "dim": attack.dim.repeat(fooled.shape[2]),
        "eps": np.tile(["any"] if budgets is None else budgets, len(attack.dim)),
    } | {
        name: table[rated].sum(axis=0).reshape(-1) / max(1, rated.sum())
        for name, table in shares.items()
        if table is not None
    }


def _verify_sample(
    attack: AttackResult, row: int, claimed: np.ndarray, examples: np.ndarray, perturbations: np.ndarray,
    recipe: SubspaceRecipe, paired: ModelWithData,
) -> dict[str, np.ndarray]:  # fmt: skip
    """For each check, the cells [D, E] that pass."""
    box, sample = paired.inputs.box, attack.sample[row]
    clean = paired.inputs.read(attack.sample[row : row + 1]).reshape(-1).astype(float)
    examples = examples.reshape(len(attack.dim), -1, len(clean)).astype(float)
    deltas = perturbations.reshape(examples.shape).astype(float) if recipe.family.dense else examples - clean
    limits = attack.distance[row, :, None].astype(float) if isinstance(attack, Distances) else getattr(attack, "eps", 0)
    norm = measure(attack.norm)

    # Storing x + δ as float32 moves each changed coordinate by up to one unit in its last place.
    rounding = np.spacing(np.maximum(np.abs(examples), np.abs(clean)).astype(np.float32)) * (examples != clean)
    scale = box.scale_at(clean)
    # In a one-hot group, the column that is left does not count beside the one that is taken.
    counted = ~((box.group > 0) & (clean == 1)) if norm.counts and box.group is not None else 1
    sizes, allowance = (norm.size(each * counted / np.where(scale > 0, scale, 1)) for each in (deltas, rounding))
    excess = sizes - np.where(claimed, limits, 0)
    excess, unclipped = np.abs(excess) if isinstance(attack, Distances) else excess, bool(attack.unclipped)
    seen = clean + deltas if unclipped else (clean + deltas).clip(box.low, box.high)
    in_box = ((examples >= box.low) & (examples <= box.high)).all(axis=2) | unclipped
    matches = np.abs(seen - examples) <= 4 * rounding + 1e-6 * np.abs(deltas).max(axis=2, keepdims=True) + np.spacing(
        np.abs(clean).astype(np.float32)
    )
    bases = [recipe.draw(sample, chain[-1]) for chain in recipe.chains()]
    passed = {
        "box": in_box & matches.all(axis=2),
        "values": ~(
            box.impossible(examples.reshape(-1, len(clean)).astype(np.float32)).reshape(examples.shape)
            | (examples != clean) & ~(box.movable & (scale > 0))
        ).any(axis=2)
        | unclipped,
        "subspace": np.array(
            [_within(bases[column % len(bases)], dim, deltas[column]) for column, dim in enumerate(attack.dim)]
        ),
        "norm": excess <= (NORM_TOLERANCE * sizes + allowance) * (not norm.counts),
        "misclassification": ~claimed,
    }
    passed["misclassification"][claimed] = _fooled(paired, examples[claimed], attack, row)
    if np.isfinite(attack.bounds).all() and not paired.inputs.feature_names:
        step = np.where(box.high > box.low, box.high - box.low, 1).astype(float) / 255
        rounded = box.low + ((examples[claimed] - box.low) / step).round().clip(0, 255) * step
        passed["8 bits"] = claimed.copy()
        passed["8 bits"][claimed] = _fooled(paired, rounded, attack, row)
    return passed


def _within(basis: Basis, dim: int, deltas: np.ndarray) -> np.ndarray:
    outside = np.linalg.norm(deltas - basis.combine(basis.coefficients(deltas, dim)), axis=-1)
    return outside <= (0 if isinstance(basis, Coordinates) else _SUBSPACE_TOLERANCE) * np.linalg.norm(deltas, axis=-1)


def _fooled(paired: ModelWithData, examples: np.ndarray, attack: AttackResult, row: int) -> np.ndarray:
    """By the user's own forward. A random one must be fooled in a share of its draws that is not plainly below half."""
    batch = torch.tensor(examples, dtype=torch.float32, device=paired.device).reshape(-1, *paired.inputs.shape)
    draws = _RANDOM_DRAWS if paired.fit.random else 1
    classes = np.array([
        [each for part in batch.split(_BATCH) if len(part) for each in _classes(paired, part)] for _ in range(draws)
    ])  # fmt: skip
    wrong = (classes != attack.label[row]) & (classes != attack.reject)
    return (wrong if attack.target is None else classes == attack.target[row]).mean(axis=0) > _LEAST_SHARE_OF_DRAWS


def _classes(paired: ModelWithData, batch: torch.Tensor) -> list[int]:
    with torch.no_grad():
        output = named_tensors(paired.fit.network(batch.clone()))[paired.model.name]
    scores = output.cpu().double().numpy().reshape(len(batch), -1)
    return (scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > paired.model.threshold).tolist()
