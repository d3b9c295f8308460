"""Every figure is about the user's own forward. A linear model's distances are known, whatever is wrapped round it."""

import argparse
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.gradients import choose_gradient
from advdim_cli.models.isolation import isolated, use_true_float32
from advdim_cli.models.pairing import pair
from advdim_cli.models.scores import Logits
from helpers import load

CLASSES, SIZE, SAMPLES = 5, 24, 40
ATTACK = "attack -m net.py:Net -d data.npz --dims full --norm inf"


class Case:
    """`self.fc` in the forward is a linear classifier, and `self.other` another that is about as accurate."""

    def __init__(self, forward, setup="pass"):
        random = np.random.default_rng(0)
        centres, self.y = 0.5 + 0.07 * random.normal(size=(CLASSES, SIZE)), np.arange(SAMPLES) % CLASSES
        self.x = (centres[self.y] + 0.02 * random.normal(size=(SAMPLES, SIZE))).astype(np.float32)
        self.weights = 40 * (centres - 0.5)
        self.bias = -(self.weights * (centres + 0.5) / 2).sum(axis=1)
        extra = random.normal(size=self.weights.shape)
        self.other = self.weights + 2 * (extra - extra @ np.linalg.pinv(centres) @ centres)
        np.savez("data.npz", x=self.x, y=self.y)
        np.savez("w.npz", fc=self.weights, other=self.other, bias=self.bias)
        Path("net.py").write_text(
            "import numpy as np, torch\nclass Net(torch.nn.Module):\n    def __init__(self):\n"
            "        super().__init__()\n        saved = np.load('w.npz')\n        for name in ('fc', 'other'):\n"
            f"            setattr(self, name, layer := torch.nn.Linear({SIZE}, {CLASSES}))\n"
            "            layer.weight.data[:], layer.bias.data[:] = map(torch.tensor, (saved[name], saved['bias']))\n"
            f"        {setup}\n    def forward(self, x{', side' * ('side' in forward)}):\n"
            f"{textwrap.indent(forward, ' ' * 8)}\n"
        )

    def distances(self, weights=None, shift=0):
        weights = self.weights if weights is None else weights
        logits = self.x @ weights.T + self.bias + shift
        gaps = np.take_along_axis(logits, self.y[:, None], axis=1) - logits
        sizes = np.abs(weights[self.y, None] - weights).sum(axis=2)
        return np.where(sizes > 0, gaps / sizes.clip(1e-30), np.inf).min(axis=1).clip(0)


PRIOR = np.array([1, 1, 20, 1, 1.0])


@pytest.mark.parametrize(
    ("forward", "shift"),
    [
        ("p = self.fc(x).softmax(1); p *= torch.tensor([1, 1, 20, 1, 1]); return p.div_(p.sum())", np.log(PRIOR)),
        ("p = self.fc(x).log_softmax(1); p[:, 2] += np.log(20); return p", np.log(PRIOR)),
        ("p = self.fc(x).softmax(1); p[:, 2].mul_(20); return p", np.log(PRIOR)),
        ("z = self.fc(x); p = z.softmax(1); z[:, 0] += 3; return p", 0),
        ("z = self.fc(x); self.seen = self.other(x).softmax(1); return z", 0),
        ("return (self.fc(x) / 2).tanh()", 0),
        ("return 30 * torch.tanh(self.fc(x) / 3)", 0),
        ("return torch.nn.functional.pad(self.fc(x), (0, 2), value=-1e9)", 0),
        ("return torch.nn.functional.pad(self.fc(x), (0, 40), value=-torch.inf)", 0),
        ("return self.fc(x) + 3000", 0),
        ("return self.fc(x.view(1, -1))", 0),
        ("return self.fc(x + x.mean(0) - x[0])", 0),
        ("return x @ torch.ones(24, 32).cumsum(1).sin(), self.fc(x)", 0),
        ("return {'features': x, 'class': self.fc(x), 'loss': x.mean()}", 0),
    ],
)  # fmt: skip
def test_distances_are_those_of_the_forwards_own_output(cli, forward, shift):
    true = Case(forward).distances(shift=shift)
    np.testing.assert_allclose(cli.make(f"{ATTACK} --save-examples").distance[:, 0], true, rtol=0.015)
    cli("verify out.h5 -m net.py:Net -d data.npz")
    if cli(f"certify {ATTACK[7:]} -o proof.h5", status=None) and Path("proof.h5").exists():
        assert (load("proof.h5").radius[:, 0] <= true * 1.0001).all()


