"""Certificates against closed forms, attacks and brute force."""

import math
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.outcome import DistanceOutcome
from advdim_cli.attacks.search import search
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.certificates import propagation
from advdim_cli.certificates.layers import activations
from advdim_cli.certificates.propagation import Effort
from advdim_cli.certificates.radii import certified_radii
from advdim_cli.certificates.smoothing import clopper_pearson
from advdim_cli.certificates.tracing import trace
from advdim_cli.geometry.build import draw_threat
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits
from advdim_cli.models.wrappers import Normalised
from advdim_cli.subspaces.recipe import SubspaceRecipe
from helpers import LinearCase, wrapped_cnn
from oracles import lemma_6_3, smallest_in_span

SHAPE = (2, 14, 17)
WORK = 2**33
BOX = DeviceBox(*(torch.full((math.prod(SHAPE),), value) for value in (0.0, 1.0, 2.0)))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = nn.Conv2d(channels, channels, 3, padding=1), nn.Conv2d(channels, channels, 1)

    def forward(self, x):
        y = self.second(nn.functional.relu(self.first(x), inplace=True))
        y -= x / 2
        return y.relu()


class Branches(nn.Module):
    def forward(self, x):
        return torch.cat([1 - x[:, :1].relu(), x[:, 1:]], dim=1)


def batch_norm(channels):
    layer = nn.BatchNorm2d(channels)
    for values in (layer.weight, layer.bias, layer.running_mean):
        values.data.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


BLOCKS = [
    lambda: nn.Sequential(nn.Conv2d(4, 4, (3, 2), stride=(1, 2), padding=(1, 0)), nn.ReLU()),
    lambda: nn.Sequential(
        nn.Conv2d(4, 4, 2, padding=1, dilation=2, groups=2), nn.Conv2d(4, 4, 2, padding=1), nn.ReLU()
    ),
    lambda: nn.Sequential(batch_norm(4), nn.ReLU(inplace=True), nn.Dropout()),
    lambda: nn.MaxPool2d(2, ceil_mode=True),
    lambda: nn.MaxPool2d(3, stride=2, padding=1),
    lambda: nn.AvgPool2d(2, stride=1, padding=1),
    lambda: nn.AdaptiveMaxPool2d((5, 4)),
    lambda: Residual(4),
    Branches,
]


def random_network(seed, blocks):
    torch.manual_seed(seed)
    body = nn.Sequential(nn.Conv2d(2, 4, 3, padding=seed % 2), *(BLOCKS[each]() for each in blocks)).eval()
    body.append(nn.AdaptiveAvgPool2d(1) if seed % 3 == 0 else nn.Identity()).append(nn.Flatten())
    head = [nn.Linear(body(torch.zeros(1, *SHAPE)).shape[1], 8), nn.ReLU(), nn.Linear(8, 3, bias=False)]
    return Logits(Normalised(nn.Sequential(body, *head), [0.4, 0.5], [0.3, 0.2])).eval().requires_grad_(False)


def random_region(seed, family, p):
    clean = (1.6 * torch.rand(3, math.prod(SHAPE), generator=torch.Generator().manual_seed(seed)) - 0.3).clamp(0, 1)
    recipe = SubspaceRecipe.plan(family, SHAPE, [12, 200], seed)
    return draw_threat(p, recipe, np.arange(3), int(recipe.dims[-1]), clean, BOX).surveyed(), recipe.dims


cases = given(
    st.integers(0, 10**6),
    st.lists(st.integers(0, len(BLOCKS) - 1), max_size=3),
    st.sampled_from(
        [("basis", p) for p in (0, 1, 1.5, 2, np.inf)]
        + [("patch", np.inf), ("grassmannian", 2), ("dct", np.inf), ("fast-dense", 1)]
    ),
)


