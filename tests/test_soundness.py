"""A certificate is sound, or there is none."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from advdim_cli.certificates import propagation
from advdim_cli.certificates.layers import Interval, Nonlinear, activations
from advdim_cli.certificates.propagation import Effort
from advdim_cli.certificates.radii import certified_radii
from advdim_cli.certificates.tracing import trace
from advdim_cli.errors import InputError
from advdim_cli.geometry.build import make_threat
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.subspaces.bases import Coordinates
from advdim_cli.subspaces.recipe import SubspaceRecipe
from advdim_cli.training.perturbing import Noise, RandomThreats
from helpers import LinearCase

SHAPE = (2, 11, 12)
BOX = DeviceBox(*(torch.full((math.prod(SHAPE),), value) for value in (0.0, 1.0, 1.0)))


class Apply(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def random_layer(random):
    """One of every supported kind, with its options drawn. Each keeps two channels."""

    def pick(*values):
        return values[random.integers(len(values))]

    kernel, stride, padding, alpha = pick(1, 2, 3), pick(1, 1, 2), pick(0, 1), pick(-2, 0.5)
    mode, norm = pick("zeros", "zeros", "reflect", "replicate"), nn.BatchNorm2d(2)
    for values in (norm.weight, norm.bias, norm.running_mean):
        values.data.normal_()
    return pick(
        nn.Conv2d(2, 2, (kernel, pick(1, 3)), stride, padding, pick(1, 2), pick(1, 2), pick(True, False), mode),
        nn.ConvTranspose2d(2, 2, kernel, stride, groups=pick(1, 2)),
        nn.MaxPool2d(kernel + 1, stride, padding, pick(1, 2), ceil_mode=pick(True, False)),
        nn.AvgPool2d(kernel + 1, stride, padding, pick(True, False), pick(True, False), pick(None, 3, -2)),
        pick(nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d)((pick(4, 7), 5)),
        norm,
        nn.ConstantPad2d((1, padding, -padding, 2), alpha),
        Apply(lambda x: torch.cat([1 - x[:, 1:] / alpha, x.mean(1, True)], 1).mT[..., padding::stride]),
        Apply(lambda x, a, b: torch.add(x, b(a(x).relu()), alpha=alpha), nn.Conv2d(2, 3, 3, 1, 1), nn.Conv2d(3, 2, 1)),
        Apply(lambda x, a, b, c: c(x) - b(a(x)), *(nn.Conv2d(2, 2, k, 1, p) for k, p in ((3, 1), (1, 1), (3, 2)))),
    )  # fmt: skip


CURVED = [
    nn.Sigmoid(), nn.Tanh(), nn.ELU(), nn.ELU(2.5), nn.SELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(),
]  # fmt: skip
PIECEWISE_LINEAR = [nn.ReLU(), nn.ReLU(), nn.LeakyReLU(0.2)]


@pytest.mark.parametrize("activation", [*CURVED, *PIECEWISE_LINEAR[1:]], ids=str)
def test_each_activations_interval_lines_and_band_hold(activation):
    random = torch.Generator().manual_seed(0)
    box = DeviceBox(*(torch.full((2,), value) for value in (-3.0, 3.0, 1.0)))
    layer = next(
        each
        for each in trace(Logits(nn.Sequential(activation, nn.Linear(2, 2))), torch.zeros(2, 2), box)
        if isinstance(each, Nonlinear)
    )
    clean = 3 * torch.randn(4000, 1, 1, generator=random)
    change = Interval(*(sign * (2.5 * torch.randn(4000, 1, 1, generator=random) - 1).exp() for sign in (-1, 1)))
    moves = change.low + torch.linspace(0, 1, 301) * (change.high - change.low)
    true = activation(clean.double() + moves) - activation(clean.double())
    lines, (slope, band), ends = layer.lines(clean, change), layer.band(clean, change), layer.interval(clean, change)
    above, below = (
        a[..., None] * moves + b[..., None]
        for a, b in ((lines.upper_slope, lines.upper_offset), (lines.lower_slope, lines.lower_offset))
    )
    for low, high in (ends, (below, above), (slope * moves + band.low, slope * moves + band.high)):
        assert ((low - true).maximum(true - high) <= 1e-6 * (1 + change.high - change.low + clean.abs())).all().item()
    assert ((above - below).mean(dim=2) / (ends.high - ends.low + 1e-4)[..., 0]).median() < 0.4


@settings(max_examples=60, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.sampled_from([1, 2, np.inf]), st.booleans(), st.sampled_from([0, 4]))
def test_bounds_hold_on_a_dense_grid_of_a_plane_for_random_graphs(seed, p, curved, steps):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    offered = PIECEWISE_LINEAR + CURVED * curved
    pairs = ((random_layer(random), offered[random.integers(len(offered))]) for _ in range(3))
    body = nn.Sequential(*itertools.chain(*pairs), nn.Flatten()).eval()
    clean = torch.rand(1, *SHAPE)
    try:
        model = Logits(body.append(nn.Linear(body(clean).shape[1], 3, bias=False))).requires_grad_(False)
    except RuntimeError:  # The picture has become smaller than a kernel.
        return
    try:
        layers = trace(model, clean, BOX)
    except InputError as refusal:
        assert "avg_pool2d" in str(refusal) and any(getattr(each, "divisor_override", 0) == -2 for each in body)
        return
    # Neighbours meet in the same units, and the edge is where padding matters.
    first = int(random.choice([0, 5, 12 * 5, 12 * 5 + 6]))
    threat = make_threat(p, [Coordinates(np.array([first, first + 1]))], 2, clean.flatten(1), BOX)
    grid = torch.tensor(list(itertools.product(np.linspace(-1, 1, 31), repeat=2))).float()
    grid = grid[grid.norm(p, dim=1) <= 1] * 0.7
    moved, start = activations(layers, threat.inputs(grid[None])[0]), activations(layers, threat.clean)
    lifted = int(random.choice([0, 0, 3, 64]))
    bounds = propagation.Bounds(
        layers,
        start,
        propagation.dual_spreads(layers, threat),
        threat,
        torch.tensor([[0.7]]),
        Effort(2**33, hidden=not lifted, steps=steps, lifted=lifted),
    )
    for values, origin, (low, high) in zip(moved, start, bounds.changes, strict=True):
        assert (values - origin <= high + 1e-4).all() and (values - origin >= low - 1e-4).all()
    label = model(clean).argmax(dim=1)
    radius = certified_radii(layers, threat, label, np.array([2]), None, 2**33, 1e-6, steps)
    assert (moved[-1].flatten(1).argmax(dim=1) == label)[grid.norm(p, dim=1) < radius[0]].all()


def test_a_padded_1x1_convolution_in_a_sum():
    """At the top edge, the sum is 3 pixels less padding, so it passes 1.6 once each has risen by 1/30."""
    wide, narrow, padded = (nn.Conv2d(1, 1, k, padding=p, bias=False) for k, p in ((3, 2), (3, 1), (1, 1)))

    def forward(x, wide, narrow, padded):
        unit = (wide(x.relu()) - padded(narrow(x.relu())) - 1.6).relu()[:, 0, 0, 5:6]
        return torch.cat([0 * unit + 0.1, unit], 1)

    model = Logits(Apply(forward, wide, narrow, padded)).requires_grad_(False)
    for weight in model.parameters():
        weight.fill_(1)
    clean, box = torch.full((1, 1, 12, 12), 0.5), DeviceBox(*(each[:144] for each in BOX[:3]))
    threat = make_threat(np.inf, [Coordinates(np.arange(144))], 144, clean.flatten(1), box)
    radius = certified_radii(trace(model, clean, box), threat, torch.tensor([0]), np.array([144]), None, 2**33, 1e-6)
    assert 0.9 / 15 < radius <= 1 / 15


@pytest.mark.parametrize(
    "hidden",
    [
        "y = functional.pad(x[:, None], (1, 0), 'circular')[:, 0, :-1]",
        "y = torch.from_numpy(x.numpy())",
        "y = torch.tensor(x.tolist())",
        "y = torch.zeros_like(x); y.data = x",
        "y = torch.zeros_like(x); y.numpy()[:] = np.asarray(x + 0)",
        "y = x + (x[:, 0] > 0.9).any().item()",
        "y = torch.zeros(x.shape); y[:, 3] = x[:, 3]; y = torch.as_tensor(y.numpy().copy())",
        "y = x * (torch.rand(()) < 2)",
        "y = x + torch.where(x > 0.9, torch.nan, 0.0)",
    ],
)
def test_a_branch_that_is_quiet_on_clean_inputs_is_not_lost(cli, hidden):
    """Class 1 wins once any value passes 0.6, which is 0.3 away."""
    np.savez("data.npz", x=np.full((3, 8), 0.3, np.float32), y=np.zeros(3, int))
    Path("net.py").write_text(
        "import numpy as np, torch\nfrom torch.nn import functional\ndef forward(x):\n"
        f"    {hidden}\n    spike = (y - 0.5).relu().sum(1, keepdim=True) * 10 + x.mean(1, keepdim=True) / 100\n"
        "    return torch.cat([torch.ones_like(spike), spike], 1)\ndef build():\n    return forward\n"
    )
    cli.refuses("certify -m net.py:build -d data.npz --dims full --norm inf -o out.h5", "smoothing")


def test_scores_that_saturate_into_a_tie_are_not_proved(cli):
    LinearCase()
    Path("net.py").write_text(
        "from torch.nn import *\ndef build():\n    return Sequential(Flatten(), Linear(40, 2), Sigmoid())"
    )
    cli.refuses("certify -m net.py:build --weights linear.pt -d data.npz --dims full --norm 2 -o out.h5", "tie")


def test_a_radius_that_an_attack_refutes_is_never_written(cli, monkeypatch):
    monkeypatch.setattr("advdim_cli.evaluators.bounds.certified_radii", lambda *given: 1.1 * certified_radii(*given))
    cli.refuses(f"certify {LinearCase().options} --dims 20,full --norm 2 -o out.h5", "has an example", status=1)
    assert not list(Path().glob("out.h5*"))


def test_noise_stays_within_each_samples_own_mask(cli):
    masks = np.ones((4, 40), np.uint8)
    masks[0, 2:] = 0
    np.save("masks.npy", masks)
    np.savez("data.npz", x=np.zeros((4, 40), np.float32), y=np.zeros(4, int))
    weights = torch.zeros(2, 40).index_fill(1, torch.arange(2, 40), 1) * torch.tensor([[0], [1]])
    torch.save({"1.weight": weights, "1.bias": torch.tensor([0.1, 0])}, "linear.pt")
    cli("sample-subspaces --shape 40 --family mask --from masks.npy -o s.h5")
    line = "certify -m linear --weights linear.pt -d data.npz -s s.h5 --norm 2 --method smoothing --sigma 1"
    assert cli.make(line).smoothed_prediction[:, 0].tolist() == [0, 1, 1, 1]
    recipe = SubspaceRecipe.plan("mask", (40,), "full", source=masks)
    noise = Noise(RandomThreats(2, DeviceBox(*(each[:40] for each in BOX[:3])), recipe), sigma=0.1)
    moved = noise.added_to(torch.full((4, 40), 0.5), np.arange(4), Stream(0, Purpose.TRAINING))
    assert ((moved != 0.5).numpy() == masks).all()


def test_thousands_of_classes_are_all_allowed_for(cli):
    weights = torch.randn(3000, 6, generator=torch.Generator().manual_seed(0))
    x = functional.normalize(weights[:3]).numpy()
    logits = x @ weights.numpy().T
    np.savez("data.npz", x=x, y=logits.argmax(axis=1))
    torch.save({"1.weight": weights, "1.bias": torch.zeros(3000)}, "linear.pt")
    radius = cli.make("certify -m linear --weights linear.pt -d data.npz --bounds none --dims full --norm inf").radius
    sizes = np.abs(weights.numpy()[logits.argmax(axis=1), None] - weights.numpy()).sum(axis=2)
    true = np.where(sizes > 0, (logits.max(axis=1, keepdims=True) - logits) / sizes.clip(1e-9), np.inf).min(axis=1)
    np.testing.assert_allclose(radius[:, 0], true, rtol=1e-3)
