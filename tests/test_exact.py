"""certify --method exact, against grids, exhaustive search and an independent programme."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn

import advdim_cli as advdim
from mixed_table import BOUNDS, COLUMNS, exhaustive, make_table


class Sum(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def small_network(seed, x):
    """Its bias is set so that these inputs lie near the boundary."""
    torch.manual_seed(seed)
    pool = (nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2))[seed % 3]
    network = nn.Sequential(
        nn.Conv2d(1, 2, 3, padding=1), nn.LeakyReLU(0.1 * (seed % 2)), pool, nn.Flatten(),
        Sum(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 8)), nn.Linear(8, 3),
    ).requires_grad_(False)  # fmt: skip
    network[0].bias -= network[0](x).mean(dim=(0, 2, 3))
    network[-1].bias -= network(x).mean(dim=0)
    return network


@pytest.fixture
def weak_attack(monkeypatch):
    """So that the solver has to find the examples itself."""
    monkeypatch.setattr("advdim_cli.evaluators.exact.search", lambda *_: None)


@pytest.mark.parametrize("split_dims", [0, 12], ids=["solver", "splitting"])
@settings(max_examples=9, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.sampled_from([np.inf, 1, 0]))
def test_distances_equal_those_on_a_dense_grid(monkeypatch, weak_attack, split_dims, seed, p):
    monkeypatch.setattr("advdim_cli.evaluators.exact.MOST_SPLIT_DIMS", split_dims)
    x = torch.rand(3, 1, 4, 4, generator=torch.Generator().manual_seed(seed))
    network, plane = small_network(seed, x), advdim.sample_subspaces(shape=(1, 4, 4), dims=2, seed=seed, materialize=3)
    found = advdim.certify(network, x, "predicted", subspaces=plane, norm=p, method="exact", layout="keep")
    for sample, pair, radius, distance in zip(
        x, plane.order[:, :2], found.radius[:, 0], found.distance[:, 0], strict=True
    ):
        own = sample.view(-1)[pair]
        grid = torch.cartesian_prod(*(torch.cat([torch.linspace(0, 1, 201), each[None]]) for each in own))
        moved = sample.view(1, -1).repeat(len(grid), 1).index_copy_(1, torch.tensor(pair), grid).view(-1, 1, 4, 4)
        true = min(
            (grid - own).norm(p, dim=1)[network(moved).argmax(dim=1) != network(sample[None]).argmax()].tolist(),
            default=np.inf,
        )
        assert radius <= true and (distance == true if p == 0 else distance <= true * 1.003)
        assert radius >= (true - 1 if p == 0 else 0.99 * true - 0.011)
    assert advdim.verify(found, network, x, layout="keep")


@pytest.mark.parametrize("p", [np.inf, 1, 0])
def test_integer_and_one_hot_columns(cli, weak_attack, p):
    table = make_table(206, seed=3)
    rows, labels = table[COLUMNS].to_numpy(np.float32), torch.tensor((table.outcome == "ill").to_numpy()).long()
    torch.manual_seed(0)
    network = nn.Sequential(nn.BatchNorm1d(9, momentum=1), nn.Linear(9, 12), nn.ReLU(), nn.Linear(12, 2))
    optimiser = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(torch.tensor(rows)), labels).backward()
        optimiser.step()
    Path("b.csv").write_text(BOUNDS)
    network.eval()
    true = exhaustive(
        lambda each: network(torch.tensor(each).float()).argmax(dim=1).numpy(),
        rows[:6].astype(float),
        p,
        np.ones((6, 9), bool),
    )
    given = {
        "data": table[COLUMNS][:6],
        "labels": "predicted",
        "bounds": "b.csv",
        "dims": 9,
        "norm": p,
        "method": "exact",
    }
    found = advdim.certify(network, **given)
    np.testing.assert_allclose(found.distance[:, 0], true, rtol=1e-5)
    assert (found.radius[:, 0] < true).all() and not found.findings
    curves = advdim.aggregate(advdim.certify(network, **given, eps=[0.5, 1, 2.5]))
    expected = (true[:, None] <= curves.eps + 1e-9).mean(axis=0)
    assert list(curves.success[0]) == list(expected) == list(curves.certified_max[0])


def test_the_bracket_closes_and_a_time_limit_leaves_it_open(cli, mlp):
    subject = f"-m {mlp} -d mnist-mini --samples 12 --dims 4,16 --norm inf"
    crown, exact = (
        cli.make(f"certify {subject} --eps 0.5,1 --method {each}", f"{each}.h5") for each in ("crown", "exact")
    )
    curves = cli.make("aggregate exact.h5")
    assert (curves.success == curves.certified_max).all() and (exact.radius >= crown.radius).all()
    assert (curves.success >= cli.make(f"attack {subject} --eps 0.5,1").fooled.mean(axis=0)).all()
    cli(f"verify exact.h5 -m {mlp} -d mnist-mini")
    cli("plot exact.h5 -o bracket.png")
    hurried = cli.make(
        f"certify -m {mlp} -d mnist-mini --index 1:3 --dims full --norm inf --method exact --time-limit 0.01"
    )
    assert "open" in hurried.findings and (hurried.status == 4).all()
    assert (hurried.radius > 0).all() and (hurried.radius < hurried.distance).all()


def test_what_exact_cannot_take_is_refused(cli, colour, mlp):
    line = "--dims 3 --method exact -o out.h5"
    cli.refuses(f"certify -m {mlp} -d mnist-mini --norm 2 {line}", "inf, 1 or 0")
    cli.refuses(
        f"certify -m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz --norm 1 {line}", "curved"
    )


def test_optimised_slopes_prove_more():
    """In a deep network, as the lower lines of a shallow one matter less than the radius's own tolerance."""
    torch.manual_seed(0)
    hidden = [layer for _ in range(4) for layer in (nn.Linear(20, 20), nn.ReLU())]
    network, x = nn.Sequential(*hidden, nn.Linear(20, 3)).requires_grad_(False), torch.rand(6, 20)
    for layer in hidden[::2]:
        nn.init.kaiming_normal_(layer.weight)
    network[-1].bias -= network(x).mean(dim=0)
    given = {"model": network, "data": x, "labels": "predicted", "dims": "full", "norm": "inf", "quiet": True}
    plain, optimised = (advdim.certify(**given, effort=each).radius for each in ("standard", "thorough"))
    assert (optimised >= plain).all() and optimised.sum() > 1.03 * plain.sum()
    assert (optimised <= advdim.attack(**given).distance).all()
