"""Saved progress, as small whole files in a folder beside the output.

HDF5 is no use here: after a kill it is unreadable, or reads its lost writes as zeros.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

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
    if not (output.cache and marker.exists() and stamp.matches(folder.name, json.loads(marker.read_text()))):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with atomic(marker) as stream:
            stream.write(json.dumps(jsonable(stamp.provenance())).encode())
    finished = False
    try:
        yield folder
        finished = True
    finally:
        if finished or list(folder.iterdir()) == [marker]:
            shutil.rmtree(folder)
            with suppress(OSError):  # Another job's progress may be in there.
                parent.rmdir()