@settings(max_examples=20, phases=[Phase.generate])
@cases
def test_no_radius_exceeds_an_attacks_distance(seed, blocks, geometry):
    model, (threat, dims) = random_network(seed, blocks), random_region(seed, *geometry)
    inputs = threat.clean.reshape(-1, *SHAPE)
    label, layers = model(inputs).argmax(dim=1), trace(model, inputs, BOX)
    objective = Objective(Classifier(model, model, SHAPE), threat.clean, label, range(3), seed)
    outcome = DistanceOutcome(objective, threat, dims, ())
    search(objective, threat, outcome, None, replace(STANDARD, most_rounds=2), queries=0)
    intervals, lines = (certified_radii(layers, threat, label, dims, None, work, 1e-6) for work in (0, WORK))
    untied = model(inputs).topk(2).values.diff()[:, 0] < -1e-4
    assert (intervals[untied] > 0).all() and (lines >= 0.97 * intervals).all()
    assert (torch.maximum(intervals, lines) <= outcome.tables["distance"]).all()
    assert (lines[:, 0] >= lines[:, 1]).all()


@settings(max_examples=40, phases=[Phase.generate])
@cases
def test_every_unit_stays_within_its_bounds(seed, blocks, geometry):
    """At the points that push single units furthest, which random points would never come near."""
    model, (threat, _) = random_network(seed, blocks), random_region(seed, *geometry)
    layers = trace(model, threat.clean.reshape(-1, *SHAPE), BOX)
    clean, radius = activations(layers, threat.clean), threat.diameter() * 10 ** (-1 - seed % 5 / 3)
    bounds = propagation.Bounds(layers, clean, propagation.dual_spreads(layers, threat), threat, radius, Effort(WORK))
    for place in list(range(len(layers))) * 2:
        inputs = threat.clean.clone().requires_grad_()
        values = activations(layers, inputs)[place].flatten(1)
        pushed = values.gather(1, torch.randint(values.shape[1], (3, 1))) * torch.randn(3, 1)
        point = threat.steepest(threat.restrict(torch.autograd.grad(pushed.sum(), inputs)[0]), radius, roughly=True)
        for moved, start, (low, high) in zip(
            activations(layers, threat.inputs(point)), clean, bounds.changes, strict=True
        ):
            assert (moved - start <= high + 1e-4).all() and (moved - start >= low - 1e-4).all()


