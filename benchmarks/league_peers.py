"""The peers' attacks on a cell of the league."""

import math

import numpy as np
import torch

import league_table
import networks
import peers
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.subspaces.bases import Coordinates
from advdim_cli.subspaces.recipe import SubspaceRecipe

_CHALLENGE = 0.98
"""Fixed-budget peers get this share of each sample's best-known distance."""


class InSubspace(torch.nn.Module):
    """A batch's subspaces as the peers want their inputs: d numbers between 0 and 1 for each sample.

    `start` stands for the clean inputs, and a move of 1 there is one of `unit` in input space.
    """

    def __init__(self, cell, samples):
        super().__init__()
        inputs = networks.subject(cell.network).inputs
        self.network, self.shape, self.training = networks.for_peers(cell.network), inputs.shape, False
        self.clean = torch.from_numpy(inputs.read(samples)).flatten(1)
        self.labels = torch.from_numpy(inputs.labels[samples])
        recipe = SubspaceRecipe.plan(cell.family, inputs.shape, str(cell.dim), seed=0)
        bases = [recipe.draw(sample, cell.dim) for sample in samples[: 1 if recipe.family.shared else None]]
        if isinstance(bases[0], Coordinates):
            self.order = torch.tensor(np.stack([basis.order[: cell.dim] for basis in bases]))
            self.start, self.unit = self.clean.gather(1, self.order), 1
        else:
            self.order = None
            self.directions = torch.tensor(np.stack([basis.combine(np.eye(cell.dim)) for basis in bases])).float()
            self.start, self.unit = torch.full((len(samples), cell.dim), 0.5), 4

    def forward(self, values):
        if self.order is None:
            seen = (self.clean + (self.unit * (values - self.start)[:, None] @ self.directions)[:, 0]).clamp(0, 1)
        else:
            seen = self.clean.scatter(1, self.order, values)
        return self.network(seen.view(-1, *self.shape))

    def distances(self, values, p):
        with torch.no_grad():
            sizes = self.unit * (values - self.start).norm(p, dim=1)
            return sizes.where(self(values).argmax(dim=1) != self.labels, math.inf).numpy()


def samples_of(name):
    order = Stream(0, Purpose.SUBSET).permutation(len(networks.subject(name).inputs))
    return np.sort(order[: league_table.ENTRANTS[name].samples])


def takes(cell):
    """No peer measures a dense subspace's points in input space, which matters off ℓ2."""
    return cell.family in ("basis", "patch") or cell.p == 2


def minimum_norm(cell, steps):
    """Each minimum-norm peer's name and distances."""
    from adv_lib.attacks import sigma_zero

    model, best = InSubspace(cell, samples_of(cell.network)), league_table.best_known(cell)
    known = best[np.isfinite(best) & (best > 0)]
    typical = float(np.median(known)) / model.unit if len(known) else 1.0
    attacks = {"σ-zero": sigma_zero} if cell.p == 0 else peers.min_norm_attacks(cell.p, typical)
    for name, attack in attacks.items():
        found = model.distances(attack(model, model.start.clone(), model.labels, steps).detach(), cell.p)
        yield name, np.where(best == 0, 0, found)


def apgd(cell, steps, targets):
    """APGD on cross-entropy, and then on the likeliest classes."""
    from adv_lib.attacks.auto_pgd import _apgd

    model, best = InSubspace(cell, samples_of(cell.network)), league_table.best_known(cell)
    budget = torch.tensor(_CHALLENGE * best / model.unit).float().clamp(1e-6, cell.dim ** (1 / cell.p))
    ranked = model(model.start).argsort(dim=1, descending=True)
    runs = [(model.labels, False, "ce")]
    runs += [(target, True, "dlr") for target in ranked.T[1 : targets + 1] if ranked.shape[1] > 3]
    found = [
        _apgd(model, model.start, classes, budget, cell.p, targeted=targeted, n_iter=steps, loss_function=loss)[-1]
        for classes, targeted, loss in runs
    ]
    return np.min([model.distances(each, cell.p) for each in found], axis=0)


def square(cell, queries):
    """torchattacks' takes pictures and one budget for all, so it gets the whole space at the median distance."""
    import torchattacks

    model, best = InSubspace(cell, samples_of(cell.network)), league_table.best_known(cell)
    budget = _CHALLENGE * float(np.median(best[best > 0]))
    norm = "L2" if cell.p == 2 else "Linf"
    attack = torchattacks.Square(peers.Contiguous(model.network), norm, budget, queries, seed=0)
    examples = attack(model.clean.view(-1, *model.shape), model.labels)
    return model.distances(examples.flatten(1).gather(1, model.order), cell.p)


def challengers(cell, steps):
    """The name and distances of every peer that can attack this cell."""
    if not takes(cell):
        return
    yield from minimum_norm(cell, steps)
    if cell.p:
        yield "APGD", apgd(cell, min(100, steps // 2), targets=max(1, steps // 100))
    shape = networks.subject(cell.network).inputs.shape
    if cell.p >= 2 and len(shape) == 3 and cell.dim == math.prod(shape):
        yield "Square", square(cell, 3 * steps)


def pgd(cell, budget, stepsize):
    """Which samples 16 steps of Foolbox's PGD fool. The step size is a share of the budget."""
    model = InSubspace(cell, samples_of(cell.network))
    limit = budget / model.unit
    examples = peers.PGD["Foolbox"][0](model, model.start, model.labels, cell.p, limit, stepsize * limit, 16)
    return model.distances(examples, cell.p) <= budget * (1 + 1e-5)
