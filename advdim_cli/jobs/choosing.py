"""The work of `find-subspaces`, in stages that are saved as they end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from advdim_cli.attacks.min_norm import MinNorm
from advdim_cli.attacks.objective import Objective
from advdim_cli.attacks.pgd import PGD
from advdim_cli.choice.chooser import Chooser
from advdim_cli.choice.directions import leading_directions, unit_perturbations
from advdim_cli.choice.trials import Trials
from advdim_cli.errors import InputError
from advdim_cli.evaluators.attacker import Attacker
from advdim_cli.evaluators.evaluator import Experiment
from advdim_cli.geometry.vectors import where
from advdim_cli.jobs.job import Execution
from advdim_cli.jobs.sweep import work_through
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.reporting import log, progress
from advdim_cli.store.parts import Part, Parts, SavedParts
from advdim_cli.store.records import needed_search
from advdim_cli.subspaces.chosen import Chosen, padded
from advdim_cli.subspaces.matrix import Spanned
from advdim_cli.subspaces.recipe import SubspaceRecipe

_ATTACKED_VALUES, _FEWEST_ATTACKED, _MOST_ATTACKED = 2**18, 8, 1000
_BATCH_VALUES, _MOST_IN_A_BATCH = 2**20, 500


def attacked_count(ambient_dim: int) -> int:
    """How many samples real attacks can afford. It follows the input's size, so no result depends on a clock."""
    return int(np.clip(_ATTACKED_VALUES // ambient_dim, _FEWEST_ATTACKED, _MOST_ATTACKED))


@dataclass(frozen=True)
class Choosing:
    """The experiment's recipe is the random counterpart of what is chosen."""

    experiment: Experiment
    unit: str
    budget: float | None
    samples: np.ndarray
    execution: Execution

    def shared(self) -> tuple[SubspaceRecipe, dict[str, Any]]:
        """Each method returns the recipe, and further fields of the record."""
        dims, chooser = self.experiment.recipe.dims, cache(lambda: self._chooser(self.samples, alone=False))

        def stage(place: int, earlier: list[Part]) -> Part:
            return self._worst(chooser(), int(dims[place]), earlier[-1] if earlier else None)

        parts = self._stages(len(dims), stage)
        return self.recipe([each["sets"] for each in parts]), {"importance": parts[0]["importance"]}

    def per_sample(self) -> tuple[SubspaceRecipe, dict[str, Any]]:
        dims, batches = self.experiment.recipe.dims.tolist(), self._batches()
        chooser = lru_cache(1)(lambda batch: self._chooser(batches[batch], alone=True))

        def stage(place: int, earlier: list[Part]) -> Part:
            batch, column = divmod(place, len(dims))
            return self._worst(chooser(batch), dims[column], earlier[-1] if column else None)

        parts = self._stages(len(batches) * len(dims), stage)
        sets = [np.concatenate([each["sets"] for each in parts[column :: len(dims)]]) for column in range(len(dims))]
        importance = np.mean([each["importance"] for each in parts[:: len(dims)]], axis=0)
        return self.recipe(sets, self.samples), {"importance": importance}

    def directions(self) -> tuple[SubspaceRecipe, dict[str, Any]]:
        random, batches = self.experiment.recipe, self._batches()

        def stage(place: int, earlier: list[Part]) -> Part:
            trials = self._trials(batches[place], alone=False)
            return {
                "rows": unit_perturbations(trials)
                if trials.rows.numel()
                else np.zeros((0, trials.clean.shape[1]), np.float32)
            }

        rows = np.concatenate([each["rows"] for each in self._stages(len(batches), stage)])
        basis = leading_directions(rows, self.experiment.paired.inputs.box.scale, int(random.dims[-1]))
        return replace(random, name="directions", family=Spanned(random.family.shape, basis)), {}

    def locks(self) -> tuple[SubspaceRecipe, dict[str, Any]]:
        def stage(place: int, earlier: list[Part]) -> Part:
            order, worst, importance = self._chooser(self.samples, alone=False).locks(
                int(self.experiment.recipe.dims[0])
            )
            return {
                "locked": np.array([-1, *order]),
                "locked_worst": worst.cpu().numpy().astype(np.int32),
                "importance": importance.cpu().numpy(),
            }

        (part,) = self._stages(1, stage)
        return self.recipe([part["locked_worst"][:1]]), {
            name: part[name] for name in ("locked", "locked_worst", "importance")
        }

    def recipe(self, sets: list[np.ndarray], samples: np.ndarray | None = None) -> SubspaceRecipe:
        random, (table, nested) = self.experiment.recipe, padded(sets)
        return replace(
            random,
            name="chosen",
            family=Chosen(random.family.shape, self.unit, random.dims, table, samples),
            independent=not nested,
        )

    def scores(self, recipe: SubspaceRecipe, samples: np.ndarray) -> np.ndarray:
        """[D], by the default attack: success at the budget, or the median distance of those classified correctly."""
        attack = MinNorm() if self.budget is None else PGD(eps=np.array([self.budget]))
        attacker = Attacker(replace(self.experiment, recipe=recipe), attack)
        parts = work_through(attacker, samples, Execution(after_batch=self.execution.after_batch))
        if self.budget is not None:
            return parts.whole("fooled")[..., 0].mean(axis=0)
        ranked = np.sort(parts.whole("distance")[needed_search(parts.whole("status"))], axis=0).astype(float)
        return ranked[(len(ranked) - 1) // 2] if len(ranked) else np.full(len(recipe.dims), np.nan)

    def _worst(self, chooser: Chooser, dim: int, last: Part | None) -> Part:
        smaller = torch.from_numpy(last["sets"]).to(self.experiment.device) if last else None
        sets, importance = chooser.worst(dim, smaller)
        return {"sets": sets.cpu().numpy(), "importance": importance.cpu().numpy()}

    def _batches(self) -> list[np.ndarray]:
        size = np.clip(_BATCH_VALUES // self.experiment.recipe.family.ambient_dim, 1, _MOST_IN_A_BATCH)
        return np.array_split(self.samples, math.ceil(len(self.samples) / size))

    def _trials(self, samples: np.ndarray, alone: bool) -> Trials:
        experiment = self.experiment
        clean, label = experiment.read(samples)
        objective = Objective(experiment.classifier, clean, label, samples.tolist(), experiment.seed)
        rows = torch.arange(len(samples), device=label.device)[:, None] if alone else where(objective.open)[None]
        return Trials(objective, clean, experiment.box, experiment.norm, rows)

    def _chooser(self, samples: np.ndarray, alone: bool) -> Chooser:
        many, family = self._trials(samples, alone), self.experiment.recipe.family
        if not (count := many.rows.shape[1]):
            raise InputError("the model misclassifies all of these samples already, so there is nothing to choose")
        few = many
        if count > (most := attacked_count(family.ambient_dim)):
            drawn = np.sort(Stream(self.experiment.seed, Purpose.SUBSET, 2).permutation(count)[:most])
            few = replace(many, rows=many.rows[:, drawn])
        movable = self.experiment.paired.inputs.box.movable
        return Chooser(many if many.has_gradient else few, few, self.unit, family, self.budget, movable)

    def _stages(self, count: int, stage: Callable[[int, list[Part]], Part]) -> list[Part]:
        saved = SavedParts(self.execution.folder) if self.execution.folder else Parts()
        if parts := list(saved):
            log.info("resuming after %d of %d stages", len(parts), count)
        with progress("choosing", count, len(parts)) as report:
            while len(parts) < count:
                parts.append(stage(len(parts), parts) | {"status": np.zeros(1, np.uint8)})
                saved.add(parts[-1])
                report(len(parts))
        return parts
