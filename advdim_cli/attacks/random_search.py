"""A random search that sees only scores, after Andriushchenko et al.'s Square Attack (arXiv 1912.00049).

Each sample keeps a pattern over the input, which stands in for a gradient: the threat model turns it into the point
that spends the radius on it. A query repaints one window of the pattern, and the change stays unless the margin falls.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import LONGEST_DRAW, Objective
from advdim_cli.geometry.lp import EUCLIDEAN
from advdim_cli.geometry.table import Table
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import largest, where
from advdim_cli.numerics.streams import Purpose, low_discrepancy

_FIRST_SHARE = 0.4
_SIGN_WINDOWS, _DAB_WINDOWS = (7, 4), (60, 8)
"""At ℓ∞ and off it: the age at which the largest window's share has halved, and how much smaller a window can be."""
_DAB, _ERASE = 0.25, 0.25
"""Off ℓ∞: the longest change to the pattern relative to its length, and the share of queries that fade a window."""
_MOST_CHANNELS = 4
_DRAWS = 12
_BLOCK = LONGEST_DRAW // _DRAWS
_GROWTH = 1.15
_LEAST_SHRINKAGE, _MOST_SHRINKAGE = 1.01, 1.3
_FIRST_LOOK, _STALLED = 512, 1.03
"""From this query on, a search for a distance ends if doubling its queries has gained less than this factor."""
_DOUBLINGS_AHEAD = 4
"""A search after the gradient's ends if this many more doublings, each as good as the last, would find nothing."""


@dataclass
class RandomSearch(Table):
    """One row a sample. `distance` and `best_point` describe the smallest example so far."""

    sample: Tensor
    pattern: Tensor
    radius: Tensor
    widest: Tensor
    """While there is no example, the radius grows up to this."""
    gradient_failed: Tensor
    """Whether a gradient search has already failed here."""
    point: Tensor
    margin: Tensor
    """−∞ until the pattern has been scored at the current radius."""
    distance: Tensor
    best_point: Tensor

    @classmethod
    def start(
        cls,
        threat: ThreatModel,
        sample: Tensor,
        pattern: Tensor,
        radius: Tensor,
        widest: Tensor,
        gradient_failed: Tensor,
    ) -> RandomSearch:
        never = torch.full_like(radius, torch.inf)
        return cls(sample, pattern, radius, widest, gradient_failed, threat.origin(), -never, never, threat.origin())

    def step(self, objective: Objective, threat: ThreatModel, draws: Tensor, age: int) -> None:
        """One query."""
        painted = _repainted(self.pattern, threat, objective.classifier.shape, draws, age)
        painted = torch.where(self.margin.isinf() | (self.margin > 0), self.pattern, painted)
        point = threat.steepest(threat.restrict(painted), self.radius, roughly=True)
        margin = objective.score(threat.inputs(point), self.sample)
        kept = margin >= self.margin  # A tie is kept, so that the search crosses plateaus.
        self.pattern, self.point = torch.where(kept, painted, self.pattern), torch.where(kept, point, self.point)
        self.margin = torch.maximum(margin, self.margin)

    def settle(self, objective: Objective, threat: ThreatModel, grow: bool) -> None:
        """Record the examples that the plain model bears out, and go on from a smaller radius."""
        if len(ask := where(self.margin > 0)):
            local, point = threat.take(ask), self.point[ask]
            margin, found = objective.decide(local.inputs(point), self.sample[ask]), local.distance(point)
            better = where((margin > 0) & (found < self.distance[ask]))
            self.distance[ask[better]], self.best_point[ask[better]] = found[better], point[better]
            smaller = local.size(point) / (1 + self.margin[ask]).clamp(_LEAST_SHRINKAGE, _MOST_SHRINKAGE)
            self.radius[ask] = torch.where(margin > 0, smaller, self.radius[ask])
            self.margin[ask] = torch.where(margin > 0, -torch.inf, self.margin[ask].clamp(max=0))
        if grow:
            growing = self.distance.isinf() & (self.radius < self.widest)
            self.radius = torch.where(growing, torch.minimum(self.radius * _GROWTH, self.widest), self.radius)
            self.margin = torch.where(growing, -torch.inf, self.margin)


