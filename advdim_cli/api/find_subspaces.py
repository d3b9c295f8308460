import math
from pathlib import Path
from typing import Unpack

import numpy as np

from advdim_cli.data.options import Data, Labels
from advdim_cli.errors import InputError
from advdim_cli.evaluators.evaluator import Experiment
from advdim_cli.jobs.choosing import Choosing, attacked_count
from advdim_cli.jobs.job import Execution, Job, checked, directly
from advdim_cli.jobs.selection import SelectionOptions, seed_of, selected_samples
from advdim_cli.jobs.sweep import checked_classifier, model_stamp
from advdim_cli.models.options import ModelSource
from advdim_cli.models.pairing import pair
from advdim_cli.numerics.grids import Dims, positive
from advdim_cli.numerics.measures import measure
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.registry import UNITS, one_of
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.records import Choice
from advdim_cli.subspaces.recipe import SubspaceRecipe

_USUAL_VALUES, _FEWEST_USUAL, _MOST_USUAL = 2**23, 32, 2000
_MOST_VALUES = 2**27


def find_subspaces_job(
    model: ModelSource, data: Data, labels: Labels = None, *, norm: float | str, dims: Dims, eps: float | None = None,
    family: str = "basis", per_sample: bool = False, defend: bool = False, held_out: float = 0.25,
    **options: Unpack[SelectionOptions],
) -> Job[Choice]:  # fmt: skip
    """Search for the worst subspace of each dimension: the one with most success at `eps`, or the smallest distances.

    The result goes to `attack` and `certify` as their `subspaces`. Its `score` and `random_score` are measured on other
    samples than made the choice: those that are not selected or, if all are, the share `held_out`.
    """
    options, p, seed = checked(options, SelectionOptions), measure(norm).p, seed_of(options)
    budget = None if eps is None else float(measure(p).usable(np.array(positive(eps, "eps"))))
    dense = one_of(family, UNITS, "family") == "directions"
    if budget == 0 or not 0 <= held_out < 1:
        raise InputError(
            "`eps` must allow one coordinate" if budget == 0 else "`held_out` is a share from 0 and below 1"
        )
    if per_sample and (dense or defend):
        raise InputError("`per_sample` goes with neither `defend` nor directions, where one sample needs only one")
    paired = pair(model, data, labels, options)
    inputs, n = paired.inputs, math.prod(paired.inputs.shape)
    counterpart = ("grassmannian" if np.ptp(inputs.box.scale) else "fast-dense") if dense else family
    random = SubspaceRecipe.plan(counterpart, inputs.shape, dims, seed, feature_names=inputs.feature_names)
    random.check_measurable(measure(p), inputs.box)
    if defend and (family in ("patch", "directions") or len(random.dims) > 1):
        raise InputError(
            "`defend` locks columns, channels or pixels against an attacker of one dimension; give one in `dims`"
        )
    choosing, scoring = _split(options, len(inputs), n, held_out, per_sample)
    paired = paired.labelled(np.union1d(choosing, scoring))

    def stamp() -> Stamp:
        deciding = {
            "norm": p,
            "eps": budget,
            "family": family,
            "per_sample": per_sample,
            "defend": defend,
            "seed": seed,
        }
        hashes = {
            "dims": digest(random.dims),
            "samples": digest(inputs.content(choosing), inputs.content(scoring), inputs.feature_names),
        }
        return model_stamp(paired, Stamp("find-subspaces", deciding), {}, hashes)

    def work(execution: Execution) -> Choice | None:
        if not execution.workers.leads:
            return None
        classifier, box, findings = checked_classifier(paired, options, "auto", compiled=False)
        if not classifier.sound_gradient:
            findings["masked-gradients"] = (
                "the model has no sound gradient, so the choice was made from scores, and a worse one may exist"
            )
        search = Choosing(Experiment(paired, classifier, box, random, p, seed), family, budget, choosing, execution)
        recipe, more = (
            search.directions
            if dense
            else search.locks
            if defend
            else search.per_sample
            if per_sample
            else search.shared
        )()
        for name, samples in (
            ("locked_score", scoring),
            ("locked_own_score", _some(choosing, attacked_count(n), seed)),
        ) * defend:
            more[name] = np.concatenate(
                [search.scores(search.recipe([each[None]]), samples) for each in more["locked_worst"]]
            )
        return Choice(
            **recipe.fields(), **more, feature_name=np.array(inputs.feature_names) if inputs.feature_names else None,
            norm=p,
            budget=math.nan if budget is None else budget, chosen_on_data=inputs.dataset.identity, chosen_on=choosing,
            scored_on=scoring, score=search.scores(recipe, scoring), random_score=search.scores(random, scoring),
            findings=findings, model_name=paired.loaded.name, data_name=Path(inputs.dataset.name).stem,
        )  # fmt: skip

    return Job(stamp, work)


def _some(samples: np.ndarray, most: int, seed: int) -> np.ndarray:
    return np.sort(samples[Stream(seed, Purpose.SUBSET, 1).permutation(len(samples))[:most]])


def _split(
    options: SelectionOptions, size: int, n: int, held_out: float, per_sample: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The samples that choose, and those that the choice is scored on."""
    choosing, seed = selected_samples(options, size), seed_of(options)
    if not per_sample:
        usual = (
            size
            if "samples" in options or "index" in options
            else int(np.clip(_USUAL_VALUES // n, _FEWEST_USUAL, _MOST_USUAL))
        )
        choosing = _some(choosing, min(usual, size - int(held_out * size) if len(choosing) == size else size), seed)
        if len(choosing) * n > _MOST_VALUES:
            raise InputError(
                f"at most {_MOST_VALUES // n} inputs of this size can choose together; give fewer `samples`"
            )
    others = np.setdiff1d(np.arange(size), choosing)
    return choosing, _some(choosing if per_sample or not len(others) else others, attacked_count(n), seed)


find_subspaces = directly(find_subspaces_job)
