"""The box that inputs lie in, the unit of each feature's perturbation, and the values that a feature can take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from advdim_cli.data.dataset import Dataset
from advdim_cli.data.layouts import Layout
from advdim_cli.data.options import BoundsOption
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import name_of, to_numpy
from advdim_cli.numerics.broadcasting import broadcast
from advdim_cli.numerics.grids import whole

KINDS_OF_FEATURE = ("real", "integer", "fixed", "one-hot")
_DEFAULTS: dict[str, Any] = {
    "low": -math.inf,
    "high": math.inf,
    "scale": 1.0,
    "relative": False,
    "kind": "real",
    "group": "",
}
_OFF_THE_GRID = 1e-3
"""As a share of a step."""


@dataclass(frozen=True)
class Box:
    """Each field is [n], or None if it concerns no feature. A budget bounds ‖δ / scale‖."""

    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    relative: np.ndarray | None = None
    """Where the scale is a share of each sample's own value."""
    fixed: np.ndarray | None = None
    steps: np.ndarray | None = None
    """Above 0 where a feature takes only the values origin + k / steps."""
    origin: np.ndarray | None = None
    group: np.ndarray | None = None
    """From 1 for the columns of each one-hot group, and otherwise 0."""

    @property
    def envelope(self) -> tuple[float, float]:
        return float(self.low.min()), float(self.high.max())

    @property
    def movable(self) -> np.ndarray:
        return (self.high > self.low) & (True if self.fixed is None else ~self.fixed)

    @property
    def width(self) -> float:
        """The mean width, in the budget's units, of the features that can move."""
        return float(((self.high - self.low) / self.scale)[self.movable].mean()) if self.relative is None else math.inf

    @property
    def plain(self) -> bool:
        """Whether every point of the box is allowed, and measured alike for every sample."""
        return self.relative is None and self.fixed is None and self.steps is None

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def limits(self, levels: int | None) -> dict[str, Any]:
        """See the attribute of that name in a result."""
        counts = {name: np.count_nonzero(values) for name, values in self.arrays().items()}
        found = {
            "levels": levels,
            "relative": counts.get("relative"),
            "fixed": counts.get("fixed"),
            "one-hot": counts.get("group"),
        }
        found["integer"] = None if levels else counts.get("steps", 0) - counts.get("group", 0)
        limits: dict[str, Any] = {key: int(each) for key, each in found.items() if each}
        if self.relative is not None and self.relative[self.movable].all() and not np.ptp(self.scale[self.movable]):
            limits["relative_scale"] = float(f"{self.scale[self.movable][0]:.6g}")
        return limits

    def scale_at(self, clean: np.ndarray) -> np.ndarray:
        """It is 0 for a feature that is relative and 0, which therefore cannot move."""
        return self.scale if self.relative is None else self.scale * np.where(self.relative, np.abs(clean), 1)

    def impossible(self, values: np.ndarray) -> np.ndarray:
        """For rows [B, n], the entries that lie between two steps, or in a one-hot group without exactly one 1."""
        if self.steps is None or self.origin is None:
            return np.zeros(values.shape, bool)
        position = (values.astype(float) - self.origin) * self.steps
        faulty = np.abs(position - position.round()) > _OFF_THE_GRID + self.steps * np.spacing(np.abs(values)) * (
            self.steps != 1
        )
        for group in range(1, 1 + (0 if self.group is None else self.group.max())):
            members = self.group == group
            faulty |= (values[:, members].sum(axis=1, keepdims=True) != 1) & members
        return faulty


