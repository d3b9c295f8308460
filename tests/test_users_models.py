"""Models as users bring them give the plain model's distances, or a message that names the cause."""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from advdim_cli.attacks.settings import STANDARD
from advdim_cli.commands.main import run
from advdim_cli.models.checkpoints import read_checkpoint
from advdim_cli.models.pairing import pair
from helpers import LinearCase, load, trained_cnn, wrapped_cnn
from oracles import lemma_6_3

JOB = "--index 0:8 --dims 200,full --norm 2"


@pytest.fixture(scope="module")
def plain(colour):
    line = (
        f"attack -q -m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz {JOB} -o {colour}/plain.h5"
    )
    assert run(line.split()) == 0
    return load(colour / "plain.h5").distance


def assert_same(found, plain):
    """A model that rounds differently can send a search along another path to a nearby point."""
    ratio = found / plain
    assert abs(np.median(ratio) - 1) < 0.005 and np.abs(ratio - 1).max() < 0.05


@pytest.fixture
def attack(colour):
    return f"attack -d {colour}/data.npz {JOB}"


@pytest.mark.parametrize(
    "forward",
    [
        "return self.net(x).softmax(1)",
        "return (self.net(x) * 1000).softmax(1)",
        "return torch.nn.functional.log_softmax(self.net(x), dim=1)",
        "z = self.net(x).exp(); return z / z.sum(1, keepdim=True)",
        "return types.SimpleNamespace(logits=self.net(x))",
        "return {'logits': self.net(x)}",
        "return self.net(x), x.mean()",
        "return self.net(x) * 1e8",
        "return self.net(x) * 1e-20",
        "return self.net[4:](self.net[:4](x).view(len(x), -1))",
        "x *= 2; return self.net(x.div_(2))",
        "return self.net(x) if x.sum() > -1 else None",
        "print('chatter'); return self.net(x)",
    ],
)
def test_forms_of_output_and_forward(cli, colour, attack, plain, forward):
    assert cli(f"{attack} {wrapped_cnn(colour, forward)} -o out.h5").out == ""
    assert_same(load("out.h5").distance, plain)
    assert not load("out.h5").findings


@pytest.mark.parametrize("output", ["z", "z[:, None]", "torch.sigmoid(50 * z)[:, None]", "1 / (1 + torch.exp(-z))"])
def test_one_output_for_two_classes(cli, output):
    case = LinearCase(samples=30)
    Path("one.py").write_text(
        "import torch\nw = torch.load('linear.pt')\n"
        f"def score(x):\n    z = x @ w['1.weight'][1].float() + w['1.bias'][1]\n    return {output}\n"
        "def build():\n    return score\n"
    )
    found = cli.make("attack -m one.py:build -d data.npz --dims full --norm inf --bounds none").distance[:, 0]
    np.testing.assert_allclose(found, lemma_6_3(case.score, case.w, np.inf), rtol=0.01)


def test_normalisation_happens_inside_the_model(cli, colour, attack, plain):
    model = wrapped_cnn(colour, "return self.net(x * torch.tensor([.2, .3, .4]).view(3, 1, 1) + 0.5)")
    assert_same(cli.make(f"{attack} {model} --mean .5 --std .2,.3,.4").distance, plain)
    cli.refuses(f"{attack} {model} --std 1,2 -o x.h5", "--std has 2 values")


