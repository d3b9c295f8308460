"""From each sample's result to success(d, ε)."""

import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.analysis.exponent import exact_quantiles, fit_exponent, interpolated_quantiles
from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import WITHIN_ROUNDING, positions
from advdim_cli.store.records import (
    NO_ATTACK,
    AttackResult,
    Certificate,
    Curves,
    Distances,
    FixedBudgets,
    Sweep,
    needed_search,
)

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


def success_table(attack: AttackResult, budgets: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The budgets [E] and the success [D, E]."""
    if isinstance(attack, Distances):
        budgets = covering_grid(attack.distance) if budgets is None else budgets
        ranked = np.sort(attack.distance.T.astype(float), axis=1)
        return budgets, np.array([row.searchsorted(budgets * WITHIN_ROUNDING, side="right") for row in ranked]) / len(
            attack.sample
        )
    assert isinstance(attack, FixedBudgets)
    chosen = (
        slice(None)
        if budgets is None
        else np.unique(positions(budgets, attack.eps, "budget", "this fixed-budget attack"))
    )
    return attack.eps[chosen], attack.successes.mean(axis=0, dtype=float)[:, chosen]


def certified_max(certificate: Certificate, budgets: np.ndarray) -> np.ndarray:
    """[D, E]: the share of samples that are not certified."""
    ranked, least = np.sort(certificate.radius.T, axis=1), budgets.clip(np.finfo(float).tiny)
    return np.array([row.searchsorted(least) for row in ranked]) / len(certificate.sample)


def make_curves(
    attack: AttackResult | None, certificate: Certificate | None = None, budgets: np.ndarray | None = None
) -> Curves:
    if attack is None:
        assert certificate
        curves = _unattacked(certificate, budgets)
    else:
        if certificate and budgets is None and isinstance(attack, Distances):
            both = np.concatenate([attack.distance, certificate.radius])
            budgets = covering_grid(both) if certificate.eps is None else certificate.eps
        if not len((rated := attack.rated()).sample):
            raise InputError("every sample already has its target class, so there is no success to measure")
        curves = replace(_attacked(rated, budgets), left_out=len(attack.sample) - len(rated.sample))
    if certificate is None:
        return curves
    return replace(
        curves, certificate=certificate.method, smoothed=certificate.smoothed,
        certified_max=certified_max(certificate, curves.eps), findings=certificate.findings | curves.findings,
    )  # fmt: skip


def _bare(sweep: Sweep, budgets: np.ndarray, success: np.ndarray) -> Curves:
    low, high = wilson_interval(success, len(sweep.sample))
    return Curves(
        norm=sweep.norm, method=sweep.method, family=sweep.family, ambient_dim=sweep.ambient_dim, bounds=sweep.bounds,
        box_width=sweep.box_width, clean_error=sweep.clean_error, findings=sweep.findings, samples=len(sweep.sample),
        dim=sweep.dim, eps=budgets, success=success, low=low, high=high,
        model_name=sweep.model_name, data_name=sweep.data_name, predicted_labels=sweep.predicted_labels,
        limits=sweep.limits, reachable=None if (names := sweep.reachable_names()) is None else np.array(names),
        unequal_dims=int(sweep.sample_dim is not None),
    )  # fmt: skip


def _unattacked(certificate: Certificate, budgets: np.ndarray | None) -> Curves:
    """With no attack, the only successes known are the errors on clean inputs."""
    if budgets is None:
        budgets = covering_grid(certificate.radius) if certificate.eps is None else certificate.eps
    classes = certificate.smoothed_prediction
    classes = certificate.prediction[:, None] if classes is None else classes
    errors = ((classes != certificate.label[:, None]) & (classes >= 0)).mean(axis=0)
    success = np.zeros((len(certificate.dim), len(budgets))) + errors[:, None]
    return replace(_bare(certificate, budgets, success), method=NO_ATTACK)


def _attacked(attack: AttackResult, budgets: np.ndarray | None) -> Curves:
    exponent, exponent_low, exponent_high = _exponent(attack)
    budgets, success = success_table(attack, budgets)
    complete = isinstance(attack, Distances) and not (attack.distance[np.isfinite(attack.distance)] > budgets[-1]).any()
    curves = replace(
        _bare(attack, budgets, success), complete=int(complete),
        attack_line=attack.command_line * attack.command_line.startswith("advdim attack"),
        **law.typical_sensitivity(attack),
        exponent=exponent, exponent_low=exponent_low, exponent_high=exponent_high,
        exponent_theory=law.theory_exponent(attack.norm, attack.family),
        at_target=math.nan if attack.target is None else attack.clean_success,
    )  # fmt: skip
    if (chosen := law.rescaling(curves)) is None:
        return curves
    # Distances give the spread on a fine grid, however few budgets were asked for.
    fine_budgets, fine_success = success_table(attack, None)
    before, after = law.spreads(
        replace(curves, eps=fine_budgets, success=fine_success), [law.rescalings(curves)[0], chosen]
    )
    return replace(curves, spread_raw=before, spread_rescaled=after)


def _exponent(attack: AttackResult) -> tuple[float, float, float]:
    correct = needed_search(attack.status)
    if len(attack.dim) < 2 or not correct.any():
        return math.nan, math.nan, math.nan
    if isinstance(attack, Distances):
        quantiles, ever_fooled = exact_quantiles(attack.distance[correct]), np.isfinite(attack.distance[correct])
    else:
        assert isinstance(attack, FixedBudgets)
        quantiles, ever_fooled = (
            interpolated_quantiles(attack.fooled[correct], attack.eps),
            attack.fooled[correct].any(axis=2),
        )
    saturation = law.saturation(attack.norm, attack.family, attack.dim, attack.ambient_dim, attack.box_width)
    return fit_exponent(quantiles, int(correct.sum()), attack.dim, saturation, ever_fooled.mean(axis=0))
