"""Predictions against dimensions that they were not given."""

import csv
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from advdim_cli.commands.main import run
from helpers import LinearCase, load

N = 512
NETWORK = """
import torch
weights = torch.randn(512, generator=torch.Generator().manual_seed(0))
def linear():
    return lambda x: x @ weights
def deaf():
    '''Ignores small moves of its 511 idle inputs, as an adversarially trained network does.'''
    return lambda x: 100 * x[:, 0] + x[:, 1:] ** 3 @ weights[1:]
"""


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """A folder with attacks on a linear model: at many dimensions, at every other of them, and at the full one."""
    folder = tmp_path_factory.mktemp("predict")
    (folder / "net.py").write_text(NETWORK)
    x = np.random.default_rng(0).normal(size=(1500, N)).astype(np.float32)
    np.savez(folder / "data.npz", x=x, y=x @ torch.randn(N, generator=torch.Generator().manual_seed(0)).numpy() > 0)
    for p in ("inf", "2", "1"):
        for name, dims in (("all", "32,64,128,256,512"), ("some", "32,128"), ("full", "full")):
            line = f"attack -q -m {folder}/net.py:linear -d {folder}/data.npz --bounds none --norm {p} --dims {dims}"
            assert run([*line.split(), "--steps", "3", "-o", f"{folder}/{name}-{p}.h5"]) == 0
    return folder


def ask(cli, line):
    return json.loads(cli(f"predict {line} --format json").out)


@pytest.mark.parametrize("p", ["inf", "2", "1"])
@pytest.mark.parametrize(
    ("given", "dim", "extrapolated"),
    [("full", 256, True), ("full", 64, True), ("some", 64, False), ("some", 512, True), ("all", 128, False)],
)
def test_each_of_the_three_questions(cli, linear, p, given, dim, extrapolated):
    truth = load(linear / f"all-{p}.h5")
    distance = truth.distance[:, list(truth.dim).index(dim)]
    budget, file = float(np.quantile(distance, 0.4)), linear / f"{given}-{p}.h5"
    success, eps = ask(cli, f"{file} --dims {dim} --eps {budget}"), ask(cli, f"{file} --dims {dim} --success 40%")
    assert (
        success["success"] == pytest.approx(0.4, abs=0.05)
        and success["low"] < 0.4 < success["high"] < success["low"] + 0.3
    )
    assert eps["eps"] == pytest.approx(budget, rel=0.15) and eps["low"] < budget < eps["high"]
    assert success["extrapolated"] == eps["extrapolated"] == extrapolated
    if p != "1" and dim < N:  # At ℓ1 the dimension hardly matters, so a budget hardly tells it.
        size = ask(cli, f"{file} --eps {budget} --success 0.4")
        assert size["dim"] == pytest.approx(dim, rel=0.1) and size["low"] <= dim <= size["high"]


def test_the_gradient_factor_of_a_linear_model_is_its_dual_norms_share(cli, linear):
    order = cli.make(f"sample-subspaces --shape {N} --dims full --materialize 20", "s.h5").order
    weights, attack = torch.randn(N, generator=torch.Generator().manual_seed(0)).numpy(), load(linear / "full-2.h5")
    expected = np.sqrt((weights[order] ** 2).cumsum(axis=1) / (weights**2).sum())[:, attack.rung - 1]
    np.testing.assert_allclose(attack.gradient_factor[:20], expected, rtol=1e-3)
    assert np.median(attack.elasticity) == pytest.approx(1, abs=1e-3)


def test_a_network_that_ignores_small_moves_does_not_get_the_law(cli, linear):
    x = np.zeros((100, N), np.float32)
    x[:, 0] = np.random.default_rng(0).uniform(0.05, 1, 100)
    np.savez("data.npz", x=x, y=np.ones(100, int))
    np.savez("bounds.npz", low=np.r_[0.05, np.full(N - 1, -9)], high=np.full(N, 9), scale=np.r_[1e-6, np.ones(N - 1)])
    line = f"attack -m {linear}/net.py:deaf -d data.npz --bounds bounds.npz --norm inf"
    full, true = cli.make(f"{line} --dims full", "full.h5"), np.median(cli.make(f"{line} --dims 25%").distance)
    assert np.median(full.elasticity) == pytest.approx(3, rel=0.05)
    assert true < 0.5 * 4 * np.median(full.distance)
    cli.refuses(
        "predict full.h5 --dims 25% --success 0.5",
        "far from linear",
        "advdim attack -m net.py:deaf -d data.npz --bounds bounds.npz --norm inf --dims 128",
        status=1,
    )
    cli(f"{line} --dims 50%,full -o two.h5")
    assert ask(cli, "two.h5 --dims 25% --success 0.5")["eps"] == pytest.approx(true, rel=0.1)


