"""From the options of sample-subspaces to a recipe. Nothing here needs torch."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from advdim_cli.data.arrays import open_arrays
from advdim_cli.data.layouts import accepted_layout, natural_layout
from advdim_cli.errors import InputError, blame
from advdim_cli.recipes import sources
from advdim_cli.recipes.families import MAX_MATRIX_VALUES, Site
from advdim_cli.recipes.grids import format_shape, parse_shape
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.recipes.subspaces import Recipe
from advdim_cli.reporting import log
from advdim_cli.store.reading import peek, read
from advdim_cli.store.records import Model, WithRecipe
from advdim_cli.store.schema import Record

_MOST_PCA_SAMPLES = 10_000
_OWNERS = {
    "source": ("--from", ("mask", "matrix")),
    "channels": ("--channels", ("mask",)),
    "channel_axis": ("--channel-axis", ("mask",)),
    "place": ("--place", ("patch",)),
    "frequencies": ("--frequencies", ("dct",)),
    "data": ("-d", ("pca",)),
}


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    family: str = "basis"
    shape: str | None = None
    like: str | None = None
    dims: str | None = None
    source: str | None = None
    channels: str | None = None
    channel_axis: str | None = None
    place: str | None = None
    frequencies: str | None = None
    independent: bool = False
    seed: int = 0
    data: str | None = None
    data_root: str | None = None
    layout: str | None = None
    resize: int | None = None
    crop: int | None = None


def make_recipe(options: SamplingOptions) -> Recipe:
    family = options.family
    for key, (flag, families) in _OWNERS.items():
        if getattr(options, key) is not None and family not in families:
            raise InputError(f"{flag} goes with --family {' or '.join(families)}")
    if options.shape and options.like:
        raise InputError("give only one of --shape and --like")
    if not options.dims and family not in ("mask", "matrix"):
        raise InputError("give --dims, such as 16,64,784 or log:32")
    shape = (
        parse_shape(options.shape)
        if options.shape
        else _shape_like(options.like, options.layout)
        if options.like
        else None
    )
    if family == "pca":
        site = _principal_site(options, shape)
    elif shape is None:
        raise InputError("give the input's shape, as --shape 1x28x28 or --like model.h5")
    else:
        site = _site(options, shape)
    return Recipe.plan(family, site, options.dims or "full", options.seed, options.independent)


def _shape_like(path: str, layout: str | None) -> tuple[int, ...]:
    if Path(path).is_file() and not peek(Path(path), "kind"):
        return natural_layout(open_arrays(path, "test"), layout).shape
    record: Record = read(path, Model, WithRecipe)
    if isinstance(record, WithRecipe):
        return Recipe.from_record(record).site.shape
    assert isinstance(record, Model)
    return parse_shape(format_shape(record.input_shape))


def _site(options: SamplingOptions, shape: tuple[int, ...]) -> Site:
    site = Site(shape, highest_first=options.frequencies == "high")
    if options.family == "mask":
        if bool(options.source) == bool(options.channels):
            raise InputError("--family mask needs one of --from FILE and --channels LIST")
        mask = (
            sources.read_mask(options.source, shape)
            if options.source
            else sources.channel_mask(str(options.channels), shape, options.channel_axis)
        )
        return replace(site, mask=mask)
    if options.family == "matrix":
        if not options.source:
            raise InputError("--family matrix needs --from FILE")
        return replace(site, basis=sources.read_matrix(options.source, site.ambient_dim))
    if options.place in ("centre", "center"):
        return replace(site, place=(site.planes[1] // 2, site.planes[2] // 2))
    if options.place and options.place != "random":
        with blame(f"--place: {options.place!r} is not random, centre or ROW,COLUMN"):
            row, column = map(int, options.place.split(","))
        return replace(site, place=(row, column))
    return site


def _principal_site(options: SamplingOptions, shape: tuple[int, ...] | None) -> Site:
    from advdim_cli.data.catalogue import open_dataset
    from advdim_cli.data.dataset import Preprocessing
    from advdim_cli.data.inputs import DataOptions, Inputs

    if not options.data:
        raise InputError("--family pca needs data; give -d")
    preprocessing = DataOptions(data=options.data, resize=options.resize, crop=options.crop).preprocessing(
        Preprocessing()
    )
    dataset = open_dataset(options.data, options.data_root, "train", preprocessing)
    layout = (
        accepted_layout(dataset, options.layout, shape.__eq__) if shape else natural_layout(dataset, options.layout)
    )
    if not layout:
        raise InputError(f"the samples of {dataset.name} are {format_shape(dataset.shape)}, not the shape asked for")
    count = min(len(dataset), _MOST_PCA_SAMPLES, max(2, MAX_MATRIX_VALUES // 2 // math.prod(layout.shape)))
    chosen = np.sort(Stream(options.seed, Purpose.SUBSET).permutation(len(dataset))[:count])
    values = np.concatenate(list(Inputs.of(dataset, layout, "none").blocks(chosen))).reshape(count, -1)
    basis = sources.principal_components(values)
    log.info("%d samples vary in %d of %d directions", count, basis.shape[1], len(basis))
    return Site(layout.shape, basis=basis)
