"""Where a result goes: whole or not at all, and never over something else."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import h5py

from advdim_cli.errors import InputError
from advdim_cli.reporting import log
from advdim_cli.store.fingerprint import Stamp
from advdim_cli.store.reading import peek, read
from advdim_cli.store.schema import Record
from advdim_cli.store.writing import write


@contextmanager
def atomic(path: Path, scratch: Path | None = None) -> Iterator[IO[bytes]]:
    """Write in `scratch` (by default beside `path`), sync, and rename."""
    temporary = (scratch or path.parent) / f".{path.name[:100]}.{os.urandom(4).hex()}.tmp"
    try:
        with temporary.open("x+b") as stream:
            if path.exists():
                shutil.copymode(path, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


class Output:
    """The destination of one command, checked when it is made so that no work is wasted on it.

    `file` is the regular file that will be replaced, and None for standard output, a device or a FIFO.
    """

    def __init__(self, path: str, kind: str, inputs: Iterable[str | None], force: bool, cache: bool) -> None:
        self.path, self.cache = path, cache
        self.file: Path | None = None
        self._stdout = sys.stdout
        if path == "-":
            if sys.stdout.isatty() and kind != "table":
                raise InputError("the output is binary and this is a terminal; give `output=FILE` or pipe it on")
            return
        target = Path(path)
        if target.is_dir():
            raise InputError(f"`output={path}` is a directory; name a file")
        if target.exists() and not target.is_file():
            return
        self.file = target.resolve()
        if not self.file.parent.is_dir() or not os.access(self.file.parent, os.W_OK):
            raise InputError(f"cannot write {path}: its directory is missing or read-only")
        if target.exists() and not force:
            _refuse_to_replace(target, kind, inputs)

    def holds(self, stamp: Stamp) -> bool:
        """Whether the file already holds this result. If so, the user is told."""
        if not (self.cache and self.file and self.file.exists()):
            return False
        if h5py.is_hdf5(self.file):
            try:
                earlier = read(str(self.file), Record)
            except InputError:
                return False
            current = stamp.matches(earlier.fingerprint, earlier.provenance)
        else:
            # A figure carries its fingerprint as plain text in its metadata.
            current = stamp.fingerprint.encode() in self.file.read_bytes()
        if current:
            log.info("%s is up to date (cached); `no_cache` runs it again", self.path)
        return current

    def save(self, record: Record, scratch: Path | None = None) -> None:
        self.fill(lambda stream: write(record, stream), scratch)

    def fill(self, writer: Callable[[IO[bytes]], object], scratch: Path | None = None) -> None:
        """Give `writer` a seekable stream, and deliver what it wrote."""
        if self.file:
            with atomic(self.file, scratch) as stream:
                writer(stream)
            return
        with tempfile.TemporaryFile() as spool:
            writer(spool)
            spool.seek(0)
            if self.path == "-":
                shutil.copyfileobj(spool, self._stdout.buffer)
                self._stdout.buffer.flush()
            else:
                with Path(self.path).open("wb") as special:
                    shutil.copyfileobj(spool, special)


def _refuse_to_replace(target: Path, kind: str, inputs: Iterable[str | None]) -> None:
    mend = "choose another name, or give `force`"
    for source in filter(None, inputs):
        path = Path("/dev/stdin" if source == "-" else source)
        if os.path.exists(path) and target.samefile(path):  # noqa: PTH110 (Path.exists raises on an overlong name)
            raise InputError(f"`output={target}` is one of this command's inputs; {mend}")
        if os.path.isdir(path) and target.resolve().is_relative_to(path.resolve()) and not h5py.is_hdf5(target):  # noqa: PTH112
            raise InputError(f"`output={target}` is a file inside the input {source}; {mend}")
    if h5py.is_hdf5(target) and (found := peek(target, "kind")) != kind:
        what = (
            f"an advdim file of the kind {found}" if found else "an HDF5 file that advdim did not write or cannot read"
        )
        raise InputError(f"`output={target}` is {what}; {mend}")
