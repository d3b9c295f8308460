"""success(d, ε) with an interval, at dimensions and budgets that were not measured.

A measured curve is moved along the budget's axis to stand for another dimension. Doubt about how far to move it is
kept as a logarithm, and becomes doubt about success through the curve's own slope.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.errors import RunError
from advdim_cli.store.records import Curves

FURTHEST = 256
"""The largest ratio between a dimension and the nearest measured one."""
_FINE_GRID = 1.3
_SHARES = (0.1, 0.25, 0.5, 0.75)
_DOUBT, _DOUBT_OF_BENDING = 0.025, 0.17
"""For each e-fold of d: on a linear margin, and what a margin that ignores all small moves adds."""
_NEAR, _DOUBT_OF_THE_BOX = math.log(4), 0.15
"""For each e-fold of d beyond a near one, if the typical budget saturates the box."""
_DOUBT_OF_CHOICE, _SKEW_OF_CHOICE = 0.055, 0.1
"""From ℓ2 down, a bent margin offers the attacker several directions, so a small subspace more often beats the factor."""
_HALF_COUNTED = 0.75
_L1_DOUBT, _L1_DOUBT_OF_BENDING = 0.09, 0.8
_DOUBT_OF_A_SLOPE, _DOUBT_WITHOUT_LAW, _DOUBT_BETWEEN = 0.1, 0.25, 0.06


class Band(NamedTuple):
    """Each is an array over budgets."""

    success: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Move(NamedTuple):
    """Logarithms of factors on the budget. The truth lies within `doubt` of `shift` + `skew`."""

    shift: float
    doubt: float
    skew: float = 0


@dataclass(frozen=True)
class Surface:
    curves: Curves

    def basis(self, dim: float) -> str:
        """In words, how an answer at this dimension is reached."""
        dims = self.curves.dim
        if dims[0] <= dim <= dims[-1]:
            return "interpolated"
        return f"extrapolated from d = {dims[0] if dim < dims[0] else dims[-1]}"

    def band(self, dim: float, budgets: np.ndarray) -> Band:
        dims = self.curves.dim
        if dim in dims:
            return self._measured(int(dims.searchsorted(dim)), budgets)
        return self._between(dim, budgets) if dims[0] < dim < dims[-1] else self._beyond(dim, budgets)

    def reach(self) -> tuple[int, int]:
        """The dimensions for which `band` has an answer."""
        dims = self.curves.dim
        lowest = max(1, math.ceil(dims[0] / FURTHEST)) if self._shift(dims[0] / 2) else dims[0]
        highest = min(self.curves.ambient_dim, dims[-1] * FURTHEST) if self._shift(dims[-1] * 2) else dims[-1]
        return int(lowest), int(highest)

    def _measured(self, row: int, budgets: np.ndarray) -> Band:
        """Between budgets that lie far apart, and past the last, all that is known is that success never falls."""
        curves, positive = self.curves, self.curves.eps > 0
        grid, start = curves.eps[positive], curves.clean_success
        after = grid.searchsorted(budgets * (1 - 1e-5))
        before = grid.searchsorted(budgets * (1 + 1e-5), side="right") - 1
        fine = (before >= 0) & (after < len(grid)) & (grid[after % len(grid)] <= _FINE_GRID * grid[before])
        success, low, high = (table[row, positive] for table in (curves.success, curves.low, curves.high))

        def along(values: np.ndarray) -> np.ndarray:
            return np.interp(np.log(budgets.clip(1e-300)), np.log(grid), values)

        below_grid = start + (success[0] - start) * (budgets / grid[0]).clip(max=1)
        floor = max(0, start - (success[0] - low[0]))
        return Band(
            np.where(before < 0, below_grid, along(success)),
            np.where(fine, along(low), np.append(low, floor)[before]),
            np.where(fine, along(high), np.append(high, high[-1] if curves.complete else 1)[after]),
        )

    def _moved(self, row: int, budgets: np.ndarray, move: Move, held_to: float = math.inf) -> Band:
        """Near `held_to`, the low end counts on half of any more budget, and above it on none."""
        shift, doubt, skew = move
        centre = self._measured(row, budgets * math.exp(shift))
        counted = np.minimum(budgets, budgets / 2 + _HALF_COUNTED * held_to / 2).clip(max=held_to)
        less = self._measured(row, counted * math.exp(shift + skew - doubt))
        more = self._measured(row, budgets * math.exp(shift + skew + doubt))
        # Sampling and the shift err independently.
        return Band(
            centre.success,
            (centre.success - np.hypot(centre.success - less.success, less.success - less.low)).clip(0),
            (centre.success + np.hypot(more.success - centre.success, more.high - more.success)).clip(max=1),
        )

    def _slope(self, smaller: int, larger: int) -> float:
        """The exponent between two rows, or NaN if their curves share no level."""
        budgets = np.array([law.budgets_for(self.curves, share)[[smaller, larger]] for share in _SHARES])
        ratios = np.log(budgets[:, 0] / budgets[:, 1])
        ratios = ratios[np.isfinite(ratios)]
        return (
            float(np.median(ratios)) / math.log(self.curves.dim[larger] / self.curves.dim[smaller])
            if len(ratios)
            else math.nan
        )

    def _between(self, dim: float, budgets: np.ndarray) -> Band:
        larger = int(self.curves.dim.searchsorted(dim))
        rise, fall = math.log(dim / self.curves.dim[larger - 1]), math.log(self.curves.dim[larger] / dim)
        floor, ceiling, share = (
            self._measured(larger - 1, budgets),
            self._measured(larger, budgets),
            rise / (rise + fall),
        )
        least, most = np.minimum(floor.low, ceiling.low), np.maximum(floor.high, ceiling.high)
        if math.isnan(slope := self._slope(larger - 1, larger)):
            return Band(floor.success + share * (ceiling.success - floor.success), least, most)
        doubt = _DOUBT_BETWEEN * rise * fall
        up, down = (
            self._moved(larger - 1, budgets, Move(slope * rise, doubt)),
            self._moved(larger, budgets, Move(-slope * fall, doubt)),
        )
        low, high = np.minimum(up.low, down.low).clip(least, most), np.maximum(up.high, down.high).clip(least, most)
        return Band((up.success + share * (down.success - up.success)).clip(low, high), low, high)

    def _shift(self, dim: float) -> Move | None:
        """From the nearest measured dimension to one outside them, if anything tells."""
        curves, dims = self.curves, self.curves.dim
        below = dim < dims[0]
        distance = math.log(dim / dims[0 if below else -1])
        other = int(
            dims.searchsorted(2 * dims[0]).clip(max=len(dims) - 1)
            if below
            else max(0, dims.searchsorted(dims[-1] / 2, "right") - 1)
        )
        rows = (0, other) if below else (other, len(dims) - 1)
        slope = self._slope(*rows) if dims[rows[1]] >= 1.4 * dims[rows[0]] else math.nan
        # Above the largest dimension, the gradients' factor goes on as it ends.
        pair = np.array([dim, dims[0]] if below else [dims[-1] / 2, dims[-1]])
        factors = law.gradient_factor(curves, pair) if pair[0] >= 1 and law.trusts_gradients(curves) else None
        if factors is None:
            if math.isnan(slope):
                return None
            doubt = _DOUBT_OF_A_SLOPE if abs(slope - curves.exponent_theory) < 0.15 else _DOUBT_WITHOUT_LAW
            return Move(slope * distance, doubt * abs(distance) * max(1, abs(distance) / 2))
        by_gradients = math.log(factors[0] / factors[1]) / math.log(pair[0] / pair[1])
        bending, sparseness = (
            1 - min(law.linearity(curves.elasticity, curves.norm), 1 / curves.elasticity),
            max(0, 2 / curves.norm - 1),
        )
        doubt = _DOUBT + _DOUBT_OF_BENDING * bending + sparseness * (_L1_DOUBT + _L1_DOUBT_OF_BENDING * bending)
        if math.isnan(slope):
            choice = bending * min(1, 2 / curves.norm)
            doubt += _DOUBT_OF_CHOICE * choice
            return Move(by_gradients * distance, doubt * abs(distance), -_SKEW_OF_CHOICE * choice * distance)
        return Move((slope + by_gradients) / 2 * distance, (doubt + abs(slope - by_gradients) / 2) * abs(distance))

    def _beyond(self, dim: float, budgets: np.ndarray) -> Band:
        curves, (lowest, highest) = self.curves, self.reach()
        found = self._shift(dim)
        if found is None:
            raise RunError(f"{self._why_no_law()}; attack at two dimensions near d = {dim:g}")
        if not lowest <= dim <= highest:
            raise RunError(f"d = {dim:g} is more than {FURTHEST} times away from those measured; attack nearer to it")
        row = 0 if dim < curves.dim[0] else len(curves.dim) - 1
        nearest = self._measured(row, budgets)
        if dim < curves.dim[0]:
            # More budget than the box can take buys nothing, and the last half of it may buy little.
            saturation = float(law.saturation_of(curves, np.array([dim]))[0])
            held_to = saturation * (1.5 if math.isinf(curves.norm) else 0.75)
            filled = np.fmin(1, law.budgets_for(curves, 0.5)[0] * math.exp(-found.shift) / saturation)
            doubt = found.doubt + _DOUBT_OF_THE_BOX * filled * max(0, math.log(curves.dim[0] / dim) - _NEAR)
            moved = self._moved(row, budgets.clip(max=2 * saturation), found._replace(doubt=doubt), held_to)
            return Band(*(np.minimum(ours, limit) for ours, limit in zip(moved, nearest, strict=True)))
        moved = self._moved(row, budgets, found)
        # A curve that the box has cut off says nothing of how high a larger subspace's goes.
        cut_off = budgets * math.exp(found.shift) > law.saturation_of(curves)[row]
        moved = moved._replace(high=np.where(cut_off, 1, moved.high))
        return Band(*(np.maximum(ours, limit) for ours, limit in zip(moved, nearest, strict=True)))

    def _why_no_law(self) -> str:
        curves = self.curves
        if math.isnan(curves.exponent_theory):
            return f"the law does not cover {curves.family} subspaces at this norm"
        if math.isnan(curves.elasticity):
            return "the law fails on networks that ignore small moves, and only min-norm tells whether this is one"
        return (
            f"this network is far from linear (its elasticity is {curves.elasticity:.1f}), so the law cannot be trusted"
        )
