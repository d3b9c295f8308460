"""Saved progress, as small whole files in a folder beside the output.

HDF5 is no use here: after a kill it is unreadable, or reads its lost writes as zeros.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from advdim_cli.errors import RunError
from advdim_cli.store.fingerprint import Stamp
from advdim_cli.store.output import Output, atomic
from advdim_cli.store.writing import jsonable


@contextmanager
def progress_folder(output: Output, stamp: Stamp) -> Iterator[Path]:
    """A folder that holds only this job's earlier progress. It is removed once the job has succeeded.

    A job that writes to a pipe has no name to find its progress by, and gets a temporary folder.
    """
    if output.file is None:
        with tempfile.TemporaryDirectory(prefix="advdim-") as temporary:
            yield Path(temporary)
        return
    parent = output.file.with_name(f"{output.file.name}.partial")
    folder = parent / stamp.fingerprint
    marker = folder / "provenance.json"
    parent.mkdir(exist_ok=True)
    lock = FileLock(folder.with_suffix(".lock"), timeout=0)
    try:
        with suppress(NotImplementedError):  # Some cluster file systems have no locks.
            lock.acquire()
    except Timeout:
        raise RunError(f"another run of this very command is writing {output.path}; wait for it, or stop it") from None
    finished = False
    try:
        if not (marker.exists() and stamp.matches(folder.name, json.loads(marker.read_text()))):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            with atomic(marker) as stream:
                stream.write(json.dumps(jsonable(stamp.provenance())).encode())
        yield folder
        finished = True
    finally:
        if finished or not set(folder.glob("*")) - {marker}:
            shutil.rmtree(folder, ignore_errors=True)
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # Progress may be left in there, this job's or another's.
            parent.rmdir()
