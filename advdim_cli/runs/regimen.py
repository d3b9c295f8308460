"""From the options of train to its defences and its backdoor."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from advdim_cli.data.inputs import Inputs
from advdim_cli.errors import InputError
from advdim_cli.geometry.norms import make_norm
from advdim_cli.models.devices import box_on
from advdim_cli.recipes.grids import parse_norm, parse_positive
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.runs.plan import fitted_recipe, read_recipe
from advdim_cli.runs.targets import parse_class
from advdim_cli.store.fingerprint import digest
from advdim_cli.training.backdoor import Backdoor, chequered_corner, read_trigger
from advdim_cli.training.loop import Regimen
from advdim_cli.training.perturbing import Adversary, Noise, Reach

_STEPS, _POISON = 8, 0.05
_NEEDS = {
    **dict.fromkeys(("norm", "eps", "steps"), ("adversarial",)),
    **dict.fromkeys(("subspaces", "dims"), ("adversarial", "noise")),
    **dict.fromkeys(("target", "poison", "trigger"), ("backdoor",)),
}


@dataclass(frozen=True, kw_only=True)
class RegimenOptions:
    adversarial: bool = False
    norm: str | None = None
    eps: str | None = None
    steps: int | None = None
    noise: str | None = None
    subspaces: str | None = None
    dims: str | None = None
    backdoor: bool = False
    target: str | None = None
    poison: str | None = None
    trigger: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, owners in _NEEDS.items():
            if getattr(self, name) is not None and not any(getattr(self, owner) for owner in owners):
                raise InputError(f"--{name} goes with --{' or --'.join(owners)}")
        if self.adversarial and not (self.norm and self.eps):
            raise InputError("--adversarial needs --norm and --eps")
        if self.subspaces and self.dims:
            raise InputError("give only one of -s FILE and --dims")


def make_regimen(
    options: RegimenOptions, inputs: Inputs, names: tuple[str, ...], training: np.ndarray, device: torch.device
) -> tuple[Regimen, dict[str, Any]]:
    """Also returns everything that decides it, for the model file and its fingerprint."""
    facts: dict[str, Any] = {}
    adversary = noise = backdoor = recipe = None
    p = parse_norm(options.norm or "2")
    if options.subspaces or options.dims:
        recipe = fitted_recipe(read_recipe(options.subspaces), options.dims, options.seed, inputs, p)
        facts |= {"family": recipe.family_name, "dims": recipe.dims.tolist(), "subspaces": digest(recipe.fields())}
    reach = Reach(make_norm(p), box_on(device, inputs.box), recipe)
    if options.adversarial:
        budget = parse_positive(str(options.eps), "--eps")
        adversary = Adversary(reach, math.floor(budget) if p == 0 else budget, options.steps or _STEPS)
        facts |= {"norm": p, "eps": budget, "steps": adversary.steps}
    if options.noise:
        noise = Noise(reach, parse_positive(options.noise, "--noise"))
        facts["noise"] = noise.sigma
    if options.backdoor:
        trigger = read_trigger(options.trigger, inputs) if options.trigger else chequered_corner(inputs)
        target = parse_class(options.target or "0", names, len(names))
        share = parse_positive(options.poison, "--poison", most=1) if options.poison else _POISON
        stream = Stream(options.seed, Purpose.TRAINING, 3)
        backdoor = Backdoor.choose(trigger, target, share, inputs.labels, training, stream, device)
        facts |= {"target": target, "poison": share, "trigger": digest(trigger)}
    return Regimen(adversary, noise, backdoor), facts
