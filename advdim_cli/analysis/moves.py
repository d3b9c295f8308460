"""How far along the budget's axis one dimension's curve lies from another's, and how much that is in doubt."""

import math
from typing import NamedTuple

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.store.records import Curves

_SHARES = (0.1, 0.25, 0.5, 0.75)
DOUBTS = {
    "distance": 0.037,
    "bending": 0.237,
    "sparseness": 0.0,
    "box": 0.041,
    "no law": 0.031,
    "between": 0.195,
    "spread": 0.283,
}
"""The interval's half-width in log ε, for a unit of each cause. benchmarks/prediction_targets.py calibrates them."""
_USUAL_SCATTER = 0.2
"""Of the samples' gradient factors. The calibrated networks show up to this much, so DOUBTS already allows for it."""


class Move(NamedTuple):
    """`shift` is the logarithm of the factor on the budget."""

    shift: float
    causes: dict[str, float]
    luck: float = 0

    @property
    def doubt(self) -> float:
        return self.luck + sum(DOUBTS[cause] * amount for cause, amount in self.causes.items())


def moves_to(curves: Curves, dim: float) -> list[tuple[int, Move]]:
    """From the measured dimensions on each side of this one, or from the nearest; none if nothing tells."""
    dims = curves.dim
    if dims[0] < dim < dims[-1]:
        larger = int(dims.searchsorted(dim))
        rise, fall = math.log(dim / dims[larger - 1]), math.log(dims[larger] / dim)
        slope, spread = _slope(curves, larger - 1, larger)
        causes = {"between": rise * fall, "spread": spread * rise * fall}
        return (
            []
            if math.isnan(slope)
            else [(larger - 1, Move(slope * rise, causes)), (larger, Move(-slope * fall, causes))]
        )

    row = 0 if dim < dims[0] else len(dims) - 1
    distance = math.log(dim / dims[row])
    slope, spread = _slope_at_end(curves, dim < dims[0])
    by_law = _exponent_by_law(curves, dim)
    if math.isnan(slope) and math.isnan(by_law):
        return []
    shift, length = float(np.nanmean([slope, by_law])) * distance, abs(distance)
    typical = law.budgets_for(curves, 0.5)[row] * math.exp(-shift)
    causes = {
        "distance": length,
        "spread": length * float(np.nan_to_num(spread) + np.nan_to_num(abs(slope - by_law))),
        "box": length * float(np.fmin(1, typical / law.saturation_of(curves, np.array([dim]))[0])),
    }
    if math.isnan(by_law):
        causes["no law"] = length
    else:
        causes |= {
            "bending": length * (1 - law.linearity(curves.elasticity, curves.norm)),
            "sparseness": length * max(0, 2 / curves.norm - 1),
        }
    return [(row, Move(shift, causes, _luck(curves, dim, dims[row])))]


def _luck(curves: Curves, dim: float, measured_dim: float) -> float:
    """Where a few features matter most, the draw of the subspace changes the curve's shape as well as its place."""
    if curves.rung is None or curves.gradient_scatter is None:
        return 0
    here, there = np.interp(np.log([dim, measured_dim]), np.log(curves.rung), curves.gradient_scatter)
    return 2 * max(0, math.sqrt(abs(here**2 - there**2)) - _USUAL_SCATTER)


def _exponent_by_law(curves: Curves, dim: float) -> float:
    # Above the largest dimension, the gradients' factor goes on as it ends.
    pair = np.array([dim, curves.dim[0]] if dim < curves.dim[0] else [curves.dim[-1] / 2, curves.dim[-1]])
    if pair[0] < 1 or not law.trusts_gradients(curves) or (factors := law.gradient_factor(curves, pair)) is None:
        return math.nan
    return math.log(factors[0] / factors[1]) / math.log(pair[0] / pair[1])


def why_no_move(curves: Curves) -> str:
    if math.isnan(curves.exponent_theory):
        return f"the law does not cover {curves.family} subspaces at this norm"
    if math.isnan(curves.elasticity):
        return "the law fails on networks that ignore small moves, and only min-norm tells whether this is one"
    return f"this network is far from linear (its elasticity is {curves.elasticity:.1f}), so the law cannot be trusted"


def _slope_at_end(curves: Curves, lower_end: bool) -> tuple[float, float]:
    """Over about a doubling of d. Rows much closer than that would give mostly noise."""
    dims, last = curves.dim, len(curves.dim) - 1
    smaller = 0 if lower_end else max(0, int(dims.searchsorted(dims[-1] / 2, "right")) - 1)
    larger = min(last, int(dims.searchsorted(2 * dims[0]))) if lower_end else last
    return _slope(curves, smaller, larger) if dims[larger] >= 1.4 * dims[smaller] else (math.nan, math.nan)


def _slope(curves: Curves, smaller: int, larger: int) -> tuple[float, float]:
    """The exponent between two rows, and its range over their levels of success; NaN if their curves share no level."""
    budgets = np.array([law.budgets_for(curves, share)[[smaller, larger]] for share in _SHARES])
    ratios = np.log(budgets[:, 0] / budgets[:, 1]) / math.log(curves.dim[larger] / curves.dim[smaller])
    ratios = ratios[np.isfinite(ratios)]
    return (float(np.median(ratios)), float(np.ptp(ratios))) if len(ratios) else (math.nan, math.nan)
