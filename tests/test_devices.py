"""The GPU path: what can be checked without one, and tests that need one."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import advdim_cli as advdim
from advdim_cli.attacks.objective import Objective
from advdim_cli.evaluators.attacker import Attacker
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import has_fast_bfloat16
from advdim_cli.models.packed import Packed
from advdim_cli.models.stem import Stem
from advdim_cli.training.loop import Trainer
from helpers import ROOT, load, shell

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def subject(colour):
    return f"-m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"


@pytest.fixture(scope="module")
def on_the_emulated_device(colour, tmp_path_factory):
    """The device changes torch for good, so its checks run in a process of their own."""
    finished = shell(f"python {ROOT}/tests/emulated_checks.py {colour}", cwd=tmp_path_factory.mktemp("emulated"))
    assert finished.returncode == 0, finished.stderr[-3000:]
    return json.loads(finished.stdout.splitlines()[-1])


def test_the_emulated_device(on_the_emulated_device):
    """One test, so that parallel test processes do not each pay for the run."""
    assert on_the_emulated_device["failures"] == {}
    assert on_the_emulated_device["caught"] == ["a host tensor in a step", "float64 in a step"]
    for name, step in on_the_emulated_device["steps"].items():
        assert step["reads"] == 0 and step["outside the graphs"] <= 80, name
    assert all(reads <= 1 / 4 for reads in on_the_emulated_device["reads a step"].values())


def test_memory_that_runs_out_costs_only_time(cli, subject, monkeypatch):
    line = f"attack {subject} --samples 12 --dims full --norm inf --no-cache"
    plain, work, forward = cli.make(line), Attacker._work, Classifier._forward
    state, batches = [], []

    def with_state(self, samples):
        state[:] = samples
        return work(self, samples)

    def within_memory(self, model, batch):
        if len(batch) + 2 * len(state) > 12:
            raise torch.OutOfMemoryError("CUDA out of memory")
        batches.append(len(batch))
        return forward(self, model, batch)

    monkeypatch.setattr(Attacker, "_work", with_state)
    monkeypatch.setattr(Classifier, "_forward", within_memory)
    np.testing.assert_allclose(cli.make(line).distance, plain.distance, rtol=0.02)
    assert len(state) == 3 and max(batches[-100:]) > 1


def test_training_goes_on_in_smaller_pieces_when_memory_runs_out(cli, monkeypatch):
    line, prepared = "train -d mnist-mini --arch linear --epochs 1 --no-cache", Trainer._prepared
    plain = cli.make(f"{line} --batch-size 32")

    def within_memory(self, piece, *rest):
        if len(piece) > 40:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return prepared(self, piece, *rest)

    monkeypatch.setattr(Trainer, "_prepared", within_memory)
    assert cli.make(line).training_loss == pytest.approx(plain.training_loss, rel=0.01)


def test_the_black_box_search_loses_nothing_by_a_gpus_longer_rounds(cli, subject, monkeypatch):
    line = f"attack {subject} --samples 20 --dims full --norm 2 --no-cache --method square --queries 200 --eps 2,3,4"
    plain = cli.make(line)
    monkeypatch.setattr(Objective, "stride", 4)
    assert cli.make(line).fooled.sum() >= plain.fooled.sum() > 0


@pytest.mark.parametrize(
    "options",
    [
        "--precision bfloat16 --device cpu",
        pytest.param("--compile --device cpu", marks=pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")),
        pytest.param("--device cuda", marks=needs_cuda),
        pytest.param("--device cuda --precision bfloat16 --compile", marks=needs_cuda),
    ],
)
def test_faster_searches_find_true_examples_of_the_same_size(cli, subject, options):
    line = f"attack {subject} --samples 10 --dims 200,432 --norm inf --save-examples"
    plain = cli.make(f"{line} --precision float32 --device cpu", "plain.h5")
    messages = cli(f"{line} {options} -v -o out.h5").err
    in_use = next(text for text in messages.splitlines() if "in use" in text)
    assert "uncompiled" not in messages and np.isfinite(plain.distance).all()
    assert all((word in in_use) == (word in options) for word in ("bfloat16", "compile"))
    assert np.median(load("out.h5").distance / plain.distance) == pytest.approx(1, abs=0.01)
    cli(f"verify out.h5 {subject} --device cpu")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 2, bias=False)

    def forward(self, x):
        return self.head(self.memory(x)[0].mean(dim=1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_recurrent_network(cli, device):
    network, x = Recurrent(), torch.randn(12, 9, 4, generator=torch.Generator().manual_seed(0))
    torch.save(network.state_dict(), "weights.pt")
    np.savez("data.npz", x=x, y=network(x).argmax(dim=1))
    subject = "-m test_devices:Recurrent --weights weights.pt -d data.npz --bounds none"
    attack = cli.make(f"attack {subject} --dims 30,full --norm 2 --save-examples --device {device}")
    assert np.isfinite(attack.distance).all() and torch.backends.cudnn.enabled
    cli(f"verify out.h5 {subject}")


class RefusedByCudnn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.cudnn = torch.backends.cudnn.enabled
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if ctx.cudnn:
            raise RuntimeError("cudnn RNN backward can only be called in training mode")
        return gradient


def test_a_backward_pass_that_cudnn_refuses_runs_without_it():
    weights, x = torch.tensor([[1.0, -1, 2], [0, 0, 0]]), torch.tensor([[3.0, 0, 0], [-1, 0, 0]])
    result = advdim.attack(lambda x: RefusedByCudnn.apply(x) @ weights.T, x, [0, 1], dims=3, norm=2, bounds=None)
    np.testing.assert_allclose(result.distance[:, 0], np.array([3, 1]) / 6**0.5, rtol=0.01)
    assert not result.findings and torch.backends.cudnn.enabled


@needs_cuda
@pytest.mark.parametrize("family", ["grassmannian", "fast-dense", "dct"])
@pytest.mark.parametrize("options", ["", "--eps 8", "--eps 8 --method paper-pgd"])
def test_dense_families_on_a_gpu(cli, subject, family, options):
    cli(f"sample-subspaces --shape 3x12x12 --family {family} --dims 100,300 -o s.h5")
    cli(f"attack {subject} -s s.h5 --samples 8 --norm 2 {options} --save-examples --device cuda -o out.h5")
    assert advdim.load("out.h5").sizes.min() < np.inf
    cli(f"verify out.h5 {subject} --device cpu")


@needs_cuda
@pytest.mark.parametrize(
    "options",
    [
        "--norm 0",
        "--norm 2 --target random",
        "--norm inf --method square --queries 300",
        "--norm 1 --method fgsm --eps 40",
    ],
)
def test_other_attackers_on_a_gpu(cli, subject, options):
    cli(f"attack {subject} --dims 200,full --samples 8 {options} --save-examples --device cuda -o out.h5")
    assert advdim.load("out.h5").sizes.min() < np.inf
    cli(f"verify out.h5 {subject} --device cpu")


@needs_cuda
@pytest.mark.parametrize("options", ["--noise 0.2", "--backdoor", "--adversarial --norm inf --eps 0.05"])
def test_training_and_certifying_on_a_gpu(cli, options):
    assert cli.make(f"train -d mnist-mini --arch madry-cnn {options} --device cuda", "model.h5").test_accuracy > 0.95
    for method in ("crown", "smoothing --sigma 0.2"):
        line = f"certify -m model.h5 -d mnist-mini --samples 3 --dims 99 --norm 2 --method {method} --no-cache"
        np.testing.assert_allclose(*(cli.make(f"{line} --device {each}").radius for each in ("cpu", "cuda")), rtol=0.03)


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(3, 1, 0), (3, 1, "same"), (5, 1, 2), (4, 2, 1), (7, 2, 3), (4, 4, 0), (1, 1, 0)]
)
@pytest.mark.parametrize("sides", [(12, 12), (13, 18)])
def test_the_stems_gradient_equals_autograds(size, stride, padding, sides):
    convolution = nn.Conv2d(3, 5, size, stride, padding).requires_grad_(False)
    x = torch.randn(2, 3, *sides, requires_grad=True)
    found, expected = (torch.autograd.grad(layer(x).sin().sum(), x)[0] for layer in (Stem(convolution), convolution))
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(not has_fast_bfloat16(torch.device("cpu")), reason="needs a processor with bfloat16")
@pytest.mark.parametrize("layer", [nn.Linear(9, 5), nn.Conv2d(6, 5, (3, 5), padding=(0, 2)), nn.Conv2d(6, 5, 1)])
def test_packed_layers_equal_torchs(layer):
    layer = layer.bfloat16().requires_grad_(False)
    x = torch.randn(2, 6, 8, 9, generator=torch.Generator().manual_seed(0)).bfloat16().requires_grad_()
    found, expected = ((y := each(x), *torch.autograd.grad(y.sin().sum(), x)) for each in (Packed(layer), layer))
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03)
