"""The grammars of option values: numbers, grids, shapes, norms and ranges."""

import math
import re

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.recipes.forms import DIMS_FORMS, EPS_FORMS

MAX_GRID_POINTS = 4096
MAX_AMBIENT_DIM = 2**26
MAX_BUDGET = 1e18
"""Its square still fits in float32."""


def parse_number(text: str, option: str) -> float:
    """A finite decimal or a fraction such as 8/255."""
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"{option}: {text!r} is not a finite number; write it like 0.3 or 8/255")
    return value


def parse_positive(text: str, option: str, most: float = MAX_BUDGET) -> float:
    if not 0 < (value := parse_number(text, option)) <= most:
        raise InputError(f"{option}: {text} must be above 0 and at most {most:g}")
    return value


def parse_shares(text: str, option: str) -> list[float]:
    """Each as 0.5 or 50%."""
    parts = [part.strip() for part in text.split(",")]
    shares = [parse_number(part.removesuffix("%"), option) / (100 if part.endswith("%") else 1) for part in parts]
    if not 0 < min(shares) <= max(shares) <= 1:
        raise InputError(f"{option}: write a share above 0 and at most 1, as 0.5 or 50%")
    return shares


def parse_numbers(text: str, option: str) -> list[float]:
    return [parse_number(part, option) for part in text.split(",")]


def _parse_whole(text: str, option: str, forms: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InputError(f"{option}: {text!r} is not a whole number; write {forms}")
    return int(text)


def _log_grid(low: float, high: float, count_text: str, option: str) -> list[float]:
    count = _parse_whole(count_text, option, "log:MIN:MAX:COUNT")
    if not 0 < low <= high:
        raise InputError(f"{option}: a log grid needs 0 < MIN <= MAX")
    if not (1 if low == high else 2) <= count <= MAX_GRID_POINTS:
        raise InputError(f"{option}: a log grid needs a COUNT from 2 to {MAX_GRID_POINTS}")
    return list(np.geomspace(low, high, count).clip(low, high))


def _distinct(values: list[float], option: str) -> np.ndarray:
    if len(values) > MAX_GRID_POINTS:
        raise InputError(f"{option}: {len(values)} values are more than the limit of {MAX_GRID_POINTS}")
    return np.array(sorted(set(values)))


def parse_eps(text: str) -> np.ndarray:
    """Budgets, ascending and without repeats."""
    match text.strip().split(":"):
        case ["log", low, high, count]:
            values = _log_grid(parse_number(low, "--eps"), parse_number(high, "--eps"), count, "--eps")
        case [listed]:
            values = parse_numbers(listed, "--eps")
        case _:
            raise InputError(f"--eps: cannot read {text!r}; write {EPS_FORMS}")
    if not 0 <= min(values) <= max(values) <= MAX_BUDGET:
        raise InputError(f"--eps: a budget must lie between 0 and {MAX_BUDGET:g}")
    return _distinct(values, "--eps")


def parse_dims(text: str, ambient_dim: int | None, largest: int | None = None) -> np.ndarray:
    """Dimensions, ascending and without repeats.

    Percentages are of `ambient_dim`. `full` is `largest`, the most that the family offers, which defaults to it.
    """
    largest = largest or ambient_dim

    def one(part: str) -> int:
        part = part.strip()
        if part == "full" or part.endswith("%"):
            if ambient_dim is None or largest is None:
                raise InputError(f"--dims {text} is relative to the size of the input; give --shape")
            if part == "full":
                return largest
            percent = parse_number(part[:-1], "--dims")
            if not 0 < percent <= 100:
                raise InputError(f"--dims: {part} is not above 0% and at most 100%")
            dim = max(1, round(percent / 100 * ambient_dim))
        else:
            dim = _parse_whole(part, "--dims", DIMS_FORMS)
        if not 1 <= dim <= (largest or MAX_AMBIENT_DIM):
            raise InputError(f"--dims: {dim} is not between 1 and {largest or MAX_AMBIENT_DIM}, the most there is")
        return dim

    match text.strip().split(":"):
        case ["log", count]:
            values = _log_grid(1, one("full"), count, "--dims")
        case ["log", low, high, count]:
            values = _log_grid(one(low), one(high), count, "--dims")
        case [listed]:
            values = [one(part) for part in listed.split(",")]
        case _:
            raise InputError(f"--dims: cannot read {text!r}; write {DIMS_FORMS}")
    return _distinct([round(value) for value in values], "--dims")


def parse_shape(text: str) -> tuple[int, ...]:
    shape = tuple(_parse_whole(part, "--shape", "it like 1x28x28") for part in re.split("[xX×,]", text))
    if len(shape) > 8 or not 1 <= math.prod(shape) <= MAX_AMBIENT_DIM:
        raise InputError(f"--shape {text} must have at most 8 axes and from 1 to {MAX_AMBIENT_DIM} coordinates")
    return shape


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def parse_norm(text: str) -> float:
    if text.strip().lower() in ("inf", "infinity"):
        return math.inf
    try:
        if (p := parse_number(text, "--norm")) >= 1 or p == 0:
            return abs(p)
    except InputError:
        pass
    raise InputError(f"--norm: {text!r} is not inf, 0 or a number of at least 1")


def parse_range(text: str, size: int, option: str) -> range:
    """A:B, half-open, where either end may be left out; or a single index."""
    first, colon, last = text.partition(":")
    start = _parse_whole(first, option, "A:B") if first or not colon else 0
    stop = (_parse_whole(last, option, "A:B") if last else size) if colon else start + 1
    if not start < stop <= size:
        raise InputError(f"{option}: {text} is empty or does not lie within 0:{size}")
    return range(start, stop)


def parse_shard(text: str) -> tuple[int, int]:
    first, _, last = text.partition("/")
    part, count = (_parse_whole(number, "--shard", "I/N, such as 0/4") for number in (first, last))
    if part >= count:
        raise InputError(f"--shard {text}: parts are counted from 0, so I must be below N")
    return part, count
