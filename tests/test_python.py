"""The Python interface."""

import inspect
import random
import runpy
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
import torch

import advdim_cli as advdim
from advdim_cli.commands.main import cli as commands
from advdim_cli.reporting import progress
from advdim_cli.store.fingerprint import content
from helpers import ROOT, load, shell, trained_cnn


@pytest.fixture
def pictures(colour):
    data = np.load(colour / "data.npz")
    return data["x"], data["y"]


def test_calls_and_commands_write_the_same_bytes(cli, colour, pictures):
    data = f"-d {colour}/data.npz"
    model = advdim.train(*pictures, arch="mlp", epochs=5)
    subspaces = advdim.sample_subspaces(like=model, family="patch", place="centre", dims=["8x8", "full"])
    # A result names its model and its data, so only files of those names give the same bytes.
    model.save("0.h5")
    given = {"model": "0.h5", "data": colour / "data.npz", "subspaces": subspaces, "norm": 2, "samples": 6}
    attack, proof = advdim.attack(**given, save_examples=True), advdim.certify(**given)
    in_memory = advdim.attack(model, *pictures, subspaces=subspaces, norm=2, samples=6, save_examples=True)
    assert content(replace(in_memory, model_name="0", data_name="data"), True) == content(attack, True)
    for place, (result, line) in enumerate([
        (model, f"train {data} --arch mlp --epochs 5"),
        (subspaces, "sample-subspaces --like 0.h5 --family patch --place centre --dims 192,full"),
        (attack, f"attack -m 0.h5 {data} -s 1.h5 --norm 2 --samples 6 --save-examples"),
        (proof, f"certify -m 0.h5 {data} -s 1.h5 --norm 2 --samples 6"),
        (advdim.aggregate(proof, eps=[1, 2]), "aggregate 3.h5 --eps 1,2"),
        (advdim.stepsize(norm="inf", eps=8 / 255, dims=50), "stepsize --norm inf --eps 8/255 --dims 50"),
    ]):  # fmt: skip
        cli(f"{line} --no-cache -o {place}.h5")
        replace(result, command_line=load(f"{place}.h5").command_line).save(f"call-{place}.h5")
        assert Path(f"call-{place}.h5").read_bytes() == Path(f"{place}.h5").read_bytes(), line
    assert advdim.inspect(attack, "csv") == cli("inspect 2.h5 --format csv").out
    np.testing.assert_array_equal(advdim.load("2.h5").examples, attack.examples)
    assert advdim.verify(attack, model, *pictures).examples == np.isfinite(attack.distance).sum() > 0
    assert not advdim.verify(replace(attack, distance=attack.distance / 2), model, *pictures)
    assert len(advdim.plot(attack, proof).axes) >= 2
    assert advdim.predict(attack, dims="full", eps=99)[0].success == 1


def test_a_module_in_memory_gives_what_its_checkpoint_gives(cli, colour, pictures):
    line = f"attack -m helpers:small_cnn --weights {colour}/weights.pt -d {colour}/data.npz"
    line += " --index 0:5 --dims 50,25% --norm 1"
    x, y = torch.tensor(pictures[0] / 255).float(), torch.tensor(pictures[1])
    result = advdim.attack(trained_cnn(colour), x, y, dims=[50, "25%"], norm=1, index=range(5))
    np.testing.assert_array_equal(result.distance, cli.make(line).distance)


def process_state(network):
    backends = torch.backends
    return (
        [(layer.training, len(layer._forward_pre_hooks)) for layer in network.modules()],
        [(each.requires_grad, each.grad.sum().item(), each.stride()) for each in network.parameters()],
        {key: value.tolist() for key, value in network.state_dict().items()},
        torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(),
        backends.cudnn.allow_tf32, backends.cudnn.enabled, torch.get_float32_matmul_precision(),
        torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_num_threads(), list(sys.path),
        signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGINT), sys.stdout,
    )  # fmt: skip


@pytest.mark.parametrize("form", ["module", "closure", "method", "locked", "compiled"])
def test_a_call_leaves_the_caller_as_it_was(colour, pictures, form):
    network = trained_cnn(colour)
    expected = advdim.attack(network, *pictures, dims="full", norm=2, samples=4, precision="float32").distance
    network(torch.rand(4, 3, 12, 12)).sum().backward()
    network.train()
    network.cached = network[0].weight * 2
    network.lock = threading.Lock() if form == "locked" else None
    model = {"closure": lambda x: network(x), "method": network.forward}.get(form, network)
    model = torch.compile(network) if form == "compiled" else model
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.no_grad(), torch.autocast("cpu"):
            before = process_state(network)
            result = advdim.attack(model, *pictures, dims="full", norm=2, samples=4, precision="float32")
            assert process_state(network) == before
    finally:
        torch.set_float32_matmul_precision("highest")
    np.testing.assert_allclose(result.distance, expected, rtol=0.02)
    assert not result.findings


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"norm": 0.5}, ValueError, "`norm`"),
        ({"dims": None}, ValueError, "`subspaces` and `dims`"),
        ({"dims": 0.5}, ValueError, "`dims`"),
        ({"method": "fgsm"}, ValueError, "needs `eps`"),
        ({"method": "square", "steps": 3}, ValueError, "no use for `steps`"),
        ({"bounds": (0, 0.1)}, ValueError, "outside the bounds"),
        ({"samples": 0}, ValueError, "`samples`"),
        ({"labels": None}, ValueError, "`labels=predicted`"),
        ({"epsilon": 1}, TypeError, "epsilon"),
    ],
)
def test_errors_name_keywords(colour, pictures, options, error, words):
    with pytest.raises(error, match=words) as caught:
        advdim.attack(trained_cnn(colour), pictures[0], **{"labels": pictures[1], "dims": 9, "norm": 2} | options)
    assert "--" not in str(caught.value)


def test_importing_is_light_and_every_command_has_its_function():
    light = "import sys, advdim_cli; assert not {'torch', 'numpy', 'h5py', 'click'} & sys.modules.keys()"
    assert shell(f'python -c "{light}"').returncode == 0
    for name, command in commands.commands.items():
        if name != "completion":
            signature = inspect.signature(getattr(advdim, name.replace("-", "_")))
            rest = signature.parameters.get("options")
            shared = get_args(rest.annotation) if rest else ()
            if rest and not shared:  # A family's options are checked by the family.
                continue
            keywords = {*signature.parameters, *(key for each in shared for key in each.__annotations__)}
            of_files = {"output", "force", "no_cache", "file", "files", "form", "dpi", "format"}
            assert {each.name for each in command.params if each.expose_value} - of_files <= keywords, name


def test_progress_shows_in_a_notebook(monkeypatch):
    shown = []
    cell = SimpleNamespace(update=lambda content, raw: shown.append(content["text/plain"]))
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda *_, **__: cell))
    monkeypatch.setattr("advdim_cli.reporting._SECONDS_BETWEEN_REDRAWS", 0)
    with progress("attacking", 4) as report:
        report(2)
    assert shown[0].endswith("2/4") and shown[1:] == [""]


def test_the_training_loop_example_trains_as_it_would_without_attacks(monkeypatch, capsys):
    script = str(ROOT / "examples/training_loop.py")
    attacked = runpy.run_path(script)
    assert 0.5 < attacked["some"] < 1 and attacked["every"] < 0.2 and attacked["model"].training
    monkeypatch.setattr(advdim, "attack", lambda *_, **__: attacked["result"], raising=False)
    torch.testing.assert_close(
        runpy.run_path(script)["model"].state_dict(), attacked["model"].state_dict(), rtol=0, atol=0
    )