def make_box(bounds: BoundsOption, dataset: Dataset, layout: Layout, levels: int | None = None) -> Box:
    """Values for each feature are laid out like the stored data."""
    name, given = name_of(bounds, "bounds"), _columns(bounds, dataset)
    if unknown := given.keys() - _DEFAULTS.keys():
        raise InputError(f"{name} holds {min(unknown)!r}; bounds hold only {', '.join(_DEFAULTS)}")

    def spread(key: str, dtype: Any) -> np.ndarray:
        with np.errstate(over="ignore"), blame(f"{name}: {key} has values of the wrong type"):
            values = np.asarray(given.get(key, _DEFAULTS[key])).astype(dtype)
        return np.array(layout.apply(broadcast(values, dataset.shape, name)[None]).reshape(-1))

    low, high, scale = (spread(key, np.float32) for key in ("low", "high", "scale"))
    box = Box(low, high, scale)
    if given.keys() & {"relative", "kind", "group"}:
        box = _with_kinds(box, spread("relative", bool), spread("kind", str), spread("group", str), name)
    if not (box.low <= box.high).all() or not box.movable.any():
        raise InputError(
            f"{name}: each low must be a number at or below its high, and some feature must be free to move"
        )
    if not (np.isfinite(box.scale) & (box.scale > 0)).all():
        raise InputError(f"{name}: each scale must be a finite number above 0")
    return box if levels is None else _with_levels(box, whole(levels, "levels", 2, 2**16))


def _columns(bounds: BoundsOption, dataset: Dataset) -> dict[str, np.ndarray]:
    if bounds is None or (isinstance(bounds, str) and bounds.lower() == "none"):
        return {}
    if isinstance(bounds, str | PathLike):
        if Path(bounds).suffix.lower() not in (".npz", ".npy"):
            from advdim_cli.data.bounds_table import read_bounds

            return read_bounds(bounds, dataset, _DEFAULTS)
        with blame(f"cannot read the bounds in {bounds}"):
            held = np.load(bounds, allow_pickle=False)
            return dict(zip(("low", "high"), held, strict=True) if isinstance(held, np.ndarray) else held)
    with blame("`bounds` must be (low, high), or a dict with keys such as low, high and scale"):
        given = bounds.items() if isinstance(bounds, Mapping) else zip(("low", "high"), bounds, strict=True)
        return {key: to_numpy(values) for key, values in given}


def _with_kinds(box: Box, relative: np.ndarray, kind: np.ndarray, group: np.ndarray, name: str) -> Box:
    if unknown := set(kind.tolist()) - set(KINDS_OF_FEATURE):
        raise InputError(f"{name}: the kind {min(unknown)!r} is not one of {', '.join(KINDS_OF_FEATURE)}")
    hot, fixed = kind == "one-hot", kind == "fixed"
    names, numbers, sizes = np.unique(group[hot], return_inverse=True, return_counts=True)
    if "" in names or (sizes < 2).any():
        raise InputError(
            f"{name}: each one-hot column needs a group that it shares with another; a lone 0 or 1 is an integer"
        )
    groups, steps = np.zeros(len(kind), np.int64), ((kind == "integer") | hot).astype(np.float32)
    groups[hot] = numbers + 1
    low = np.where(hot, 0, np.where(steps, np.ceil(box.low), box.low)).astype(np.float32)
    high = np.where(hot, 1, np.where(steps, np.floor(box.high), box.high)).astype(np.float32)

    def if_any(values: np.ndarray) -> np.ndarray | None:
        return values if values.any() else None

    origin = np.zeros_like(steps) if steps.any() else None
    return Box(
        low, high, box.scale, if_any(relative & ~hot & ~fixed), if_any(fixed), if_any(steps), origin, if_any(groups)
    )


def _with_levels(box: Box, levels: int) -> Box:
    real = box.movable & (True if box.steps is None else box.steps == 0)
    if not np.isfinite(box.high - box.low)[real].all():
        raise InputError("`levels` are spaced between the bounds, so give finite `bounds`")
    steps = np.where(real, (levels - 1) / np.where(real, box.high - box.low, 1), 0 if box.steps is None else box.steps)
    return replace(box, steps=steps.astype(np.float32), origin=np.where(real, box.low, 0).astype(np.float32))
