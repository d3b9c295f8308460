from os import fspath
from typing import Any

from advdim_cli.numerics.arrays import File
from advdim_cli.store.reading import read
from advdim_cli.store.schema import Record


def load(file: File, lazy: bool = False) -> Any:
    """Read any advdim file, as the result that its command's function returns.

    With `lazy`, examples and matrices stay on the disk, and are read a sample at a time as they are iterated.
    """
    record = read(fspath(file), Record)
    return record if lazy else record.in_memory()
