"""From the options of `train` to its defences and its backdoor."""

from typing import Any, TypedDict

import numpy as np
import torch

from advdim_cli.data.inputs import Inputs
from advdim_cli.data.targets import class_index
from advdim_cli.errors import InputError
from advdim_cli.jobs.selection import SubspacesSource, fitted_recipe, given_recipe
from advdim_cli.models.devices import box_on
from advdim_cli.numerics.arrays import ArrayOrFile
from advdim_cli.numerics.grids import Dims, positive, whole
from advdim_cli.numerics.measures import measure
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.store.fingerprint import digest
from advdim_cli.training.backdoor import Backdoor, chequered_corner, read_trigger
from advdim_cli.training.loop import BatchTransforms
from advdim_cli.training.perturbing import Adversary, Noise, RandomThreats

_STEPS, _POISON = 8, 0.05
_NEEDS = {
    **dict.fromkeys(("norm", "eps", "steps"), ("adversarial",)),
    **dict.fromkeys(("subspaces", "dims"), ("adversarial", "noise")),
    **dict.fromkeys(("target", "poison", "trigger"), ("backdoor",)),
}


class TransformOptions(TypedDict, total=False):
    adversarial: bool
    norm: float | str
    eps: float
    steps: int
    noise: float
    subspaces: SubspacesSource
    dims: Dims
    backdoor: bool
    target: int | str
    poison: float
    trigger: ArrayOrFile


def check_transform_options(options: TransformOptions) -> None:
    for name, owners in _NEEDS.items():
        if name in options and not any(map(options.get, owners)):
            raise InputError(f"`{name}` goes with `{'` or `'.join(owners)}`")
    if options.get("adversarial") and not options.keys() >= {"norm", "eps"}:
        raise InputError("`adversarial` needs `norm` and `eps`")


def make_transforms(
    options: TransformOptions,
    inputs: Inputs,
    names: tuple[str, ...],
    training: np.ndarray,
    device: torch.device,
    seed: int,
) -> tuple[BatchTransforms, dict[str, Any]]:
    """Also returns everything that decides them, for the model file and its fingerprint."""
    facts: dict[str, Any] = {}
    adversary = noise = backdoor = recipe = None
    norm, dims = measure(options.get("norm", 2)), options.get("dims")
    if options.keys() & {"subspaces", "dims"}:
        recipe = fitted_recipe(given_recipe(options.get("subspaces"), dims), dims, seed, inputs, norm.p)
        facts |= {"family": recipe.name, "dims": recipe.dims.tolist(), "subspaces": digest(recipe.fields())}
    threats = RandomThreats(norm.p, box_on(device, inputs.box), recipe)
    if options.get("adversarial"):
        budget, steps = positive(options["eps"], "eps"), whole(options.get("steps", _STEPS), "steps", most=10**4)
        adversary = Adversary(threats, float(norm.usable(np.array(budget))), steps)
        facts |= {"norm": norm.p, "eps": budget, "steps": steps}
    if "noise" in options:
        noise = Noise(threats, positive(options["noise"], "noise"))
        facts["noise"] = noise.sigma
    if options.get("backdoor"):
        trigger = read_trigger(options["trigger"], inputs) if "trigger" in options else chequered_corner(inputs)
        target = class_index(options.get("target", 0), names, len(names), "target")
        share, stream = positive(options.get("poison", _POISON), "poison", most=1), Stream(seed, Purpose.TRAINING, 3)
        backdoor = Backdoor.choose(trigger, target, share, inputs.labels, training, stream, device)
        facts |= {"target": target, "poison": share, "trigger": digest(trigger)}
    return BatchTransforms(adversary, noise, backdoor), facts
