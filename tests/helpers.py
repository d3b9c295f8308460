"""What the tests share. Results are read with plain h5py, as a user would."""

import json
import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import torch
from torch import nn

from advdim_cli.commands.main import run

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


class Cli:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, status=0):
        self.capsys.readouterr()
        got = run(shlex.split(line))
        captured = self.capsys.readouterr()
        assert status in (got, None), captured.err
        return captured

    def make(self, line, name="out.h5"):
        """Run a command that writes a file, and read the file."""
        self(f"{line} -o {name} --force")
        return load(name)

    def refuses(self, line, *words, status=2):
        message = self(line, status).err
        assert "Traceback" not in message
        for word in words:
            assert word in message, message


def load(path):
    with h5py.File(path) as file:
        contents = dict(file.attrs) | {key: item[()] for key, item in file.items() if isinstance(item, h5py.Dataset)}
    contents["findings"] = json.loads(contents.get("findings", "{}"))
    return SimpleNamespace(**contents)


def shell(script, **details):
    """Run real processes, through bash."""
    command = ["bash", "-o", "pipefail", "-ec", script]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=300, **details)


def small_cnn():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Dropout(0.2), nn.Linear(288, 16), nn.Tanh(), nn.Linear(16, 3),
    )  # fmt: skip


def trained_cnn(folder):
    network = small_cnn()
    network.load_state_dict(torch.load(Path(folder) / "weights.pt"))
    return network.eval()


def wrapped_cnn(folder, forward):
    """The -m option of a network whose forward(self, x) is the given code, with the trained one as self.net."""
    Path("wrapped.py").write_text(
        "import types, torch, helpers\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        f"        self.net = helpers.trained_cnn({str(folder)!r})\n"
        "    def forward(self, x):\n" + textwrap.indent(textwrap.dedent(forward), " " * 8) + "\n"
    )
    return "-m wrapped.py:Net"


class WithGradient(torch.autograd.Function):
    """The identity, with its gradient changed in a way that no search can undo."""

    @staticmethod
    def forward(ctx, x, change):
        ctx.change = change
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.change(gradient), None


class LinearCase:
    """A binary linear classifier and data that it classifies correctly, saved in the current folder."""

    def __init__(self, shape=(40,), samples=12, seed=0):
        random = np.random.default_rng(seed)
        self.shape = "x".join(map(str, shape))
        self.x = random.uniform(0, 1, (samples, *shape)).astype(np.float32)
        self.x[random.uniform(size=self.x.shape) < 0.2] = 0
        self.flat = self.x.reshape(samples, -1).astype(float)
        self.w = random.normal(size=self.flat.shape[1]).astype(np.float32).astype(float)
        bias = float(np.float32(-np.mean(self.flat @ self.w)))
        self.score = self.flat @ self.w + bias
        np.savez("data.npz", x=self.x, y=(self.score > 0).astype(int))
        weights = {"1.weight": torch.tensor(np.stack([0 * self.w, self.w])), "1.bias": torch.tensor([0, bias])}
        torch.save(weights, "linear.pt")
        self.options = "-m linear --weights linear.pt -d data.npz --layout keep"
