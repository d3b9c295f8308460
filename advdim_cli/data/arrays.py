"""Data sets in .npz and HDF5 files."""

import math
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from advdim_cli.data.dataset import Dataset, Request
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.grids import MAX_AMBIENT_DIM
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.hdf5 import open_checked
from advdim_cli.store.reading import display_name, open_input

MAX_CLASSES = 2**20
_HASH_BLOCK_VALUES = 2**22
_INPUT_NAMES = ("x", "images", "inputs", "data", "features")
_LABEL_NAMES = ("y", "labels", "targets", "label", "target")
_SMALL_VALUE, _MOST_ROUNDING = 2, 0.005


def open_arrays(path: str, request: Request) -> Dataset:
    """`x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, or the like. HDF5 is read lazily."""
    name, stream, split = display_name(path), open_input(path), request.split
    zipped = zipfile.is_zipfile(stream)
    if not zipped and not h5py.is_hdf5(stream.name) and Path(path).suffix.lower() not in (".npz", ".h5", ".hdf5", ""):
        raise InputError(f"{name} is no table (.csv, .tsv, .parquet, .xlsx) and no file of arrays (.npz, .npy, HDF5)")
    with blame(f"cannot read {name} as an .npz or HDF5 file of arrays"), stream if zipped else nullcontext():
        stream.seek(0)
        arrays = np.load(stream, allow_pickle=False) if zipped else open_checked(stream, name, _could_be_data)
        splits = tuple(each for each in ("train", "test") if _named(arrays, _INPUT_NAMES, each))
        inputs, labels = (
            _named(arrays, names, split if split in splits else "") for names in (_INPUT_NAMES, _LABEL_NAMES)
        )
        # The usual names go before others beside them.
        inputs, labels = (
            [key for key in keys if key in (usual, f"{usual}_{split}")] or keys
            for keys, usual in ((inputs, "x"), (labels, "y"))
        )
        if len(inputs) != 1 or (len(labels) != 1 and request.labelled):
            held = ", ".join(list(arrays)[:10]) or "nothing"
            raise InputError(f"{name} needs the arrays x and y (or x_{split} and y_{split}); it holds {held}")
        return from_arrays(
            name, arrays[inputs[0]], np.asarray(arrays[labels[0]]) if request.labelled else None, splits=splits
        )


def open_npy(path: str, request: Request) -> Dataset:
    with blame(f"cannot read {path} as a .npy array"):
        return from_arrays(path, np.load(path, mmap_mode="r", allow_pickle=False), None)


def _named(keys: Iterable[str], names: tuple[str, ...], split: str) -> list[str]:
    forms = {form for name in names for form in ((f"{name}_{split}", f"{split}_{name}") if split else (name,))}
    return [key for key in keys if key.lower() in forms]


def _could_be_data(key: str) -> bool:
    return any(_named([key], _INPUT_NAMES + _LABEL_NAMES, split) for split in ("", "train", "test"))


def _refuse_lost_precision(name: str, features: Sequence[str], blocks: Iterable[np.ndarray]) -> None:
    """Models take float32, which cannot hold a feature that varies little around a large value, such as a date."""
    ends = np.array([(block.min(axis=0), block.max(axis=0)) for block in blocks], dtype=float)
    low, high = ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)
    size, spread = np.maximum(np.abs(low), np.abs(high)).reshape(-1), (high - low).reshape(-1)
    lost = (size > _SMALL_VALUE) & (spread > 1e-12 * size) & (size * np.finfo(np.float32).eps > _MOST_ROUNDING * spread)
    if lost.any():
        at = lost.argmax()
        raise InputError(
            f"feature {repr(features[at]) if features else at} of {name} varies by only {spread[at]:g} around "
            f"{size[at]:g}, which float32 cannot resolve; subtract that offset from it, in the data and in the model"
        )


def from_arrays(name: str, inputs: Any, labels: np.ndarray | None, **details: Any) -> Dataset:
    if not inputs.shape or not inputs.size:
        raise InputError(f"{name} is empty: x has the shape {inputs.shape}")
    if inputs.dtype.kind not in "buif":
        raise InputError(f"{name}: x must hold real numbers, not {inputs.dtype}")
    shape = inputs.shape[1:] or (1,)
    if math.prod(shape) > MAX_AMBIENT_DIM:
        raise InputError(f"{name}: a sample has more than the limit of {MAX_AMBIENT_DIM} values")
    if labels is None:
        labels, details = np.zeros(len(inputs)), details | {"labelled": False}
    if labels.size == len(inputs) and labels.dtype.kind in "if" and set(np.unique(labels).tolist()) == {-1, 1}:
        labels = labels.astype(int).astype(str)  # As for support vector machines.
    if labels.dtype.kind in "OSU":
        text = [each.decode() if isinstance(each, bytes) else str(each) for each in labels.reshape(-1).tolist()]
        names, labels = np.unique(text, return_inverse=True)
        details |= {"class_names": tuple(names.tolist()), "named_labels": True}
    labels = class_indices_of(labels, len(inputs), name)

    def fetch(indices: np.ndarray) -> np.ndarray:
        distinct, back = np.unique(indices, return_inverse=True)  # HDF5 takes only ascending indices.
        with blame(f"cannot read x in {name}"):
            return inputs[distinct][back].reshape(-1, *shape)

    height = max(1, _HASH_BLOCK_VALUES // math.prod(shape))
    if inputs.dtype.itemsize > 4 or (inputs.dtype.kind in "iu" and inputs.dtype.itemsize == 4):
        _refuse_lost_precision(
            name,
            details.get("feature_names", ()),
            (inputs[start : start + height] for start in range(0, len(inputs), height)),
        )
    hashes = [digest(inputs[start : start + height]) for start in range(0, len(inputs), height)]
    return Dataset(name, labels, shape, fetch, digest(hashes, labels), **details)


def class_indices_of(labels: np.ndarray, count: int, name: str) -> np.ndarray:
    if labels.dtype.kind not in "buif":
        raise InputError(f"{name}: y must hold class indices, not {labels.dtype}")
    if labels.shape == (1, count):
        labels = labels[0]
    if labels.ndim not in (1, 2) or len(labels) != count or not labels.size:
        raise InputError(f"{name}: x has {count} samples, but y has the shape {labels.shape}")
    labels = labels.reshape(count, -1)
    if labels.shape[1] > 1:
        faulty = ((labels == 1).sum(axis=1) != 1) | ((labels != 0).sum(axis=1) != 1)
        if faulty.any():
            raise InputError(f"{name}: the label of sample {faulty.argmax()} is not one-hot")
        return labels.argmax(axis=1)
    values = labels[:, 0].astype(np.float64)
    faulty = ~((values >= 0) & (values < MAX_CLASSES) & (values == values.round()))
    if faulty.any():
        at = faulty.argmax()
        raise InputError(f"{name}: sample {at} has the label {values[at]:g}; labels are whole numbers from 0")
    return values.astype(np.int64)