@pytest.mark.parametrize("blocks", [[0, 2], [2, 3, 0], [2, 4, 7], [7, 1], [2, 1, 2]])
@pytest.mark.parametrize("p", [0, 2, np.inf])
def test_patches_give_the_bounds_that_whole_layers_give(blocks, p):
    model, (threat, _) = random_network(1, blocks), random_region(1, "basis", p)
    layers = trace(model, threat.clean.reshape(-1, *SHAPE), BOX)
    bounds = propagation.Bounds(layers, activations(layers, threat.clean), {}, threat, threat.diameter() / 20, Effort())
    place, found = max((at, frames) for at in range(len(layers)) if (frames := propagation.frames(layers, at)))
    _, channels, height, width = layers[place].shape
    rows, positions = torch.cartesian_prod(torch.arange(3), torch.arange(height * width)).T
    local = propagation.Patches(layers, found, rows, positions).upper(bounds._relaxed, threat, bounds._radius)
    identity = torch.eye(channels * height * width).unflatten(1, layers[place].shape)
    whole = bounds._backward(place, identity.expand(3, *identity.shape), torch.arange(3), threat, True)
    assert len(found) > 6
    torch.testing.assert_close(local[:, :channels].reshape(3, -1, channels).mT.flatten(1), whole, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("p", [1, 1.5, 2, np.inf])
@pytest.mark.parametrize("method", ["crown", "ibp"])
def test_on_a_linear_model_the_radius_is_lemma_6_3(cli, method, p):
    case = LinearCase()
    order = cli.make("sample-subspaces --shape 40 --dims 1,7,40 --materialize 12", "s.h5").order
    found = cli.make(f"certify {case.options} -s s.h5 --bounds none --norm {p} --method {method}")
    exact = np.array(
        [[lemma_6_3(case.score[row], case.w[order[row, :dim]], p) for dim in found.dim] for row in range(12)]
    )
    np.testing.assert_allclose(found.radius, exact, rtol=5e-4)
    assert (found.radius <= exact).all() and not found.smoothed


@pytest.mark.parametrize(("family", "p", "bounds"), [("basis", np.inf, "0,1"), ("grassmannian", 2, "none")])
def test_on_a_linear_model_the_box_and_a_dense_subspace_are_exact_too(cli, family, p, bounds):
    case = LinearCase()
    drawn = cli.make(f"sample-subspaces --shape 40 --family {family} --dims 6 --materialize 12", "s.h5")
    found = cli.make(f"certify {case.options} -s s.h5 --bounds {bounds} --norm {p}").radius[:, 0]
    for row in range(12):
        basis = np.eye(40)[:, drawn.order[row, :6]] if family == "basis" else drawn.matrix[row]
        box = (-case.flat[row] @ basis, (1 - case.flat[row]) @ basis) if family == "basis" else None
        assert found[row] == pytest.approx(smallest_in_span(case.score[row], case.w, basis, p, box), rel=1e-3)
    assert np.isinf(found).any() == (family == "basis")


def test_a_clip_that_helps_the_attacker_is_allowed_for(cli):
    """Along (1, 1) the two weights cancel, until the second coordinate meets the box."""
    np.savez("data.npz", x=np.float32([[0.5, 0.9]]), y=[0])
    np.save("direction.npy", np.ones((2, 1)))
    torch.save({"1.weight": torch.tensor([[0.0, 0], [1, -1]]), "1.bias": torch.tensor([0, 0.2])}, "linear.pt")
    cli("sample-subspaces --shape 2 --family matrix --from direction.npy -o s.h5")
    radius = cli.make("certify -m linear --weights linear.pt -d data.npz -s s.h5 --norm inf").radius.item()
    assert 0.2 < radius <= 0.3


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("return self.net(torch.nn.functional.hardswish(x))", ["hardswish", "the model's forward"]),
        ("return self.net[:7](x * x)[:, :3]", ["mul", "forward"]),
        ("return self.net[:7]((x * 255).round())[:, :3]", ["round"]),
        ("return self.net[:7](x.half().float())[:, :3]", ["_to_copy"]),
        ("return self.net[:7](x if x.sum() > 0 else -x)[:, :3]", ["cannot be traced"]),
        ("return self.net[:7](x + torch._C._are_functorch_transforms_active())[:, :3]", ["does not give"]),
    ],
)
def test_what_bounds_cannot_pass_is_refused_by_name(cli, colour, forward, words):
    model = wrapped_cnn(colour, forward)
    cli.refuses(f"certify {model} -d {colour}/data.npz --dims full --norm 2 --ignore-accuracy -o out.h5", *words)


def test_a_final_softmax_and_signals_are_taken(cli):
    Path("net.py").write_text(
        "import torch\nfrom torch.nn import *\ndef build():\n    torch.manual_seed(0)\n"
        "    return Sequential(Conv1d(3, 4, 3), BatchNorm1d(4), ReLU(), MaxPool1d(2), AvgPool1d(2),"
        " Linear(4, 2), Flatten(), Softmax(1))\n"
    )
    x = torch.rand(6, 3, 18, generator=torch.Generator().manual_seed(0))
    namespace = {}
    exec(Path("net.py").read_text(), namespace)
    np.savez("data.npz", x=x, y=namespace["build"]().eval()(x).argmax(dim=1))
    line = "-m net.py:build -d data.npz --dims full --norm inf"
    ratio = cli.make(f"certify {line}").radius / cli.make(f"attack {line}", "attack.h5").distance
    assert 0.3 < np.median(ratio) <= ratio.max() <= 1


