"""Given two of dimension, budget and success, the third with an interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from advdim_cli.analysis.command_lines import attack_at
from advdim_cli.analysis.surface import Band, Surface
from advdim_cli.errors import InputError, RunError
from advdim_cli.store.records import NO_ATTACK, Curves

WIDEST_SUCCESS, WIDEST_RATIO = 0.5, 16
"""An interval wider than this, in success or as a ratio, is no answer."""
_BUDGETS_TRIED, _DIMS_TRIED = 4096, 200


@dataclass(frozen=True)
class Prediction:
    """`low` and `high` belong to the field that `answer` names."""

    dim: int
    eps: float
    success: float
    low: float
    high: float
    answer: str
    extrapolated: bool
    basis: str


def predict(curves: Curves, dim: int | None, budget: float | None, success: float | None) -> Prediction:
    """Raises RunError to decline."""
    if curves.method == NO_ATTACK:
        raise InputError("these curves hold only a certificate; predict needs an attack's")
    if curves.unequal_dims:
        raise InputError("each sample had a mask of its own size, so these curves belong to no one dimension")
    if curves.eps[-1] <= 0:
        raise InputError("these curves have no budget above 0")
    surface = Surface(curves)
    if success is None:
        assert dim is not None and budget is not None
        success, low, high = (float(each[0]) for each in surface.band(dim, np.array([budget])))
        answer = "success"
        if high - low > WIDEST_SUCCESS:
            raise RunError(f"success could be anywhere from {low:.0%} to {high:.0%}; {_mend(surface, dim)}")
    elif success <= curves.clean_success:
        raise RunError(f"success is {curves.clean_success:.2%} with no attack at all; ask for more than that")
    elif budget is None:
        assert dim is not None
        answer, (budget, low, high) = "eps", _budget_for(surface, dim, success)
    else:
        answer, (dim, low, high) = "dim", _dim_for(surface, budget, success)
    inside = curves.dim[0] <= dim <= curves.dim[-1]
    return Prediction(dim, budget, success, low, high, answer, not inside, surface.basis(dim))


def _mend(surface: Surface, dim: float) -> str:
    curves = surface.curves
    if dim in curves.dim:
        return f"more samples or budgets would tell: {attack_at(curves, f'{dim:g}')}"
    reason = (
        "the law is weak below ℓ2"
        if curves.norm < 2
        else "the box, the luck of the subspace or too few samples leave it open"
    )
    return f"{reason}; this would answer: {attack_at(curves, f'{dim:g}')}"


def _crossings(band: Band, level: float, locate: Callable[[int, int], float]) -> list[float]:
    """Where success, then its high end, then its low end first reach the level; ∞ for never."""
    return [
        locate(part, int(np.argmax(band[part] >= level))) if (band[part] >= level).any() else math.inf
        for part in (0, 2, 1)
    ]


def _budget_for(surface: Surface, dim: int, success: float) -> tuple[float, float, float]:
    measured = surface.curves.eps[surface.curves.eps > 0]
    budgets = np.geomspace(measured[0] / 1e3, measured[-1] * 1e3, _BUDGETS_TRIED)
    band = surface.band(dim, budgets)
    found, low, high = _crossings(band, success, lambda part, at: float(budgets[at]) if at else 0)
    if math.isinf(low):
        raise RunError(f"no budget reaches {success:.1%} at d = {dim}: success ends near {band.success[-1]:.1%}")
    if math.isinf(found) or (high > WIDEST_RATIO * low and (math.isfinite(high) or dim not in surface.curves.dim)):
        raise RunError(f"the budget could be anything from {low:.3g} to {high:.3g}; {_mend(surface, dim)}")
    return found, low, high


def _dim_for(surface: Surface, budget: float, success: float) -> tuple[int, float, float]:
    (lowest, highest), at = surface.reach(), np.array([budget])
    dims = np.union1d(np.geomspace(lowest, highest, _DIMS_TRIED).round().astype(int), surface.curves.dim).tolist()
    band = Band(*np.array([surface.band(dim, at) for dim in dims])[..., 0].T)
    # Success grows with d, so what is known at one dimension also bounds those where the law is in more doubt.
    band = band._replace(high=np.minimum.accumulate(band.high[::-1])[::-1])

    def smallest(part: int, place: int) -> float:
        short, enough = dims[max(0, place - 1)], dims[place]
        while enough - short > 1:
            middle = (short + enough) // 2
            short, enough = (short, middle) if surface.band(middle, at)[part][0] >= success else (middle, enough)
        return enough if place else 1

    found, low, high = _crossings(band, success, smallest)
    if math.isinf(found):
        raise RunError(
            f"at this budget, success is only {band.success[-1]:.1%} ({band.low[-1]:.1%} to {band.high[-1]:.1%}) even "
            f"at d = {highest}"
            + (
                ""
                if highest == surface.curves.ambient_dim
                else f", and nothing tells what lies above; this would answer: "
                f"{attack_at(surface.curves, f'log:{highest}:full:6')}"
            )
        )
    if found < lowest:
        mend = attack_at(surface.curves, f"log:1:{lowest}:8")
        raise RunError(f"d = {lowest} is already enough, and nothing tells what lies below; this would answer: {mend}")
    if min(high, highest) > WIDEST_RATIO * low:
        raise RunError(f"the dimension could be anything from {low:g} to {high:g}; {_mend(surface, found)}")
    return int(found), low, high
