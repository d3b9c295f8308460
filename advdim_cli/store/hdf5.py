"""Opening HDF5 files so that damage, hostile content and a full disk end in a message."""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import h5py

from advdim_cli.errors import InputError, blame

SIGNATURE = b"\x89HDF\r\n\x1a\n"

_CHECKING_FILTERS = {h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
_COMPRESSING_FILTERS = {
    h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF, h5py.h5z.FILTER_SZIP, h5py.h5z.FILTER_SCALEOFFSET,
    h5py.h5z.FILTER_NBIT,
}  # fmt: skip
_LARGEST_DEFLATE_RATIO = 1040
_TEXT_LIES_WITHIN = 2**22
"""The writer puts all text before the large arrays."""


def open_checked(stream: IO[bytes], name: str, wanted: Callable[[str], bool] = lambda key: True) -> h5py.File:
    """Open a file, once sure that its `wanted` datasets are whole and that reading touches nothing else."""
    with blame(f"{name} is damaged or not an HDF5 file; make it again"):
        _refuse_trailing_bytes(stream, name)
        _check_text_heaps(stream)
        # By name: a file opened on a Python stream crashes the interpreter if it is still open at exit.
        file = h5py.File(stream.name, "r", locking=False)
        links: list[bytes] = []
        file.id.links.visit(links.append)
        if foreign := [link for link in links if file.id.links.get_info(link).type != h5py.h5l.TYPE_HARD]:
            raise InputError(f"{name}: /{foreign[0].decode()} is a link, which could read other files; store the data")
        for link in links:
            if wanted(link.decode()) and isinstance(item := file[link], h5py.Dataset):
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


def _check_text_heaps(stream: IO[bytes]) -> None:
    """Text lives in heaps that have no checksum, and the library never returns from one whose sizes are damaged."""
    stream.seek(0)
    for found in re.finditer(b"GCOL\x01", stream.read(_TEXT_LIES_WITHIN)):
        stream.seek(found.start() + 8)
        at, end = found.start() + 16, found.start() + struct.unpack("<Q", stream.read(8))[0]
        while at + 16 <= end:
            stream.seek(at)
            index, size = struct.unpack("<H6xQ", stream.read(16))
            at += 16 + -(-size // 8) * 8 if index else size  # Index 0 is the free space, counted with its header.
            if at > end or not (index or at == end):
                raise ValueError("a heap of text is broken")


def _check_storage(item: h5py.Dataset, name: str) -> None:
    if item.is_virtual or item.external:
        raise InputError(f"{name}: {item.name} is stored in other files; store the data itself")
    properties = item.id.get_create_plist()
    filters = {properties.get_filter(i)[0] for i in range(properties.get_nfilters())} - _CHECKING_FILTERS
    if not filters <= _COMPRESSING_FILTERS:
        raise InputError(f"{name}: {item.name} needs a compression plug-in; store it plain or with gzip")
    # Parts that were never written read as zeros, and cost memory that the file's size gives no hint of.
    stored = min(item.id.get_storage_size(), item.file.id.get_filesize())
    if item.nbytes > stored * (_LARGEST_DEFLATE_RATIO if filters else 1):
        raise InputError(f"{name}: {item.name} declares the shape {item.shape} but does not hold that much data")


class _PatientStream:
    """A stream that keeps its first error for `check`, since the library crashes if one is raised under it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._error: BaseException | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            try:
                return 0 if self._error else getattr(self._stream, method)(*args)
            except BaseException as error:
                self._error = error
                return 0

        return call

    def check(self) -> None:
        if self._error:
            raise self._error


@contextmanager
def create(stream: IO[bytes]) -> Iterator[h5py.File]:
    patient = _PatientStream(stream)
    try:
        # The 1.10 layout is the first with checksums on its index of chunks; without them, a lost chunk reads as zeros.
        with h5py.File(patient, "w", libver=("v110", "v110")) as file:
            yield file
    finally:
        patient.check()


def text_checksum(file: h5py.File) -> int:
    """Over the attributes that hold JSON which a result depends on."""
    return zlib.crc32("".join(file.attrs.get(key, "") for key in ("recipe", "findings")).encode())