def test_declining(cli, linear):
    subject = f"-m {linear}/net.py:linear -d {linear}/data.npz --samples 100 --norm inf"
    cli(f"sample-subspaces --shape {N} --family fast-dense --dims 256 -o s.h5")
    cli(f"attack {subject} --bounds none -s s.h5 -o dense.h5")
    cli.refuses("predict dense.h5 --dims 64 --eps 0.1", "two dimensions", status=1)
    cli(f"attack {subject} --bounds none --dims full --method fgsm --eps 0.03,0.04 -o fgsm.h5")
    cli.refuses("predict fgsm.h5 --dims 256 --eps 0.07", "min-norm", status=1)
    cli.refuses("predict fgsm.h5 --dims full --eps 0.0001", "anywhere from", status=1)
    cli.refuses(f"predict {linear}/full-inf.h5 --dims 1 --eps 9", "256 times", status=1)
    cli.refuses(f"predict {linear}/full-inf.h5 --eps 0.001 --success 0.9", "even at d = 512", status=1)


def test_the_box_is_no_cause_for_a_confident_wrong_answer(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --samples 300 --norm inf"
    cli(f"{line} --dims full -o full.h5")
    truth = cli.make(f"{line} --dims 8,16,32,64")
    rows = list(
        csv.DictReader(
            cli("predict full.h5 --dims 8,16,32,64 --eps 0.3,0.6,1,3,30 --format csv", status=None).out.splitlines()
        )
    )
    assert len(rows) > 8
    for row in rows:
        measured = (truth.distance[:, list(truth.dim).index(int(row["dim"]))] <= float(row["eps"])).mean()
        assert float(row["low"]) - 0.03 <= measured <= float(row["high"]) + 0.03


def test_usage_and_forms(cli, linear):
    file = linear / "full-2.h5"
    for options in ("", "--dims 5", "--dims 5 --eps 1 --success 0.5"):
        cli.refuses(f"predict {file} {options}", "exactly two")
    cli.refuses(f"predict {file} --dims 5 --success 50", "at most 1")
    cli.refuses(f"predict {file} --dims 513 --success 0.5", "512")
    table = cli(f"predict {file} --dims 50%,full --eps 1")
    assert "extrapolated from d = 512" in table.out and "interpolated" in table.out and "not measured" in table.err
    cli(f"aggregate {file} -o curves.h5")
    answers = (ask(cli, line) for line in ("curves.h5 --dims 50%,full --eps 1", f"{file} --dims 256,512 --eps 1"))
    np.testing.assert_allclose(*([each["success"] for each in answer] for answer in answers), atol=0.01)


@pytest.mark.parametrize(
    ("kind", "words"), [("rescalings", "by gradients"), ("distances", "$a$ _b, exponent"), ("exponents", "its rival")]
)
def test_figures_that_compare(cli, linear, kind, words):
    Path("$a$ _b.h5").write_bytes((linear / "all-1.h5").read_bytes())
    cli(f"plot '$a$ _b.h5' {linear}/all-2.h5 --kind {kind} -o figure.svg")
    assert words in Path("figure.svg").read_text()


def test_one_feature_that_matters_most_gives_no_confident_wrong_answer(cli):
    """Half of the subspaces hold it and half do not, so the curve changes its shape instead of shifting."""
    x, weights = (
        np.random.default_rng(0).normal(size=(1000, 40)).astype(np.float32),
        np.r_[40, np.ones(39)].astype(np.float32),
    )
    np.savez("data.npz", x=x, y=x @ weights > 0)
    torch.save({"1.weight": torch.tensor(np.stack([0 * weights, weights])), "1.bias": torch.zeros(2)}, "linear.pt")
    line = "attack -m linear --weights linear.pt -d data.npz --bounds none --norm 2"
    cli(f"{line} --dims full -o full.h5")
    distance, answered = cli.make(f"{line} --dims 20").distance, 0
    for budget in (0.1, 0.3, 1, 3, 10):
        printed = cli(f"predict full.h5 --dims 20 --eps {budget} --format json", status=None)
        if printed.out:
            answer, answered = json.loads(printed.out), answered + 1
            assert answer["low"] <= (distance <= budget).mean() <= answer["high"]
        else:
            assert "anywhere from" in printed.err
    assert answered


def test_at_a_measured_dimension_the_answer_is_the_files_own_count(cli):
    attack = cli.make(f"attack {LinearCase(samples=60).options} --dims full --norm 0")
    cli("aggregate out.h5 -o curves.h5")
    for file, budget in itertools.product(("out.h5", "curves.h5"), (1, 1.9, 2)):
        assert ask(cli, f"{file} --dims full --eps {budget}")["success"] == pytest.approx(
            (attack.distance <= budget).mean()
        )


def test_masks_of_unequal_size_belong_to_no_dimension(cli):
    np.save("masks.npy", np.arange(40) < np.arange(5, 17)[:, None])
    cli("sample-subspaces --shape 40 --family mask --from masks.npy -o s.h5")
    cli(f"attack {LinearCase().options} -s s.h5 --norm 2 -o out.h5")
    cli.refuses("predict out.h5 --dims 16 --eps 1", "mask of its own size")
