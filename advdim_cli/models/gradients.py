"""What is measured once about a model's gradient: whether it is true, and how far a move carries through the layers."""

from collections.abc import Callable

import torch
from torch import Tensor

from advdim_cli.errors import describe
from advdim_cli.models.devices import DeviceBox
from advdim_cli.models.scores import Logits
from advdim_cli.models.speedups import logits_and_gradient
from advdim_cli.models.surrogate import Recording
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.reporting import log

_DIRECTIONS = 4
_STEPS = (1e-4, 2e-3, 1e-5, 0.03, 0.3)
"""Relative to the data's spread, the likeliest first. A deep network needs a short one, and one that rounds a long."""
_MOST_DISAGREEMENT, _LEAST_AGREEING = 0.25, 0.75
_CALIBRATION_STEP = 0.2


def _nudged(probe: Tensor, box: DeviceBox, share: float) -> Tensor:
    """Each coordinate moved up or down by a share of the probe's spread, within the box."""
    (low, high, unit), flat = box[:3], probe.flatten(1)
    signs = torch.from_numpy(Stream(0, Purpose.PROBE, 2).signs(flat.numel())).to(flat).view_as(flat)
    spread = float(((flat - flat[:1]) / unit).square().mean().sqrt()) or float((flat / unit).abs().max()) or 1.0
    return (flat + share * spread * unit * signs).clamp(low, high).view_as(probe)


def choose_gradient(plain: Logits, probe: Tensor, box: DeviceBox) -> tuple[Logits, bool]:
    """The model to steer by, and whether its gradient agrees with finite differences.

    Where the model's own does not, it is tried with everything that cuts its graph undone.
    """
    with torch.no_grad():
        logits = plain(probe)
    best = logits.topk(2).indices
    weights = torch.zeros_like(logits).scatter(1, best, logits.new_tensor([1, -1]).expand_as(best))
    repeated = probe.repeat_interleave(_DIRECTIONS, dim=0)
    differences: dict[float, tuple[Tensor, Tensor]] = {}

    def lead(inputs: Tensor) -> Tensor:
        with torch.no_grad():
            return -plain(inputs).gather(1, best.repeat_interleave(_DIRECTIONS, dim=0)).cpu().double().diff()[:, 0]

    def agrees(model: Logits) -> bool:
        gradient = logits_and_gradient(model, probe, weights)[1].repeat_interleave(_DIRECTIONS, dim=0).cpu().double()
        for step in _STEPS:
            if step not in differences:
                # Central differences cancel the curvature, which in a deep network is most of a one-sided one.
                ahead, behind = (_nudged(repeated, box, sign * step) for sign in (1, -1))
                differences[step] = (ahead - behind).flatten(1).cpu(), lead(ahead) - lead(behind)
            move, change = differences[step]
            error, allowed = (gradient * move).sum(dim=1) - change, _MOST_DISAGREEMENT * change.abs()
            # One direction that crosses a sharp kink can outweigh all the others.
            if error.norm() < allowed.norm() or (error.abs() < allowed).double().mean() >= _LEAST_AGREEING:
                return True
        return False

    if agrees(plain):
        return plain, True
    uncut = plain.variant(uncut=True)
    try:
        if agrees(uncut):
            log.info("the forward cuts or rounds its gradient; the search follows the gradient with that undone")
            return uncut, True
    except Exception as error:  # A forward may need its cuts, for instance to call NumPy.
        log.debug("the gradient's cuts cannot be undone: %s", describe(error))
    return plain, False


def activation_gains(model: Callable[[Tensor], Tensor], probe: Tensor, box: DeviceBox) -> list[Tensor]:
    """For each activation and channel, the root mean square of its input's move over that of the model's input."""
    moved, recordings = _nudged(probe, box, _CALIBRATION_STEP), (Recording(), Recording())
    for recording, batch in zip(recordings, (probe, moved), strict=True):
        with torch.enable_grad(), recording:
            model(batch.detach().requires_grad_())
    size = ((moved - probe).flatten(1) / box.scale).square().mean().sqrt()
    return [
        ((after - before).square().transpose(0, 1).flatten(1).mean(dim=1).sqrt() / size).nan_to_num(0, 0, 0)
        if before.shape == after.shape
        else before.new_zeros(0)
        for before, after in zip(*(each.inputs for each in recordings), strict=False)
    ]
