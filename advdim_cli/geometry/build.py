"""From a norm and each sample's basis to the threat model that suits them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.dense import DenseThreat
from advdim_cli.geometry.norms import operators_for
from advdim_cli.geometry.operators import make_operator
from advdim_cli.geometry.threat_model import ThreatModel
from advdim_cli.geometry.vectors import TINY
from advdim_cli.models.devices import DeviceBox
from advdim_cli.numerics.measures import measure
from advdim_cli.subspaces.bases import Basis, Coordinates
from advdim_cli.subspaces.recipe import SubspaceRecipe


def make_threat(
    p: float, bases: Sequence[Basis], dim: int, clean: Tensor, box: DeviceBox, relaxed: bool = False
) -> ThreatModel:
    """A dense basis may be given once for all rows.

    A `relaxed` threat model allows real values everywhere, and holds every point that the true one does.
    """
    lists = [basis for basis in bases if isinstance(basis, Coordinates)]
    if not lists:
        return DenseThreat(operators_for(p)[0], dim, clean, *box[:3], make_operator(bases, dim, box.scale))
    order = torch.tensor(np.stack([basis.order[:dim] for basis in lists]), device=clean.device)
    usable = torch.tensor([[dim if basis.usable is None else basis.usable] for basis in lists], device=clean.device)
    return coordinate_threat(p, order, clean, box, relaxed, usable)


def coordinate_threat(
    p: float, order: Tensor, clean: Tensor, box: DeviceBox, relaxed: bool = False, usable: Tensor | None = None
) -> CoordinateThreat:
    """`order` [B, d] has each row's coordinates, of which it may move the first `usable` [B, 1]."""
    (low, high, scale), (norm, threat_type, discrete_type), dim = box[:3], operators_for(p), order.shape[1]
    reachable = (torch.arange(dim, device=clean.device) < (dim if usable is None else usable)).expand_as(order).clone()
    if box.fixed is not None:
        reachable &= ~box.fixed[order]
    if box.relative is not None:
        reachable &= ~(box.relative & (clean == 0)).gather(1, order)
        scale = scale * torch.where(box.relative & (clean != 0), clean.abs(), 1)
    # Room is kept finite, because it gets multiplied by signs that may be zero.
    down, up = (
        ((wall - clean) / scale).gather(1, order).clamp(-1 / TINY, 1 / TINY) * reachable for wall in (low, high)
    )
    if relaxed and box.group is not None and measure(p).counts:
        # A change of category moves two columns and counts once. With twice the room, each costs a half.
        down, up = (room * (1 + (box.group[order] > 0)) for room in (down, up))
    threat = threat_type(norm, dim, clean, low, high, scale, order, down, up, up[:, :1])
    if box.steps is None or relaxed:
        return threat.with_room(down, up)
    return discrete_type.within(threat, box)


def draw_threat(
    p: float,
    recipe: SubspaceRecipe,
    samples: np.ndarray,
    dim: int,
    clean: Tensor,
    box: DeviceBox,
    relaxed: bool = False,
) -> ThreatModel:
    """In these samples' own subspaces."""
    bases = [recipe.draw(sample, dim) for sample in samples[: 1 if recipe.family.shared else None]]
    return make_threat(p, bases, dim, clean, box, relaxed)


def whole_space(p: float, clean: Tensor, box: DeviceBox, relaxed: bool = False) -> ThreatModel:
    return make_threat(p, [Coordinates(np.arange(clean.shape[1]))] * len(clean), clean.shape[1], clean, box, relaxed)
