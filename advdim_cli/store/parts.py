"""A sweep's results so far, as consecutive runs of samples."""

import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from advdim_cli.errors import RunError
from advdim_cli.store.output import atomic
from advdim_cli.store.schema import Rows

Part = dict[str, np.ndarray]


class Parts:
    """Held in memory."""

    def __init__(self) -> None:
        self.done = 0
        self._parts: list[Part] = []

    def add(self, part: Part) -> None:
        self._parts.append(part)
        self.done += len(part["status"])

    def require_room(self, needed: int) -> None:
        """Refuse at once to gather this many bytes of examples, if they cannot fit."""
        if hasattr(os, "sysconf") and needed > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
            raise RunError(
                f"`save_examples` needs {needed / 1e9:.2f} GB, and the machine has {memory / 1e9:.2f} GB of memory; "
                "the command keeps them on the disk"
            )

    def __iter__(self) -> Iterator[Part]:
        return iter(self._parts)

    def names(self) -> list[str]:
        return list(self._parts[0])

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        return (part[name] for part in self._parts)

    def whole(self, name: str) -> np.ndarray:
        return np.concatenate(list(self.blocks(name)))

    def rows(self, name: str) -> Rows:
        return Rows((self.done, *next(self.blocks(name)).shape[1:]), lambda: self.blocks(name))


class SavedParts(Parts):
    """One .npz file each, starting with those that the folder already holds."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._files: list[Path] = []
        while count := _sound_length(self._next_file()):
            self._files.append(self._next_file())
            self.done += count

    def _next_file(self) -> Path:
        return self.folder / f"from-{self.done}.npz"

    def add(self, part: Part) -> None:
        with atomic(self._next_file()) as stream:
            np.savez(stream, allow_pickle=False, **part)
        self._files.append(self._next_file())
        self.done += len(part["status"])

    def __iter__(self) -> Iterator[Part]:
        for file in self._files:
            with np.load(file) as part:
                yield dict(part)

    def names(self) -> list[str]:
        with np.load(self._files[0]) as part:
            return list(part)

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        for file in self._files:
            with np.load(file) as part:
                yield part[name]

    def require_room(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise RunError(
                f"`save_examples` needs {needed / 1e9:.2f} GB of disk while it runs, and {free / 1e9:.2f} GB is free"
            )


def _sound_length(file: Path) -> int:
    """How many samples a part holds; 0 if it is missing or damaged, so that they are attacked again."""
    try:
        with np.load(file) as part:
            return 0 if part.zip.testzip() else len(part["status"])
    except OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile:
        return 0
