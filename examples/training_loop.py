"""Watch how many pixels an attacker needs while a network trains."""

from importlib.resources import files

import numpy as np
import torch
from torch import nn

import advdim_cli as advdim

digits = np.load(str(files("advdim_cli.data") / "mnist-mini.npz"))
x_train, x_test = (torch.tensor(digits[f"x_{split}"] / 255).float() for split in ("train", "test"))
y_train, y_test = (torch.tensor(digits[f"y_{split}"]).long() for split in ("train", "test"))

torch.manual_seed(0)
model = nn.Sequential(nn.Flatten(), nn.Linear(784, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 10))
optimiser = torch.optim.Adam(model.parameters(), 3e-3)
for epoch in range(1, 4):
    for batch in torch.randperm(len(x_train)).split(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x_train[batch]), y_train[batch]).backward()
        optimiser.step()

    # The model stays in training mode, and the random state where it was.
    result = advdim.attack(model, x_test, y_test, samples=100, dims=["10%", "full"], norm="inf", eps=0.1)
    some, every = 1 - result.fooled.mean(axis=0)[:, 0]
    print(f"epoch {epoch}: accuracy {some:.0%} with a tenth of the pixels attacked, and {every:.0%} with all")
