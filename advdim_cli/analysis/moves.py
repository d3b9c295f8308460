"""How far along the budget's axis one dimension's curve lies from another's, and how much that is in doubt.

The doubts are empirical; docs/predict.md says where they come from. Each is for an e-fold of d, unless it says not.
"""

import math
from typing import NamedTuple

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.store.records import Curves

_SHARES = (0.1, 0.25, 0.5, 0.75)
_DOUBT, _DOUBT_OF_BENDING = 0.025, 0.17
"""On a linear margin, and what a margin that ignores all small moves adds."""
_L1_DOUBT, _L1_DOUBT_OF_BENDING = 0.09, 0.8
_DOUBT_OF_CHOICE, _SKEW_OF_CHOICE = 0.055, 0.1
"""From ℓ2 down, a bent margin offers several directions, so a small subspace more often beats the factor."""
_NEAR, _DOUBT_OF_THE_BOX = math.log(4), 0.15
"""Beyond a near dimension, if the typical budget saturates the box."""
_HARMLESS_SCATTER = 0.2
"""In all. Beyond it, the luck of the draw changes the curve's shape, as when a few features matter most."""
_DOUBT_OF_A_SLOPE, _DOUBT_WITHOUT_LAW, _DOUBT_BETWEEN = 0.1, 0.25, 0.06


class Move(NamedTuple):
    """Logarithms of factors on the budget. The truth lies within `doubt` of `shift` + `skew`."""

    shift: float
    doubt: float
    skew: float = 0


def moves_between(curves: Curves, larger: int, dim: float) -> tuple[Move, Move] | None:
    """To a dimension from the rows below and above it, if their curves share a level."""
    rise, fall = math.log(dim / curves.dim[larger - 1]), math.log(curves.dim[larger] / dim)
    slope, doubt = _slope(curves, larger - 1, larger), _DOUBT_BETWEEN * rise * fall
    return None if math.isnan(slope) else (Move(slope * rise, doubt), Move(-slope * fall, doubt))


def move_beyond(curves: Curves, dim: float) -> Move | None:
    """From the nearest measured dimension to one outside them, if anything tells."""
    below = dim < curves.dim[0]
    distance, slope = math.log(dim / curves.dim[0 if below else -1]), _slope_at_end(curves, below)
    if not (move := _by_gradients(curves, dim, distance, slope)):
        if math.isnan(slope):
            return None
        doubt = _DOUBT_OF_A_SLOPE if abs(slope - curves.exponent_theory) < 0.15 else _DOUBT_WITHOUT_LAW
        move = Move(slope * distance, doubt * abs(distance) * max(1, abs(distance) / 2))
    if not below:
        return move
    typical = law.budgets_for(curves, 0.5)[0] * math.exp(-move.shift)
    filled = np.fmin(1, typical / law.saturation_of(curves, np.array([dim]))[0])
    doubt = _DOUBT_OF_THE_BOX * filled * max(0, -distance - _NEAR)
    if curves.rung is not None and curves.gradient_scatter is not None:
        excess = max(0, np.interp(math.log(dim), np.log(curves.rung), curves.gradient_scatter) - _HARMLESS_SCATTER)
        doubt += excess + excess**2
    return move._replace(doubt=move.doubt + doubt)


def why_no_move(curves: Curves) -> str:
    if math.isnan(curves.exponent_theory):
        return f"the law does not cover {curves.family} subspaces at this norm"
    if math.isnan(curves.elasticity):
        return "the law fails on networks that ignore small moves, and only min-norm tells whether this is one"
    return f"this network is far from linear (its elasticity is {curves.elasticity:.1f}), so the law cannot be trusted"


def _by_gradients(curves: Curves, dim: float, distance: float, slope: float) -> Move | None:
    # Above the largest dimension, the gradients' factor goes on as it ends.
    pair = np.array([dim, curves.dim[0]] if distance < 0 else [curves.dim[-1] / 2, curves.dim[-1]])
    if pair[0] < 1 or not law.trusts_gradients(curves) or (factors := law.gradient_factor(curves, pair)) is None:
        return None
    exponent = math.log(factors[0] / factors[1]) / math.log(pair[0] / pair[1])
    bending = 1 - min(law.linearity(curves.elasticity, curves.norm), 1 / curves.elasticity)
    sparseness, choice = max(0, 2 / curves.norm - 1), bending * min(1, 2 / curves.norm)
    doubt = _DOUBT + _DOUBT_OF_BENDING * bending + sparseness * (_L1_DOUBT + _L1_DOUBT_OF_BENDING * bending)
    if math.isfinite(slope):
        return Move((slope + exponent) / 2 * distance, (doubt + abs(slope - exponent) / 2) * abs(distance))
    doubt += _DOUBT_OF_CHOICE * choice
    return Move(exponent * distance, doubt * abs(distance), -_SKEW_OF_CHOICE * choice * distance)


def _slope_at_end(curves: Curves, lower_end: bool) -> float:
    """Over about a doubling of d. Rows much closer than that would give mostly noise."""
    dims, last = curves.dim, len(curves.dim) - 1
    smaller = 0 if lower_end else max(0, int(dims.searchsorted(dims[-1] / 2, "right")) - 1)
    larger = min(last, int(dims.searchsorted(2 * dims[0]))) if lower_end else last
    return _slope(curves, smaller, larger) if dims[larger] >= 1.4 * dims[smaller] else math.nan


def _slope(curves: Curves, smaller: int, larger: int) -> float:
    """The exponent between two rows, or NaN if their curves share no level."""
    budgets = np.array([law.budgets_for(curves, share)[[smaller, larger]] for share in _SHARES])
    ratios = np.log(budgets[:, 0] / budgets[:, 1]) / math.log(curves.dim[larger] / curves.dim[smaller])
    return float(np.nanmedian(ratios)) if np.isfinite(ratios).any() else math.nan
