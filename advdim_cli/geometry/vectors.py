"""Arithmetic on the last axis of a tensor that gives a row the same result wherever it stands in its batch."""

import torch
from torch import Tensor

TINY = 1e-30
"""A floor for divisors. It is never added to them, so the scale of a gradient does not matter."""


def largest(vectors: Tensor) -> Tensor:
    return vectors.abs().amax(dim=-1, keepdim=True).clamp_min(TINY)


def total(values: Tensor) -> Tensor:
    return values.sum(dim=-1, keepdim=True)


def by_sign(signed: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Chooses between values of at least 0, several times faster than torch.where. It gives 0 where `signed` is 0."""
    sign = signed.sign()
    return torch.maximum(positive * sign, -negative * sign)


def mix(start: Tensor, end: Tensor, share: Tensor | float) -> Tensor:
    """torch.lerp and torch.pow round a row differently by its place in the batch, and a search magnifies that."""
    return start + (end - start) * share


def power(base: Tensor, exponent: Tensor | float) -> Tensor:
    """For a base of at least 0; see `mix` for why this is not torch.pow."""
    if isinstance(exponent, float | int) and exponent in (0.5, 1, 2):
        return base if exponent == 1 else base**exponent
    return (base.log() * exponent).exp()


def fill_in_order(priority: Tensor, cost: Tensor, budget: Tensor) -> Tensor:
    """Pay each coordinate's cost, from the highest priority down to those above 0, until the budget is spent."""
    order = priority.argsort(dim=-1, descending=True, stable=True)
    ranked = (cost * priority.sign()).gather(-1, order)
    left = (budget - (ranked.cumsum(dim=-1) - ranked)).clamp_min(0)
    return torch.zeros_like(ranked).scatter_(-1, order, torch.minimum(ranked, left))


def where(mask: Tensor) -> Tensor:
    """The indices at which a mask [R] or [R, 1] is true. On an accelerator this waits for the device."""
    return mask.reshape(-1).nonzero()[:, 0]
