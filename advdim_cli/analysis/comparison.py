"""Robust accuracy of several results side by side, with a paired test against the first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import cast

import numpy as np

from advdim_cli.analysis.curves import make_curves
from advdim_cli.analysis.naming import Entry
from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import SAME_BUDGET, Dims, dimension_grid, dimension_words, positions
from advdim_cli.numerics.measures import measure
from advdim_cli.reporting import log
from advdim_cli.store.records import AttackResult, Certificate, Curves, Distances, FixedBudgets, Sweep
from advdim_cli.store.schema import Record

_USUAL_LEVELS = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Row:
    """`proved` is the share that no attack can fool. It and `p_value` are NaN where there is none."""

    name: str
    dim: int
    eps: float
    robust_accuracy: float
    low: float
    high: float
    p_value: float
    proved: float
    clean_accuracy: float
    samples: int


def telling_budgets(results: Sequence[Record | None]) -> np.ndarray:
    """Those that the results were limited to, or else round ones at the quartiles of their distances."""
    attacks = [each for each in results if isinstance(each, FixedBudgets | Curves) and len(each.eps) <= 32]
    if grids := [each.eps for each in attacks] or [
        each.eps for each in results if isinstance(each, Certificate) and each.eps is not None
    ]:
        shared = reduce(
            lambda one, other: one[np.isclose(one[:, None], other, rtol=SAME_BUDGET, atol=0).any(axis=1)], grids
        )
        if not len(shared):
            raise InputError("these results have no budget in common")
        return shared
    if fine := [each for each in results if isinstance(each, FixedBudgets | Curves)]:
        return fine[0].eps[(np.array(_USUAL_LEVELS) * len(fine[0].eps)).astype(int)]
    sizes = np.concatenate(
        [each.distance[:, -1] for each in results if isinstance(each, Distances)]
        or [each.radius[:, -1] for each in results if isinstance(each, Certificate)]
    )
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    return np.unique(
        [float(f"{each:.2g}") for each in np.quantile(sizes if len(sizes) else [1], _USUAL_LEVELS, method="lower")]
    )


def mcnemar(first: np.ndarray, second: np.ndarray) -> float:
    """The exact two-sided test of whether two paired outcomes are equally likely."""
    from scipy.special import bdtr

    fewer, more = sorted((np.count_nonzero(first & ~second), np.count_nonzero(second & ~first)))
    return min(1.0, 2 * float(bdtr(fewer, fewer + more, 0.5))) if more else 1.0


def compared(found: Sequence[Entry], dims: Dims | None, budgets: np.ndarray | None) -> list[Row]:
    sweeps = [entry.sweeps() for entry in found]
    for entry, (attack, certificate) in zip(found, sweeps, strict=True):
        _require_comparable(found[0], entry, attack, certificate)
    if budgets is None:
        budgets = telling_budgets([each for pair in sweeps for each in pair])
    rows = []
    for place, (entry, (attack, certificate)) in enumerate(zip(found, sweeps, strict=True)):
        curves = make_curves(attack, certificate, budgets)
        wanted = (
            curves.dim
            if dims is None
            else dimension_grid(
                dims, curves.ambient_dim, int(curves.dim[-1]) if list(dimension_words(dims)) == ["full"] else None
            )
        )
        for column, level in product(positions(wanted, curves.dim, "dimension", entry.name), range(len(curves.eps))):
            cell, (dim, budget) = (column, level), (int(curves.dim[column]), float(curves.eps[level]))
            measured = (
                1 - float(each[cell]) if attack else math.nan for each in (curves.success, curves.high, curves.low)
            )
            rows.append(Row(
                entry.name, dim, budget, next(measured), next(measured), next(measured),
                _p_value(sweeps[0][0], attack, dim, budget) if place else math.nan,
                math.nan if curves.certified_max is None else 1 - float(curves.certified_max[cell]),
                1 - curves.clean_error, curves.samples,
            ))  # fmt: skip
    return rows


def _require_comparable(
    first: Entry, entry: Entry, attack: AttackResult | None, certificate: Certificate | None
) -> None:
    one, other = cast(Sweep, first.record), cast(Sweep, entry.record)
    if one.norm != other.norm:
        raise InputError(
            f"{first.name} is at {measure(one.norm).name} and {entry.name} at {measure(other.norm).name}; compare "
            "each norm apart"
        )
    if one.limits != other.limits or one.bounds != other.bounds:
        log.warning(
            "%s and %s had other bounds or levels, so one budget may not mean the same for both", first.name, entry.name
        )
    if attack and attack.target is not None:
        raise InputError(f"{entry.name} is targeted, so it gives no robust accuracy; aggregate gives its success")
    if certificate and certificate.smoothed:
        raise InputError(f"{entry.name} certifies a smoothed classifier, not the model; aggregate it alone")


def _p_value(first: AttackResult | None, other: AttackResult | None, dim: int, budget: float) -> float:
    if not (first and other and dim in first.dim and _same_data(first, other)):
        return math.nan
    shared, *places = np.intersect1d(first.sample, other.sample, return_indices=True)
    fooled = [
        each.fooled_at(np.array([budget]))[rows, each.dim.searchsorted(dim), 0]
        for each, rows in zip((first, other), places, strict=True)
    ]
    return mcnemar(*fooled) if len(shared) else math.nan


def _same_data(first: Sweep, other: Sweep) -> bool:
    ours, theirs = (each.provenance.get("inputs", {}) for each in (first, other))
    return any(key in ours and ours[key] == theirs.get(key) for key in ("dataset", "data"))
