"""The step sizes of Appendix B.2."""

import math
from statistics import NormalDist

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.numerics.grids import positions
from advdim_cli.store.records import Stepsizes

PAPER_STEPS = 16


def paper_stepsizes(norm: float, dims: np.ndarray, budgets: np.ndarray, steps: int) -> Stepsizes:
    """Eqs. B.6 and B.10, doubled as the paper does in practice, and its rule for ℓ1."""
    if norm == math.inf:
        # Φ⁻¹(1 − 1/d) is −∞ at d = 1 and 0 at d = 2, so it is floored at 1.
        factors = [2 / max(1, NormalDist().inv_cdf(1 - 1 / max(dim, 2))) for dim in dims]
    elif norm in (1, 2):
        factors = [2 if norm == 2 else math.sqrt(2 * math.pi)] * len(dims)
    else:
        raise InputError(f"the paper gives step sizes only for `norm` 1, 2 and inf, not {norm:g}")
    table = np.outer(factors, budgets) / math.sqrt(steps)
    return Stepsizes(norm=norm, steps=steps, dim=dims, eps=budgets, stepsize=table)


def look_up(table: Stepsizes, norm: float, dims: np.ndarray, budgets: np.ndarray, dense: bool) -> np.ndarray:
    """The step sizes [D, E] for an attack's grid."""
    holder = "the `stepsizes` file"
    if dense and norm != 2:
        raise InputError("the paper's steps work in a dense subspace only at `norm=2`; use min-norm or plain pgd")
    if table.norm != norm:
        raise InputError(f"{holder} is for `norm={table.norm:g}`, not {norm:g}")
    cells = np.ix_(positions(dims, table.dim, "dimension", holder), positions(budgets, table.eps, "budget", holder))
    return table.stepsize[cells]
