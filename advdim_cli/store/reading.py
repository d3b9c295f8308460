"""Files and pipes in, checked records out."""

import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any, cast

import h5py
import numpy as np

from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import File
from advdim_cli.store.hdf5 import open_checked, text_checksum
from advdim_cli.store.migrations import migrated
from advdim_cli.store.records import KINDS, RECORDS, AttackResult, Certificate, Sweep
from advdim_cli.store.schema import FORMAT, FORMAT_VERSION, Record, Rows, Slot, require

_BLOCK_VALUES = 2**20


def display_name(path: str) -> str:
    return "standard input" if path == "-" else path


def open_input(path: str) -> IO[bytes]:
    """A seekable, named stream on a file, or on a spooled copy of a pipe ('-' is standard input)."""
    if path == "-" and sys.stdin.isatty():
        raise InputError("standard input is a terminal; name a file or pipe one in")
    try:
        stream: IO[bytes] = sys.stdin.buffer if path == "-" else Path(path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    piped = path == "-" or not stream.seekable()
    if piped:
        spool = tempfile.NamedTemporaryFile(prefix="advdim-")  # noqa: SIM115
        shutil.copyfileobj(stream, spool)
        stream = spool
    stream.seek(0)
    if not stream.read(1):
        raise InputError(f"{display_name(path)} is empty" + (": the stage before it wrote nothing" if piped else ""))
    stream.seek(0)
    return stream


def read[R: Record](path: str, *expected: type[R]) -> R:
    """Read an advdim file of one of the expected kinds. Large datasets stay on disk, as Rows."""
    name = display_name(path)
    with open_input(path) as stream:
        file = open_checked(stream, name)
    with blame(_damaged(name)):
        record_type = _record_type(file, name)
        if not issubclass(record_type, expected):
            wanted = " or ".join(each.kind for each in expected)
            raise InputError(f"{name} is of the kind {record_type.kind}, but this needs {wanted}")
        checksum = text_checksum(file)
        require(file.attrs.get("text_checksum", checksum) == checksum, "its recipe or findings were changed")
        values = {key: _read_slot(file, key, slot, name) for key, slot in record_type.slots().items()}
        record = record_type(**migrated({key: value for key, value in values.items() if value is not None}))
        _check_axes(record)
        record.check()
    return record


def record_of[R: Record](source: Record | File, *expected: type[R]) -> R:
    """A result that is in memory or in a file."""
    if isinstance(source, str | PathLike):
        return read(fspath(source), *expected)
    if not isinstance(source, expected):
        wanted = " or ".join(each.kind for each in expected)
        raise InputError(
            f"this needs a result of the kind {wanted}, not {getattr(source, 'kind', type(source).__name__)}"
        )
    return source


def attack_of(source: Record | File) -> AttackResult:
    """An attack, or the examples of an exact certificate."""
    record: Sweep = record_of(source, AttackResult, Certificate)
    if not (attack := record.found() if isinstance(record, Certificate) else record):
        raise InputError("this certificate holds no examples; give an attack")
    return cast(AttackResult, attack)


def named_records[R: Record](sources: Iterable[Record | File], *expected: type[R]) -> Iterator[tuple[str, R]]:
    """Each with what a message calls it."""
    for place, source in enumerate(sources, 1):
        name = display_name(fspath(source)) if isinstance(source, str | PathLike) else f"result {place}"
        yield name, record_of(source, *expected)


def peek(path: Path, attribute: str) -> str | None:
    """One text attribute of an advdim file; None if the file is anything else."""
    try:
        with path.open("rb") as stream, open_checked(stream, str(path)) as file, blame(_damaged(str(path))):
            return str(file.attrs[attribute]) if file.attrs["format"] == FORMAT else None
    except InputError:
        return None


def _damaged(name: str) -> str:
    return f"{name} is damaged; make it again"


def _record_type(file: h5py.File, name: str) -> type[Record]:
    if file.attrs.get("format") != FORMAT:
        raise InputError(f"{name} is an HDF5 file, but not one that advdim wrote")
    version, kind = file.attrs["format_version"], file.attrs["kind"]
    if version != FORMAT_VERSION:
        raise InputError(f"{name} has format version {version}, and this advdim reads {FORMAT_VERSION}; upgrade advdim")
    if kind not in KINDS:
        raise InputError(f"{name} is of the unknown kind {kind!r}; upgrade advdim")
    fitting = [each for each in RECORDS if each.kind == kind and each.required_datasets() <= file.keys()]
    fitting = [each for each in fitting if not any(other is not each and issubclass(other, each) for other in fitting)]
    require(len(fitting) == 1, f"it does not hold the datasets of one {kind}")
    return fitting[0]


def _read_slot(file: h5py.File, key: str, slot: Slot, name: str) -> Any:
    if key not in (file.attrs if slot.place in ("attribute", "json") else file):
        return None
    match slot.place:
        case "attribute":
            return slot.type(file.attrs[key])
        case "json":
            value = json.loads(file.attrs[key])
            require(isinstance(value, slot.type), f"the attribute {key} is not a JSON object")
            return value
        case "group":
            return {label: np.asarray(item) for label, item in file[key].items() if not item.is_scale}
        case "rows":
            return _rows(file[key], slot, name)
    if slot.type is str:
        return np.array(file[key].asstr()[()].tolist(), dtype=str)
    return np.asarray(file[key]).astype(slot.type, copy=False)


def _rows(item: h5py.Dataset, slot: Slot, name: str) -> Rows:
    def blocks() -> Iterator[np.ndarray]:
        height = max(1, _BLOCK_VALUES // math.prod(item.shape[1:]))
        for start in range(0, len(item), height):
            with blame(_damaged(name)):
                block = item[start : start + height].astype(slot.type, copy=False)
            yield block

    return Rows(item.shape, blocks)


def _check_axes(record: Record) -> None:
    lengths: dict[str, int] = {}
    for key, array in record.arrays().items():
        axes = record.axes(key)
        require(len(axes) == len(array.shape) and all(array.shape), f"/{key} has the shape {array.shape}")
        for axis, length in zip(axes, array.shape, strict=True):
            require(lengths.setdefault(axis, length) == length, f"/{key} has the wrong length along {axis}")
        if axes == (key,):
            require(np.isfinite(array).all() and array[0] >= 0 and (np.diff(array) > 0).all(), f"/{key} must ascend")
    if hasattr(record, "ambient_dim"):
        dims = record.arrays()["dim"]
        require(1 <= dims[0] <= dims[-1] <= record.ambient_dim, "/dim does not lie between 1 and ambient_dim")
