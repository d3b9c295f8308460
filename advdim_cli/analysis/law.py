"""The paper's scaling law: success(d, ε) = g(ε·factor(d))."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from advdim_cli.recipes.families import FAMILIES
from advdim_cli.store.records import Curves

_SATURATION = 0.5


def theory_exponent(norm: float, family_name: str) -> float:
    """1/q. It holds for random coordinate families, and for random dense ones at ℓ2; elsewhere this is NaN."""
    family = FAMILIES.get(family_name)
    return 1 - 1 / norm if family and family.uniform and (norm == 2 or not family.dense) else math.nan


def saturation(norm: float, family_name: str, dims: np.ndarray, ambient_dim: int, box_width: float) -> np.ndarray:
    """For each d, the budget above which the box bends the law: every coordinate that can move goes half across."""
    dense = family_name in FAMILIES and FAMILIES[family_name].dense
    return _SATURATION * box_width * (np.full_like(dims, ambient_dim) if dense else dims) ** (1 / norm)


def half_normal_factor(dims: np.ndarray, ambient_dim: int) -> np.ndarray:
    """Eq. B.15: the typical largest of d half-normal values over that of n. It is 0 at d = 1."""
    largest = np.array([NormalDist().inv_cdf(1 - 1 / (2 * count)) for count in (*dims, max(ambient_dim, 2))])
    return largest[:-1] / largest[-1]


@dataclass(frozen=True)
class Rescaling:
    """`factor` multiplies the budget at each d. `rule` is theory, half-normal or fitted."""

    factor: np.ndarray
    rule: str
    exponent: float = math.nan


def rescaling(curves: Curves) -> Rescaling | None:
    """The theory's factor where it applies, and otherwise the fitted one if there is one."""
    if curves.exponent_theory == 0:
        return Rescaling(half_normal_factor(curves.dim, curves.ambient_dim), "half-normal")
    for rule, exponent in (("theory", curves.exponent_theory), ("fitted", curves.exponent)):
        if math.isfinite(exponent):
            return Rescaling((curves.dim / curves.ambient_dim) ** exponent, rule, exponent)
    return None


def saturation_of(curves: Curves) -> np.ndarray:
    return saturation(curves.norm, curves.family, curves.dim, curves.ambient_dim, curves.box_width)


def spreads(curves: Curves) -> tuple[float, float]:
    """The mean gap between the highest and the lowest curve, before and after rescaling.

    It is taken over the budgets at which the largest subspace fools 10% to 90% of the correctly classified samples,
    and at each over the same dimensions both times: those whose rescaled budget was measured, short of saturation.
    """
    scaling, positive = rescaling(curves), curves.eps > 0
    if scaling is None or np.count_nonzero(positive) < 2 or curves.clean_error == 1:
        return math.nan, math.nan
    budgets, success = curves.eps[positive], curves.success[:, positive]
    share = (success[-1] - curves.clean_error) / (1 - curves.clean_error)
    limits, gaps = np.minimum(saturation_of(curves), budgets[-1]), []
    for column in np.flatnonzero((share >= 0.1) & (share <= 0.9)):
        with np.errstate(divide="ignore", invalid="ignore"):
            matching = budgets[column] * scaling.factor[-1] / scaling.factor
        if len(usable := np.flatnonzero(matching <= limits)) > 1:
            rescaled = [np.interp(np.log(matching[row]), np.log(budgets), success[row]) for row in usable]
            gaps.append((np.ptp(success[usable, column]), np.ptp(rescaled)))
    before, after = np.mean(gaps, axis=0) if gaps else (math.nan, math.nan)
    return float(before), float(after)
