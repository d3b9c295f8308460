"""Reasons to doubt an attack that can be read from its tables."""

import numpy as np

from advdim_cli.store.records import Attack, Status

_MOST_UNSETTLED = 0.05


def count_dead(status: np.ndarray) -> tuple[int, int]:
    """How many samples have a dead gradient, and how many were searched at all."""
    return int((status == Status.DEAD_GRADIENT).any(axis=1).sum()), int((status[:, 0] != Status.CLEAN_ERROR).sum())


def all_findings(attack: Attack) -> dict[str, str]:
    """The stored findings, with those that are counts taken afresh so that they hold for merged shards too."""
    findings = dict(attack.findings)
    dead, correct = count_dead(attack.status)
    if dead:
        findings["dead-gradients"] = (
            f"{dead} of {correct} correctly classified samples have a zero or NaN gradient, so they may look more "
            "robust than they are"
        )
    findings.pop("unsettled", None)
    unsettled = np.count_nonzero(attack.status == Status.UNSETTLED)
    searched = unsettled + np.count_nonzero(attack.status == Status.SEARCHED)
    if unsettled > _MOST_UNSETTLED * searched:
        findings["unsettled"] = (
            f"{unsettled} of {searched} searches were still improving at the step limit, so their distances may be "
            "too large; raise --steps or use --effort thorough"
        )
    if attack.distance is not None and attack.dim[-1] == attack.ambient_dim and attack.sample_dim is None:
        survivors = int(np.isinf(attack.distance[:, -1]).sum())
        if survivors:
            findings["unlimited-budget"] = unlimited_budget_finding(survivors, correct)
    return findings


def unlimited_budget_finding(survivors: int, tried: int) -> str:
    return (
        f"{survivors} of {tried} samples were not fooled with every dimension and an unlimited budget; the gradients "
        "probably mislead the attack, so success is too low"
    )