@pytest.mark.parametrize(
    ("setup", "forward"),
    [
        ("self.double()", "return self.fc(x.double())"),
        ("self.double()", "return self.fc(x)"),
        ("self.half()", "return self.fc(x.half())"),
    ],
)
def test_a_model_keeps_its_precision(cli, setup, forward):
    true = Case(forward, setup).distances()
    np.testing.assert_allclose(cli.make(f"{ATTACK} --save-examples").distance[:, 0], true, rtol=0.04)
    cli("verify out.h5 -m net.py:Net -d data.npz")


def test_a_clean_lead_far_below_the_logits_gives_its_own_small_distance(cli):
    case = Case("return self.fc(x) + 50")
    logits = case.x @ case.weights.T + case.bias
    second = logits.argsort(axis=1)[:, -2]
    towards = case.weights[second] - case.weights[case.y]
    gap = logits.max(axis=1) - logits[np.arange(SAMPLES), second]
    case.x[:5] += (towards * ((gap - 0.02) / (towards**2).sum(axis=1))[:, None])[:5]
    np.savez("data.npz", x=case.x, y=case.y)
    np.testing.assert_allclose(cli.make(ATTACK).distance[:5, 0], case.distances()[:5], rtol=0.015)


def test_verify_goes_by_the_forwards_own_output(cli):
    Case("return self.fc(x).softmax(1)")
    cli(f"{ATTACK} --save-examples -o out.h5")
    Case("p = self.fc(x).softmax(1); p[:, 0] *= 20; return p")
    assert "FAILED" in cli("verify out.h5 -m net.py:Net -d data.npz", status=1).out


@pytest.mark.parametrize(
    "forward", ["return [self.other(x), self.fc(x)]", "return {'0': self.other(x), '1': self.fc(x)}"]
)
def test_two_outputs_that_both_classify_need_a_choice(cli, forward):
    case = Case(forward)
    cli.refuses(f"{ATTACK} -o out.h5", "--scores")
    cli.refuses(f"{ATTACK} --scores 2 -o out.h5", "0 (5 wide), 1 (5 wide)")
    for name, weights in (("0", case.other), ("1", case.weights)):
        np.testing.assert_allclose(
            cli.make(f"{ATTACK} --scores {name}").distance[:, 0], case.distances(weights), rtol=0.01
        )


def test_a_frozen_member_of_an_ensemble_is_followed(cli):
    case = Case("with torch.no_grad(): z = self.other(x)\nreturn z + self.fc(x)")
    true = case.distances((case.weights + case.other) / 2)
    np.testing.assert_allclose(cli.make(ATTACK).distance[:, 0], true, rtol=0.01)


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("return self.fc(x) + side", "needs x, side"),
        ("raise AssertionError('Torch not compiled with CUDA enabled')", "remove .cuda()"),
        ("self.held = self.held / 2 + self.fc(x); return self.held", "keeps state"),
    ],
)
def test_a_refusal_names_the_real_cause(cli, forward, words):
    Case(forward, "self.held = 0")
    cli.refuses(f"{ATTACK} -o out.h5", words)


@pytest.mark.parametrize(
    "forward",
    [
        "return (self.fc, self.other)[int(torch.randint(2, ()))](x)",
        "return (self.fc, self.other)[int(self.random.integers(2))](x)",
        "return self.fc(x) * (1 + (np.random.rand() < 0.3))",
    ],
)
def test_a_model_that_is_random_once_a_call_is_noticed(cli, forward):
    Case(forward, "self.random = np.random.default_rng(0)")
    assert "random" in cli.make(f"{ATTACK} --index 0:5 --eps 0.01").findings


