"""The search and the certificates against an exact solver, on a small network that was trained to be robust."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from advdim_cli.attacks import objective
from advdim_cli.attacks.settings import STANDARD
from helpers import ROOT
from oracles import exact_distance


def network():
    return nn.Sequential(nn.Linear(49, 16), nn.ReLU(), nn.Linear(16, 10), nn.ReLU(), nn.Linear(10, 3))


@pytest.fixture(scope="module")
def robust(tmp_path_factory):
    """The options for it, its layers and its test data: the digits 3, 5 and 8 at 7x7, trained against ℓ∞ 0.08."""
    folder, digits = tmp_path_factory.mktemp("robust"), np.load(ROOT / "advdim_cli/data/mnist-mini.npz")

    def split(name):
        chosen = np.isin(digits[f"y_{name}"], (3, 5, 8))
        pictures = digits[f"x_{name}"][chosen].reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)) / 255
        return torch.tensor(pictures).float().flatten(1), torch.tensor(
            np.searchsorted((3, 5, 8), digits[f"y_{name}"][chosen])
        )

    torch.manual_seed(0)
    model, (x, y) = network(), split("train")
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for step in range(400):
        batch, budget = torch.randint(len(x), (64,)), 0.08 * min(1, step / 200)
        moved = x[batch]
        for _ in range(3):
            loss = nn.functional.cross_entropy(model(moved.requires_grad_()), y[batch])
            moved = moved.detach() + budget / 2 * torch.autograd.grad(loss, moved)[0].sign()
            moved = moved.clamp(x[batch] - budget, x[batch] + budget).clamp(0, 1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(moved), y[batch]).backward()
        optimiser.step()
    x, y = (each.numpy() for each in split("test"))
    np.savez(folder / "data.npz", x=x, y=y)
    torch.save(model.state_dict(), folder / "weights.pt")
    layers = [[each.detach().double().numpy() for each in layer.parameters()] for layer in model[::2]]
    return f"-m test_strength:network --weights {folder}/weights.pt -d {folder}/data.npz", layers, x.astype(float), y


@pytest.mark.parametrize("p", [np.inf, 1])
def test_the_default_search_comes_within_2_percent_of_the_exact_distance(cli, robust, p):
    subject, layers, x, y = robust
    order = cli.make("sample-subspaces --shape 49 --dims 20,49 --materialize 12", "s.h5").order
    line = f"{subject} -s s.h5 --index 0:12 --norm {p}"
    found, radius = cli.make(f"attack {line}").distance, cli.make(f"certify {line}", "proof.h5").radius
    closeness = []
    for row, column in np.argwhere(found > 0):
        free, limit = order[row, : (20, 49)[column]], min(49, 1.001 * found[row, column])
        exact = exact_distance(layers, x[row], y[row], free, p, limit)
        assert radius[row, column] <= exact <= found[row, column] * 1.0001
        closeness += [exact / found[row, column]] * bool(np.isfinite(exact))
    assert len(closeness) > 15 and np.mean(closeness) > 0.98


def test_budgets_only_say_when_to_stop(cli, robust):
    line = f"attack {robust[0]} --index 0:150 --norm inf --dims 20"
    distance = cli.make(line, "distances.h5").distance[:, 0]
    for budget in (0.1, 0.2, 0.4, 1):
        assert cli.make(f"{line} --eps {budget}").fooled.mean() == pytest.approx((distance <= budget).mean(), abs=0.02)
    in_a_sweep = cli.make(f"{line},25,30,40,49").distance[:, 0]
    assert (in_a_sweep <= 0.2).mean() == pytest.approx((distance <= 0.2).mean(), abs=0.03)


def test_the_audit_tells_a_weak_search_from_a_sound_one(cli, robust, monkeypatch):
    monkeypatch.setattr(objective, "AUDITED_ONE_IN", 2)
    line = f"attack {robust[0]} --index 0:120 --norm 1 --dims 20,49 --no-cache"
    assert "estimated share of examples missed" in cli(f"{line} -o out.h5").err
    assert cli.make(line).missed_share < 0.05
    monkeypatch.setattr(
        "advdim_cli.attacks.settings.STANDARD", replace(STANDARD, most_rounds=0, slack=-9, steps=4, smoothing=0)
    )
    weak = cli.make(line)
    assert weak.missed_share == (weak.audit == 2).sum() / (weak.audit > 0).sum() and "missed-examples" in weak.findings


def test_a_data_set_of_one_sample_is_searched_as_well_as_a_large_one(cli, robust):
    subject, _, x, y = robust
    many = cli.make(f"attack {subject} --index 0:4 --dims full --norm 1").distance
    for row in np.flatnonzero(many):
        np.savez("one.npz", x=x[row : row + 1], y=y[row : row + 1])
        assert cli.make(f"attack {subject} -d one.npz --dims full --norm 1").distance == pytest.approx(
            many[row, None], rel=0.05
        )


def test_thousands_of_budgets_cost_no_more_passes_than_distances(cli, robust):
    line = f"attack {robust[0]} --index 0:20 --dims 20,49 --norm 2"
    assert cli.make(f"{line} --eps log:0.01:5:4096").passes < 2 * cli.make(line).passes


def test_restarts_that_agree_on_one_class_do_not_end_the_search(cli, colour):
    """On this network, a random start often brings the trailing class 10% closer than the leader."""
    subject = f"-m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"
    line = f"attack {subject} --samples 40 --dims full --norm 2"
    found, best = cli.make(line).distance, cli.make(f"{line} --effort thorough --queries 1").distance
    assert np.mean(best / found) > 0.988


class Wavy(nn.Module):
    """A sum of rising waves. Each coordinate's whole move gains its weight, which its gradient misstates."""

    def __init__(self):
        super().__init__()
        random = torch.Generator().manual_seed(0)
        self.weights = (0.5 * torch.randn(300, generator=random)).exp()
        self.waves = 1.8 * torch.rand(300, generator=random) - 0.9

    def forward(self, x):
        gains = self.weights * (x + self.waves * torch.sin(2 * torch.pi * x) / (2 * torch.pi))
        return torch.stack([torch.full_like(x[:, 0], 9), gains.sum(dim=1)], dim=1)


def test_l0_distances_where_the_gradient_misjudges_whole_moves(cli):
    np.savez("data.npz", x=np.zeros((30, 300), np.float32), y=np.zeros(30, int))
    order = cli.make("sample-subspaces --shape 300 --dims 16 --materialize 30", "s.h5").order
    exact = 1 + (np.sort(Wavy().weights.numpy()[order[:, :16]])[:, ::-1].cumsum(axis=1) <= 9).sum(axis=1)
    subject = "-m test_strength:Wavy -d data.npz"
    line = f"attack {subject} --bounds 0,1 -s s.h5 --norm 0 --save-examples"
    found = cli.make(line).distance[:, 0]
    assert (found >= exact).all() and (found > exact).sum() <= 1
    cli(f"verify out.h5 {subject}")
    budget = int(np.median(exact))
    assert cli.make(f"{line} --eps {budget}").fooled.sum() >= (exact <= budget).sum() - 1
