"""FGSM, targeted, sparse and black-box attacks, each beside its peer."""

import math

import numpy as np

import peers
from cases import CASES
from measure import advdim, report, scratch


def _ours(name, count, *options, output="out.h5"):
    return advdim("attack", *CASES[name].flags, "--index", f"0:{count}", "--dims", "full", *options, output=output)


def _theirs(name, count, p, attack):
    case = CASES[name]
    return peers.run(case, np.arange(count), case.ambient_dim, p, case.batch_sizes[-1], attack)


def _torchattacks(attack, **options):
    import torchattacks

    # These attacks drop finished samples from their batch, which a mask would not follow; at full d it does nothing.
    return lambda model, x, y: getattr(torchattacks, attack)(peers.Contiguous(model.network), **options)(x, y)


def _beside(ours, distance, seconds):
    theirs = np.isfinite(distance).mean()
    return f"{ours.fooled.mean():.2%} in {ours.seconds:.1f} s; torchattacks {theirs:.2%} in {seconds:.1f} s"


def fgsm():
    ours = _ours("wong", 10_000, "--norm", "inf", "--eps", 0.1, "--method", "fgsm", output="fgsm.h5")
    distance, seconds = _theirs("wong", 10_000, math.inf, _torchattacks("FGSM", eps=0.1))
    start_up = peers.fastest_pgd("wong", math.inf)[2]
    error = ours.fooled.mean()
    measured = _beside(ours, distance, seconds + start_up)
    report("attackers", "fgsm, wong ℓ∞ 0.1, 10,000 digits", "3.9% ± 0.1", measured, abs(error - 0.039) <= 0.001)
    _ours("wong", 10_000, "--norm", "inf", "--eps", 0.1, output="pgd.h5")
    worst = advdim("aggregate", "--worst-case", scratch("fgsm.h5"), scratch("pgd.h5"))
    report("attackers", "--worst-case of that and pgd", "", f"{worst.success.item():.2%} in {worst.seconds:.2f} s")


def targeted():
    from adv_lib.attacks import ddn

    ours = _ours("madry", 500, "--norm", 2, "--target", "random")
    case, mine = CASES["madry"], float(np.median(ours.distance))
    x, _, _ = case.batch(ours.sample, case.ambient_dim)
    target = x.new_tensor(ours.target).long()
    steps = peers.steps_within("madry", ours.seconds, len(x))
    examples = ddn(case.network, x, target, targeted=True, steps=steps, init_norm=mine, levels=None)
    sizes = (examples - x).flatten(1).norm(dim=1).where(case.network(examples).argmax(dim=1) == target, math.inf)
    measured = f"median {mine:.3f} in {ours.seconds:.1f} s; DDN {sizes.median():.3f} in the same time ({steps} steps)"
    report("attackers", "--target random, madry ℓ2, 500 digits", "", measured)


def sparse():
    from adv_lib.attacks import sigma_zero

    ours = _ours("madry", 500, "--norm", 0)
    steps = peers.steps_within("madry", ours.seconds, 500)
    found = [
        _theirs("madry", 500, 0, lambda *batch, count=steps * factor: sigma_zero(*batch, count)) for factor in (1, 10)
    ]
    measured = (
        f"median {np.median(ours.distance):g}, mean {ours.distance.mean():.2f} in {ours.seconds:.1f} s; σ-zero "
        + ", ".join(
            f"{np.median(counts):g} and {counts[np.isfinite(counts)].mean():.2f} in {seconds:.1f} s"
            for counts, seconds in found
        )
    )
    report(
        "attackers",
        "madry ℓ0, 500 digits",
        "≤ σ-zero's in the same time",
        measured,
        np.median(ours.distance) <= np.median(found[0][0]),
    )


def square():
    for p, norm, budget in ((math.inf, "Linf", 0.15), (2, "L2", 2)):
        ours = _ours("madry", 1000, "--norm", p, "--eps", budget, "--method", "square", "--queries", 1000)
        attack = _torchattacks("Square", norm=norm, eps=budget, n_queries=1000)
        distance, seconds = _theirs("madry", 1000, p, attack)
        measured = _beside(ours, distance, seconds)
        met = ours.fooled.mean() >= np.isfinite(distance).mean()
        report("attackers", f"square, madry {norm} {budget}, 1,000 digits, 1,000 queries", "no weaker", measured, met)