def test_a_random_models_success_is_its_expected_error(cli):
    case = Case("return self.fc(x + 0.05 * torch.randn_like(x))")
    budget = float(np.median(case.distances()))
    towards = case.weights - case.weights[case.y, None]
    gain = np.einsum("nkd,nd->nk", towards, case.x) + case.bias + budget * np.abs(towards).sum(axis=2)
    gain[np.arange(SAMPLES), case.y] = -np.inf
    worst = case.x + budget * np.sign(towards[np.arange(SAMPLES), gain.argmax(axis=1)])
    noisy = worst + 0.05 * np.random.default_rng(1).normal(size=(400, SAMPLES, SIZE))
    expected = ((noisy @ case.weights.T + case.bias).argmax(axis=2) != case.y).mean()
    cli(f"{ATTACK} --eps {budget} --save-examples -o out.h5")
    assert expected - 0.03 < cli.make("aggregate out.h5", "curves.h5").success.item() < expected + 0.08
    cli("verify out.h5 -m net.py:Net -d data.npz")
    cli.refuses(f"certify {ATTACK[7:]} -o proof.h5", "random")


def test_a_rejection_is_no_win(cli):
    case = Case("p = self.fc(x).softmax(1); return torch.cat([p, torch.full_like(p[:, :1], 0.6)], 1)")
    counted = cli.make(ATTACK)
    assert "--reject 5" in counted.findings["unlabelled-output"] and (counted.distance[:, 0] < case.distances()).all()
    attack = cli.make(f"{ATTACK} --reject 5 --save-examples")
    probabilities = torch.tensor(attack.examples[:, 0] @ case.weights.T + case.bias).softmax(1).numpy()
    assert (probabilities.max(axis=1) > 0.6).all() and (probabilities.argmax(axis=1) != case.y).all()
    assert np.median(attack.distance[:, 0] / case.distances()) < 1.3
    cli("verify out.h5 -m net.py:Net -d data.npz")
    cli.refuses(f"{ATTACK} --reject 1 -o x.h5", "no label")


def test_inputs_that_the_batch_norm_has_never_seen_are_doubted(cli):
    setup = "self.norm = torch.nn.BatchNorm1d(24); self.norm.running_var.fill_(1.1)"
    Case("return self.fc(0.5 + 0.07 * self.norm(x))", setup)
    assert "input-scale" in cli.make(f"{ATTACK} --ignore-accuracy --eps 0").findings
    assert not cli.make(f"{ATTACK} --mean 0.5 --std 0.07 --eps 0").findings


def test_a_change_to_the_backward_pass_alone_is_not_served_from_the_cache(cli):
    for forward, cached in (("x[:, :9].detach()", False), ("x[:, :9]", False), ("x[:, :9] ", True)):
        Case(f"return self.fc(torch.cat([{forward}, x[:, 9:]], 1))")
        assert ("up to date" in cli(f"{ATTACK} --index 0:3 -o out.h5").err) == cached


def test_a_model_file_takes_pixels_in_either_unit(cli, mlp):
    line = f"attack -m {mlp} -d mnist-mini --index 0:8 --dims full --norm 2"
    np.testing.assert_allclose(cli.make(f"{line} --bounds 0,255").distance / 255, cli.make(line).distance, rtol=0.03)


def test_tf32_is_off_whatever_the_users_code_set():
    with isolated():
        torch.backends.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "tf32"
        use_true_float32()
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"


def prefixed(prefix, weights):
    return {f"{prefix}.{key}": value for key, value in weights.items()}


@pytest.mark.parametrize(
    ("pack", "key"),
    [
        (lambda own, other: {"state_dict": other, "state_dict_ema": own}, "state_dict_ema"),
        (lambda own, other: {"student": own, "teacher": other}, "student"),
        (lambda own, other: {"state_dict": prefixed("model", other) | prefixed("ema", own)}, "ema"),
        (lambda own, other: {"state_dict": own, "best": own, "a": argparse.Namespace(), "b": np.float64(1)}, None),
        (lambda own, other: {"state_dict": prefixed("net", own) | {"criterion.weight": torch.ones(5)}}, None),
        (lambda own, other: [own], None),
    ],
)  # fmt: skip
def test_checkpoints_with_more_than_weights(cli, pack, key):
    case = Case("return self.fc(x)")
    own, other = (
        {"1.weight": torch.tensor(each), "1.bias": torch.tensor(case.bias)} for each in (case.weights, case.other)
    )
    torch.save(pack(own, other), "saved.pt")
    line = "attack -m linear --weights saved.pt -d data.npz --dims full --norm inf"
    if key:
        cli.refuses(f"{line} -o out.h5", "--weights-key", key)
    found = cli.make(line + f" --weights-key {key}" * bool(key))
    np.testing.assert_allclose(found.distance[:, 0], case.distances(), rtol=0.01)


