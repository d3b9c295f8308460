"""The league's tabular and 1-D networks, and their data. Run as a script, it trains them again."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

from advdim_cli.numerics.streams import Purpose, Stream

FOLDER = Path(__file__).parent / "league_data"


def tabular():
    return nn.Sequential(nn.Linear(30, 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 2))


def signal():
    return nn.Sequential(
        nn.Conv1d(3, 16, 7, padding=3), nn.LeakyReLU(0.1), nn.MaxPool1d(2),
        nn.Conv1d(16, 24, 5, padding=2), nn.GELU(), nn.MaxPool1d(2),
        nn.Conv1d(24, 24, 5, padding=2), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(24, 5),
    )  # fmt: skip


def tabular_data():
    """The Wisconsin diagnostic breast cancer data (Wolberg, Street and Mangasarian) as scikit-learn ships it."""
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    order = Stream(0, Purpose.SUBSET).permutation(len(x))
    return ((x - x.min(axis=0)) / np.ptp(x, axis=0))[order].astype(np.float32), y[order]


def signal_data(count=2000):
    """Three noisy channels of 128 steps. The class sets the frequencies of two of them."""
    stream, y = Stream(0, Purpose.TRAINING), np.arange(count) % 5
    cycles = np.stack([4 + 3 * y, 18 - 2 * y, 3 + 15 * stream.uniform(count)], axis=1)[..., None]
    phase, height = stream.uniform(6 * count).reshape(2, count, 3, 1)
    waves = (0.1 + 0.2 * height) * np.sin(2 * np.pi * (cycles * np.arange(128) / 128 + phase))
    return (0.5 + waves + 0.06 * stream.normal(waves.size).reshape(waves.shape)).clip(0, 1).astype(np.float32), y


NETWORKS = {"tabular": (tabular, tabular_data), "signal": (signal, signal_data)}


def write_test_data(name, path):
    """Every fourth sample is kept from training."""
    x, y = NETWORKS[name][1]()
    np.savez(path, x=x[::4], y=y[::4])


def train(name):
    torch.manual_seed(0)
    network, (x, y) = NETWORKS[name][0](), map(torch.from_numpy, NETWORKS[name][1]())
    optimiser, training = (
        torch.optim.Adam(network.parameters(), 3e-3),
        torch.arange(len(x))[torch.arange(len(x)) % 4 > 0],
    )
    for _ in range(600):
        batch = training[torch.randint(len(training), (64,))]
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
        optimiser.step()
    save_file(network.state_dict(), FOLDER / f"{name}.safetensors")
    print(f"{name}: test accuracy {(network(x[::4]).argmax(dim=1) == y[::4]).float().mean():.1%}")


if __name__ == "__main__":
    for each in NETWORKS:
        train(each)
