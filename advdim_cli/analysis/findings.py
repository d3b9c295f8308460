"""Reasons to doubt an attack that can be read from its tables."""

import numpy as np

from advdim_cli.store.records import Attack, Status, needed_search

_MOST_UNSETTLED = 0.05


def count_dead(status: np.ndarray) -> tuple[int, int]:
    """How many samples have a dead gradient, and how many were searched at all."""
    return int((status == Status.DEAD_GRADIENT).any(axis=1).sum()), int(needed_search(status).sum())


def all_findings(attack: Attack) -> dict[str, str]:
    """The stored findings, with those that are counts taken afresh so that they hold for merged shards too."""
    findings = dict(attack.findings)
    dead, correct = count_dead(attack.status)
    if dead:
        findings["dead-gradients"] = (
            f"{dead} of {correct} searched samples have a zero or NaN gradient, so they may look more robust than "
            "they are; min-norm and pgd give them to the black-box search, which is weaker than a sound gradient"
        )
    if won := int((attack.status == Status.BLACK_BOX_WON).any(axis=1).sum()):
        findings["masked-gradients"] = (
            f"the black-box search beat the gradient's for {won} of {correct} samples, so the gradients are partly "
            "masked; its examples are counted, but a stronger attack may find more"
        )
    if attack.target is not None and (own := int((attack.target == attack.label).sum())):
        findings["own-class"] = (
            f"{own} of {len(attack.sample)} samples belong to their target class, so classifying them correctly counts "
            "as success; success_among_correct leaves out all that start there"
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
        f"{survivors} of {tried} samples were not fooled with every dimension and an unlimited budget; the attack "
        "is probably misled, so success is too low"
    )
