"""A user's network. Run as a script, it trains it briefly and saves a checkpoint and test data."""

from importlib.resources import files

import numpy as np
import torch
from torch import nn


def build():
    return nn.Sequential(nn.Conv2d(1, 8, 5, stride=2), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 12 * 12, 10))


if __name__ == "__main__":
    digits = np.load(str(files("advdim_cli.data") / "mnist-mini.npz"))
    inputs = (torch.tensor(digits["x_train"])[:, None] / 255 - 0.13) / 0.31
    labels = torch.tensor(digits["y_train"]).long()
    torch.manual_seed(0)
    network = build()
    optimiser = torch.optim.Adam(network.parameters(), 0.005)
    for batch in torch.randperm(len(labels)).split(50):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
        optimiser.step()
    torch.save({"state_dict": network.state_dict()}, "ckpt.pt")
    np.savez("test.npz", x=digits["x_test"][:200], y=digits["y_test"][:200])
