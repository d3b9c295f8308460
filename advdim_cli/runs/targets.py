"""What --target can name."""

import warnings
from pathlib import Path

import numpy as np

from advdim_cli.data.arrays import class_indices_of
from advdim_cli.errors import InputError, blame
from advdim_cli.recipes.sources import load_array
from advdim_cli.recipes.streams import Purpose, Stream
from advdim_cli.runs.subject import Subject


def read_targets(text: str, subject: Subject, seed: int) -> np.ndarray:
    """A class for each sample of the data set."""
    labels, classes = subject.inputs.labels, subject.classes
    if text == "random":
        return (labels + 1 + Stream(seed, Purpose.TARGET).integers(classes - 1, len(labels))) % classes
    if text.isdecimal() or text in subject.class_names or not Path(text).exists():
        return np.full(len(labels), parse_class(text, subject.class_names, classes))
    with blame(f"cannot read --target {text} as one class index on each line"), warnings.catch_warnings():
        warnings.simplefilter("error")  # NumPy only warns of an empty file.
        binary = text.lower().endswith(".npy")
        values = (
            load_array(text)
            if binary
            else np.loadtxt(text, delimiter=",", encoding="utf-8-sig", ndmin=1, quotechar='"', comments=None)
        )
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


def parse_class(text: str, names: tuple[str, ...], classes: int) -> int:
    """An index, or the name of exactly one class."""
    if text.isdecimal() and int(text) < classes:
        return int(text)
    if names.count(text) > 1:
        raise InputError(f"--target {text} is the name of {names.count(text)} classes; give the index")
    if text not in names:
        raise InputError(f"--target {text} is no file, no class name of the model, and no index below {classes}")
    return names.index(text)
