"""An attack's results so far: consecutive runs of samples, one .npz file each."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from advdim_cli.store.output import atomic
from advdim_cli.store.schema import Rows

Part = dict[str, np.ndarray]


class Parts:
    def __init__(self, folder: Path) -> None:
        self.folder, self.done = folder, 0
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

    def names(self) -> list[str]:
        with np.load(self._files[0]) as part:
            return list(part)

    def blocks(self, name: str) -> Iterator[np.ndarray]:
        for file in self._files:
            with np.load(file) as part:
                yield part[name]

    def whole(self, name: str) -> np.ndarray:
        return np.concatenate(list(self.blocks(name)))

    def rows(self, name: str) -> Rows:
        return Rows((self.done, *next(self.blocks(name)).shape[1:]), lambda: self.blocks(name))


def _sound_length(file: Path) -> int:
    """How many samples a part holds; 0 if it is missing or damaged, so that they are attacked again."""
    try:
        with np.load(file) as part:
            return 0 if part.zip.testzip() else len(part["status"])
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        return 0
