"""Training recipes: the paper's (Appendix B.1), and a short one-cycle schedule."""

import math
from dataclasses import dataclass, replace

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau

from advdim_cli.errors import InputError

_FEWEST_FAST_STEPS = 300


@dataclass(frozen=True)
class TrainingRecipe:
    name: str
    epochs: int
    batch_size: int
    """Over all workers."""
    learning_rate: float
    augment: bool = False

    @property
    def keeps_best(self) -> bool:
        """One cycle ends at its best weights, and picking an earlier epoch would only follow validation noise."""
        return self.name == "paper"

    def optimiser(self, network: torch.nn.Module) -> Optimizer:
        if self.name == "paper":
            return torch.optim.SGD(network.parameters(), self.learning_rate, momentum=0.9, weight_decay=1e-4)
        return torch.optim.AdamW(network.parameters(), self.learning_rate, weight_decay=0.05, fused=True)

    def schedule(self, optimiser: Optimizer, steps_an_epoch: int) -> LRScheduler:
        if self.name == "paper":
            # A patience of 9 drops the rate on the tenth epoch without a gain of 1%.
            return ReduceLROnPlateau(optimiser, mode="max", factor=0.1, patience=9, threshold=0.01)
        steps = max(10, self.epochs * steps_an_epoch + 1)
        return OneCycleLR(optimiser, self.learning_rate, total_steps=steps, pct_start=0.25, final_div_factor=100)


_RECIPES = {
    ("paper", "madry-cnn"): TrainingRecipe("paper", 100, 1024, 1e-3),
    ("paper", "resnet9"): TrainingRecipe("paper", 160, 512, 0.1, augment=True),
    ("paper", "resnet50"): TrainingRecipe("paper", 100, 4096, 1.0, augment=True),
    ("fast", "madry-cnn"): TrainingRecipe("fast", 3, 128, 2e-3),
    ("fast", "resnet9"): TrainingRecipe("fast", 8, 128, 4e-3, augment=True),
    ("fast", "resnet50"): TrainingRecipe("fast", 16, 128, 2e-3, augment=True),
    ("fast", "mlp"): TrainingRecipe("fast", 10, 128, 3e-3),
    ("fast", "linear"): TrainingRecipe("fast", 10, 128, 1e-2),
}


def choose_recipe(
    name: str, architecture: str, samples: int, epochs: int | None, hardened: bool = False
) -> TrainingRecipe:
    """`hardened` says that the samples are perturbed, which takes twice as long to learn."""
    if (name, architecture) not in _RECIPES:
        raise InputError(f"the paper did not train {architecture}; use `recipe=fast`")
    recipe = _RECIPES[name, architecture]
    if name == "fast" and not epochs:
        epochs = max(recipe.epochs, min(100, math.ceil(_FEWEST_FAST_STEPS * recipe.batch_size / samples))) * (
            1 + hardened
        )
    return replace(recipe, epochs=epochs or recipe.epochs)
