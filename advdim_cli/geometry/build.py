"""From a norm and each sample's basis to the region that suits them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.coordinates import CoordinateRegion
from advdim_cli.geometry.dense import DenseRegion
from advdim_cli.geometry.norms import TINY, Count, Norm, largest
from advdim_cli.geometry.operators import make_operator
from advdim_cli.geometry.regions import Region
from advdim_cli.geometry.sparse import SparseRegion
from advdim_cli.recipes.bases import Basis, Coordinates
from advdim_cli.recipes.subspaces import Recipe


def make_region(norm: Norm, bases: Sequence[Basis], dim: int, clean: Tensor, box: Sequence[Tensor]) -> Region:
    """`box` is low, high and scale. A dense basis may be given once for all rows."""
    low, high, scale = box
    lists = [basis for basis in bases if isinstance(basis, Coordinates)]
    if not lists:
        return DenseRegion(norm, dim, clean, low, high, scale, make_operator(bases, dim, scale))
    order = torch.tensor(np.stack([basis.order[:dim] for basis in lists]), device=clean.device)
    usable = torch.tensor([[dim if basis.usable is None else basis.usable] for basis in lists], device=clean.device)
    reachable = torch.arange(dim, device=clean.device) < usable
    # Room is kept finite, because it gets multiplied by signs that may be zero.
    down, up = (
        ((wall - clean) / scale).gather(1, order).clamp(-1 / TINY, 1 / TINY) * reachable for wall in (low, high)
    )
    region = CoordinateRegion(norm, dim, clean, low, high, scale, order, down, up)
    if not isinstance(norm, Count):
        return region
    far = largest(region.finite_room())
    return SparseRegion(norm, dim, clean, low, high, scale, order, down.clamp_min(-far), up.clamp(max=far))


def draw_region(
    norm: Norm, recipe: Recipe, samples: np.ndarray, dim: int, clean: Tensor, box: Sequence[Tensor]
) -> Region:
    """The region of these samples' own subspaces."""
    bases = [recipe.draw(sample, dim) for sample in samples[: 1 if recipe.family.shared else None]]
    return make_region(norm, bases, dim, clean, box)


def whole_space(norm: Norm, clean: Tensor, box: Sequence[Tensor]) -> Region:
    return make_region(norm, [Coordinates(np.arange(clean.shape[1]))] * len(clean), clean.shape[1], clean, box)
