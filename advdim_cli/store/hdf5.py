"""Opening an HDF5 file that may be damaged or hostile."""

import os
import struct
from typing import IO

import h5py

from advdim_cli.errors import InputError, blame

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_BUILT_IN_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32, h5py.h5z.FILTER_LZF}
_LARGEST_DEFLATE_RATIO = 1040


def open_checked(stream: IO[bytes], name: str) -> h5py.File:
    """Open a file for reading, once sure that it is whole and that reading it touches nothing else."""
    with blame(f"{name} is damaged or not an HDF5 file; make it again"):
        _refuse_trailing_bytes(stream, name)
        file = h5py.File(stream, "r")
        links: list[bytes] = []
        file.id.links.visit(links.append)
        if foreign := [link for link in links if file.id.links.get_info(link).type != h5py.h5l.TYPE_HARD]:
            raise InputError(f"{name}: /{foreign[0].decode()} is a link, which could read other files; store the data")
        for link in links:
            if isinstance(item := file[link], h5py.Dataset):
                _check_storage(item, name)
    return file


def _refuse_trailing_bytes(stream: IO[bytes], name: str) -> None:
    """The library reads two concatenated files as the first alone, so compare the superblock's end with the real."""
    stream.seek(0)
    head = stream.read(64)
    if not head.startswith(SIGNATURE):
        return
    (declared_end,) = struct.unpack_from("<Q", head, {0: 40, 1: 44}.get(head[8], 28))
    if stream.seek(0, os.SEEK_END) > declared_end:
        raise InputError(f"{name} has bytes after the end of its HDF5 data; name each file instead of joining them")


def _check_storage(item: h5py.Dataset, name: str) -> None:
    if item.is_virtual or item.external:
        raise InputError(f"{name}: {item.name} is stored in other files; store the data itself")
    properties = item.id.get_create_plist()
    if not {properties.get_filter(i)[0] for i in range(properties.get_nfilters())} <= _BUILT_IN_FILTERS:
        raise InputError(f"{name}: {item.name} needs a compression plug-in; store it plain or with gzip")
    # Parts that were never written read as zeros, and cost memory that the file's size gives no hint of.
    stored = min(item.id.get_storage_size(), item.file.id.get_filesize())
    if item.nbytes > stored * (_LARGEST_DEFLATE_RATIO if item.compression else 1):
        raise InputError(f"{name}: {item.name} declares the shape {item.shape} but does not hold that much data")