def as_saved_on_a_gpu(weights, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(weights, path)


@pytest.mark.parametrize(
    "save",
    [
        lambda weights, path: torch.save({f"module._orig_mod.{key}": value for key, value in weights.items()}, path),
        lambda weights, path: torch.save(
            {"epoch": 3, "state_dict": {f"model.{k}": v for k, v in weights.items()}}, path
        ),
        lambda weights, path: torch.save(
            {"model": weights, "optimizer": {}}, path, _use_new_zipfile_serialization=False
        ),
        save_file,
        as_saved_on_a_gpu,
    ],
)
def test_checkpoints_as_users_save_them(cli, colour, attack, plain, save):
    save(torch.load(colour / "weights.pt"), "saved.bin")
    assert_same(cli.make(f"{attack} -m helpers:small_cnn --weights saved.bin").distance, plain)


def test_a_checkpoint_in_the_old_format_is_read_as_torch_reads_it(cli, attack):
    shared = torch.arange(24.0).view(4, 6)
    tensors = {
        "view": shared.T[1::2], "whole": nn.Parameter(shared), "half": shared.half(), "count": torch.tensor(7),
        "mask": shared > 5, "empty": torch.zeros(0, 3),
    }  # fmt: skip
    saved = {"model": tensors, "args": argparse.Namespace(rate=0.1), "best": np.float64(0.9)}
    torch.save(saved, "old.pt", _use_new_zipfile_serialization=False)
    found = read_checkpoint("old.pt", trust_pickle=False)
    torch.testing.assert_close(found["model"], tensors, rtol=0, atol=0)
    assert (found["args"].rate, found["best"]) == (0.1, 0.9)
    Path("cut.pt").write_bytes(Path("old.pt").read_bytes()[:-5])
    cli.refuses(f"{attack} -m helpers:small_cnn --weights cut.pt -o out.h5", "damaged")


def test_annotations_may_name_what_is_imported_only_for_type_checking(cli, colour, attack, plain):
    Path("typed.py").write_text(
        "import helpers, torch\n"
        "class Net(torch.nn.Sequential):\n"
        "    def __init__(self, width: Width = 8):\n"
        "        super().__init__(*helpers.small_cnn())\n"
        "    def forward(self, x: Pictures) -> Logits:\n"
        "        return super().forward(x)\n"
        "class Paired(Net):\n"
        "    def forward(self, x: Pictures, mask: Mask): ...\n"
    )
    torch.save({"state_dict": torch.load(colour / "weights.pt"), "hyper_parameters": {"width": 8}}, "saved.pt")
    assert_same(cli.make(f"{attack} -m typed.py:Net --weights saved.pt").distance, plain)
    cli.refuses(f"{attack} -m typed.py:Paired --weights saved.pt -o x.h5", "mask")
    cli(f"certify -m typed.py:Net --weights saved.pt -d {colour}/data.npz --samples 2 --dims 9 --norm inf -o proof.h5")


def test_half_precision_weights_are_read_as_their_values(cli, colour, attack):
    halved = {key: value.half() for key, value in torch.load(colour / "weights.pt").items()}
    save_file(halved, "half.bin")
    torch.save({key: value.float() for key, value in halved.items()}, "whole.pt")
    half, whole = (cli.make(f"{attack} -m helpers:small_cnn --weights {name}") for name in ("half.bin", "whole.pt"))
    assert np.array_equal(half.distance, whole.distance)


def test_a_mismatch_names_the_keys(cli, colour, attack):
    weights = torch.load(colour / "weights.pt")
    torch.save(weights | {"8.bias": torch.zeros(7)}, "shape.pt")
    weights["head.bias"] = weights.pop("8.bias")
    torch.save(weights, "keys.pt")
    cli.refuses(f"{attack} -m helpers:small_cnn --weights keys.pt -o x.h5", "missing: 8.bias", "unexpected: head.bias")
    cli.refuses(f"{attack} -m helpers:small_cnn --weights shape.pt -o x.h5", "size mismatch for 8.bias")


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda network, path: torch.jit._script.script(network).save(path),
        lambda network, path: torch.export.save(torch.export.export(network, (torch.rand(5, 3, 12, 12),)), path),
    ],
)
def test_files_that_can_run_code_need_trust(cli, colour, attack, plain, save):
    with warnings.catch_warnings(action="ignore"):
        save(trained_cnn(colour), "whole.pt2")
    cli.refuses(f"{attack} -m whole.pt2 -o out.h5", "--trust-pickle")
    assert_same(cli.make(f"{attack} -m whole.pt2 --trust-pickle").distance, plain)


@pytest.mark.parametrize("zipped", [True, False])
def test_an_untrusted_pickle_is_not_run(cli, attack, zipped):
    class Touches:
        def __reduce__(self):
            return Path("touched").touch, ()

    torch.save({"state_dict": Touches()}, "bad.pt", _use_new_zipfile_serialization=zipped)
    cli.refuses(f"{attack} -m helpers:small_cnn --weights bad.pt -o out.h5", "--trust-pickle")
    assert not Path("touched").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<!DOCTYPE html><html>", "HTML page"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("PK", "damaged"),
    ],
)
def test_impostors(cli, attack, text, words):
    Path("weights.pt").write_text(text)
    cli.refuses(f"{attack} -m helpers:small_cnn --weights weights.pt -o out.h5", "not a checkpoint", words)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("nothing.h5", "no such file"),
        ("mlp", "--weights"),
        ("helpers:nothing", "has no attribute"),
        ("nothing.py:build", "cannot import"),
        ("weights.pt", "weights but no network"),
        ("torchvision:nothing", "Unknown model"),
    ],
)
def test_models_that_cannot_be_built(cli, attack, model, words):
    torch.save({"weight": torch.zeros(1)}, "weights.pt")
    cli.refuses(f"{attack} -m {model} -o out.h5", words)


def test_chance_accuracy_stops_the_run(cli, colour, attack):
    model = wrapped_cnn(colour, "return self.net(x).roll(1, 1)")
    cli.refuses(f"{attack} {model} -o out.h5", "no better than chance", "--mean", status=1)
    assert "chance-accuracy" in cli.make(f"{attack} {model} --ignore-accuracy").findings


def test_one_misclassified_sample_can_be_attacked(cli, colour):
    data = dict(np.load(colour / "data.npz"))
    data["y"][5] = 0
    np.savez("data.npz", **data)
    line = f"attack -m helpers:small_cnn --weights {colour}/weights.pt -d data.npz --index 5:6 --norm 2 --dims full"
    assert cli.make(line).distance == 0
    assert cli.make(f"{line} --eps 1").fooled == 1


