"""Records out, as HDF5 with a named scale on every axis."""

import json
import math
from typing import IO, Any

import h5py
import numpy as np

from advdim_cli.store.hdf5 import create, text_checksum
from advdim_cli.store.schema import FORMAT, FORMAT_VERSION, Record, Rows

_CHUNK_VALUES = 2**17


def jsonable(value: Any) -> Any:
    """Plain JSON values, with infinity as the string "inf" and NaN as null."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f" or np.isfinite(np.asarray(value)).all():
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def write(record: Record, stream: IO[bytes]) -> None:
    with create(stream) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, kind=record.kind)
        arrays = record.arrays()
        for key, slot in record.slots().items():
            value = getattr(record, key)
            if slot.place == "attribute":
                file.attrs[key] = value
            elif slot.place == "json":
                file.attrs[key] = json.dumps(jsonable(value))
            elif slot.place == "group":
                _write_group(file.create_group(key), value)
            elif key in arrays:
                # A chunk of zeros passes its checksum, but it does not inflate.
                item = _write_array(file, key, value, slot.type, deflate=slot.place == "dataset")
                item.attrs["long_name"] = slot.doc
                if slot.flags:
                    item.attrs["flag_values"] = np.arange(len(slot.flags), dtype=slot.type)
                    item.attrs["flag_meanings"] = " ".join(slot.flags)
        file.attrs["text_checksum"] = text_checksum(file)
        for key in arrays:
            _attach_scales(file, key, record.axes(key))


def _write_group(parent: h5py.Group, arrays: dict[str, np.ndarray]) -> None:
    for key, array in arrays.items():
        _write_array(parent, key, array, array.dtype)
        _attach_scales(parent, key, tuple(f"axis{i}_{length}" for i, length in enumerate(array.shape)))


def _write_array(
    parent: h5py.Group, key: str, array: np.ndarray | Rows, dtype: Any, deflate: bool = False
) -> h5py.Dataset:
    if dtype is str:
        return parent.create_dataset(
            key, data=[str(text).replace("\0", "\\0") for text in array], dtype=h5py.string_dtype()
        )
    if not array.shape:
        return parent.create_dataset(key, data=array)
    item = parent.create_dataset(
        key, array.shape, dtype, chunks=_chunk_shape(array.shape), fletcher32=True, compression=1 if deflate else None
    )
    start = 0
    for block in array.blocks() if isinstance(array, Rows) else [array]:
        item[start : start + len(block)] = block
        start += len(block)
    return item


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Whole trailing axes, with leading ones cut evenly so that the last chunk wastes little."""
    chunk: list[int] = []
    for length in reversed(shape):
        pieces = math.ceil(length / max(1, _CHUNK_VALUES // math.prod(chunk)))
        chunk.append(math.ceil(length / pieces))
    return tuple(reversed(chunk))


def _attach_scales(parent: h5py.Group, key: str, axes: tuple[str, ...]) -> None:
    item = parent[key]
    for position, axis in enumerate(axes):
        if axis not in parent:
            indices = np.arange(item.shape[position], dtype=np.int32)
            parent.create_dataset(axis, data=indices, compression="gzip", shuffle=True)
        if not parent[axis].is_scale:
            parent[axis].make_scale(axis)
        if axis != key:
            item.dims[position].attach_scale(parent[axis])
