"""The search against AutoAttack, exact solvers and its own bare passes."""

import math
import time
from pathlib import Path

import numpy as np
import torch

import networks
import peers
from cases import CASES
from measure import advdim, report, scratch

_AUTOATTACK = {"trades": (0.3, 500), "robust-resnet": (2 / 255, 500)}
_EXACT_ERRORS = {"lpd-mlp-0.1": (0.1, 0.1445), "lpd-mlp-0.3": (0.3, 0.5985)}
"""By a mixed-integer solver, as Salman et al. publish them."""
_THOROUGH = ("--dims", "full", "--norm", "inf", "--effort", "thorough")


def autoattack():
    import torchattacks

    for name, (budget, count) in _AUTOATTACK.items():
        case = CASES[name]

        def attack(model, x, y, budget=budget):
            return torchattacks.AutoAttack(peers.Contiguous(model.network), eps=budget, n_classes=10, seed=0)(x, y)

        distance, seconds = peers.run(case, np.arange(count), case.ambient_dim, math.inf, case.batch_sizes[-1], attack)
        theirs = np.isinf(distance).mean()
        for effort, allowed, faster in (("standard", 0.005, 20), ("thorough", 0, 10)):
            options = ("--index", f"0:{count}", "--dims", "full", "--norm", "inf", "--eps", budget, "--effort", effort)
            ours = advdim("attack", *case.flags, *options)
            mine = 1 - ours.fooled.mean()
            report(
                "AutoAttack", f"{name}, {count} samples, {effort}",
                f"within {100 * allowed:g} points, {faster}× faster",
                f"accuracy {mine:.1%} in {ours.seconds:.1f} s; AutoAttack {theirs:.1%} in {seconds:.0f} s",
                mine <= theirs + allowed + 1e-9 and ours.seconds * faster <= seconds,
            )  # fmt: skip


def _some_digits(name, samples):
    inputs = networks.subject(name).inputs
    np.savez(scratch("digits.npz"), x=inputs.read(samples), y=inputs.labels[samples])
    return (*networks.flags(name), "--data", scratch("digits.npz"), "--ignore-accuracy")


def exact():
    for name, (budget, true) in _EXACT_ERRORS.items():
        error = advdim("attack", *networks.flags(name), *_THOROUGH, "--eps", budget).fooled.mean()
        report(
            "exact",
            f"{name} at ℓ∞ {budget}",
            f"within 0.15 points of {true:.2%}",
            f"{error:.2%}",
            error >= true - 0.0015,
        )
    samples, true = np.loadtxt(Path(networks.MODELS, "wk17a-mnist-exact.csv"), delimiter=",", skiprows=1).T
    ratio = np.median(advdim("attack", *_some_digits("wk17a", samples.astype(int)), *_THOROUGH).distance[:, 0] / true)
    report("exact", "wk17a, 14 distances", "median within 1%", f"{ratio:.4f} of the exact one", ratio <= 1.01)
    hard = np.loadtxt(Path(networks.MODELS, "small-adv-mnist-hard.txt"), int)
    fooled = advdim("attack", *_some_digits("small-adv", hard), *_THOROUGH, "--eps", 0.3).fooled.sum()
    report("exact", "small-adv, 20 hard digits", "at least 8", f"{fooled} fooled", fooled >= 8)


def overhead():
    """A small MLP, on which the search's own arithmetic shows most. The bare passes run in batches of 512."""
    network, batch = networks.for_peers("plain-mlp"), torch.rand(512, 1, 28, 28, requires_grad=True)
    start = time.perf_counter()
    for _ in range(300):
        torch.autograd.grad(network(batch).sum(), batch)
    each = (time.perf_counter() - start) / (300 * len(batch))
    for p in (math.inf, 2, 1):
        ours = advdim("attack", *networks.flags("plain-mlp"), "--samples", 1000, "--dims", "log:8:784:32", "--norm", p)
        ratio = ours.seconds / (each * ours.passes)
        measured = f"{ratio:.1f}×: {ours.seconds:.1f} s against {each * ours.passes:.1f} s"
        report("overhead", f"plain-mlp sweep, p = {p}", "≤ 5× its bare passes", measured, ratio <= 5)


def bfloat16():
    line = ("attack", *CASES["resnet9"].flags, "--samples", 16, "--dims", "full", "--norm", "inf", "--precision")
    rounded, plain = (advdim(*line, each).distance[:, 0] for each in ("bfloat16", "float32"))
    cost = np.mean(rounded[plain > 0] / plain[plain > 0]) - 1
    report("bfloat16", "resnet9 ℓ∞, 16 images", "costs under 1% of distance", f"{cost:+.2%}", cost < 0.01)
