"""The black-box search over a grid: as an attack of its own, and behind those that follow gradients."""

import numpy as np
import torch
from torch import Tensor

from advdim_cli.attacks.objective import Objective, where
from advdim_cli.attacks.outcome import Outcome, Task
from advdim_cli.attacks.walk import Walkers, first_patterns, walk
from advdim_cli.geometry.regions import Region
from advdim_cli.store.records import Status

_FIRST_RADIUS = 0.01
"""As a share of the whole box."""
_CLEAR_WIN = 0.95
_WARM_SHARE = 8


def square(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    _search(objective, region, task, outcome, objective.open, rivalled=torch.zeros_like(objective.open))


def second_opinion(objective: Objective, region: Region, task: Task, outcome: Outcome) -> None:
    """After a gradient search: stand in where the gradient is dead, untrue or of no use, or audit a thorough one."""
    dead = chosen = objective.dead
    if task.budgets is None and region.dim == region.clean.shape[1]:
        chosen = dead | outcome.tables["distance"][:, -1].isinf()
    chosen = chosen | objective.audited & task.thorough | (not objective.classifier.sound_gradient)
    _search(objective, region, task, outcome, objective.open & chosen, rivalled=~dead)


def _search(
    objective: Objective, region: Region, task: Task, outcome: Outcome, chosen: Tensor, rivalled: Tensor
) -> None:
    """Go from the easiest cell to the hardest, and leave out those that are harder than one that has failed."""
    if len(samples := where(chosen)):
        search = _distances if task.budgets is None else _fixed_budgets
        search(objective, region, task, outcome, samples, rivalled)
        outcome.pass_upwards()


def _record(outcome: Outcome, region: Region, walkers: Walkers, cell: tuple[int, ...], rivalled: Tensor) -> None:
    outcome.keep(walkers.sample, cell, region.take(walkers.sample), walkers.best_point)
    outcome.status[walkers.sample, cell[0]] = (rivalled[walkers.sample] * int(Status.BLACK_BOX_WON)).byte()


def _fixed_budgets(
    objective: Objective, region: Region, task: Task, outcome: Outcome, samples: Tensor, rivalled: Tensor
) -> None:
    assert task.budgets is not None
    fooled, patterns = outcome.tables["fooled"], first_patterns(objective, samples)
    survived = torch.zeros_like(objective.clean_gap[samples, 0])
    for column, level in reversed(list(np.ndindex(len(task.dims), len(task.budgets)))):
        budget = float(task.budgets[level])
        if not len(places := where((fooled[samples, column, level] == 0) & (survived < budget))):
            continue
        local, rows = region.narrow(int(task.dims[column])), samples[places]
        radius = torch.full_like(objective.clean_gap[rows], budget)
        walkers = Walkers.start(local.take(rows), rows, patterns[places], radius, radius, rivalled[rows, None])
        walk(objective, local, walkers, range(task.queries), shrink=False)
        patterns[places] = walkers.pattern
        survived[places[where(walkers.distance.isinf())]] = budget
        if len(won := walkers.take(where(walkers.distance.isfinite()))):
            fooled[won.sample, column, level] = 1
            _record(outcome, local, won, (column, level), rivalled)


def _distances(
    objective: Objective, region: Region, task: Task, outcome: Outcome, samples: Tensor, rivalled: Tensor
) -> None:
    """Each subspace starts from the last one's pattern and distance, and so gets fewer queries."""
    distance, patterns = outcome.tables["distance"], first_patterns(objective, samples)
    last, ages = None, range(task.queries)
    if not rivalled.any():
        outcome.status[samples] = Status.SKIPPED
    for column in reversed(range(len(task.dims))):
        local = region.narrow(int(task.dims[column]))
        whole, known = local.take(samples).diameter(), distance[samples, column, None]
        to_beat = rivalled[samples, None] & known.isfinite()
        widest = torch.where(to_beat, _CLEAR_WIN * known, whole)
        radius = torch.where(to_beat, widest, _FIRST_RADIUS * whole if last is None else last)
        walkers = Walkers.start(
            local.take(samples), samples, patterns, radius.clamp(min=1e-20), widest, rivalled[samples, None]
        )
        walk(objective, local, walkers, ages, shrink=True)
        outcome.status[samples[where(~rivalled[samples])], column] = Status.SEARCHED
        if len(won := walkers.take(where(walkers.distance < known))):
            distance[won.sample, column] = won.distance[:, 0]
            _record(outcome, local, won, (column,), rivalled)
        going = where(walkers.distance < torch.where(to_beat, known, torch.inf))
        if not len(going):
            break
        samples, patterns, last = samples[going], walkers.pattern[going], walkers.distance[going]
        first = task.queries // _WARM_SHARE // 4
        ages = range(first, first + max(task.queries // _WARM_SHARE, min(task.queries, 256)))
