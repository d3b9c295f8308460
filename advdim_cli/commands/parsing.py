"""From the text of options to the values that the library takes. The library checks their ranges."""

import csv
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING

from advdim_cli.errors import InputError, blame

if TYPE_CHECKING:
    import numpy as np

DIMS_FORMS = "16,64,784 or 1%,10% or full or log:COUNT or log:MIN:MAX:COUNT, or 16x16 for a patch"
EPS_FORMS = "0.3 or 8/255 or a comma list or log:MIN:MAX:COUNT"


def number(text: str, keyword: str) -> float:
    """A finite decimal or a fraction such as 8/255."""
    numerator, slash, denominator = text.partition("/")
    try:
        value = float(numerator) / (float(denominator) if slash else 1)
    except ValueError, ZeroDivisionError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"`{keyword}`: {text!r} is not a finite number; write it like 0.3 or 8/255")
    return value


def number_list(text: str, keyword: str) -> list[float]:
    return [number(part, keyword) for part in text.split(",")]


def shares(text: str, keyword: str) -> list[float]:
    """Each as 0.5 or 50%."""
    parts = [part.strip() for part in text.split(",")]
    return [number(part.removesuffix("%"), keyword) / (100 if part.endswith("%") else 1) for part in parts]


def _whole(text: str, keyword: str, forms: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
        raise InputError(f"`{keyword}`: {text!r} is not a whole number; write {forms}")
    return int(text)


def budgets(text: str, keyword: str) -> np.ndarray:
    from advdim_cli.numerics.grids import budget_grid, log_grid

    match text.strip().split(":"):
        case ["log", low, high, count]:
            points = _whole(count, keyword, "log:MIN:MAX:COUNT")
            return budget_grid(log_grid(number(low, keyword), number(high, keyword), points, keyword))
        case [listed]:
            return budget_grid(number_list(listed, keyword))
    raise InputError(f"`{keyword}`: cannot read {text!r}; write {EPS_FORMS}")


def words(text: str, keyword: str) -> list[str]:
    """A name that holds a comma goes in double quotes."""
    return [
        part.strip()
        for part in next(csv.reader([text.replace("\n", " ").replace("\r", " ")], skipinitialspace=True)) or [""]
    ]


def shape(text: str, keyword: str) -> tuple[int, ...]:
    return tuple(_whole(part, keyword, "it like 1x28x28") for part in re.split("[xX×,]", text))


def norm(text: str, keyword: str) -> float:
    from advdim_cli.numerics.measures import measure

    return measure(number(text, keyword) if "/" in text else text).p


def span(text: str, keyword: str) -> slice:
    """A:B, half-open, where either end may be left out; or a single index."""
    first, colon, last = text.partition(":")
    start = _whole(first, keyword, "A:B") if first or not colon else 0
    return slice(start, (_whole(last, keyword, "A:B") if last else None) if colon else start + 1)


def spans(text: str, keyword: str) -> list[slice]:
    return [span(part, keyword) for part in text.split(",")]


def shard(text: str, keyword: str) -> tuple[int, ...]:
    return tuple(_whole(part, keyword, "I/N, such as 0/4") for part in text.partition("/")[::2])


def place(text: str, keyword: str) -> str | tuple[int, ...]:
    if text.isalpha():
        return text
    return tuple(_whole(part, keyword, "random, centre or ROW,COLUMN") for part in text.partition(",")[::2])


def bounds(text: str, keyword: str) -> str | tuple[float, float]:
    if text.lower() == "none" or Path(text).suffix[1:].isalpha():
        return text
    with blame(f"`{keyword}`: {text!r} is not LOW,HIGH, none, or a file of bounds"):
        low, high = map(float, text.split(","))
    return low, high


def statistic(text: str, keyword: str) -> str | list[float]:
    return text if Path(text).suffix[1:].isalpha() else number_list(text, keyword)