def random_search(objective: Objective, threat: ThreatModel, searches: RandomSearch, ages: range, shrink: bool) -> None:
    """One query for each age, in the batch's threat model. Without `shrink`, a sample stops at its first example."""
    active = torch.arange(len(searches), device=searches.sample.device)
    part, local = searches.take(active), threat.take(searches.sample)
    last_distance, last_margin = searches.distance.clone(), searches.margin.clone()
    for query, age in enumerate(ages):
        if query % _BLOCK == 0:
            draws = objective.uniform(part.sample, age + 31 * threat.dim, LONGEST_DRAW).view(-1, _BLOCK, _DRAWS)
        part.step(objective, local, draws[:, query % _BLOCK], age)
        done = query + 1
        if done % objective.stride and done < len(ages):
            continue
        part.settle(objective, local, grow=shrink and done % 4 == 0)
        leaving = torch.zeros_like(part.distance, dtype=torch.bool) if shrink else part.distance.isfinite()
        if done.bit_count() == 1:
            hopeless = part.margin + _DOUBLINGS_AHEAD * (part.margin - last_margin[active]) < 0
            stalled = torch.where(
                part.distance.isinf(), part.gradient_failed & hopeless, part.distance * _STALLED > last_distance[active]
            )
            leaving |= stalled & (done >= _FIRST_LOOK)
            last_distance[active], last_margin[active] = part.distance, part.margin
        if len(staying := where(~leaving)) < len(part):
            searches.put(active, part)
            if not len(staying):
                return
            active, part, local, draws = active[staying], part.take(staying), local.take(staying), draws[staying]
    searches.put(active, part)


def first_patterns(objective: Objective, samples: Tensor) -> Tensor:
    """Random stripes down a picture, to which convolutional networks are sensitive."""
    shape = objective.classifier.shape
    axes = _long_axes(shape)
    striped = [1 if axis in axes[:-1] else length for axis, length in enumerate(shape)]
    signs = [objective.stream(Purpose.SQUARE, row).signs(math.prod(striped)) for row in samples.tolist()]
    stripes = torch.tensor(np.stack(signs), dtype=torch.float32, device=samples.device).reshape(-1, *striped)
    return stripes.expand(-1, *shape).reshape(len(samples), -1).clone()


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes that windows are cut from. A window spans the others, which are taken for channels."""
    return [axis for axis, length in enumerate(shape) if length > _MOST_CHANNELS] or list(range(len(shape)))


def _repainted(pattern: Tensor, threat: ThreatModel, shape: tuple[int, ...], draws: Tensor, age: int) -> Tensor:
    """The window lies over a coordinate that the subspace can move, and tends to shrink with age.

    The coordinates take turns, as places drawn at random would repeat some refused changes and never try others.
    """
    size, strength, erase = draws[:, :3].split(1, dim=1)
    anchor, axes = threat.coordinate(torch.full_like(size, low_discrepancy(age))), _long_axes(shape)
    halved_after, smaller = _DAB_WINDOWS if threat.norm.favours_steep_coordinates else _SIGN_WINDOWS
    share = _FIRST_SHARE / (1 + age / halved_after) * (-math.log(smaller) * size).exp()
    window = torch.ones_like(share).reshape(-1, *[1] * len(shape))
    for axis, length in enumerate(shape):
        if axis in axes:
            side = ((share.log() / len(axes)).exp() * length).round().clamp_min(1)
            position = anchor // math.prod(shape[axis + 1 :]) % length
            first = (position - side // 2).clamp(torch.zeros_like(side), length - side)
            offset = torch.arange(length, device=pattern.device) - first
            factor = ((offset >= 0) & (offset < side)).float()
        else:
            factor = (draws[:, 4 + axis % 2 * _MOST_CHANNELS :][:, :length] < 0.5) * 2.0 - 1
        window = window * factor.reshape(-1, *[length if each == axis else 1 for each in range(len(shape))])
    window = window.reshape(len(pattern), -1)
    if not threat.norm.favours_steep_coordinates:  # Only signs count, so a query is wasted unless one of them flips.
        return torch.where(window != 0, -window * (window * pattern).gather(1, anchor), pattern)
    dab = window / EUCLIDEAN.size(window) * EUCLIDEAN.size(pattern) * _DAB * (2 * strength - 1)
    painted = torch.where((erase < _ERASE) & (window != 0), pattern * 0.2, pattern + dab * (erase >= _ERASE))
    return painted / largest(painted)
