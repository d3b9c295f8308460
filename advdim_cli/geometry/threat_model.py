"""A threat model is where a batch of samples may move: a subspace each, inside a box, measured by a norm.

A point is a row of d coefficients in the sample's basis, in units of the box's scale. Subspaces are nested, so a
point of a smaller one is the first columns of a point of a larger one. Sizes, radii and lengths are [B, 1].
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from advdim_cli.geometry.lp import Lp
from advdim_cli.geometry.vectors import TINY, largest

_FAR_WITHOUT_BOX = 100
"""Stands for an unlimited move along an unbounded coordinate, in units of the sample's largest value."""


@dataclass(frozen=True)
class ThreatModel(ABC):
    """`clean` is [B, n]; `low` and `high` are [n], and `scale` is [n] or, where it is relative, [B, n]."""

    aligned: ClassVar[bool]
    """Whether the subspace is spanned by coordinates."""
    relaxed: ClassVar[bool] = False
    """Whether a point of the search must be made `admissible` before it counts."""
    discrete: ClassVar[bool] = False
    """Whether some coordinates move only in steps."""
    cool: ClassVar[float] = 0.5
    """From this temperature down, the model sees admissible points, and a candidate may change its class."""

    norm: Lp
    dim: int
    clean: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor

    @abstractmethod
    def take(self, rows: Tensor) -> Self:
        """The threat model of some rows, which may repeat."""

    @abstractmethod
    def narrow(self, dim: int) -> Self:
        """The threat model of a smaller nested subspace."""

    @abstractmethod
    def embed(self, point: Tensor) -> Tensor:
        """Uc, [B, n]; or [B, S, n] for S points of each row."""

    @abstractmethod
    def restrict(self, vectors: Tensor) -> Tensor:
        """Uᵀv, [B, d]."""

    @abstractmethod
    def measurable(self, point: Tensor) -> Tensor:
        """A vector with the norm that the point has in input space."""

    @abstractmethod
    def advance(self, point: Tensor, radius: Tensor, gradient: Tensor, length: Tensor, dual: Tensor) -> Tensor:
        """One step uphill, as a direction to `fit` or `project`. Updates `dual` in place.

        The gradient comes divided by its `steepness`.
        """

    @abstractmethod
    def fit(self, direction: Tensor, radius: Tensor) -> Tensor:
        """The point that a direction gives at this radius, or as near to it as the box allows."""

    @abstractmethod
    def project(self, direction: Tensor, radius: Tensor) -> Tensor:
        """The nearest point in the ball and the box."""

    @abstractmethod
    def diameter(self) -> Tensor:
        """A radius at which the ball no longer constrains."""

    @abstractmethod
    def steepest(self, gradient: Tensor, radius: Tensor, roughly: bool = False) -> Tensor:
        """The point within the radius at which a linear model gains most."""

    @abstractmethod
    def coordinate(self, draw: Tensor) -> Tensor:
        """For a uniform draw [B, 1], the flat index of a coordinate that the subspace can move."""

    @abstractmethod
    def extent(self, radius: Tensor) -> tuple[Tensor, Tensor]:
        """Bounds [B, n] on `inputs` minus `clean` within the radius."""

    @abstractmethod
    def units(self) -> Tensor:
        """u [B, n] such that w·(`inputs` − `clean`) is at most the radius times ‖w·u‖_q, for any w."""

    @abstractmethod
    def most_gain(self, weights: Tensor, radius: Tensor) -> Tensor:
        """For weights [B, S, n], upper bounds [B, S] on w·(`inputs` − `clean`) within the radius."""

    @property
    def bounded(self) -> bool:
        return bool((self.high - self.low).isfinite().all())

    def surveyed(self) -> Self:
        """The same threat model, after any work that tightens `extent` and `most_gain`."""
        return self

    def origin(self) -> Tensor:
        return self.clean.new_zeros(len(self.clean), self.dim)

    def new_dual(self) -> Tensor:
        """What `advance` keeps between its calls."""
        return self.clean.new_zeros(len(self.clean), 0)

    def size(self, point: Tensor) -> Tensor:
        return self.norm.size(self.measurable(point))

    def dual_size(self, gradient: Tensor) -> Tensor:
        """At least the most that a linear model gains from a unit of radius."""
        return self.norm.dual_size(self.measurable(gradient))

    def steepness(self, point: Tensor, gradient: Tensor) -> Tensor:
        """As `dual_size`, for a move from this point; never 0."""
        return self.dual_size(gradient).clamp_min(TINY)

    def perturbation(self, point: Tensor) -> Tensor:
        """δ before clipping, [B, n], in the inputs' units."""
        return self.embed(point) * self.scale

    def inputs(self, point: Tensor) -> Tensor:
        """What the model sees, [B, n]."""
        return (self.clean + self.perturbation(point)).clamp(self.low, self.high)

    @abstractmethod
    def towards_box(self, point: Tensor) -> Tensor:
        """Eq. B.4. In a dense subspace the result can still lie outside."""

    def unclipped_inputs(self, point: Tensor) -> Tensor:
        """What the model sees in the paper's method, for a point that `towards_box` gave."""
        return self.inputs(point)

    def pull(self, gradient: Tensor, point: Tensor) -> Tensor:
        """A gradient with respect to `inputs(point)` as one with respect to the point."""
        return self.restrict(gradient * self.scale)

    def admissible(self, point: Tensor, radius: Tensor) -> Tensor:
        """A point of the search as one that the budget really allows."""
        return point

    def rounded(self, point: Tensor, size: Tensor) -> Tensor:
        """An admissible point of about the same size."""
        return self.admissible(point, size)

    def next_size(self, size: Tensor) -> Tensor:
        """No admissible point has a size between this one and the result."""
        return size

    def reachable(self, point: Tensor) -> Tensor:
        """Without the coefficients that only pad a sample's subspace up to `dim`."""
        return point

    def usable(self, radius: Tensor) -> Tensor:
        """At least the smallest radius that allows a move."""
        return radius.clamp_min(TINY)

    def distance(self, point: Tensor) -> Tensor:
        """The size to report for an example."""
        return self.size(point)

    def _far(self) -> Tensor:
        magnitude = largest(self.clean / self.scale)
        return _FAR_WITHOUT_BOX * torch.where(magnitude > TINY, magnitude, 1)
