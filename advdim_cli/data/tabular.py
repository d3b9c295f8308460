"""Data sets in tables, with a named column for each feature."""

from collections import Counter
from typing import cast

import numpy as np

from advdim_cli.data.arrays import from_arrays
from advdim_cli.data.dataset import EXPORT_PREFIX, Dataset, Request
from advdim_cli.data.names import key_of, places
from advdim_cli.data.tables import Table, is_number, read_table
from advdim_cli.errors import InputError

_LABEL_COLUMNS = ("label", "class", "target", "y")


def open_table(path: str, request: Request) -> Dataset:
    return table_dataset(read_table(path), request)


def table_dataset(table: Table, request: Request, labels: np.ndarray | None = None) -> Dataset:
    """A model that knows its columns gets those, in its own order. Otherwise all are features but the label."""
    if not any(table.header):
        raise InputError(f"{table.name} starts with numbers; put a row of column names above them")
    label, header = _label_column(table, request), table.header
    if request.columns:
        features = [table.find(name) for name in request.columns]
        if None in features:
            raise InputError(f"{table.name} lacks the model's column {request.columns[features.index(None)]!r}")
        columns, names = cast(list[int], features), request.columns
    else:
        # pandas saves its index under an empty name.
        dropped = {label, *places(request.drop_columns, header, "`drop_columns`")}
        columns = [
            at for at, name in enumerate(header) if name and at not in dropped and not name.startswith(EXPORT_PREFIX)
        ]
        names = tuple(header[at] for at in columns)
        if repeated := [key for key, count in Counter(map(key_of, names)).items() if count > 1]:
            raise InputError(f"{table.name} has several columns named {repeated[0]!r}; rename or remove them")
    if not columns:
        raise InputError(f"{table.name} has no column of features")
    values, text = table.read(columns, label if labels is None and request.labelled else None)
    if labels is None and label is not None and request.labelled:
        labels = _labels(text, f"{table.name}, column {header[label]!r}")
    return from_arrays(
        table.name, values, labels, feature_names=names, label_column="" if label is None else header[label]
    )


def _label_column(table: Table, request: Request) -> int | None:
    if request.label_column:
        return places([request.label_column], table.header, "`label_column`")[0]
    features = set(map(key_of, request.columns))
    if request.usual_label_column and (found := table.find(request.usual_label_column)) is not None:
        return found
    named = [at for at, name in enumerate(table.header) if key_of(name) in set(_LABEL_COLUMNS) - features]
    if len(named) > 1:
        listed = " or ".join(repr(table.header[at]) for at in named)
        raise InputError(f"the labels of {table.name} could be {listed}; name their column with `label_column`")
    return named[0] if named else None


def _labels(text: np.ndarray, where: str) -> np.ndarray:
    """Numbers, if they all are."""
    names, back = np.unique(text, return_inverse=True)
    if all(map(is_number, names)):
        return np.array([float(name.replace(",", ".")) for name in names])[back]
    spellings: dict[str, str] = {}
    for name in names.tolist():
        if (other := spellings.setdefault(key_of(name).rstrip("."), name)) != name:
            raise InputError(f"{where} holds both {other!r} and {name!r}; spell each class in one way")
    return text
