"""Joining the parts of one experiment, and refusing anything else."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from advdim_cli.analysis.findings import all_findings
from advdim_cli.errors import InputError
from advdim_cli.store.fingerprint import same_probe
from advdim_cli.store.records import Attack, Status

Named = tuple[str, Attack]


def merge(parts: Sequence[Named], allow_missing: bool = False) -> Attack:
    """One attack, without examples, from shards or from runs over different samples."""
    for part in parts[1:]:
        _require_same_experiment(parts[0], part)
    attacks = [attack for _, attack in parts]
    findings = {code: text for attack in attacks for code, text in attack.findings.items()}
    samples = np.concatenate([attack.sample for attack in attacks])
    order = samples.argsort(kind="stable")
    if len(repeats := np.flatnonzero(np.diff(samples[order]) == 0)):
        owners = np.repeat([name for name, _ in parts], [len(attack.sample) for attack in attacks])
        first, second = order[repeats[0] : repeats[0] + 2]
        raise InputError(f"{owners[first]} and {owners[second]} repeat sample {samples[first]}; give each shard once")
    if missing := _missing_shards(attacks):
        if not allow_missing:
            raise InputError(f"{missing}; give every shard, or --allow-missing to go on without")
        findings["missing-shards"] = f"{missing}, so these curves cover only part of the samples"

    tables: dict[str, Any] = {
        key: np.concatenate([getattr(attack, key) for attack in attacks])[order]
        for key, slot in Attack.slots().items()
        if slot.place == "dataset" and slot.axes[0] == "sample" and getattr(attacks[0], key) is not None
    }
    merged = replace(
        attacks[0].without_rows(), shard=(0, 1), findings=findings,
        clean_error=float(np.mean(tables["status"][:, 0] == Status.CLEAN_ERROR)),
        passes=sum(attack.passes for attack in attacks), queries=sum(attack.queries for attack in attacks), **tables,
    )  # fmt: skip
    return replace(merged, findings=all_findings(merged))


def _require_same_experiment(first: Named, second: Named) -> None:
    one, other = first[1], second[1]
    keys = ("method", "norm", "family", "dim", "eps", "ambient_dim", "bounds", "recipe")
    differing = [key for key in keys if not np.array_equal(getattr(one, key), getattr(other, key))]
    if not same_probe(one.provenance.get("probe", ()), other.provenance.get("probe", ())):
        differing.append("model")
    if one.experiment != other.experiment and not differing:
        ours, theirs = (
            {**each.provenance.get("options", {}), **each.provenance.get("inputs", {})} for each in (one, other)
        )
        differing = [key for key in ours if ours[key] != theirs.get(key) and key not in ("shard", "samples")]
        differing = differing or ["version of advdim"]
    if differing:
        raise InputError(
            f"{first[0]} and {second[0]} are different experiments (they differ in {', '.join(differing)}); "
            "aggregate each alone"
        )


def _missing_shards(attacks: Sequence[Attack]) -> str | None:
    held = defaultdict(set)
    for attack in attacks:
        held[attack.selection, attack.shard[1]].add(attack.shard[0])
    for (_, count), parts in held.items():
        if len(parts) < count:
            first = min(set(range(len(parts) + 1)) - parts)
            others = f" and {count - len(parts) - 1} more are" if count - len(parts) > 1 else " is"
            return f"shard {first}/{count}{others} missing"
    return None