def test_attack_and_certificate_bracket_the_truth(cli, mlp):
    line = f"-m {mlp} -d mnist-mini --index 0:30 --dims 80,full --norm inf"
    attack, whole = cli.make(f"attack {line}", "attack.h5"), cli.make(f"certify {line}", "whole.h5")
    assert ((whole.radius == 0) == (attack.distance == 0)).all()
    for shard in range(2):
        cli(f"certify {line} --eps 0.01,0.03,0.2 --shard {shard}/2 -o part{shard}.h5")
    fixed, fine = (
        cli.make("aggregate part1.h5 attack.h5 part0.h5", "fixed.h5"),
        cli.make("aggregate attack.h5 whole.h5", "fine.h5"),
    )
    np.testing.assert_allclose(fixed.certified_max, (whole.radius[..., None] < fixed.eps).mean(axis=0), atol=0.04)
    np.testing.assert_array_equal(fine.certified_max, (whole.radius[..., None] < fine.eps).mean(axis=0))
    assert (fine.success <= fine.certified_max).all() and (fine.success < fine.certified_max).any()
    cli("plot attack.h5 whole.h5 -o both.svg")
    assert Path("both.svg").read_text().count("crown bounds the error of the model") == 1
    assert "median_radius" in cli("inspect whole.h5").out
    assert "cached" in cli(f"certify {line} -o whole.h5").err
    with h5py.File("whole.h5", "r+") as file:
        file["radius"][...] = 3 * whole.radius
    cli.refuses("aggregate attack.h5 whole.h5 -o c.h5", "inside its certified radius", status=1)


def test_clopper_pearson_is_scipys():
    expected = [stats.binomtest(k, 50, alternative="greater").proportion_ci(0.99).low for k in (0, 1, 30, 50)]
    np.testing.assert_allclose(clopper_pearson(np.array([0, 1, 30, 50]), 50, 0.01), expected, atol=1e-9)


@pytest.mark.parametrize("family", ["basis", "grassmannian"])
def test_smoothing_a_linear_model_nears_its_true_distance(cli, family):
    """Smoothing leaves a linear boundary where it is."""
    case = LinearCase()
    cli(f"sample-subspaces --shape 40 --family {family} --dims 10,40 -o s.h5")
    line = f"{case.options} -s s.h5 --bounds none --norm 2"
    true = cli.make(f"attack {line}", "attack.h5").distance
    found = cli.make(f"certify {line} --method smoothing --sigma 1 --draws 20000")
    assert found.smoothed and (found.radius <= true).all() and (found.radius > np.minimum(true, 2) - 0.15).all()
    few = cli.make(f"certify {line} --method smoothing --sigma 100 --draws 50", "few.h5")
    assert (few.smoothed_prediction == -1).mean() > 0.9 and not few.radius[few.smoothed_prediction == -1].any()

    cli.refuses("aggregate attack.h5 out.h5 -o c.h5", "smoothed classifier")
    cli("plot attack.h5 out.h5 -o both.svg")
    assert "smoothed classifier, not of the model" in Path("both.svg").read_text()
    assert "error of the model" not in Path("both.svg").read_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--norm inf --method smoothing --sigma 1", "--norm 2"), ("--norm 2 --method smoothing", "needs --sigma"),
        ("--norm 2 --sigma 1", "no use for --sigma"), ("--norm 2 --method smoothing --sigma 0", "above 0"),
        ("--norm 0 --bounds none", "finite --bounds"),
    ],
)  # fmt: skip
def test_refusals(cli, options, words):
    cli.refuses(f"certify {LinearCase().options} --dims full {options} -o out.h5", words)


def test_without_a_box_a_radius_can_be_far_larger_than_the_data(cli):
    np.savez("data.npz", x=np.float32([[1, 1]]), y=[1])
    torch.save({"1.weight": torch.tensor([[0, 0], [1e-5, 0]]), "1.bias": torch.tensor([0, 1.0])}, "linear.pt")
    found = cli.make("certify -m linear --weights linear.pt -d data.npz --bounds none --dims full --norm 2")
    assert found.radius.item() == pytest.approx(100_001, rel=1e-4)
