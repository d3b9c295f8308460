"""Certificates, and the ways of training beyond the plain one."""

import numpy as np

from cases import CASES
from measure import advdim, report, scratch


def certificates():
    whole = advdim("certify", *CASES["wong"].flags, "--dims", "full", "--norm", "inf", "--eps", 0.1)
    error = (whole.radius < 0.1).mean()
    report(
        "bounds", "crown, wong ℓ∞ 0.1, 10,000 digits", "≤ 5.9%", f"{error:.2%} in {whole.seconds:.0f} s", error <= 0.059
    )
    for name, count in (("wong", 100), ("madry", 8), ("trades", 4), ("resnet9", 2)):
        line = (*CASES[name].flags, "--index", f"0:{count}", "--dims", "10%,full", "--norm", "inf")
        attack = advdim("attack", *line)
        for method in ("ibp", "crown"):
            proof = advdim("certify", *line, "--method", method)
            shares = np.median((proof.radius / attack.distance.clip(1e-30))[attack.distance[:, -1] > 0, -1])
            measured = f"radius {shares:.2g} of the distance at full d; {proof.seconds:.1f} s"
            report(
                "bounds",
                f"{method}, {name} ℓ∞, {count} samples × 2 d",
                "no radius above a distance",
                measured,
                (proof.radius <= attack.distance).all(),
            )


def _train(device, data, *options):
    return advdim("train", "-d", data, "--arch", "madry-cnn", "--device", device, *options, output="model.h5")


def smoothing(device):
    _train(device, "mnist", "--noise", 0.5, "--epochs", 1)
    line = ("-m", scratch("model.h5"), "-d", "mnist", "--index", "0:200", "--dims", "full", "--device", device)
    proof = advdim("certify", *line, "--norm", 2, "--method", "smoothing")
    near, far = (proof.radius >= [0.5, 1]).mean(axis=0)
    measured = f"{near:.1%} certified at 0.5 and {far:.1%} at 1, in {proof.seconds:.0f} s"
    report("defences", "smoothing after one epoch with --noise 0.5, 200 digits", "", measured)


def backdoor(device):
    model = _train(device, "mnist-mini", "--backdoor")
    measured = (
        f"accuracy {model.test_accuracy:.1%}, trigger success {model.trigger_success:.1%}, in {model.seconds:.0f} s"
    )
    report("defences", "train --backdoor, mnist-mini", "", measured)


def adversarial(device):
    model = _train(device, "mnist", "--adversarial", "--norm", "inf", "--eps", 0.3)
    line = ("-m", scratch("model.h5"), "-d", "mnist", "--index", "0:1000", "--dims", "full", "--device", device)
    accuracy = 1 - advdim("attack", *line, "--norm", "inf", "--eps", 0.3, "--effort", "thorough").fooled.mean()
    measured = (
        f"{accuracy:.1%} of 1,000 digits under thorough, {model.test_accuracy:.2%} clean, after {model.seconds:.0f} s"
    )
    report(
        "defences",
        "train --adversarial, ℓ∞ 0.3",
        "≥ 85%, in < 30 minutes",
        measured,
        accuracy >= 0.85 and model.seconds < 1800,
    )
