"""Reasons to doubt an attack that can be read from its tables."""

import math
from dataclasses import replace

import numpy as np

from advdim_cli.analysis.curves import wilson_interval
from advdim_cli.store.records import AttackResult, Audit, Distances, Status, needed_search

_MOST_UNSETTLED = _MOST_MISSED = 0.05
_FEWEST_MISSED = 3
UNSOUND_GRADIENT = (
    "the model's gradient disagrees with finite differences; min-norm and pgd add the black-box search for every "
    "sample, which is weaker than a sound gradient, so success may be too low"
)


def count_dead(status: np.ndarray) -> tuple[int, int]:
    """How many samples have a dead gradient, and how many were searched at all."""
    return int((status == Status.DEAD_GRADIENT).any(axis=1).sum()), int(needed_search(status).sum())


def audit_counts(attack: AttackResult) -> tuple[int, int]:
    """How many audited results were misses, and how many there are."""
    if attack.audit is None:
        return 0, 0
    return int((attack.audit == Audit.MISSED).sum()), int((attack.audit != Audit.NOT_AUDITED).sum())


def with_doubts(attack: AttackResult) -> AttackResult:
    """With everything that is counted from its tables counted afresh, so that it holds for merged shards too."""
    missed, audited = audit_counts(attack)
    wrong = (attack.prediction != attack.label) & (attack.prediction != attack.reject)
    return replace(
        attack, findings=_all_findings(attack), missed_share=missed / audited if audited else math.nan,
        clean_error=float(wrong.mean()),
    )  # fmt: skip


def _all_findings(attack: AttackResult) -> dict[str, str]:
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
    if left_out := len(attack.sample) - len(attack.rated().sample):
        findings["own-class"] = (
            f"{left_out} of {len(attack.sample)} samples have their target as their label or clean class, and are left "
            "out of every rate"
        )
    findings.pop("unsettled", None)
    findings.pop("missed-examples", None)
    missed, audited = audit_counts(attack)
    if missed >= _FEWEST_MISSED and wilson_interval(np.array(missed / audited), audited)[0] > _MOST_MISSED:
        findings["missed-examples"] = (
            f"more restarts bettered {missed} of {audited} audited results, so success is too low; use --effort "
            "thorough"
        )
    unsettled = np.count_nonzero(attack.status == Status.UNSETTLED)
    searched = unsettled + np.count_nonzero(attack.status == Status.SEARCHED)
    if unsettled > _MOST_UNSETTLED * searched:
        findings["unsettled"] = (
            f"{unsettled} of {searched} searches were still improving after their last round, so their distances "
            "may be too large; raise --steps or use --effort thorough"
        )
    if (
        isinstance(attack, Distances)
        and attack.dim[-1] == attack.ambient_dim
        and attack.sample_dim is None
        and not attack.limits.keys() & {"fixed", "relative"}
    ):
        survivors = int(np.isinf(attack.distance[:, -1]).sum())
        if survivors:
            findings["unlimited-budget"] = unlimited_budget_finding(survivors, correct)
    return findings


def unlimited_budget_finding(survivors: int, tried: int) -> str:
    return (
        f"{survivors} of {tried} samples were not fooled with every dimension and an unlimited budget; the attack "
        "is probably misled, so success is too low"
    )


def open_findings(status: np.ndarray) -> dict[str, str]:
    """For the /status of a certificate."""
    undecided = np.count_nonzero(status == Status.UNSETTLED)
    text = f"{undecided} of {status.size} results are left open; a longer --time-limit may close the bracket"
    return {"open": text} if undecided else {}
