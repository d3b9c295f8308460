"""Grids of budgets and dimensions, shapes and ranges, checked against their limits."""

import math
import re
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from advdim_cli.errors import InputError, blame

MAX_GRID_POINTS = 4096
MAX_AMBIENT_DIM = 2**26
MAX_BUDGET = 1e18
"""Its square still fits in float32."""
SAME_BUDGET = 5e-6
"""Relative. It allows for six printed digits."""
WITHIN_ROUNDING = 1 + 2**-22
"""A distance of 8/255 is within that budget, even if float32 has rounded it up."""

Numbers = float | Sequence[float] | np.ndarray
Dims = int | str | Sequence[int | str] | np.ndarray
"""Each a whole number, a share such as "25%", "full", "log:COUNT" or "log:MIN:MAX:COUNT"."""


def numbers(values: Numbers, keyword: str) -> np.ndarray:
    with blame(f"`{keyword}` must be a number or a list of numbers"):
        array = np.array(values.tolist() if hasattr(values, "tolist") else values, float).reshape(-1)
    if not len(array) or not np.isfinite(array).all():
        raise InputError(f"`{keyword}` must hold finite numbers")
    return array


def positive(value: float, keyword: str, most: float = MAX_BUDGET) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= most:
        raise InputError(f"`{keyword}`: {value!r} must be above 0 and at most {most:g}")
    return float(value)


def whole(value: Any, keyword: str, least: int = 1, most: int = 2**31) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"`{keyword}`: {value!r} must be a whole number from {least} to {most}")
    return int(value)


def log_grid(low: float, high: float, count: int, keyword: str) -> list[float]:
    if not 0 < low <= high:
        raise InputError(f"`{keyword}`: a log grid needs 0 < MIN <= MAX")
    if not (1 if low == high else 2) <= count <= MAX_GRID_POINTS:
        raise InputError(f"`{keyword}`: a log grid needs a COUNT from 2 to {MAX_GRID_POINTS}")
    return list(np.geomspace(low, high, count).clip(low, high))


def _distinct(values: Sequence[float], keyword: str) -> np.ndarray:
    if not 0 < len(values) <= MAX_GRID_POINTS:
        raise InputError(f"`{keyword}`: {len(values)} values are not between 1 and the limit of {MAX_GRID_POINTS}")
    return np.array(sorted(set(values)))


def budget_grid(eps: Numbers) -> np.ndarray:
    """Ascending and without repeats."""
    values = numbers(eps, "eps")
    if not 0 <= values.min() <= values.max() <= MAX_BUDGET:
        raise InputError(f"`eps`: a budget must lie between 0 and {MAX_BUDGET:g}")
    return _distinct(values.tolist(), "eps")


def dimension_grid(dims: Dims, ambient_dim: int | None, largest: int | None = None) -> np.ndarray:
    """Ascending and without repeats.

    Percentages are of `ambient_dim`. "full" is `largest`, the most that the family offers, which defaults to it.
    """
    largest = largest or ambient_dim

    def count(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
            raise InputError(f"`dims`: {text!r} is not a whole number, a percentage, full or log:MIN:MAX:COUNT")
        return int(text)

    def one(text: str) -> int:
        if (text := text.strip()) == "full" or text.endswith("%"):
            if ambient_dim is None or largest is None:
                raise InputError(f"`dims={text}` is relative to the size of the input; give `shape`")
            if text == "full":
                return largest
            with blame(f"`dims`: {text} is not a percentage"):
                percent = float(text[:-1])
            if not 0 < percent <= 100:
                raise InputError(f"`dims`: {text} is not above 0% and at most 100%")
            dim = max(1, round(percent / 100 * ambient_dim))
        else:
            dim = count(text)
        if not 1 <= dim <= (largest or MAX_AMBIENT_DIM):
            raise InputError(f"`dims`: {dim} is not between 1 and {largest or MAX_AMBIENT_DIM}, the most there is")
        return dim

    def several(text: str) -> list[float]:
        match text.strip().split(":"):
            case ["log", points]:
                return log_grid(1, one("full"), count(points), "dims")
            case ["log", low, high, points]:
                return log_grid(one(low), one(high), count(points), "dims")
        return [one(text)]

    return _distinct([round(dim) for each in dimension_words(dims) for dim in several(each)], "dims")


def dimension_words(dims: Dims) -> list[str]:
    listed = dims.tolist() if hasattr(dims, "tolist") else dims
    return [
        str(each) for each in (listed if isinstance(listed, Iterable) and not isinstance(listed, str) else [listed])
    ]


def checked_shape(shape: int | Iterable[int]) -> tuple[int, ...]:
    sides = tuple(whole(side, "shape", 1, MAX_AMBIENT_DIM) for side in np.atleast_1d(np.array(shape, object)))
    if not 1 <= len(sides) <= 8 or math.prod(sides) > MAX_AMBIENT_DIM:
        raise InputError(f"`shape={format_shape(sides)}` must have at most 8 axes and {MAX_AMBIENT_DIM} coordinates")
    return sides


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def indices_within(chosen: int | slice | Iterable[Any], size: int, keyword: str) -> np.ndarray:
    """Ascending and without repeats, from an index, a slice, or several of either."""
    found = [np.zeros(0, np.int64)]
    for each in chosen if isinstance(chosen, Iterable) else [chosen]:
        if not isinstance(each, slice):
            each = slice(at := whole(each.item() if hasattr(each, "item") else each, keyword, 0, 2**62), at + 1)
        start, stop = each.start or 0, size if each.stop is None else each.stop
        if not 0 <= start < stop <= size:
            raise InputError(f"`{keyword}`: {start}:{stop} is empty or does not lie within 0:{size}")
        found.append(np.arange(start, stop, each.step))
    if not len(indices := np.unique(np.concatenate(found))):
        raise InputError(f"`{keyword}` is empty")
    return indices


def positions(wanted: np.ndarray, held: np.ndarray, what: str, holder: str) -> np.ndarray:
    """Where each wanted value stands among the held ones."""
    nearest = np.abs(wanted[:, None] - held).argmin(axis=1)
    tolerance = SAME_BUDGET if held.dtype.kind == "f" else 0
    missing = wanted[np.abs(held[nearest] - wanted) > tolerance * wanted]
    if len(missing):
        listed = ", ".join(f"{value:g}" for value in held[:12]) + (", ..." if len(held) > 12 else "")
        raise InputError(f"{holder} has no {what} {missing[0]:g}; it has {listed}")
    return nearest
