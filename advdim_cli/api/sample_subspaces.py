import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import numpy as np

from advdim_cli.data.catalogue import open_dataset
from advdim_cli.data.dataset import Dataset, Preprocessing, Request
from advdim_cli.data.inputs import Inputs
from advdim_cli.data.layouts import accepted_layout, natural_layout
from advdim_cli.data.options import Data, ReadingOptions, chosen_preprocessing
from advdim_cli.errors import InputError
from advdim_cli.jobs.job import Job, directly
from advdim_cli.numerics.arrays import is_file_name
from advdim_cli.numerics.grids import Dims, checked_shape, format_shape, whole
from advdim_cli.numerics.streams import Purpose, Stream
from advdim_cli.store.fingerprint import Stamp, digest
from advdim_cli.store.reading import peek, record_of
from advdim_cli.store.records import Model, Subspaces, WithRecipe
from advdim_cli.store.schema import Record
from advdim_cli.subspaces.family import MAX_MATRIX_VALUES
from advdim_cli.subspaces.recipe import SubspaceRecipe

_MOST_PCA_SAMPLES = 10_000


def sample_subspaces_job(
    *, dims: Dims | None = None, family: str | None = None, shape: int | Iterable[int] | None = None,
    like: Record | Data | None = None, data: Data | None = None, independent: bool = False, materialize: int = 0,
    seed: int = 0, **options: Any,
) -> Job[Subspaces]:  # fmt: skip
    """Choose the subspaces that an attacker may move in, for the `subspaces` of `attack` and `certify`.

    Give the `shape` of one input, or a model, result or batch to take it from as `like`. A family's own options are
    further keywords, as `place` for patch and `source` for mask and matrix.
    """
    reading = cast(ReadingOptions, {key: options.pop(key) for key in options.keys() & ReadingOptions.__annotations__})
    if shape is not None and like is not None:
        raise InputError("give only one of `shape` and `like`")
    sides, names = (None if shape is None else checked_shape(shape), ()) if like is None else _like(like, reading)
    if data is not None:
        options["data"] = _training_samples(data, sides, reading, seed)
        sides = options["data"].shape[1:]
    if sides is None:
        raise InputError("give the input's shape, as `shape=1x28x28` or `like=model.h5`, or for pca `data`")
    family = family or ("mask" if "features" in options else "basis")
    recipe = SubspaceRecipe.plan(family, sides, dims, seed, independent, names, **options)
    record = recipe.record(whole(materialize, "materialize", least=0))
    stamp = Stamp(
        "sample-subspaces", {**record.recipe, "materialize": materialize}, {"recipe": digest(recipe.fields(), names)}
    )
    return Job(lambda: stamp, lambda _: record)


def _opened(data: Data, options: ReadingOptions, split: str) -> Dataset:
    return open_dataset(
        data, None, options, Request(split, chosen_preprocessing(options, Preprocessing()), labelled=False)
    )


def _like(like: Any, options: ReadingOptions) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The shape of one input, and the names of any columns."""
    ours = isinstance(like, Record) or (is_file_name(like) and (not Path(like).is_file() or peek(Path(like), "kind")))
    if not ours:
        dataset = _opened(like, options, "test")
        return natural_layout(dataset, options.get("layout")).shape, dataset.feature_names
    record: Any = record_of(like, Model, WithRecipe)
    shape = record.input_shape if isinstance(record, Model) else SubspaceRecipe.from_record(record).family.shape
    return checked_shape(shape), () if record.feature_name is None else tuple(record.feature_name.tolist())


def _training_samples(data: Data, shape: tuple[int, ...] | None, options: ReadingOptions, seed: int) -> np.ndarray:
    dataset, move = _opened(data, options, "train"), options.get("layout")
    if not (layout := accepted_layout(dataset, move, shape.__eq__) if shape else natural_layout(dataset, move)):
        raise InputError(f"the samples of {dataset.name} are {format_shape(dataset.shape)}, not the shape asked for")
    count = min(len(dataset), _MOST_PCA_SAMPLES, max(2, MAX_MATRIX_VALUES // 2 // math.prod(layout.shape)))
    chosen = np.sort(Stream(seed, Purpose.SUBSET).permutation(len(dataset))[:count])
    return np.concatenate(list(Inputs.of(dataset, layout, {"bounds": None}).blocks(chosen)))


sample_subspaces = directly(sample_subspaces_job, uses_torch=False)
