"""A table with a row for each feature: its bounds, its scale and its kind."""

import difflib
from collections import Counter
from typing import Any

import numpy as np

from advdim_cli.data.dataset import Dataset
from advdim_cli.data.names import key_of, places
from advdim_cli.data.tables import Table, is_number, read_table
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import File

_HEADINGS = {
    "name": ("name", "feature", "column"), "low": ("low", "min", "minimum", "lower"),
    "high": ("high", "max", "maximum", "upper"), "scale": ("scale",), "relative": ("relative",), "kind": ("kind",),
    "group": ("group",),
}  # fmt: skip
_YES, _NO = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0", "")
_KINDS = {"": "real", "onehot": "one-hot", "one hot": "one-hot", "one_hot": "one-hot", "int": "integer"}


def read_bounds(path: File, dataset: Dataset, defaults: dict[str, Any]) -> dict[str, np.ndarray]:
    """Rows are matched by name where the data has names, and otherwise taken in order."""
    table = read_table(path, ("low", "scale"))
    found = {key: place for key, names in _HEADINGS.items() if (place := table.find(*names)) is not None}
    rows = table.rows()
    _refuse_misspelt(table, found, rows)
    numeric = [key for key in ("low", "high", "scale") if key in found]
    values = (
        table.read([found[key] for key in numeric], defaults=[defaults[key] for key in numeric])[0]
        if numeric
        else np.zeros((0, 0))
    )
    columns = dict(zip(numeric, values.T, strict=True))
    words = {
        key: [key_of(cells[found[key]]) for _, cells in rows] for key in found.keys() & {"relative", "kind", "group"}
    }
    for (row, _), word in zip(rows, words.get("relative", ()), strict=False):
        if word not in _YES + _NO:
            raise InputError(f"{path}, row {row}, column relative: {word!r} is neither true nor false")
    read_as = {"relative": _YES.__contains__, "kind": lambda word: _KINDS.get(word, word), "group": str}
    columns |= {key: np.array(list(map(read_as[key], each))) for key, each in words.items()}
    if "name" not in found or not dataset.feature_names:
        return columns
    source = _row_of_each_feature([(row, cells[found["name"]]) for row, cells in rows], dataset, str(path))
    return {key: np.append(column, defaults[key])[source] for key, column in columns.items()}


def _row_of_each_feature(names: list[tuple[int, str]], dataset: Dataset, path: str) -> np.ndarray:
    """−1 for a feature without one. A name goes before a pattern, and a later pattern before an earlier one."""
    features, source = dataset.feature_names, np.full(len(dataset.feature_names), -1)
    exact = set(map(key_of, features))
    if repeated := [name for name, count in Counter(key_of(name) for _, name in names).items() if count > 1]:
        raise InputError(f"{path} has several rows for {repeated[0]!r}")
    for place, (row, name) in sorted(enumerate(names), key=lambda each: key_of(each[1][1]) in exact):
        if not dataset.label_column or key_of(name) != key_of(dataset.label_column):
            source[places([name], features, f"{path}, row {row}")] = place
    return source


def _refuse_misspelt(table: Table, found: dict[str, int], rows: list[tuple[int, list[str]]]) -> None:
    """Other columns are ignored, so one that was meant for advdim must not pass for one of them."""
    others = {place: name for place, name in enumerate(table.header) if name and place not in found.values()}
    if not found.keys() - {"name", "group"}:
        raise InputError(f"{table.name} must have a header that names low and high, or scale, relative or kind")
    if not rows:
        raise InputError(f"{table.name} has no rows below its header")
    for name in others.values():
        if near := difflib.get_close_matches(key_of(name), _HEADINGS.keys() - found.keys(), 1, 0.8):
            raise InputError(f"{table.name} has a column {name!r}; name it {near[0]}, or remove it")
    lacking = [key for key in ("low", "high") if key not in found]
    numeric = [name for place, name in others.items() if is_number(rows[-1][1][place])]
    if lacking and len(numeric) >= len(lacking):
        raise InputError(
            f"{table.name} has no {' and '.join(lacking)} but the columns {', '.join(numeric)}; rename or remove them"
        )
