from functools import partial
from typing import Unpack

import numpy as np

from advdim_cli.attacks.attack import Attack
from advdim_cli.data.options import Data, Labels
from advdim_cli.data.targets import Target, class_index, read_targets
from advdim_cli.errors import InputError
from advdim_cli.evaluators.attacker import Attacker
from advdim_cli.jobs.job import Job, checked, directly
from advdim_cli.jobs.selection import (
    SubspacesSource,
    SweepOptions,
    fitted_recipe,
    given_recipe,
    seed_of,
    selected_pair,
    within_recipe,
)
from advdim_cli.jobs.sweep import sweep_job
from advdim_cli.models.options import ModelSource
from advdim_cli.models.pairing import ModelWithData
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Dims, Numbers, budget_grid, whole
from advdim_cli.numerics.measures import measure
from advdim_cli.registry import ATTACKS, configured, one_of, raised_effort
from advdim_cli.store.fingerprint import Stamp, content, digest
from advdim_cli.store.reading import record_of
from advdim_cli.store.records import AttackResult, Stepsizes


def attack_job(
    model: ModelSource, data: Data, labels: Labels = None, *, norm: float | str, dims: Dims | None = None,
    subspaces: SubspacesSource | None = None, eps: Numbers | None = None, method: str | None = None,
    target: Target | None = None, reject: int | str | None = None, effort: str = "standard", steps: int | None = None,
    stepsizes: Stepsizes | File | None = None, queries: int | None = None, save_examples: bool = False,
    precision: str = "auto", compile: bool = False, **options: Unpack[SweepOptions],
) -> Job[AttackResult]:  # fmt: skip
    """Search for adversarial examples inside subspaces.

    Give `dims` for random coordinates, as [50, "25%", "full"], or `subspaces` from `sample_subspaces`. The result has
    `distance` [N, D], each sample's smallest perturbation in each subspace; with budgets `eps`, it has `fooled`
    [N, D, E] instead. Inputs lie within `bounds`, by default (0, 1). The other keywords are the options of the command.
    """
    options, p = checked(options, SweepOptions), measure(norm).p
    name, budgets = method or ("min-norm" if eps is None else "pgd"), None if eps is None else budget_grid(eps)
    table = None if stepsizes is None else record_of(stepsizes, Stepsizes)
    settings = {
        "eps": budgets, "stepsizes": table, "effort": raised_effort(effort),
        "steps": (table and table.steps) if steps is None else whole(steps, "steps", most=10**6),
        "queries": None if queries is None else whole(queries, "queries", most=10**7),
    }  # fmt: skip
    chosen: Attack = configured(ATTACKS.load(name, "method"), f"`method={name}`", settings)
    if one_of(precision, ("auto", "float32", "bfloat16"), "precision") == "auto" and effort == "thorough":
        precision = "float32"

    options = within_recipe(options, given := given_recipe(subspaces, dims))
    paired, seed = selected_pair(model, data, labels, options), seed_of(options)
    recipe = fitted_recipe(given, dims, seed, paired.inputs, p)
    chosen.check(p, recipe.dims, recipe.family.dense)
    if not chosen.clips and paired.inputs.box.steps is not None:
        raise InputError(f"{name} follows the paper, which has no `levels` and no integer or one-hot columns; use pgd")
    targets, rejected = goals(paired, target, reject, seed)
    stamp = Stamp(
        "attack",
        {"method": name, "norm": p, "effort": effort, "steps": settings["steps"], "queries": queries}
        | {"precision": precision, "reject": rejected},
        {
            "grid": digest(budgets, table and content(table)),
            "target": digest(target if isinstance(target, str) and target == "random" else targets),
        },
    )
    attacker = partial(Attacker, attack=chosen, targets=targets, reject=rejected, save_examples=save_examples)
    return sweep_job(paired, recipe, options, stamp, attacker, {"save_examples": save_examples}, precision, compile)


def goals(
    paired: ModelWithData, target: Target | None, reject: int | str | None, seed: int
) -> tuple[np.ndarray | None, int | None]:
    """The class that each sample of the data set must reach, and the output that is no win."""
    labels, names = paired.inputs.labels, paired.class_names
    targets = None if target is None else read_targets(target, labels, names, paired.classes, seed)
    if reject is None:
        return targets, None
    rejected = class_index(reject, names, paired.classes, "reject")
    if paired.classes < 3 or rejected in labels or (targets is not None and rejected in targets):
        raise InputError(f"`reject={reject}` must be an output beside two or more classes, and no label or target")
    return targets, rejected


attack = directly(attack_job)
