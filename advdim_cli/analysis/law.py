"""The paper's scaling law: success(d, ε) = g(ε·factor(d))."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import AttackResult, Curves
from advdim_cli.subspaces.family import family_type

_SATURATION = 0.5
_FEWEST_GRADIENTS = 2
_ELASTICITY_POWER, _LEAST_LINEARITY = 2.2, 0.65
_ROUGHNESS = (1.06, 1)
"""The elasticity that a ReLU network's rough gradient shows even where the law holds: at ℓ∞, and from ℓ2 down."""


def theory_exponent(norm: float, family_name: str) -> float:
    """1/q. It holds for random coordinate families, and for random dense ones at ℓ2; elsewhere this is NaN."""
    family = family_type(family_name)
    return measure(norm).exponent if family.uniform and (norm == 2 or not family.dense) else math.nan


def saturation(norm: float, family_name: str, dims: np.ndarray, ambient_dim: int, box_width: float) -> np.ndarray:
    """For each d, the budget above which the box bends the law: every coordinate that can move goes half across."""
    moving = np.full_like(dims, ambient_dim) if family_type(family_name).dense else dims
    return _SATURATION * measure(norm).across(moving, box_width)


def saturation_of(curves: Curves, dims: np.ndarray | None = None) -> np.ndarray:
    dims = curves.dim if dims is None else dims
    return saturation(curves.norm, curves.family, dims, curves.ambient_dim, curves.box_width)


def half_normal_factor(dims: np.ndarray, ambient_dim: int) -> np.ndarray:
    """Eq. B.15: the typical largest of d half-normal values over that of n. It is 0 at d = 1."""
    largest = np.array([NormalDist().inv_cdf(1 - 1 / (2 * count)) for count in (*dims, max(ambient_dim, 2))])
    return largest[:-1] / largest[-1]


def linearity(elasticity: float, norm: float) -> float:
    """The share of a linear model's exponent that a network keeps.

    A margin that grows as the k-th power of the radius makes up for a loss with only its k-th root. The attacker
    also gains from choosing among directions, so measured exponents fall faster than 1/k.
    """
    return max(1, elasticity / float(np.interp(1 / norm, [0, 0.5], _ROUGHNESS))) ** -_ELASTICITY_POWER


def typical_sensitivity(attack: AttackResult) -> dict[str, Any]:
    """The curves' gradient factor, its scatter and the elasticity, from each sample's; empty without those."""
    if attack.elasticity is None or attack.gradient_factor is None:
        return {}
    known = (attack.elasticity > 0) & np.isfinite(attack.elasticity) & np.isfinite(attack.gradient_factor).all(axis=1)
    if np.count_nonzero(known) < _FEWEST_GRADIENTS:
        return {}
    elasticity = float(np.exp(np.log(attack.elasticity[known]).mean()))
    factors = attack.gradient_factor[known].astype(float)
    typical = np.median(factors, axis=0)
    deviations = np.log((factors / typical.clip(1e-30)).clip(0.01, 100))
    return {
        "rung": attack.rung, "elasticity": elasticity, "gradient_factor": typical ** linearity(elasticity, attack.norm),
        "gradient_scatter": np.sqrt((deviations**2).mean(axis=0)),
    }  # fmt: skip


def trusts_gradients(curves: Curves) -> bool:
    return curves.gradient_factor is not None and linearity(curves.elasticity, curves.norm) >= _LEAST_LINEARITY


def gradient_factor(curves: Curves, dims: np.ndarray) -> np.ndarray | None:
    """Relative to the largest measured dimension, for dimensions up to that."""
    if curves.rung is None or curves.gradient_factor is None:
        return None
    return np.exp(np.interp(np.log(dims), np.log(curves.rung), np.log(curves.gradient_factor.clip(1e-12))))


@dataclass(frozen=True)
class Rescaling:
    """`factor` multiplies the budget at each d. `rule` is none, theory, half-normal, gradient or fitted."""

    factor: np.ndarray
    rule: str
    exponent: float = math.nan


def rescalings(curves: Curves) -> list[Rescaling]:
    """None at all; then the paper's, or a fitted one where it has none; then the gradients', if they were measured."""
    found = [Rescaling(np.ones(len(curves.dim)), "none")]
    rule, exponent = (
        ("fitted", curves.exponent) if math.isnan(curves.exponent_theory) else ("theory", curves.exponent_theory)
    )
    if curves.exponent_theory == 0:
        found.append(Rescaling(half_normal_factor(curves.dim, curves.ambient_dim), "half-normal"))
    elif math.isfinite(exponent):
        found.append(Rescaling((curves.dim / curves.ambient_dim) ** exponent, rule, exponent))
    if (factor := gradient_factor(curves, curves.dim)) is not None:
        found.append(Rescaling(factor, "gradient"))
    return found


def rescaling(curves: Curves) -> Rescaling | None:
    """The paper's law where it has one. At ℓ1 the gradients' factor beats Eq. B.15, wherever it can be trusted."""
    _, *offered = rescalings(curves)
    return offered[-1 if curves.exponent_theory == 0 and trusts_gradients(curves) else 0] if offered else None


def spreads(curves: Curves, scalings: Sequence[Rescaling]) -> list[float]:
    """For each rescaling, the mean gap between the highest and the lowest curve.

    It is taken over the budgets at which the largest subspace fools 10% to 90% of the correctly classified samples,
    and at each over the same dimensions for all: those whose rescaled budgets were measured, short of saturation.
    """
    positive, gaps = curves.eps > 0, []
    if np.count_nonzero(positive) > 1 and curves.clean_success < 1:
        budgets, success = curves.eps[positive], curves.success[:, positive]
        share = (success[-1] - curves.clean_success) / (1 - curves.clean_success)
        limits = np.minimum(saturation_of(curves), budgets[-1])
        for budget in budgets[(share >= 0.1) & (share <= 0.9)]:
            with np.errstate(divide="ignore", invalid="ignore"):
                matching = np.array([budget * each.factor[-1] / each.factor for each in scalings])
            if len(usable := np.flatnonzero((matching <= limits).all(axis=0))) > 1:
                rescaled = [np.interp(np.log(matching[:, row]), np.log(budgets), success[row]) for row in usable]
                gaps.append(np.ptp(rescaled, axis=0))
    return np.mean(gaps, axis=0).tolist() if gaps else [math.nan] * len(scalings)


def budgets_for(curves: Curves, share: float) -> np.ndarray:
    """For each d, where that share of the correctly classified samples is first fooled; NaN if off the grid."""
    level, positive = curves.clean_success + share * (1 - curves.clean_success), curves.eps > 0
    logs, found = np.log(curves.eps[positive]), np.full(len(curves.dim), np.nan)
    for row, success in enumerate(curves.success[:, positive]):
        if len(success) and (after := int(np.argmax(success >= level))):
            found[row] = np.exp(np.interp(level, success[after - 1 : after + 1], logs[after - 1 : after + 1]))
    return found
