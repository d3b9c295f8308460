"""find-subspaces, on models whose worst subspaces are known."""

import itertools

import numpy as np
import pytest
import torch

import advdim_cli as advdim
from advdim_cli.choice.chooser import Chooser
from helpers import LinearCase, load

X = np.random.default_rng(0).uniform(0.5, 1.5, (80, 8)).astype(np.float32)


def redundant(x):
    """Columns 0 to 2 are the strongest alone, but only the highest of them counts."""
    return 2 * x[:, :3].amax(dim=1) + x[:, 3:] @ torch.tensor([1.5, 1.2, 0.3, 0.2, 0.1]) - 8


def without_gradient(x):
    return torch.from_numpy(redundant(torch.from_numpy(x.numpy())).numpy())


def success(columns, eps=0.5):
    """The model rises with each column, so an attacker moves them all one way."""
    clean = redundant(torch.tensor(X))
    moved = redundant(torch.tensor(X) - eps * clean.sign()[:, None] * torch.tensor(np.isin(range(8), columns)))
    return (moved * clean < 0).float().mean().item()


GIVEN = {"data": X, "labels": "predicted", "bounds": None, "norm": "inf"}


@pytest.mark.parametrize("model", [redundant, without_gradient])
def test_the_worst_columns_are_not_the_strongest_alone(model):
    found = advdim.find_subspaces(model, **GIVEN, dims=[1, 3], eps=0.5, held_out=0)
    for dim, chosen, score in zip((1, 3), found.chosen[0], found.score, strict=True):
        assert success(chosen[:dim]) == max(map(success, itertools.combinations(range(8), dim))) == pytest.approx(score)
    assert set(found.chosen[0, 1]) != {0, 1, 2} and found.score[1] > found.random_score[1]


def test_the_first_three_locks_are_the_best_three():
    def left(locked):
        return max(map(success, itertools.combinations(set(range(8)) - set(locked), 2)))

    found = advdim.find_subspaces(redundant, **GIVEN, dims=2, eps=0.5, held_out=0, defend=True)
    assert left(found.locked[1:4]) == min(map(left, itertools.combinations(range(8), 3)))
    assert list(found.locked_score) == pytest.approx(
        [left(found.locked[1:stop]) for stop in range(1, len(found.locked) + 1)]
    )


@pytest.mark.parametrize("p", ["inf", 2, 1])
def test_each_sample_gets_its_own_worst_coordinates(p):
    weights = torch.linspace(1, 2, 8)
    given = GIVEN | {"model": lambda x: x @ weights - 12, "norm": p, "bounds": {"relative": True}}
    found = advdim.find_subspaces(**given, dims=2, per_sample=True, samples=10)
    attack, rows = advdim.attack(**given, subspaces=found), X[found.chosen_for]
    best = np.linalg.norm(np.sort(rows * weights.numpy())[:, -2:], {"inf": 1, 2: 2, 1: np.inf}[p], axis=1)
    np.testing.assert_allclose(attack.distance[:, 0], np.abs(rows @ weights.numpy() - 12) / best, rtol=0.02)
    with pytest.raises(ValueError, match="no subspace was chosen"):
        advdim.attack(**given, subspaces=found, index=range(80))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--family patch --dims 3x3", "rows 7:10, columns 2:5"),
        ("--family patch --dims 3x3 --per-sample", "rows 7:10, columns 2:5"),
        ("--family pixels --dims 3", "(8, 3)"),
        ("--family channels --dims 144", "channel 1"),
    ],
)
def test_a_planted_weakness_is_found_listed_and_drawn(cli, options, expected):
    case = LinearCase((3, 12, 12), 24)
    weights = np.full((3, 12, 12), 0.01)
    weights[1, 7:10, 2:5], weights[1, 8, 3] = 1, 2
    torch.save(
        {"1.weight": torch.tensor(np.stack([0 * case.w, weights.reshape(-1)])), "1.bias": torch.tensor([0, -5.7])},
        "linear.pt",
    )
    subject = f"{case.options} --labels predicted --norm 2"
    cli(f"find-subspaces {subject} {options} -o s.h5")
    assert expected in cli("inspect s.h5 --format csv").out and "median_distance" in cli("inspect s.h5").out
    assert load("s.h5").score < load("s.h5").random_score * 1.001
    for line in (
        "plot s.h5 -o s.png",
        f"certify {subject} -s s.h5 -o c.h5",
        f"attack {subject} -s s.h5 -o a.h5",
        "plot a.h5 c.h5 -o a.png",
    ):
        cli(line)


def test_one_direction_serves_a_linear_model(cli):
    case = LinearCase(samples=20)
    subject = f"{case.options} --bounds none --norm 2"
    found = cli.make(f"find-subspaces {subject} --family directions --dims 1", "s.h5")
    attack = cli.make(f"attack {subject} -s s.h5")
    np.testing.assert_allclose(attack.distance[:, 0], np.abs(case.score) / np.linalg.norm(case.w), rtol=0.01)
    assert len(found.chosen_on) == 15 and not set(found.chosen_on) & set(found.scored_on)
    assert "15 of these 20 samples chose" in attack.findings["chosen-on"]
    assert not cli.make(f"attack {subject} -s s.h5 --index {found.scored_on[0]}").findings
    cli("plot s.h5 -o s.png")
    cli.refuses(f"find-subspaces {subject} --family directions --dims 30 -o s.h5", "span only")


def test_it_resumes_and_is_cached(cli, monkeypatch):
    line = f"find-subspaces {LinearCase(samples=20).options} --dims 2,4,8 --norm inf"
    whole, worst, done = cli.make(line, "whole.h5"), Chooser.worst, []

    def failing_once(self, dim, smaller):
        done.append(dim)
        if done == [2, 4]:
            raise RuntimeError("interrupted")
        return worst(self, dim, smaller)

    monkeypatch.setattr(Chooser, "worst", failing_once)
    cli(f"{line} -o out.h5", status=1)
    assert "resuming after 1 of 3" in cli(f"{line} -o out.h5").err and done == [2, 4, 4, 8]
    assert np.array_equal(load("out.h5").chosen, whole.chosen) and "up to date" in cli(f"{line} -o out.h5").err
