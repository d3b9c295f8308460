"""advdim's attacks beside the peers', on the same weights, samples and subspaces."""

from functools import cache

import numpy as np

import peers
from cases import CASES
from measure import advdim, label, report

_FIXED_LEVELS = (0.02, 0.1, 0.5, 0.9)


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
        "1 speed", label(case, p), f"≥ {goal}×",
        f"**{total / ours.seconds:.0f}×**: {ours.seconds:.1f} s, {ours.memory:.0f} MiB, "
        f"{ours.passes / ours.distance.size:.1f} passes; {peer} {total:.0f} s, {memory:.0f} MiB",
        total / ours.seconds >= goal,
    )  # fmt: skip
    mine, theirs = 100 * np.array(cells).T
    report(
        "4 strength" if case.robust else "1 strength", label(case, p), "mean ≥ peer's; cells ≥ −1",
        f"{mine.mean():.1f}% against {theirs.mean():.1f}%; worst of {len(cells)} cells {(mine - theirs).min():+.1f}",
        mine.mean() >= theirs.mean() and (mine - theirs).min() >= -1 - 1e-9,
    )  # fmt: skip


def min_norm(case, p):
    """Each peer gets 5 times advdim's time for each (sample, d), and then 10 times, or 2.5 if 5 was enough."""
    ours, budgets = _sweep(case.name, p)
    columns, rows = _spread_of_dims(ours, min(3, case.checked_dims + 1)), slice(case.few_samples)
    samples, batch_size = ours.sample[rows], case.batch_sizes[-1]
    wanted = (ours.distance[rows, columns, None] <= budgets).mean()

    def success(name, steps):
        found = []
        for column in columns:
            distance = ours.distance[:, column]
            attack = peers.min_norm_attacks(p, float(np.median(distance[np.isfinite(distance)])))[name]
            found.append(
                peers.run(
                    case, samples, ours.dim[column], p, batch_size, lambda *batch, run=attack: run(*batch, steps)
                )[0]
            )
        return (np.array(found)[..., None] <= budgets).mean()

    def best_given(factor, names):
        steps = peers.steps_within(case.name, factor * ours.seconds, ours.distance.size)
        return max((success(name, steps), name, steps) for name in names)

    at_five, name, steps = best_given(5, peers.min_norm_attacks(p, 1))
    factor = 10 if at_five < wanted else 2.5
    other = best_given(factor, [name])[0]
    measured = f"{wanted:.1%}; {name} {at_five:.1%} in 5× the time ({steps} steps), {other:.1%} in {factor}×"
    report("2", label(case, p), "peers lower in 5× the time", measured, at_five < wanted)


def fixed_budget(case, p):
    """Whole processes. The peer attacks the sweep's samples, and its time is scaled up to advdim's number."""
    swept, _ = _sweep(case.name, p)
    peer, batch_size, start_up, _ = peers.fastest_pgd(case.name, p)
    distance, compared = swept.distance[:, -1], swept.sample[:500]
    ratios, gains = [], []
    for budget in np.quantile(
        distance[np.isfinite(distance) & (distance > 0)], _FIXED_LEVELS[case.name == "resnet50" :]
    ):
        ours = advdim(
            "attack", *case.flags, "--samples", case.fixed_samples, "--dims", "full", "--norm", p, "--eps", budget
        )
        fooled, seconds = peers.run_pgd(case, peer, batch_size, compared, case.ambient_dim, p, budget)
        ratios.append((start_up + seconds * case.fixed_samples / len(compared), ours.seconds))
        gains.append(100 * (ours.fooled[np.isin(ours.sample, compared)].mean() - fooled.mean()))
    theirs, mine = np.array(ratios).T
    overall, least = theirs[-3:].sum() / mine[-3:].sum(), (theirs / mine).min()
    report(
        "3", label(case, p), "≥ 2×, never < 1×, as strong",
        f"**{overall:.1f}×** {peer}, least {least:.1f}×; success {min(gains):+.1f} to {max(gains):+.1f} points",
        overall >= 2 and least >= 1 and min(gains) > -1e-9,
    )  # fmt: skip


def thorough(case, p):
    if case.options["data"] != "mnist":
        return  # 1,000 steps of each peer would take hours here.
    ours = advdim(
        "attack", *case.flags, "--samples", case.few_samples, "--dims", "full", "--norm", p, "--effort", "thorough"
    )
    mine, passes = float(np.median(ours.distance)), ours.passes / ours.distance.size
    theirs, name = min(
        (
            np.median(
                peers.run(
                    case,
                    ours.sample,
                    case.ambient_dim,
                    p,
                    case.batch_sizes[-1],
                    lambda *batch, run=attack: run(*batch, 1000),
                )[0]
            ),
            name,
        )
        for name, attack in peers.min_norm_attacks(p, mine).items()
    )
    measured = f"median {mine:.4g} in {passes:.0f} passes; {name} {theirs:.4g}"
    report("4 thorough", label(case, p), "≤ best peer's, ≤ 250 passes", measured, mine <= theirs and passes <= 250)


def gpu(case, p):
    if case.device == "cpu" or case.name != "madry":
        return
    ours = advdim("attack", *case.flags, "--dims", "log:8:784:32", "--norm", p)
    peer, size, _, _ = peers.fastest_pgd(case.name, p)
    theirs = 16 * len(ours.sample) / peers.run_pgd(case, peer, size, ours.sample, 784, p, 1e-4)[1]
    rate = ours.passes / ours.seconds
    report("GPU", label(case, p), "< 15 s for 10,000 × 32", f"{ours.seconds:.1f} s", ours.seconds < 15)
    report("GPU", label(case, p), "≥ 2× the passes a second", f"{rate:,.0f}; {peer} {theirs:,.0f}", rate >= 2 * theirs)
