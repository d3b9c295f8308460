"""What `target` can name."""

from numbers import Integral
from pathlib import Path

import numpy as np

from advdim_cli.data.arrays import class_indices_of
from advdim_cli.data.names import key_of
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import ArrayOrFile, as_array, is_file_name, name_of
from advdim_cli.numerics.streams import Purpose, Stream

Target = int | str | ArrayOrFile
"""A class's index or name, "random", or a class for each sample of the data set."""


def read_targets(target: Target, labels: np.ndarray, names: tuple[str, ...], classes: int, seed: int) -> np.ndarray:
    """A class for each sample of the data set."""
    text, name = str(target), name_of(target, "target")
    if isinstance(target, str) and target == "random":
        return (labels + 1 + Stream(seed, Purpose.TARGET).integers(classes - 1, len(labels))) % classes
    if isinstance(target, Integral) or (
        isinstance(target, str) and (text.isdecimal() or text in names or not Path(text).exists())
    ):
        return np.full(len(labels), class_index(text, names, classes, "target"))
    is_text = is_file_name(target) and not text.lower().endswith(".npy")
    values = _read_classes(text, names) if is_text else as_array(target, "target")
    if values.ndim == 0 or len(values) != len(labels):
        raise InputError(
            f"{name} must hold a class for each of the data set's {len(labels)} samples, whichever of them "
            f"are attacked; it has {values.size}"
        )
    targets = class_indices_of(values, len(labels), name)
    if targets.max() >= classes:
        raise InputError(f"{name} names the class {targets.max()}, but the model has {classes}, counted from 0")
    return targets


def _read_classes(path: str, names: tuple[str, ...]) -> np.ndarray:
    """Indices or names."""
    from advdim_cli.data.tables import is_number, read_list

    listed, keys = read_list(path, ("target", "class", "label", "targets")), [key_of(name) for name in names]
    for place, cell in enumerate(listed, 1):
        if ("," in cell or not is_number(cell)) and keys.count(key_of(cell)) != 1:
            raise InputError(f"{path}: entry {place}, {cell[:40]!r}, is no class index and no class name of the model")
    return np.array([float(cell) if is_number(cell) else keys.index(key_of(cell)) for cell in listed], float)


def class_index(given: int | str, names: tuple[str, ...], classes: int, keyword: str) -> int:
    """From an index, or the name of exactly one class."""
    if (text := str(given)).isdecimal() and int(text) < classes:
        return int(text)
    if names.count(text) > 1:
        raise InputError(f"`{keyword}={text}` is the name of {names.count(text)} classes; give the index")
    if text not in names:
        raise InputError(f"`{keyword}={text}` is no class name of the model, and no index below {classes}")
    return names.index(text)