@pytest.mark.parametrize(
    ("forward", "finding"),
    [
        ("return self.net(torch.nn.functional.dropout(x, 0.05))", "random"),
        ("return self.net(x - 0.3 * (x.mean(0) - 0.5))", "batch-dependent"),
        ("return self.net(helpers.WithGradient.apply(x, torch.zeros_like))", "dead-gradients"),
    ],
)
def test_doubts_are_stored_and_passed_on(cli, colour, attack, forward, finding):
    text = cli.make(f"{attack} {wrapped_cnn(colour, forward)} --queries 50 --index 0:2").findings[finding]
    assert text in cli("aggregate out.h5 -o curves.h5").err
    assert text in cli("inspect curves.h5").out
    assert text in cli("plot curves.h5 -o curves.svg").err
    assert text[:30] in Path("curves.svg").read_text()


def test_a_search_that_is_cut_short_says_so(cli, colour, attack, monkeypatch):
    monkeypatch.setattr("advdim_cli.attacks.settings.STANDARD", replace(STANDARD, most_rounds=0, least_gain=0))
    assert "unsettled" in cli.make(f"{attack} -m helpers:small_cnn --weights {colour}/weights.pt").findings


@pytest.mark.parametrize("options", ["", "--eps 1 --dims 100"])
def test_a_model_that_nothing_fools_is_doubted(cli, colour, attack, options):
    model = wrapped_cnn(colour, "return self.net(x).sin() + torch.tensor([12., 0, 0])")
    assert "unlimited-budget" in cli.make(f"{attack} {model} --ignore-accuracy --queries 20 {options}").findings


@pytest.mark.parametrize("inner", ["torch.from_numpy(x.numpy())", "helpers.WithGradient.apply(x, lambda g: g / 0 * 0)"])
@pytest.mark.parametrize("options", ["--eps 1 --method fgsm", "--eps 1 --method paper-pgd"])
def test_dead_gradients_fail_a_method_that_has_no_fallback(cli, colour, attack, inner, options):
    model = wrapped_cnn(colour, f"return self.net({inner})")
    cli.refuses(f"{attack} {model} {options} -o out.h5", "zero or NaN", status=1)
    assert not list(Path().glob("out.h5*"))


@pytest.mark.parametrize("options", ["", "--eps 3"])
def test_a_gradient_cut_only_within_the_subspace_is_told_from_an_ignored_input(cli, colour, options):
    cli("sample-subspaces --shape 3x12x12 --family mask --channels 0 -o red.h5")
    line = f"attack -d {colour}/data.npz --index 0:8 -s red.h5 --norm 2 {options}"
    cut = wrapped_cnn(colour, "return self.net(torch.cat([torch.from_numpy(x[:, :1].detach().numpy()), x[:, 1:]], 1))")
    assert "dead-gradients" in cli.make(f"{line} {cut} --queries 50").findings
    ignored = wrapped_cnn(colour, "return self.net(torch.cat([x[:, :1] * 0 + 0.5, x[:, 1:]], 1))")
    assert not cli.make(f"{line} {ignored}").findings


def test_running_out_of_memory_halves_the_batch(cli, colour, attack, plain):
    model = wrapped_cnn(colour, "if len(x) > 9: raise torch.OutOfMemoryError()\nreturn self.net(x)")
    assert "out of memory" in cli(f"{attack} {model} -o out.h5").err
    assert_same(load("out.h5").distance, plain)


def test_a_changed_forward_is_not_served_from_the_cache(cli, colour, attack):
    line = f"{attack} -m wrapped.py:Net -o out.h5"
    for forward, cached in (
        ("self.net(x)", False),
        ("self.net(x)  # A comment.", True),
        ("self.net(x + ((x * 255).round() / 255 - x).detach() * 9)", False),
    ):
        wrapped_cnn(colour, f"return {forward}")
        assert ("up to date" in cli(line).err) == cached


def test_the_training_data_is_recognised(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --samples 2 --dims full --norm 2"
    assert "training-data" in cli.make(f"{line} --split train").findings
    assert not cli.make(line).findings


@pytest.mark.parametrize("source", ["torchvision", "timm"])
def test_library_models_bring_their_own_preprocessing(cli, source):
    library = pytest.importorskip(source)
    torch.manual_seed(0)
    if source == "timm":
        name, network = "resnet10t", library.create_model("resnet10t", num_classes=2)
        transform = library.data.create_transform(**library.data.resolve_model_data_config(network))
    else:
        name, network = "resnet18", library.models.resnet18(num_classes=2)
        transform = library.models.ResNet18_Weights.DEFAULT.transforms()
    torch.save(network.state_dict(), "weights.pt")
    for label in "01":
        Path("photos", label).mkdir(parents=True)
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (90, 131, 3), np.uint8)).save(f"photos/{label}/a.png")

    subject = pair(f"{source}:{name}", "photos", None, {"weights": "weights.pt"})
    expected = network.eval()(transform(Image.open("photos/0/a.png"))[None])
    torch.testing.assert_close(subject.model(subject.probe[:1]), expected, rtol=1e-4, atol=1e-5)
