"""Bounds for a small subspace at the cost of about d forward passes.

Each unit's change is a linear function of the d coefficients, plus an interval that holds what the activations bend.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.func import vmap

from advdim_cli.certificates.layers import Affine, Elementwise, Interval, Layer, MaxPool, Nonlinear
from advdim_cli.geometry.coordinates import CoordinateThreat
from advdim_cli.geometry.threat_model import ThreatModel

MOST_DIMS = 64
_VALUES_AT_ONCE = 2**22


def is_small(threat: ThreatModel) -> bool:
    return threat.aligned and threat.dim <= min(MOST_DIMS, threat.clean.shape[1] // 4)


def passed_forward(layer: Affine, forms: Sequence[Tensor]) -> Tensor:
    """[B, V, *shape] through the layer without its bias."""
    return vmap(layer.linear)(*(each.flatten(0, 1) for each in forms)).unflatten(0, forms[0].shape[:2])


def forward_bounds(
    layers: list[Layer], clean: list[Tensor], threat: ThreatModel, radius: Tensor
) -> dict[int, Interval]:
    """On the change of each layer that a non-linear one reads."""
    assert isinstance(threat, CoordinateThreat)
    height = max(1, _VALUES_AT_ONCE // (threat.dim * max(math.prod(layer.shape) for layer in layers)))
    blocks = [
        _block(layers, [each[rows] for each in clean], threat.take(rows), radius[rows])
        for rows in torch.arange(len(radius), device=radius.device).split(height)
    ]
    return {
        place: Interval(*(torch.cat([block[place][end] for block in blocks]) for end in (0, 1))) for place in blocks[0]
    }


def _block(layers: list[Layer], clean: list[Tensor], threat: CoordinateThreat, radius: Tensor) -> dict[int, Interval]:
    fall, rise = (threat.norm.furthest(room, radius)[:, None] for room in (-threat.down, threat.up))
    middle, half, units = (
        (rise - fall) / 2,
        (rise + fall) / 2,
        threat.restrict(threat.units() / threat.scale)[..., None],
    )

    def extent(form: Tensor) -> Interval:
        flat = form.flatten(2)
        centre, spread = middle @ flat, half @ flat.abs()
        low, high = centre - spread, centre + spread
        if threat.norm.q > 1:
            reach = radius[..., None] * threat.norm.dual_size((flat * units).mT).mT
            low, high = low.fmax(-reach), high.fmin(reach)
        return Interval(*(end.view_as(form[:, 0]) for end in (low, high)))

    identity = torch.eye(threat.dim, device=radius.device).expand(len(radius), -1, -1)
    forms = {0: (threat.embed(identity) * threat.scale[..., None, :]).unflatten(2, layers[0].shape)}
    errors, found = {0: Interval(*[torch.zeros_like(clean[0])] * 2)}, {}
    last_use = {source: place for place, layer in enumerate(layers) for source in layer.sources}
    last = max((place for place, layer in enumerate(layers) if isinstance(layer, Nonlinear)), default=0)
    for place, layer in enumerate(layers[1 : last + 1], 1):
        form, error, source = forms[layer.sources[0]], errors[layer.sources[0]], layer.sources[0]
        if isinstance(layer, Affine):
            forms[place] = passed_forward(layer, [forms[each] for each in layer.sources])
            errors[place] = layer.interval(*(errors[each] for each in layer.sources))
        else:
            low, high = map(torch.add, extent(form), error)
            found[source] = change = Interval(
                low.nan_to_num(-math.inf, -math.inf, -math.inf), high.nan_to_num(math.inf, math.inf, math.inf)
            )
            if isinstance(layer, Elementwise):
                slope, bent = layer.band(clean[source], change)
                scaled = slope * error.low, slope * error.high
                forms[place] = form * slope[:, None]
                errors[place] = Interval(torch.minimum(*scaled) + bent.low, torch.maximum(*scaled) + bent.high)
            else:
                assert isinstance(layer, MaxPool)
                forms[place], errors[place] = _pooled(layer, clean[source], form, error, extent)
        for each in {each for each in layer.sources if last_use[each] == place}:
            del forms[each]
    return found


def _pooled(
    layer: MaxPool, clean: Tensor, form: Tensor, error: Interval, extent: Callable[[Tensor], Interval]
) -> tuple[Tensor, Interval]:
    """The clean winner's form. Whatever another input can gain on it goes into the interval."""
    gaps = layer.gaps(clean)
    winner, forms = gaps.argmax(dim=1, keepdim=True), layer.gather(form.flatten(0, 1), 0).unflatten(0, form.shape[:2])
    own = forms.gather(2, winner[:, None].expand(-1, form.shape[1], -1, -1))
    high = (extent(forms - own).high + gaps + layer.gather(error.high, 0)).amax(dim=1)
    low = layer.gather(error.low, 0).gather(1, winner)[:, 0]
    return own[:, :, 0].unflatten(2, layer.shape), Interval(*(end.unflatten(1, layer.shape) for end in (low, high)))
