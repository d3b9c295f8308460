"""Data sets in .npz and HDF5 files."""

import math
import zipfile
from typing import Any

import numpy as np

from advdim_cli.data.dataset import Dataset
from advdim_cli.errors import InputError, blame
from advdim_cli.recipes.grids import MAX_AMBIENT_DIM
from advdim_cli.store.fingerprint import digest
from advdim_cli.store.hdf5 import open_checked
from advdim_cli.store.reading import display_name, open_input

MAX_CLASSES = 2**20
_HASH_BLOCK_VALUES = 2**22


def open_arrays(path: str, split: str) -> Dataset:
    """`x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`. HDF5 is read lazily."""
    name, stream = display_name(path), open_input(path)
    with blame(f"cannot read {name} as an .npz or HDF5 file of arrays"):
        zipped = zipfile.is_zipfile(stream)
        stream.seek(0)
        arrays = np.load(stream, allow_pickle=False) if zipped else open_checked(stream, name)
        suffix = f"_{split}" if f"x_{split}" in arrays else ""
        if f"x{suffix}" not in arrays or f"y{suffix}" not in arrays:
            held = ", ".join(list(arrays)[:10]) or "nothing"
            raise InputError(f"{name} needs the arrays x and y (or x_{split} and y_{split}); it holds {held}")
        splits = tuple(each for each in ("train", "test") if f"x_{each}" in arrays)
        return from_arrays(name, arrays[f"x{suffix}"], np.asarray(arrays[f"y{suffix}"]), splits=splits)


def from_arrays(name: str, inputs: Any, labels: np.ndarray, **details: Any) -> Dataset:
    if not inputs.shape or not inputs.size:
        raise InputError(f"{name} is empty: x has the shape {inputs.shape}")
    if inputs.dtype.kind not in "buif":
        raise InputError(f"{name}: x must hold real numbers, not {inputs.dtype}")
    shape = inputs.shape[1:] or (1,)
    if math.prod(shape) > MAX_AMBIENT_DIM:
        raise InputError(f"{name}: a sample has more than the limit of {MAX_AMBIENT_DIM} values")
    labels = class_indices_of(labels, len(inputs), name)

    def fetch(indices: np.ndarray) -> np.ndarray:
        distinct, back = np.unique(indices, return_inverse=True)  # HDF5 takes only ascending indices.
        with blame(f"cannot read x in {name}"):
            return inputs[distinct][back].reshape(-1, *shape)

    height = max(1, _HASH_BLOCK_VALUES // math.prod(shape))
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
