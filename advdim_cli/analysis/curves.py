"""From each sample's result to success(d, ε)."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.analysis.exponent import exact_quantiles, fit_exponent, interpolated_quantiles
from advdim_cli.recipes.stepsizes import positions
from advdim_cli.store.records import Attack, Curves, Status

_GRID_POINTS = 128
_Z_95 = NormalDist().inv_cdf(0.975)


def wilson_interval(share: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    weight = _Z_95**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return (centre - half).clip(0, share), (centre + half).clip(share, 1)


def covering_grid(distance: np.ndarray) -> np.ndarray:
    """Log-spaced budgets from just below the smallest distance above 0 to just above the largest finite one."""
    found = distance[(distance > 0) & np.isfinite(distance)]
    low, high = (float(found.min()), float(found.max())) if len(found) else (0.01, 1)
    return np.geomspace(low / 1.05, high * 1.05, _GRID_POINTS)


def success_table(attack: Attack, budgets: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The budgets [E] and the success [D, E]."""
    if attack.distance is not None:
        budgets = covering_grid(attack.distance) if budgets is None else budgets
        ranked = np.sort(attack.distance.T.astype(float), axis=1)
        return budgets, np.array([row.searchsorted(budgets, side="right") for row in ranked]) / len(attack.sample)
    assert attack.fooled is not None and attack.eps is not None
    chosen = (
        slice(None)
        if budgets is None
        else np.unique(positions(budgets, attack.eps, "budget", "this fixed-budget attack"))
    )
    return attack.eps[chosen], attack.fooled.mean(axis=0)[:, chosen]


def make_curves(attack: Attack, budgets: np.ndarray | None = None) -> Curves:
    budgets, success = success_table(attack, budgets)
    low, high = wilson_interval(success, len(attack.sample))
    exponent, exponent_low, exponent_high = _exponent(attack)
    curves = Curves(
        norm=attack.norm, method=attack.method, family=attack.family, ambient_dim=attack.ambient_dim,
        bounds=attack.bounds, box_width=attack.box_width, clean_error=attack.clean_error, findings=attack.findings,
        samples=len(attack.sample), dim=attack.dim, eps=budgets, success=success, low=low, high=high,
        exponent=exponent, exponent_low=exponent_low, exponent_high=exponent_high,
        exponent_theory=law.theory_exponent(attack.norm, attack.family),
    )  # fmt: skip
    # Distances give the spread on a fine grid, however few budgets were asked for.
    fine_budgets, fine_success = success_table(attack, None)
    before, after = law.spreads(replace(curves, eps=fine_budgets, success=fine_success))
    return replace(curves, spread_raw=before, spread_rescaled=after)


def _exponent(attack: Attack) -> tuple[float, float, float]:
    correct = attack.status[:, 0] != Status.CLEAN_ERROR
    if len(attack.dim) < 2 or not correct.any():
        return math.nan, math.nan, math.nan
    if attack.distance is not None:
        quantiles, ever_fooled = exact_quantiles(attack.distance[correct]), np.isfinite(attack.distance[correct])
    else:
        assert attack.fooled is not None and attack.eps is not None
        quantiles, ever_fooled = (
            interpolated_quantiles(attack.fooled[correct], attack.eps),
            attack.fooled[correct].any(axis=2),
        )
    saturation = law.saturation(attack.norm, attack.family, attack.dim, attack.ambient_dim, attack.box_width)
    return fit_exponent(quantiles, int(correct.sum()), attack.dim, saturation, ever_fooled.mean(axis=0))
