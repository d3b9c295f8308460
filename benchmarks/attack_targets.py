"""advdim's attacks beside the peers', on the same weights, samples and subspaces."""

from functools import cache

import numpy as np

import peers
from cases import CASES
from measure import advdim, label, report


@cache
def _sweep(name, p):
    """advdim's whole grid, and log-spaced budgets that span its curves."""
    case = CASES[name]
    dims = f"log:8:full:{case.grid}"
    ours = advdim("attack", *case.flags, "--samples", case.sweep_samples, "--dims", dims, "--norm", p)
    found = ours.distance[np.isfinite(ours.distance) & (ours.distance > 0)]
    return ours, np.geomspace(np.quantile(found, 0.005), found.max(), case.grid)


def _spread_of_dims(ours, count):
    """Positions of dimensions, from the largest down to the smallest in which a fifth of the samples can be fooled."""
    first = np.argmax((np.isfinite(ours.distance) & (ours.distance > 0)).mean(axis=0) >= 0.2)
    return np.unique(np.linspace(len(ours.dim) - 1, first, count).round().astype(int))


def sweep(case, p):
    """The paper's grid. The peer runs the cells where the curves are steepest, and its total is extrapolated."""
    ours, budgets = _sweep(case.name, p)
    peer, batch_size, _, memory = peers.fastest_pgd(case.name, p)
    cells, seconds = [], []
    for column in _spread_of_dims(ours, case.checked_dims):
        distance = ours.distance[:, column]
        levels = np.quantile(distance[np.isfinite(distance) & (distance > 0)], [0.2, 0.5, 0.9])
        for budget in np.unique(budgets[budgets.searchsorted(levels).clip(max=case.grid - 1)]):
            fooled, took = peers.run_pgd(case, peer, batch_size, ours.sample, ours.dim[column], p, budget)
            cells.append(((distance <= budget).mean(), fooled.mean()))
            seconds.append(took)
    total = np.mean(seconds) * len(ours.dim) * case.grid
    goal = 100 if case.grid == 32 else 15
    report(
        "sweep speed", label(case, p), f"≥ {goal}×",
        f"**{total / ours.seconds:.3g}×**: {ours.seconds:.1f} s, {ours.memory:.0f} MiB, "
        f"{ours.passes / ours.distance.size:.1f} passes; {peer} {total:.0f} s, {memory:.0f} MiB",
        total / ours.seconds >= goal,
    )  # fmt: skip
    mine, theirs = 100 * np.array(cells).T
    report(
        "sweep strength", label(case, p), "mean ≥ peer's; cells ≥ −1",
        f"{mine.mean():.1f}% against {theirs.mean():.1f}%; worst of {len(cells)} cells {(mine - theirs).min():+.1f}",
        mine.mean() >= theirs.mean() and (mine - theirs).min() >= -1 - 1e-9,
    )  # fmt: skip


def gpu(case, p):
    if case.device == "cpu" or case.name != "madry":
        return
    ours = advdim("attack", *case.flags, "--dims", "log:8:784:32", "--norm", p)
    peer, size, _, _ = peers.fastest_pgd(case.name, p)
    theirs = 16 * len(ours.sample) / peers.run_pgd(case, peer, size, ours.sample, 784, p, 1e-4)[1]
    rate = ours.passes / ours.seconds
    report("GPU", label(case, p), "< 15 s for 10,000 × 32", f"{ours.seconds:.1f} s", ours.seconds < 15)
    report("GPU", label(case, p), "≥ 2× the passes a second", f"{rate:,.0f}; {peer} {theirs:,.0f}", rate >= 2 * theirs)
