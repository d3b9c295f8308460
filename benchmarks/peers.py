"""The peers' attacks behind one interface. Run as a script, it is one peer's whole process on one batch."""

import json
import math
import sys
import time
import warnings
from functools import cache
from unittest.mock import MagicMock

import numpy as np
import torch

from advdim_cli.analysis.stepsizes import paper_stepsizes
from cases import CASES
from measure import timed

sys.modules["visdom"] = MagicMock()  # adversarial-library imports it, for plots only.
warnings.simplefilter("ignore")


class Contiguous(torch.nn.Module):
    """A channels-last network whose gradient is contiguous again, which torchattacks needs."""

    def __init__(self, network):
        super().__init__()
        self.network = network
        self.training = False

    def seen(self, inputs):
        return inputs

    def forward(self, inputs):
        return self.network(self.seen(inputs.flatten(1).view_as(inputs)))


class Masked(Contiguous):
    """The model as seen through a subspace: moves outside the mask do nothing, and get no gradient."""

    def __init__(self, network, clean, mask):
        super().__init__(network)
        self.clean, self.mask = clean, mask

    def seen(self, inputs):
        return torch.lerp(self.clean, inputs, self.mask)


def _torchattacks(model, x, y, p, budget, stepsize, steps):
    import torchattacks

    attack = {2: torchattacks.PGDL2, math.inf: torchattacks.PGD}[p]
    return attack(model, eps=budget, alpha=stepsize, steps=steps, random_start=False)(x, y)


def _foolbox(model, x, y, p, budget, stepsize, steps):
    import foolbox

    attack = {1: foolbox.attacks.L1PGD, 2: foolbox.attacks.L2PGD, math.inf: foolbox.attacks.LinfPGD}[p]
    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=x.device)
    return attack(abs_stepsize=stepsize, steps=steps, random_start=False).run(wrapped, x, y, epsilon=budget)


def _art(model, x, y, p, budget, stepsize, steps):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch
    from art.estimators.classification import PyTorchClassifier

    classes = model.network(x[:1]).shape[1]
    device = "gpu" if x.is_cuda else "cpu"
    wrapped = PyTorchClassifier(
        model, torch.nn.CrossEntropyLoss(), x.shape[1:], classes, clip_values=(0, 1), device_type=device
    )
    attack = ProjectedGradientDescentPyTorch(
        wrapped, p, budget, stepsize, max_iter=steps, batch_size=len(x), verbose=False
    )
    # Its closing count of successes would evaluate the model in batches that do not match the mask.
    sys.modules[type(attack).__module__].compute_success = lambda *args, **kwargs: 0.0
    return torch.from_numpy(attack.generate(x.cpu().numpy(), np.eye(classes)[y.cpu()])).to(x.device)


def _adversarial_library(model, x, y, p, budget, stepsize, steps):
    from adv_lib.attacks import pgd_linf

    return pgd_linf(model, x, y, budget, steps=steps, random_init=False, absolute_step_size=stepsize)


PGD = {
    "torchattacks": (_torchattacks, (2, math.inf)),
    "Foolbox": (_foolbox, (1, 2, math.inf)),
    "ART": (_art, (1, 2, math.inf)),
    "adversarial-library": (_adversarial_library, (math.inf,)),
}


def min_norm_attacks(p, typical):
    """adversarial-library's attacks, which are told a typical distance. Each takes (model, x, y, steps)."""
    from adv_lib.attacks import ddn, fmn, pdpgd

    def growth(steps):
        return 0.3 if steps < 300 else 0.05  # FMN's and DDN's defaults move the radius too slowly for a short run.

    attacks = {
        "FMN": lambda model, x, y, steps: fmn(
            model, x, y, p, steps=steps, α_init=10 if p == math.inf else 1, γ_init=growth(steps)
        ),
        "PDPGD": lambda model, x, y, steps: pdpgd(model, x, y, p, num_steps=steps),
    }
    if p == 2:
        attacks["DDN"] = lambda model, x, y, steps: ddn(model, x, y, steps=steps, init_norm=typical, levels=None)
    return attacks


def run(case, samples, dim, p, batch_size, attack):
    """Each sample's distance, infinite if it was not fooled, and the seconds that the attack took."""
    distances, seconds = [], 0.0
    for x, y, mask in zip(*(each.split(batch_size) for each in case.batch(samples, dim)), strict=True):
        model = Masked(case.network, x, mask).eval()
        start = time.perf_counter()
        examples = attack(model, x.clone(), y).detach()
        size = ((examples - x) * mask).flatten(1).norm(p, dim=1).cpu()
        seconds += time.perf_counter() - start
        with torch.no_grad():
            fooled, wrong = ((model(each).argmax(dim=1) != y).cpu() for each in (examples, x))
        distances.append(torch.where(wrong, 0, torch.where(fooled, size, torch.inf)))
    return torch.cat(distances).numpy(), seconds


def run_pgd(case, peer, batch_size, samples, dim, p, budget, steps=16):
    """Which samples a peer's PGD fools with the paper's step sizes, and its seconds."""
    stepsize = float(paper_stepsizes(p, [dim], [budget], 16).stepsize.item())

    def attack(model, x, y):
        return PGD[peer][0](model, x, y, p, float(budget), stepsize, steps)

    distance, seconds = run(case, samples, dim, p, batch_size, attack)
    return distance <= budget * 1.001, seconds


@cache
def fastest_pgd(name, p):
    """The peer and batch size that win a race, and the start-up seconds and peak memory of that peer's process."""
    case, entries = CASES[name], []
    for peer in (peer for peer, (_, norms) in PGD.items() if p in norms):
        for size in case.batch_sizes:
            race = (case, peer, size, np.arange(size), case.ambient_dim, p, 1e-4)
            run_pgd(*race, steps=1)
            entries.append((run_pgd(*race, steps=4 if name == "resnet50" else 16)[1] / size, peer, size))
    _, peer, size = min(entries)
    return peer, size, *timed(sys.executable, __file__, json.dumps([name, case.device, peer, size, p]))


def steps_within(name, seconds, samples):
    """The fastest PGD's pass is cheaper than any other attack's, so these steps take at least that long."""
    return math.ceil(seconds / samples / _pass_seconds(name))


@cache
def _pass_seconds(name):
    case, (peer, size, _, _) = CASES[name], fastest_pgd(name, math.inf)
    return run_pgd(case, peer, size, np.arange(size), case.ambient_dim, math.inf, 1e-4)[1] / size / 16


if __name__ == "__main__":
    name, device, peer, size, p = json.loads(sys.argv[1])
    CASES[name].device = device
    run_pgd(CASES[name], peer, size, np.arange(size), CASES[name].ambient_dim, p, 1e-4, steps=1)
