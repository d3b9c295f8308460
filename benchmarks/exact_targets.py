"""Exact answers against published ones, and bounds beside auto_LiRPA's."""

import time
import warnings

import numpy as np
import torch

import advdim_cli
import networks
from measure import advdim, report

_LIRPA_CASES = {
    "lpd-mlp-0.1": (10000, 0.1, 1), "wong": (1000, 0.1, 0.5), "small-adv": (1000, 0.1, 0.5),
    "sigmoid": (300, 1 / 255, 0.1), "robust-resnet": (30, 1 / 255, 0.1), "madry": (4, 0.02, 0.3),
}  # fmt: skip
"""Samples, and the budgets at full dimension and at d = 32."""


def _exact(name, *options):
    return advdim("certify", *networks.flags(name), "--norm", "inf", "--method", "exact", *options)


def published():
    found = _exact("lpd-mlp-0.1", "--dims", "full", "--eps", 0.1)
    error, most = (found.distance <= 0.1000001).mean(), (found.radius < 0.1).mean()
    measured = f"{error:.2%} to {most:.2%} in {found.seconds:.0f} s"
    report(
        "exact",
        "lpd-mlp-0.1 at 0.1",
        "14.45%, none open, < 900 s",
        measured,
        error == most == 0.1445 and found.seconds < 900,
    )
    found = _exact("wk17a", "--dims", "full", "--eps", 0.1, "--index", "0:500")
    safe = (found.radius >= 0.1).sum()
    report("exact", "wk17a at 0.1, first 500", "≥ 476 safe", f"{safe} in {found.seconds:.0f} s", safe >= 476)
    samples, known = np.loadtxt(f"{networks.MODELS}/wk17a-mnist-exact.csv", delimiter=",", skiprows=1).T
    start, known = time.perf_counter(), known[samples.argsort()]
    found = advdim_cli.certify(
        **networks.keywords("wk17a"), index=samples.astype(int), dims="full", norm="inf", method="exact"
    )
    off = np.abs(np.c_[found.radius, found.distance] / known[:, None] - 1).max()
    report(
        "exact",
        "wk17a's 14 distances",
        "within 0.1%",
        f"within {off:.3%} in {time.perf_counter() - start:.0f} s",
        off < 1e-3,
    )


def small_subspaces():
    for dim in (8, 16, 32):
        found = _exact("small-adv", "--dims", dim, "--eps", 1, "--index", "0:100")
        left = ((found.radius < 1) & np.isinf(found.distance)).sum()
        measured = f"{np.isfinite(found.distance).sum()} fooled, {left} open, {found.seconds / 100:.2f} s a cell"
        report(
            "exact",
            f"small-adv, whole box, d = {dim}",
            "≤ 1 of 100 open, < 5 s a cell",
            measured,
            left <= 1 and found.seconds < 500,
        )


def _lirpa(name, count, dim, budget, method):
    """How many samples it proves, and its seconds, in the same subspaces."""
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    paired = networks.subject(name)
    x, y = paired.read(np.arange(count)), torch.from_numpy(paired.inputs.labels[:count])
    order = torch.from_numpy(
        np.asarray(advdim_cli.sample_subspaces(shape=x.shape[1:], dims=dim, materialize=count).order)
    )
    reach = budget * (order.argsort(dim=1) < dim).view_as(x)
    low, high, network = (x - reach).clamp(0, 1), (x + reach).clamp(0, 1), paired.model.network
    if hasattr(network, "mean"):  # auto_LiRPA cannot pass patches through this wrapper's division.
        x, low, high = ((each - network.mean[:, None, None]) / network.std[:, None, None] for each in (x, low, high))
        network = network.network
    start, proved = time.perf_counter(), 0
    bounded = BoundedModule(network, x[:1], bound_opts={"sparse_intermediate_bounds": True})
    for rows in torch.arange(count).split(2 if name == "madry" else 50):
        box = PerturbationLpNorm(norm=np.inf, x_L=low[rows], x_U=high[rows])
        specs = (torch.eye(10)[y[rows], None] - torch.eye(10))[torch.arange(10) != y[rows, None]].view(-1, 9, 10)
        with torch.set_grad_enabled(method != "CROWN"):
            lower = bounded.compute_bounds((BoundedTensor(x[rows], box),), C=specs, method=method, bound_upper=False)[0]
        proved += int((lower.amin(dim=1) > 0).sum())
    return proved, time.perf_counter() - start


def _beside_lirpa(names, effort, method, share):
    """Both run in this process, after one small run each that pays for imports."""
    warnings.simplefilter("ignore")
    for place, name in enumerate([names[0], *names]):
        count, *budgets = _LIRPA_CASES[name]
        count = max(2, count // share) if place else 2
        for dim, budget in zip((networks.subject(name).probe[0].numel(), 32), budgets, strict=True):
            (theirs, their_seconds), start = _lirpa(name, count, dim, budget, method), time.perf_counter()
            found = advdim_cli.certify(
                **networks.keywords(name),
                index=range(count),
                dims=dim,
                norm="inf",
                eps=budget,
                effort=effort,
                quiet=True,
            )
            ours, seconds = int((found.radius >= budget).sum()), time.perf_counter() - start
            goal = 10 if dim == 32 and effort == "standard" else 2
            measured = f"{ours} against {theirs} of {count}, in {seconds:.1f} s against {their_seconds:.1f}"
            if place:
                report(
                    method,
                    f"{name}, d = {dim}, ε = {budget:.2g}",
                    f"as many, {goal} times as fast",
                    measured,
                    ours >= theirs and goal * seconds <= their_seconds,
                )


def crown():
    _beside_lirpa(list(_LIRPA_CASES), "standard", "CROWN", 1)


def alpha_crown():
    _beside_lirpa(["lpd-mlp-0.1", "small-adv", "wong"], "thorough", "alpha-CROWN", 10)
