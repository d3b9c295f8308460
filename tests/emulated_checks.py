"""Runs every command that takes a device on the emulated one, and prints what happened as JSON."""

import json
import shlex
import sys
from collections import Counter
from unittest.mock import patch

import numpy as np
import torch

import advdim_cli as advdim
from advdim_cli.attacks import candidates
from advdim_cli.attacks.halving import SuccessiveHalving
from advdim_cli.commands.main import run
from emulated_device import DEVICE, counts
from helpers import trained_cnn

COLOUR = sys.argv[1]
CNN = f"-m helpers:small_cnn --weights {COLOUR}/weights.pt -d {COLOUR}/data.npz"
ATTACK = f"attack {CNN} --samples 3 --precision float32 --save-examples"
CERTIFY = f"certify -m model.h5 -d {COLOUR}/data.npz --samples 2 --dims 9,99"
LINES = [
    f"{ATTACK} --dims 200,full --norm inf --steps 4",
    f"{ATTACK} --dims full --norm 0 --eps 40 --target random --steps 4",
    f"{ATTACK} --dims full --norm 1 --eps 90 --method fgsm",
    f"{ATTACK} --dims full --norm inf --eps 0.5 --method square --queries 40",
    f"{ATTACK} -s grassmannian.h5 --norm 2 --eps 9 --method paper-pgd",
    *(f"{ATTACK} -s {family}.h5 --norm 2 --eps 9 --steps 4" for family in ("grassmannian", "fast-dense", "dct")),
    f"attack -m program.pt2 --trust-pickle -d {COLOUR}/data.npz --samples 3 --dims full --norm 2 --eps 9",
    f"{ATTACK} --dims full --norm 2 --eps 9 --levels 256 --steps 4",
    f"certify {CNN} --samples 2 --dims 9,99 --norm 2",
    f"{CERTIFY.replace('9,99', '4,20')} --norm inf --eps 0.02,0.1 --method exact",
    f"{CERTIFY} --norm inf --method ibp",
    f"{CERTIFY} --norm 2 --method smoothing --sigma 0.1 --draws 50",
]
TRAIN = f"train -d {COLOUR}/data.npz --arch madry-cnn --epochs 8"


def command(line):
    status = run(shlex.split(f"{line} -q"))
    assert status == 0, f"exit status {status}"


def same_on_both_devices(line):
    found = []
    for device in ("cpu", "emulated"):
        counts.clear()
        command(f"{line} --device {device} --no-cache --force -o out.h5")
        result = advdim.load("out.h5")
        found.append(result.radius if result.kind == "certificate" else result.sizes)
    assert counts["operations"] > 100 and ((found[0] > 0) & np.isfinite(found[0])).any(), "it did nothing"
    np.testing.assert_allclose(*found, rtol=0.1)
    if "--save-examples" in line:
        command(f"verify out.h5 {CNN} --device emulated")


def trains(line):
    command(f"{line} --device emulated --force -o trained.h5")
    assert advdim.load("trained.h5").training_loss[-1] < advdim.load("trained.h5").training_loss[0]


def chooses(line):
    for device in ("cpu", "emulated"):
        command(f"find-subspaces {CNN} --per-sample --samples 3 {line} --device {device} -o {device}.h5")
    assert advdim.load("emulated.h5").score == advdim.load("cpu.h5").score > 0


def follows_the_model(line):
    """`auto` is the device of the model or the data, unless the model cannot run there."""
    network, (x, y) = trained_cnn(COLOUR), pictures()
    for model, device in ((trained_cnn(COLOUR).to(DEVICE), "emulated"), (lambda batch: network(batch), "cpu")):
        result = advdim.attack(model, x.to(DEVICE), y, dims="full", norm=2, eps=9, quiet=True)
        assert result.provenance["device"] == device and result.fooled.all()


def pictures():
    data = np.load(f"{COLOUR}/data.npz")
    return torch.tensor(data["x"][:3] / 255).float(), data["y"][:3]


def failures():
    command(f"{TRAIN} -o model.h5")
    for family in ("grassmannian", "fast-dense", "dct"):
        command(f"sample-subspaces --shape 3x12x12 --family {family} --dims 300 -o {family}.h5")
    torch.export.save(torch.export.export(WithDevice(), (torch.zeros(8, 3, 12, 12),)), "program.pt2")
    defences = f"{TRAIN} --augment --noise 0.01 --backdoor --adversarial --norm inf --eps 0.01 --steps 1"
    for check, line in [
        *((same_on_both_devices, each) for each in LINES),
        (trains, defences),
        (chooses, "--family patch --dims 9x9 --norm inf --eps 1"),
        (chooses, "--family pixels --dims 240 --norm inf --eps 1"),
        (follows_the_model, "auto"),
    ]:
        try:
            check(line)
        except AssertionError as error:
            yield line, str(error)


class WithDevice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = trained_cnn(COLOUR)

    def forward(self, x):
        return self.network(x + torch.zeros(3, 1, 1, device=x.device))


def attack(**options):
    return advdim.attack(trained_cnn(COLOUR), *pictures(), **{"dims": 300, "norm": 2, "device": DEVICE} | options)


def caught():
    mix = candidates.mix
    for name, mistake in {
        "a host tensor in a step": lambda start, end, share: mix(start, end, torch.full((1, 1), share)),
        "float64 in a step": lambda start, end, share: mix(start.double(), end, share).float(),
    }.items():
        with patch.object(candidates, "mix", mistake):
            attack(device="cpu", eps=9)
            try:
                attack(eps=9)
            except RuntimeError, TypeError:
                yield name


def counted(function, name, tally):
    """Adds up the calls of a function, and the operations and reads within them."""

    def call(*arguments, **keywords):
        before = counts.copy()
        result = function(*arguments, **keywords)
        tally.update({name: 1} | {(name, key): counts[key] - before[key] for key in ("operations", "reads")})
        return result

    return call


def costs(norm):
    """This device cannot run a compiled graph, so a stand-in for torch.compile marks what would be inside one."""
    tally = Counter()
    with (
        patch.object(torch, "compile", lambda function, **_: counted(function, "graph", tally)),
        patch("advdim_cli.models.speedups._compile", lambda model: None),
        patch.object(candidates.Candidates, "step", counted(candidates.Candidates.step, "step", tally)),
        patch.object(SuccessiveHalving, "run", counted(SuccessiveHalving.run, "run", tally)),
        patch.object(SuccessiveHalving, "_confirm", counted(SuccessiveHalving._confirm, "confirm", tally)),
    ):
        counted(attack, "attack", tally)(norm=norm, compile=True)
    step = {
        "reads": tally["step", "reads"] / tally["step"],
        "reads of the whole command": tally["attack", "reads"] / tally["step"],
        "in the graphs": tally["graph", "operations"] / tally["step"],
        "outside the graphs": (tally["step", "operations"] - tally["graph", "operations"]) / tally["step"],
    }
    return step, (tally["run", "reads"] - tally["confirm", "reads"]) / tally["step"]


report = {"failures": dict(failures()), "caught": list(caught())}
measured = {norm: costs(norm) for norm in ("inf", 1)}
report["steps"], report["reads a step"] = ({norm: each[part] for norm, each in measured.items()} for part in (0, 1))
print(json.dumps(report))
