"""The secant method with a bracket, for many rows at once. Attacks and certificates both find a radius with it."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from advdim_cli.geometry.table import Table


@dataclass
class Secant(Table):
    """For each of `rows`, where a rising function crosses 0, between `below` and `above`. All are [R, 1]."""

    rows: Tensor
    x: Tensor
    """Where to look next."""
    slope: Tensor
    below: Tensor
    above: Tensor
    last_x: Tensor
    last_y: Tensor
    misses: Tensor
    """How many looks in a row have fallen short of the crossing."""

    @classmethod
    def start(cls, rows: Tensor, x: Tensor, slope: Tensor, below: Tensor) -> Self:
        unknown = torch.full_like(x, torch.nan)
        return cls(rows, x, slope, below, torch.full_like(x, torch.inf), unknown, unknown, torch.zeros_like(x))

    def observe(self, x: Tensor, y: Tensor, crossed: Tensor) -> Tensor:
        """Take in the value for `self.x`, which was really met at `x`. Returns the secant's slope, at first NaN."""
        self.x = torch.where(crossed, torch.minimum(self.x, x), self.x)
        self.below, self.above = torch.where(crossed, self.below, self.x), torch.where(crossed, self.x, self.above)
        secant = (y - self.last_y) / (x - self.last_x)
        self.last_x, self.last_y, self.misses = x, y, (self.misses + 1) * ~crossed
        return secant

    def aim(self, guess: Tensor) -> None:
        """Bisect where the guess leaves a bracket that has two ends."""
        middle = (self.below + self.above) / 2
        self.x = torch.where((guess > self.below) & (guess < self.above) | ~middle.isfinite(), guess, middle)
