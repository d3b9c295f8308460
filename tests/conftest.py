import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from advdim_cli.commands.main import run
from helpers import Cli, small_cnn

settings.register_profile(
    "seeded", derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs advdim in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return Cli(capsys)


@pytest.fixture(scope="session")
def mlp(tmp_path_factory):
    """A model file for mnist-mini."""
    path = tmp_path_factory.mktemp("mlp") / "model.h5"
    assert run(["train", "-q", "-d", "mnist-mini", "--arch", "mlp", "--epochs", "4", "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="session")
def colour(tmp_path_factory):
    """A folder with data.npz (uint8 3x12x12 pictures of 3 classes) and weights.pt for helpers.small_cnn."""
    folder, random = tmp_path_factory.mktemp("colour"), np.random.default_rng(0)
    y = np.arange(120) % 3
    x = (random.uniform(60, 200, (3, 3, 12, 12))[y] + random.normal(0, 30, (120, 3, 12, 12))).clip(0, 255)
    x = x.astype(np.uint8)
    torch.manual_seed(0)
    network = small_cnn()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(torch.tensor(x / 255).float()), torch.tensor(y)).backward()
        optimiser.step()
    np.savez(folder / "data.npz", x=x, y=y)
    torch.save(network.state_dict(), folder / "weights.pt")
    return folder


@pytest.fixture(scope="session")
def real_models():
    if not os.environ.get("ADVDIM_MODELS") or not os.environ.get("ADVDIM_DATA"):
        pytest.skip("needs real data: set ADVDIM_DATA and ADVDIM_MODELS")
    return Path(os.environ["ADVDIM_MODELS"])
