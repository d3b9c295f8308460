"""Which samples and subspaces a sweep is about."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from advdim_cli.data.inputs import Inputs
from advdim_cli.data.options import Data, Labels
from advdim_cli.errors import InputError
from advdim_cli.models.options import ModelSource, PairingOptions
from advdim_cli.models.pairing import ModelWithData, pair
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Dims, indices_within, whole
from advdim_cli.numerics.measures import measure
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.store.reading import record_of
from advdim_cli.store.records import Subspaces
from advdim_cli.subspaces.recipe import MAX_SEED, SubspaceRecipe

SubspacesSource = Subspaces | File


class SelectionOptions(PairingOptions, total=False):
    samples: int
    index: int | slice | Iterable[int]
    ignore_accuracy: bool
    seed: int


class SweepOptions(SelectionOptions, total=False):
    shard: tuple[int, int]


def seed_of(options: SelectionOptions) -> int:
    return whole(options.get("seed", 0), "seed", 0, MAX_SEED)


def selected_samples(options: SelectionOptions, size: int) -> np.ndarray:
    """Those of all shards together, ascending."""
    chosen, count = indices_within(options.get("index", slice(None)), size, "index"), options.get("samples")
    if count and count > len(chosen):
        raise InputError(f"`samples={count}` is more than the {len(chosen)} that there are")
    return (
        np.sort(chosen[Stream(seed_of(options), Purpose.SUBSET).permutation(len(chosen))[:count]]) if count else chosen
    )


def within_recipe[Options: SelectionOptions](options: Options, recipe: SubspaceRecipe | None) -> Options:
    """Subspaces that were chosen for some samples select those, unless an option selects others."""
    only = recipe.family.only_samples() if recipe else None
    return (
        options if only is None or options.keys() & {"samples", "index"} else cast(Options, {**options, "index": only})
    )


def selected_pair(model: ModelSource, data: Data, labels: Labels, options: SelectionOptions) -> ModelWithData:
    paired = pair(model, data, labels, options)
    return paired.labelled(selected_samples(options, len(paired.inputs)))


def checked_shard(options: SweepOptions, samples: int) -> tuple[int, int]:
    part, count = (whole(each, "shard", least=0) for each in options.get("shard", (0, 1)))
    if part >= count:
        raise InputError(f"`shard={part}/{count}`: parts are counted from 0, so I must be below N")
    if count > samples:
        raise InputError(f"`shard`: {count} shards are more than the {samples} samples")
    return part, count


def given_recipe(subspaces: SubspacesSource | None, dims: Dims | None) -> SubspaceRecipe | None:
    """It is read before the model is loaded, so that a fault in it shows at once."""
    if (subspaces is None) == (dims is None):
        raise InputError("give exactly one of `subspaces` and `dims`")
    return None if subspaces is None else SubspaceRecipe.from_record(record_of(subspaces, Subspaces))


def fitted_recipe(
    given: SubspaceRecipe | None, dims: Dims | None, seed: int, inputs: Inputs, norm: float
) -> SubspaceRecipe:
    """The given recipe, or else random coordinates of `dims`, checked against the data and the norm."""
    recipe = given or SubspaceRecipe.plan("basis", inputs.shape, dims, seed)
    recipe.check_fits(inputs.shape, len(inputs), inputs.feature_names)
    recipe.check_measurable(measure(norm), inputs.box)
    return recipe
