"""Different methods on the same samples and subspaces: the worst case of attacks, beside the best certificate."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.findings import open_findings
from advdim_cli.analysis.merge import Named, differences_of_setting, merge
from advdim_cli.errors import InputError, RunError
from advdim_cli.numerics.grids import SAME_BUDGET
from advdim_cli.store.records import AttackResult, Certificate, Curves, Distances, FixedBudgets, Sweep


def combine(
    parts: Sequence[Named], worst_case: bool = False, allow_missing: bool = False
) -> tuple[AttackResult | None, Certificate | None]:
    """Shards are merged first. Without `worst_case`, all attacks must be one experiment, and all certificates too."""
    groups = defaultdict(list)
    for name, sweep in parts:
        groups[sweep.kind, sweep.experiment if worst_case else ""].append((name, sweep))
    for group in groups.values():
        if len({sweep.method for _, sweep in group}) > 1:
            raise InputError(
                f"{group[0][0]} and the other {group[0][1].kind}s are different experiments (they differ in method); "
                "aggregate each alone, or give `worst_case` to combine them"
            )
    wholes = [(group[0][0], merge(group, allow_missing)) for group in groups.values()]
    for whole in wholes[1:]:
        if problem := mismatch(wholes[0], whole):
            raise InputError(problem)
    attacks = [sweep for _, sweep in wholes if isinstance(sweep, AttackResult)]
    certificates = [sweep for _, sweep in wholes if isinstance(sweep, Certificate)]
    attacks += filter(None, (each.found(at_budgets=True) for each in certificates))
    attack = reduce(_worse, attacks) if attacks else None
    certificate = reduce(_better, certificates) if certificates else None
    if certificate:  # Counted afresh for merged shards.
        certificate = replace(certificate, findings=certificate.findings | open_findings(certificate.status))
    if attack and certificate:
        _refuse_contradiction(attack, certificate)
    return attack, certificate


def curves_alone(name: str, sweep: Sweep, budgets: np.ndarray | None = None) -> Curves:
    """For a command that is given one attack or certificate in place of curves."""
    return make_curves(*combine([(name, sweep)], allow_missing=True), budgets)


def mismatch(first: Named, second: Named) -> str | None:
    """Why two whole sweeps cannot stand in one set of curves, if they cannot."""
    one, other = first[1], second[1]
    differing = differences_of_setting(one, other) + ["samples"] * (not np.array_equal(one.sample, other.sample))
    if not differing and not np.array_equal(*(getattr(each, "target", None) for each in (one, other))):  # type: ignore[arg-type]
        differing = ["target"]
    if isinstance(one, AttackResult) and isinstance(other, AttackResult) and one.reject != other.reject:
        differing.append("reject")
    if differing:
        return f"{first[0]} and {second[0]} cannot be combined: they differ in {', '.join(differing)}"
    for name, sweep in (first, second):
        if getattr(sweep, "expected_error", None) is not None:
            return f"{name} holds the expected error of a random model; aggregate it alone"
        if getattr(sweep, "smoothed", 0):
            return f"{name} certifies a smoothed classifier, so it bounds nothing about the model; aggregate it alone"
        if getattr(sweep, "unclipped", 0):
            return f"{name} cannot be combined: in a dense subspace, the paper's method leaves the box"
    return None


def _joint_names(one: AttackResult | Certificate, other: AttackResult | Certificate) -> str:
    return "+".join(sorted({*one.method.split("+"), *other.method.split("+")}))


def _worse(one: AttackResult, other: AttackResult) -> AttackResult:
    sensitive = other if one.rung is None else one
    joint: dict[str, Any] = {key: getattr(one, key) for key in AttackResult.slots()} | {
        "method": _joint_names(one, other), "findings": other.findings | one.findings, "audit": None,
        "passes": one.passes + other.passes, "queries": one.queries + other.queries, "missed_share": math.nan,
        "rung": sensitive.rung, "gradient_factor": sensitive.gradient_factor, "elasticity": sensitive.elasticity,
    }  # fmt: skip
    if isinstance(one, Distances) and isinstance(other, Distances):
        return Distances(**joint, distance=np.minimum(one.distance, other.distance))
    grids = [each.eps for each in (one, other) if isinstance(each, FixedBudgets)]
    budgets = grids[0][np.isclose(grids[0][:, None], grids[-1], rtol=SAME_BUDGET, atol=0).any(axis=1)]
    if not len(budgets):
        raise InputError(f"the {one.method} and {other.method} attacks have no budget in common")
    return FixedBudgets(**joint, eps=budgets, fooled=one.fooled_at(budgets) | other.fooled_at(budgets))


def _better(one: Certificate, other: Certificate) -> Certificate:
    grids = [each.eps for each in (one, other) if each.eps is not None]
    return replace(
        one, method=_joint_names(one, other), findings=other.findings | one.findings,
        radius=np.maximum(one.radius, other.radius), eps=np.union1d(*grids) if len(grids) == 2 else None,
    )  # fmt: skip


def _refuse_contradiction(attack: AttackResult, certificate: Certificate) -> None:
    smallest = attack.sizes.min(axis=2)
    if len(cells := np.argwhere(smallest < certificate.radius * (1 - 1e-6))):
        row, column = cells[0]
        raise RunError(
            f"sample {attack.sample[row]} at d = {attack.dim[column]} has an example at {smallest[row, column]:g}, "
            f"inside its certified radius of {certificate.radius[row, column]:g}; one of the two files is wrong"
        )
