"""Arrays that a user gives in memory or as .npy files."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from advdim_cli.errors import InputError, blame

File = str | PathLike[str]
ArrayOrFile = ArrayLike | File


def is_file_name(value: object) -> bool:
    return isinstance(value, str | PathLike)


def name_of(value: object, keyword: str) -> str:
    """What a message calls it."""
    return str(value) if is_file_name(value) else f"`{keyword}`"


def to_numpy(values: Any) -> np.ndarray:
    """Also from a tensor on any device, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat" in str(values.dtype) else values
        return values.numpy()
    return np.asarray(values)


def as_array(source: Any, keyword: str, finite: bool = True) -> np.ndarray:
    name = name_of(source, keyword)
    with blame(f"cannot read {name} as a .npy array of numbers"):
        array = np.load(source, allow_pickle=False) if is_file_name(source) else to_numpy(source)
        if not np.isfinite(array).all() and finite:
            raise InputError(f"{name} holds NaN or infinite values")
    return array
