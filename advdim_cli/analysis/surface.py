"""success(d, ε) with an interval, at dimensions and budgets that were not measured.

A measured curve is moved along the budget's axis to stand for another dimension. Doubt about how far to move it is
kept as a logarithm, and becomes doubt about success through the curve's own slope.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from advdim_cli.analysis import law
from advdim_cli.analysis.command_lines import attack_at
from advdim_cli.analysis.moves import Move, moves_to, why_no_move
from advdim_cli.errors import RunError
from advdim_cli.numerics.measures import measure
from advdim_cli.store.records import Curves

FURTHEST = 256
"""The largest ratio between a dimension and the nearest measured one."""
_FINE_GRID = 1.3


class Band(NamedTuple):
    """Each is an array over budgets."""

    success: np.ndarray
    low: np.ndarray
    high: np.ndarray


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
        lowest = max(1, math.ceil(dims[0] / FURTHEST)) if moves_to(self.curves, dims[0] / 2) else dims[0]
        highest = min(self.curves.ambient_dim, dims[-1] * FURTHEST) if moves_to(self.curves, dims[-1] * 2) else dims[-1]
        return int(lowest), int(highest)

    def _measured(self, row: int, budgets: np.ndarray) -> Band:
        """Between budgets that lie far apart, and past the last, all that is known is that success never falls."""
        curves, positive = self.curves, self.curves.eps > 0
        grid, start = curves.eps[positive], curves.clean_success
        if measure(
            curves.norm
        ).counts:  # A count is whole, so any measured budget with the same whole part stands for this one.
            whole = np.floor(budgets)
            same = grid[(grid.searchsorted(whole + 1) - 1).clip(0)]
            budgets = np.where(np.floor(same) == whole, same, whole)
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
        """The low end counts on no budget above `held_to`."""
        centre = self._measured(row, budgets * math.exp(move.shift))
        less = self._measured(row, budgets.clip(max=held_to) * math.exp(move.shift - move.doubt))
        more = self._measured(row, budgets * math.exp(move.shift + move.doubt))
        # Sampling and the shift err independently.
        return Band(
            centre.success,
            (centre.success - np.hypot(centre.success - less.success, less.success - less.low)).clip(0),
            (centre.success + np.hypot(more.success - centre.success, more.high - more.success)).clip(max=1),
        )

    def _between(self, dim: float, budgets: np.ndarray) -> Band:
        dims = self.curves.dim
        larger = int(dims.searchsorted(dim))
        share = math.log(dim / dims[larger - 1]) / math.log(dims[larger] / dims[larger - 1])
        up, down = self._measured(larger - 1, budgets), self._measured(larger, budgets)
        least, most = np.minimum(up.low, down.low), np.maximum(up.high, down.high)
        if moves := moves_to(self.curves, dim):
            up, down = (self._moved(row, budgets, move) for row, move in moves)
        low, high = np.minimum(up.low, down.low).clip(least, most), np.maximum(up.high, down.high).clip(least, most)
        return Band((up.success + share * (down.success - up.success)).clip(low, high), low, high)

    def _beyond(self, dim: float, budgets: np.ndarray) -> Band:
        curves, (lowest, highest) = self.curves, self.reach()
        if not (moves := moves_to(curves, dim)):
            raise RunError(
                f"{why_no_move(curves)}; two dimensions would tell, and this would answer: "
                f"{attack_at(curves, f'{dim:g}')}"
            )
        if not lowest <= dim <= highest:
            raise RunError(
                f"d = {dim:g} is more than {FURTHEST} times away from those measured; this would answer: "
                f"{attack_at(curves, f'{dim:g}')}"
            )
        ((row, found),) = moves
        nearest = self._measured(row, budgets)
        if dim < curves.dim[0]:
            # More budget than the box can take buys nothing, and the last half of it may buy little.
            saturation = float(law.saturation_of(curves, np.array([dim]))[0])
            moved = self._moved(row, budgets.clip(max=2 * saturation), found, held_to=saturation)
            return Band(*(np.minimum(ours, limit) for ours, limit in zip(moved, nearest, strict=True)))
        moved = self._moved(row, budgets, found)
        # A curve that the box has cut off says nothing of how high a larger subspace's goes.
        cut_off = budgets * math.exp(found.shift) > law.saturation_of(curves)[row]
        moved = moved._replace(high=np.where(cut_off, 1, moved.high))
        return Band(*(np.maximum(ours, limit) for ours, limit in zip(moved, nearest, strict=True)))
