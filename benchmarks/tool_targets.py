"""Memory, start-up, and the commands around the attack."""

import sys
from dataclasses import replace

import numpy as np

from advdim_cli.store.reading import read
from advdim_cli.store.records import AttackResult
from cases import CASES
from measure import ADVDIM, advdim, report, scratch, timed
from networks import DATA, flags


def memory():
    line = ("attack", *CASES["madry"].flags, "--dims", "log:8:784:16", "--norm", "inf", "--save-examples")
    few, many = (advdim(*line, "--samples", count).memory for count in (100, 1000))
    measured = f"{many / few - 1:+.1%}: {few:.0f} to {many:.0f} MiB"
    report("memory", "madry, 100 to 1,000 samples, with examples", "peak < +10%", measured, many < 1.1 * few)


def commands():
    advdim(
        "attack", *CASES["wong"].flags, "--samples", 50, "--dims", "log:8:784:32", "--norm", "inf", output="small.h5"
    )
    small, random = read(scratch("small.h5"), AttackResult), np.random.default_rng(0)
    rows = random.integers(50, size=50_000)
    repeated = {key: table[rows] for key, table in small.sample_tables().items() if key != "sample"}
    repeated["distance"] *= random.uniform(0.9, 1.1, (50_000, 1)).astype(np.float32)
    large = replace(small, sample=np.arange(50_000), **repeated)
    large.without_rows().save(scratch("large.h5"), force=True)
    seconds = advdim("aggregate", scratch("large.h5"), output="curves.h5").seconds
    report("commands", "aggregate, 50,000 samples × 32 dimensions", "< 5 s", f"{seconds:.2f} s", seconds < 5)

    torch_seconds = min(timed(sys.executable, "-c", "import torch")[0] for _ in range(3))
    for line in (
        ["--help"],
        ["stepsize", "--norm", "inf", "--eps", "8/255", "--dims", "3072"],
        ["sample-subspaces", "--shape", "3x224x224", "--dims", "log:32"],
        ["inspect", scratch("small.h5")],
    ):
        seconds = min(timed(*ADVDIM, *line)[0] for _ in range(3))
        goal = f"< ¼ of importing torch ({torch_seconds:.2f} s)"
        report("start-up", line[0], goal, f"{seconds:.2f} s", seconds < torch_seconds / 4)

    for subject, output, *line in (
        ("aggregate, 50 samples", "out.h5", "aggregate", scratch("small.h5")),
        ("plot, 32 curves", "out.png", "plot", scratch("curves.h5")),
        ("plot, from an attack of 50,000 samples", "out.pdf", "plot", scratch("large.h5")),
    ):
        report("commands", subject, "", f"{advdim(*line, output=output).seconds:.2f} s")
    photos = ("sample-subspaces", "--family", "pca", "--dims", 1, "-d", f"{DATA}/imagenet-sample", "--resize", 32)
    report("commands", "reading and resizing 1,000 photos, and their PCA", "", f"{advdim(*photos).seconds:.2f} s")


def training(device):
    for data, goal in (("mnist-mini", ""), ("mnist", "≥ 98.95% in < 240 s")):
        model = advdim("train", "-d", data, "--arch", "madry-cnn", "--device", device)
        met = model.test_accuracy >= 0.9895 and model.seconds < 240 if goal else None
        report(
            "training", f"train madry-cnn on {data}", goal, f"{model.test_accuracy:.2%} in {model.seconds:.0f} s", met
        )


def _digits(count):
    inputs, file = CASES["madry"].subject.inputs, scratch(f"digits-{count}.npz")
    np.savez(file, x=inputs.read(np.arange(count)), y=inputs.labels[:count])
    return file


def tenfold():
    """Every command that reads samples, on a plain MLP. Start-up is in both times."""
    seconds = {}
    for count in (1000, 10_000):
        subject, grid = (*flags("plain-mlp"), "--samples", count), ("--dims", "32,128,full", "--norm", "inf")
        attack, proof = scratch(f"attack-{count}.h5"), scratch(f"proof-{count}.h5")
        for command, *line in (
            ("attack", *subject, *grid, "--levels", 256, "--save-examples", "-o", attack),
            ("certify", *subject, *grid, "--eps", "0.02,0.05", "-o", proof),
            ("find-subspaces", *subject, "--dims", 32, "--norm", 2, "-o", scratch(f"chosen-{count}.h5")),
            ("train", "-d", _digits(count), "--arch", "mlp", "-o", scratch(f"model-{count}.h5")),
            (
                "sample-subspaces",
                "--family",
                "pca",
                "-d",
                _digits(count),
                "--dims",
                32,
                "-o",
                scratch(f"pca-{count}.h5"),
            ),
            ("verify", attack, *flags("plain-mlp")),
            ("aggregate", attack, "-o", scratch(f"curves-{count}.h5")),
            ("predict", attack, "--dims", 400, "--success", 0.5),
            ("inspect", attack),
            ("compare", attack, "--eps", 0.05),
            ("plot", attack, "-o", scratch(f"curves-{count}.png")),
            ("report", attack, "-o", scratch(f"report-{count}.html")),
            ("export", attack, "-o", scratch(f"pictures-{count}")),
        ):
            seconds.setdefault(command, []).append(timed(*ADVDIM, command, *line)[0])
    for command, (few, many) in seconds.items():
        report(
            "tenfold",
            f"{command}, 1,000 and 10,000 digits",
            "< 10 times",
            f"{few:.1f} and {many:.1f} s",
            many < 10 * few,
        )