def test_an_exported_program_with_a_bounded_batch(cli):
    case, layer = Case("return self.fc(x)"), nn.Linear(SIZE, CLASSES)
    layer.load_state_dict({"weight": torch.tensor(case.weights), "bias": torch.tensor(case.bias)})
    shapes = ({0: torch.export.Dim("batch", max=6)},)
    torch.export.save(torch.export.export(layer, (torch.rand(3, SIZE),), dynamic_shapes=shapes), "net.pt2")
    found = cli.make("attack -m net.pt2 --trust-pickle -d data.npz --dims full --norm inf")
    np.testing.assert_allclose(found.distance[:, 0], case.distances(), rtol=0.01)


def photos(size):
    for label in "01":
        Path("photos", label).mkdir(parents=True)
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (*size, 3), np.uint8)).save(f"photos/{label}/a.png")
    return Image.open("photos/0/a.png")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("googlenet", {"transform_input": True, "aux_logits": False, "init_weights": False}),
        ("mnasnet0_5", {}),
        ("densenet121", {}),
    ],
)
def test_a_fine_tuned_torchvision_model_is_built_as_the_library_builds_it(cli, name, options):
    from torchvision import models

    network, image = models.get_model(name, num_classes=2, **options).eval(), photos((90, 131))
    weights = {key.replace("norm1", "norm.1"): value for key, value in network.state_dict().items()}
    save_file(weights, "weights.safetensors")
    subject = pair(f"torchvision:{name}", "photos", None, {"weights": "weights.safetensors"})
    expected = network(models.get_model_weights(name).DEFAULT.transforms()(image)[None])
    torch.testing.assert_close(subject.model(subject.probe[:1]), expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("name", "mode"), [("test_vit", "squash"), ("deit_tiny_distilled_patch16_224", "border")])
def test_timms_crop_modes_and_pairs_of_heads(cli, monkeypatch, name, mode):
    timm = pytest.importorskip("timm")
    resolve = timm.data.resolve_model_data_config
    monkeypatch.setattr(timm.data, "resolve_model_data_config", lambda model: resolve(model) | {"crop_mode": mode})
    network, image = timm.create_model(name, num_classes=2).eval(), photos((90, 131))
    torch.save(network.state_dict(), "weights.pt")
    subject = pair(f"timm:{name}", "photos", None, {"weights": "weights.pt"})
    expected = network(timm.data.create_transform(**timm.data.resolve_model_data_config(network))(image)[None])
    torch.testing.assert_close(subject.model(subject.probe[:1]), expected, rtol=1e-4, atol=1e-5)


def test_photos_of_the_models_own_size_are_not_resized_again(cli):
    from torchvision import models

    image = photos((224, 224))
    torch.save(models.squeezenet1_1(num_classes=2).state_dict(), "weights.pt")
    subject = pair("torchvision:squeezenet1_1", "photos", None, {"weights": "weights.pt"})
    np.testing.assert_allclose(255 * subject.probe[0].permute(1, 2, 0), np.asarray(image), atol=1e-3)


def test_the_true_gradient_of_a_deep_and_rough_network_is_not_doubted():
    torch.manual_seed(0)
    blocks = [each for _ in range(24) for each in (nn.Linear(64, 64), nn.BatchNorm1d(64, momentum=None), nn.ReLU())]
    network, x = nn.Sequential(*blocks, nn.Linear(64, 3)).requires_grad_(False), torch.rand(256, 64)
    network(x)
    model, box = Logits(network.eval()), DeviceBox(*(torch.full((64,), value) for value in (0.0, 1.0, 1.0)))
    assert all(choose_gradient(model, pair, box) == (model, True) for pair in x[:10].split(2))
