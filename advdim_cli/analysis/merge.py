"""Joining the parts of one experiment, and refusing anything else."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from advdim_cli.analysis.findings import with_doubts
from advdim_cli.errors import InputError
from advdim_cli.store.fingerprint import same_probe
from advdim_cli.store.records import AttackResult, Sweep

Named = tuple[str, Sweep]


def merge[S: Sweep](parts: Sequence[tuple[str, S]], allow_missing: bool = False) -> S:
    """One record, without examples, from shards or from runs over different samples."""
    for part in parts[1:]:
        _require_same_experiment(parts[0], part)
    sweeps = [sweep for _, sweep in parts]
    findings = {code: text for sweep in sweeps for code, text in sweep.findings.items()}
    samples = np.concatenate([sweep.sample for sweep in sweeps])
    order = samples.argsort(kind="stable")
    if len(repeats := np.flatnonzero(np.diff(samples[order]) == 0)):
        owners = np.repeat([name for name, _ in parts], [len(sweep.sample) for sweep in sweeps])
        first, second = order[repeats[0] : repeats[0] + 2]
        raise InputError(f"{owners[first]} and {owners[second]} repeat sample {samples[first]}; give each shard once")
    if missing := _missing_shards(sweeps):
        if not allow_missing:
            raise InputError(f"{missing}; give every shard, or `allow_missing` to go on without")
        findings["missing-shards"] = f"{missing}, so these curves cover only part of the samples"

    tables: dict[str, Any] = {
        key: np.concatenate([getattr(sweep, key) for sweep in sweeps])[order] for key in sweeps[0].sample_tables()
    }
    for key in {"passes", "queries"} & sweeps[0].slots().keys():
        tables[key] = sum(getattr(sweep, key) for sweep in sweeps)
    merged = replace(
        sweeps[0].without_rows(), shard=(0, 1), findings=findings,
        clean_error=float(np.mean(tables["prediction"] != tables["label"])), **tables,
    )  # fmt: skip
    return cast(S, with_doubts(merged)) if isinstance(merged, AttackResult) else merged


def _require_same_experiment(first: Named, second: Named) -> None:
    one, other = first[1], second[1]
    differing = [key for key in ("method", "eps") if not np.array_equal(getattr(one, key), getattr(other, key))]
    differing += differences_of_setting(one, other)
    files = {each.provenance.get("inputs", {}).get("files") for each in (one, other)}
    if (one.selection, one.shard[1]) == (other.selection, other.shard[1]) and len(files) > 1:
        differing.append("image files or their resizing")
    if one.experiment != other.experiment and not differing:
        ours, theirs = (
            {**each.provenance.get("options", {}), **each.provenance.get("inputs", {})} for each in (one, other)
        )
        differing = [
            key for key in ours if ours[key] != theirs.get(key) and key not in ("shard", "samples", "files", "names")
        ]
        differing = differing or ["version of advdim"]
    if differing:
        raise InputError(
            f"{first[0]} and {second[0]} are different experiments (they differ in {', '.join(differing)}); "
            "aggregate each alone"
        )


def differences_of_setting(one: Sweep, other: Sweep) -> list[str]:
    """In what two sweeps differ, apart from their methods and samples."""
    keys = ("norm", "family", "dim", "ambient_dim", "bounds", "recipe")
    differing = [key for key in keys if not np.array_equal(getattr(one, key), getattr(other, key))]
    ours, theirs = (each.provenance.get("inputs", {}) for each in (one, other))
    hashed = ("model", "data") if differing else ("model", "data", "bounds", "subspaces")
    differing += [key for key in hashed if ours.get(key) != theirs.get(key)]
    if "model" not in differing and not same_probe(*(each.provenance.get("probe", ()) for each in (one, other))):
        differing.append("model")
    return differing


def _missing_shards(sweeps: Sequence[Sweep]) -> str | None:
    held = defaultdict(set)
    for sweep in sweeps:
        held[sweep.selection, sweep.shard[1]].add(sweep.shard[0])
    for (_, count), parts in held.items():
        if len(parts) < count:
            first = min(set(range(len(parts) + 1)) - parts)
            others = f" and {count - len(parts) - 1} more are" if count - len(parts) > 1 else " is"
            return f"shard {first}/{count}{others} missing"
    return None
