"""From a norm and each sample's basis to the threat model that suits them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.dense import DenseThreat
from advdim_cli.geometry.norms import operators_for
from advdim_cli.geometry.operators import make_operator
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY
from advdim_cli.models.devices import DeviceBox
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.recipe import SubspaceRecipe


def make_threat(p: float, bases: Sequence[Basis], dim: int, clean: Tensor, box: DeviceBox) -> ThreatModel:
    """A dense basis may be given once for all rows."""
    (low, high, scale), (norm, threat_type) = box[:3], operators_for(p)
    lists = [basis for basis in bases if isinstance(basis, Coordinates)]
    if not lists:
        return DenseThreat(norm, dim, clean, low, high, scale, make_operator(bases, dim, scale))
    order = torch.tensor(np.stack([basis.order[:dim] for basis in lists]), device=clean.device)
    usable = torch.tensor([[dim if basis.usable is None else basis.usable] for basis in lists], device=clean.device)
    reachable = torch.arange(dim, device=clean.device) < usable
    # Room is kept finite, because it gets multiplied by signs that may be zero.
    down, up = (
        ((wall - clean) / scale).gather(1, order).clamp(-1 / TINY, 1 / TINY) * reachable for wall in (low, high)
    )
    return threat_type(norm, dim, clean, low, high, scale, order, down, up, up[:, :1]).with_room(down, up)


def draw_threat(
    p: float, recipe: SubspaceRecipe, samples: np.ndarray, dim: int, clean: Tensor, box: DeviceBox
) -> ThreatModel:
    """In these samples' own subspaces."""
    bases = [recipe.draw(sample, dim) for sample in samples[: 1 if recipe.family.shared else None]]
    return make_threat(p, bases, dim, clean, box)


def whole_space(p: float, clean: Tensor, box: DeviceBox) -> ThreatModel:
    return make_threat(p, [Coordinates(np.arange(clean.shape[1]))] * len(clean), clean.shape[1], clean, box)
