"""How a record declares its datasets and attributes. The reader, the writer and the manual all follow it."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, field, fields, replace
from os import PathLike, fspath
from typing import Any, ClassVar, Literal, Self

import numpy as np

FORMAT = "advdim"
FORMAT_VERSION = 1

INPUT_AXES = "*shape"
"""Stands for the axes of one model input, however many it has."""


@dataclass(frozen=True)
class Rows:
    """An array too large to hold, as a sequence of blocks along its first axis."""

    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[np.ndarray]]

    def __iter__(self) -> Iterator[np.ndarray]:
        for block in self.blocks():
            yield from block

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.concatenate(list(self.blocks()), dtype=dtype)


@dataclass(frozen=True)
class Slot:
    """The place of one field in a file."""

    place: Literal["attribute", "json", "dataset", "rows", "group"]
    doc: str
    type: Any = None
    axes: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


def attribute(kind: Callable[[Any], Any], doc: str, default: Any = MISSING) -> Any:
    return field(default=default, metadata={"slot": Slot("attribute", doc, kind)})


def json_attribute(kind: type, doc: str) -> Any:
    return field(default_factory=kind, metadata={"slot": Slot("json", doc, kind)})


def dataset(axes: str, dtype: Any, doc: str, default: Any = MISSING, flags: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"slot": Slot("dataset", doc, dtype, tuple(axes.split()), flags)})


def rows(axes: str, dtype: Any, doc: str) -> Any:
    """An optional dataset that is read and written block by block."""
    return field(default=None, metadata={"slot": Slot("rows", doc, dtype, tuple(axes.split()))})


def group(doc: str) -> Any:
    return field(metadata={"slot": Slot("group", doc)})


@dataclass(frozen=True, kw_only=True, repr=False)
class Record:
    kind: ClassVar[str] = "result"

    provenance: dict[str, Any] = json_attribute(dict, "command, options, input hashes, versions and device")
    fingerprint: str = attribute(str, "hash of the inputs' content, the options and the version", "")
    command_line: str = attribute(
        str, "the command that made it, without its output or any absolute folder; empty for a call", ""
    )

    @classmethod
    def slots(cls) -> dict[str, Slot]:
        return {each.name: each.metadata["slot"] for each in fields(cls)}

    @classmethod
    def required_datasets(cls) -> set[str]:
        return {each.name for each in fields(cls) if each.default is MISSING and each.metadata["slot"].axes}

    def axes(self, name: str) -> tuple[str, ...]:
        """The names of a dataset's axes. One declared with '?' is there only if `has_axis` says so."""
        declared = self.slots()[name].axes
        names = [axis.rstrip("?") for axis in declared if not axis.endswith("?") or self.has_axis(axis[:-1])]
        if names[-1] != INPUT_AXES:
            return tuple(names)
        rank = len(getattr(self, name).shape) - len(names) + 1
        return (*names[:-1], *(("channel", "row", "column") if rank == 3 else (f"axis{i}" for i in range(rank))))

    def has_axis(self, axis: str) -> bool:
        return getattr(self, axis) is not None

    def arrays(self) -> dict[str, Any]:
        """The datasets that are present, as arrays or Rows of the types that a file holds."""
        names = [name for name, slot in self.slots().items() if slot.axes]
        present = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return {name: array.view(np.uint8) if _is_boolean(array) else array for name, array in present.items()}

    def in_memory(self) -> Self:
        """A copy whose large datasets are arrays."""
        whole: dict[str, Any] = {name: np.asarray(rows) for name, rows in vars(self).items() if isinstance(rows, Rows)}
        return replace(self, **whole)

    def save(self, path: str | PathLike[str], force: bool = False) -> None:
        """Write the file that the command writes. An HDF5 file of another kind is replaced only with `force`."""
        from advdim_cli.store.output import Output

        Output(fspath(path), self.kind, [], force, cache=False).save(self)

    def __repr__(self) -> str:
        return f"<advdim {self.kind}: {', '.join(f'{key}{list(each.shape)}' for key, each in self.arrays().items())}>"

    def without_rows(self) -> Self:
        """A copy that does not keep its file open."""
        absent: dict[str, Any] = {name: None for name, slot in self.slots().items() if slot.place == "rows"}
        return replace(self, **absent)

    def check(self) -> None:
        """Raise ValueError if the values break a rule that shapes and types cannot express."""


def _is_boolean(array: Any) -> bool:
    """Files hold no booleans, as xarray cannot read HDF5's."""
    return isinstance(array, np.ndarray) and array.dtype == bool


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
