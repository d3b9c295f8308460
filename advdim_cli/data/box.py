"""The box that inputs lie in, and the unit that each feature's perturbation is measured in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from advdim_cli.data.layouts import Layout
from advdim_cli.data.options import BoundsOption
from advdim_cli.data.text import is_number, read_rows
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import name_of, to_numpy
from advdim_cli.numerics.broadcasting import broadcast

_COLUMNS = {"low": -math.inf, "high": math.inf, "scale": 1.0}
_SYNONYMS = {"min": "low", "minimum": "low", "lower": "low", "max": "high", "maximum": "high", "upper": "high"}


@dataclass(frozen=True)
class Box:
    """Each field is float32 [n]. A budget bounds ‖δ / scale‖."""

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray

    @property
    def envelope(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def width(self) -> float:
        """The mean width, in the budget's units, of the features that can move."""
        widths = (self.high - self.low) / self.scale
        return float(widths[widths > 0].mean())


def make_box(bounds: BoundsOption, stored_shape: tuple[int, ...], layout: Layout) -> Box:
    """Values for each feature are laid out like the stored data."""
    name = name_of(bounds, "bounds")
    if bounds is None or (isinstance(bounds, str) and bounds.lower() == "none"):
        columns = {}
    elif isinstance(bounds, str | PathLike):
        with blame(f"cannot read the bounds in {name}"):
            columns = _read_columns(Path(bounds))
    else:
        with blame("`bounds` must be (low, high), or a dict of low, high and scale"):
            given = bounds.items() if isinstance(bounds, Mapping) else zip(("low", "high"), bounds, strict=True)
            columns = {key: to_numpy(values).astype(float) for key, values in given}
    if unknown := columns.keys() - _COLUMNS.keys():
        raise InputError(f"{name} holds {min(unknown)!r}; bounds hold only low, high and scale")
    spread = (broadcast(columns.get(key, np.array(default)), stored_shape, name) for key, default in _COLUMNS.items())
    with np.errstate(over="ignore"):
        box = Box(*(layout.apply(values[None]).reshape(-1).astype(np.float32) for values in spread))
    if not (box.low <= box.high).all() or not (box.low < box.high).any():
        raise InputError(f"{name}: each low must be a number at or below its high, and one must be below")
    if not (np.isfinite(box.scale) & (box.scale > 0)).all():
        raise InputError(f"{name}: each scale must be a finite number above 0")
    return box


def _read_columns(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".npz":
        return {key: values.astype(float) for key, values in np.load(path, allow_pickle=False).items()}
    if path.suffix.lower() == ".npy":
        low, high = np.load(path, allow_pickle=False).astype(float)
        return {"low": low, "high": high}
    lines = read_rows(path)
    header = [_SYNONYMS.get(cell.lower(), cell.lower()) for cell in lines[0][1]]
    wanted = {key: header.index(key) for key in _COLUMNS if key in header}
    if (not {"low", "high"} <= wanted.keys() and wanted.keys() != {"scale"}) or any(
        header.count(key) > 1 for key in wanted
    ):
        raise InputError(f"{path} must start with a header that names low and high, or scale, or all, once each")
    # Beside a lone scale, columns of numbers may be bounds under other names.
    numeric = [
        name
        for name, cell in zip(header, lines[-1][1], strict=False)
        if name and name not in wanted and is_number(cell)
    ]
    if "low" not in wanted and len(numeric) > 1:
        raise InputError(f"{path} has no low and high but the columns {', '.join(numeric)}; rename or remove them")
    table = []
    for number, row in lines[1:]:
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{path}, line {number}: there are more cells than the header names")
        with blame(f"{path}, line {number}: write each value as a plain number, or as inf or -inf"):
            table.append([float(row[column]) for column in wanted.values()])
    return dict(zip(wanted, np.array(table).T, strict=True))
