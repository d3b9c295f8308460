"""Bounds for a small subspace at the cost of about d forward passes.

Each unit's change is a linear function of the d coefficients, plus an interval that holds what the activations bend.
Intervals grow with every layer, as they forget which errors cancel. So the widest can be lifted into coefficients of
their own, as in a zonotope (Singh et al.'s DeepZ), each at the cost of one more pass.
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
    layers: list[Layer], clean: list[Tensor], threat: ThreatModel, radius: Tensor, lifted: int = 0
) -> dict[int, Interval]:
    """On the change of each layer that a non-linear one reads. `lifted` errors of each activation are lifted."""
    assert isinstance(threat, CoordinateThreat)
    height = max(1, _VALUES_AT_ONCE // ((threat.dim + lifted) * max(math.prod(layer.shape) for layer in layers)))
    blocks = [
        _block(layers, [each[rows] for each in clean], threat.take(rows), radius[rows], lifted)
        for rows in torch.arange(len(radius), device=radius.device).split(height)
    ]
    return {
        place: Interval(*(torch.cat([block[place][end] for block in blocks]) for end in (0, 1))) for place in blocks[0]
    }


def _block(
    layers: list[Layer], clean: list[Tensor], threat: CoordinateThreat, radius: Tensor, lifted: int
) -> dict[int, Interval]:
    fall, rise = (threat.norm.furthest(room, radius)[:, None] for room in (-threat.down, threat.up))
    middle, half, units = (
        (rise - fall) / 2,
        (rise + fall) / 2,
        threat.restrict(threat.units() / threat.scale)[..., None],
    )

    def extent(form: Tensor) -> Interval:
        flat, bends = form[:, : threat.dim].flatten(2), form[:, threat.dim :].flatten(2).abs().sum(dim=1, keepdim=True)
        centre, spread = middle @ flat, half @ flat.abs()
        low, high = centre - spread, centre + spread
        if threat.norm.q > 1:
            reach = radius[..., None] * threat.norm.dual_size((flat * units).mT).mT
            low, high = low.fmax(-reach), high.fmin(reach)
        return Interval(*(end.view_as(form[:, 0]) for end in (low - bends, high + bends)))

    identity = torch.eye(threat.dim, device=radius.device).expand(len(radius), -1, -1)
    forms = {0: (threat.embed(identity) * threat.scale[..., None, :]).unflatten(2, layers[0].shape)}
    errors, found, count = {0: Interval(*[torch.zeros_like(clean[0])] * 2)}, {}, threat.dim
    last_use = {source: place for place, layer in enumerate(layers) for source in layer.sources}
    last = max((place for place, layer in enumerate(layers) if isinstance(layer, Nonlinear)), default=0)
    for place, layer in enumerate(layers[1 : last + 1], 1):
        form, error, source = forms[layer.sources[0]], errors[layer.sources[0]], layer.sources[0]
        if isinstance(layer, Affine):
            most = max(forms[each].shape[1] for each in layer.sources)
            forms[place] = passed_forward(layer, [_padded(forms[each], most) for each in layer.sources])
            errors[place] = layer.interval(*(errors[each] for each in layer.sources))
        else:
            low, high = map(torch.add, extent(form), error, strict=True)
            found[source] = change = Interval(
                low.nan_to_num(-math.inf, -math.inf, -math.inf), high.nan_to_num(math.inf, math.inf, math.inf)
            )
            if isinstance(layer, Elementwise):
                slope, bent = layer.band(clean[source], change)
                scaled = slope * error.low, slope * error.high
                forms[place] = form * slope[:, None]
                errors[place] = Interval(torch.minimum(*scaled) + bent.low, torch.maximum(*scaled) + bent.high)
                if lifted and place < last:
                    forms[place], errors[place] = _lifted(_padded(forms[place], count), errors[place], lifted)
                    count = forms[place].shape[1]
            else:
                assert isinstance(layer, MaxPool)
                forms[place], errors[place] = _pooled(layer, clean[source], form, error, extent)
        for each in {each for each in layer.sources if last_use[each] == place}:
            del forms[each]
    return found


def _padded(form: Tensor, count: int) -> Tensor:
    """With zeros for the coefficients that arose on another branch of the network."""
    missing = count - form.shape[1]
    return torch.cat([form, form.new_zeros(len(form), missing, *form.shape[2:])], dim=1) if missing else form


def _lifted(form: Tensor, error: Interval, most: int) -> tuple[Tensor, Interval]:
    """Each of the widest errors becomes its middle, plus a new coefficient from −1 to 1 times half its width."""
    low, high = (end.flatten(1) for end in error)
    halves = ((high - low) / 2).nan_to_num(0, 0, 0)
    half, units = halves.topk(min(most, int((halves > 0).sum(dim=1).max())), dim=1)
    added = form.new_zeros(*half.shape, halves.shape[1]).scatter_(2, units[..., None], half[..., None])
    left = Interval(
        low.scatter_add(1, units, half).view_as(error.low), high.scatter_add(1, units, -half).view_as(error.low)
    )
    return torch.cat([form, added.unflatten(2, form.shape[2:])], dim=1), left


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
