"""What --target can name."""

from pathlib import Path

import numpy as np

from advdim_cli.data.arrays import class_indices_of
from advdim_cli.data.text import is_number, read_rows
from advdim_cli.errors import InputError, blame
from advdim_cli.recipes.sources import load_array
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.runs.subject import Subject


def read_targets(text: str, subject: Subject, seed: int) -> np.ndarray:
    """A class for each sample of the data set."""
    labels, classes = subject.inputs.labels, subject.classes
    if text == "random":
        return (labels + 1 + Stream(seed, Purpose.TARGET).integers(classes - 1, len(labels))) % classes
    if text.isdecimal() or text in subject.loaded.class_names or not Path(text).exists():
        return np.full(len(labels), parse_class(text, subject.loaded.class_names, classes))
    values = load_array(text) if text.lower().endswith(".npy") else _read_indices(text)
    if values.ndim == 0 or len(values) != len(labels):
        raise InputError(
            f"--target {text} must hold a class for each of the data set's {len(labels)} samples, whichever of them "
            f"are attacked; it has {values.size}"
        )
    targets = class_indices_of(values, len(labels), f"--target {text}")
    if targets.max() >= classes:
        raise InputError(
            f"--target {text} names the class {targets.max()}, but the model has {classes}, counted from 0"
        )
    return targets


def _read_indices(path: str) -> np.ndarray:
    """One on each line or all on one, under a header or not."""
    rows = [[cell for cell in row if cell] for _, row in read_rows(path)]
    rows = rows[1:] if rows and not any(map(is_number, rows[0])) else rows
    with blame(f"cannot read --target {path} as one class index on each line"):
        return np.array(rows, float).reshape(len(rows[0]) if len(rows) == 1 else len(rows), -1)


def parse_class(text: str, names: tuple[str, ...], classes: int, flag: str = "--target") -> int:
    """An index, or the name of exactly one class."""
    if text.isdecimal() and int(text) < classes:
        return int(text)
    if names.count(text) > 1:
        raise InputError(f"{flag} {text} is the name of {names.count(text)} classes; give the index")
    if text not in names:
        raise InputError(f"{flag} {text} is no class name of the model, and no index below {classes}")
    return names.index(text)
