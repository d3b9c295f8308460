"""The GPU path: what can be checked without one, and tests that need one."""

import shutil

import numpy as np
import pytest
import torch
from torch import nn

from advdim_cli.attacks.candidates import Candidates
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.settings import STANDARD
from advdim_cli.attacks.walk import Walkers
from advdim_cli.geometry.build import make_region
from advdim_cli.geometry.norms import make_norm
from advdim_cli.models.classifier import Classifier
from advdim_cli.models.devices import has_fast_bfloat16, use_true_float32
from advdim_cli.models.packed import Packed
from advdim_cli.models.scores import Logits
from advdim_cli.models.stem import Stem
from advdim_cli.recipes.families import FAMILIES, Site
from advdim_cli.recipes.subspaces import Recipe
from helpers import load, small_cnn

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.fixture
def subject(colour):
    return f"-m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"


def moved(value, device):
    """A region or an operator on another device."""
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if hasattr(value, "__dataclass_fields__"):
        return type(value)(**{key: moved(item, device) for key, item in vars(value).items()})
    return value


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
@pytest.mark.parametrize("family", ["basis", "grassmannian", "fast-dense", "dct"])
def test_a_step_never_reads_from_the_device_or_leaves_it(family, p):
    """A meta tensor has no values, so any wait for one raises, as does mixing it with a host tensor."""
    recipe = Recipe.plan(family, Site((3, 12, 12)), "50", seed=0)
    bases = [recipe.draw(sample, 50) for sample in range(1 if FAMILIES[family].shared else 2)]
    box = (torch.zeros(432), torch.ones(432), torch.ones(432))
    region = moved(make_region(make_norm(p), bases, 50, torch.rand(2, 432), box), "meta")
    network, rows = Logits(small_cnn().eval().to("meta")), torch.arange(2, device="meta")
    classifier = Classifier(network, network, (3, 12, 12), gains=[torch.ones(each, device="meta") for each in (8, 16)])
    objective = Objective(classifier, region.clean, rows, [0, 1], seed=0)
    candidates = Candidates.from_clean(objective, region, rows, rows[:, None], STANDARD)
    candidates.step(objective, region, 0.5, STANDARD, roving=True)
    walkers = Walkers.start(region, rows, region.clean, candidates.radius, candidates.radius, candidates.radius > 0)
    walkers.step(objective, region, region.clean[:, :12], age=1)
    assert objective.stride > 1
    assert all(column.is_meta for table in (candidates, walkers) for column in vars(table).values())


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
    in_use = next(text for text in cli(f"{line} {options} -v -o out.h5").err.splitlines() if "in use" in text)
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
    assert np.isfinite(attack.distance).all() and not torch.backends.cudnn.enabled
    cli(f"verify out.h5 {subject}")
    use_true_float32(small_cnn())
    assert torch.backends.cudnn.enabled and not torch.backends.cudnn.allow_tf32


@needs_cuda
@pytest.mark.parametrize("family", ["grassmannian", "fast-dense", "dct"])
@pytest.mark.parametrize("options", ["", "--eps 2", "--eps 2 --method paper-pgd"])
def test_dense_families_on_a_gpu(cli, subject, family, options):
    cli(f"sample-subspaces --shape 3x12x12 --family {family} --dims 100,300 -o s.h5")
    cli(f"attack {subject} -s s.h5 --samples 8 --norm 2 {options} --save-examples --device cuda -o out.h5")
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
