"""Image folders: one sub-folder a class, read lazily."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from advdim_cli.data.dataset import Dataset, Preprocessing
from advdim_cli.data.images import cropping_frame, open_image, read_image
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.grids import format_shape
from advdim_cli.reporting import log
from advdim_cli.store.fingerprint import digest

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".avif"}
_SPLIT_FOLDERS = {"train": ("train", "training"), "test": ("test", "testing", "val", "valid", "validation")}


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _images(folder: Path) -> list[Path]:
    found = []
    for path in _visible(folder):
        if path.suffix.lower() in _SUFFIXES:
            found.append(path)
        elif path.is_dir():
            found += _images(path)
    return found


def _split_folders(root: Path) -> dict[str, Path]:
    """A class may be called "train" too, but a split holds folders of its own."""
    present = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    return {
        split: present[name]
        for split, names in _SPLIT_FOLDERS.items()
        for name in reversed(names)
        if name in present and any(each.is_dir() for each in _visible(present[name]))
    }


def open_folder(root: Path, split: str, preprocessing: Preprocessing) -> Dataset:
    """Labels count the class folders in sorted order."""
    with blame(f"cannot list {root}"):
        splits = _split_folders(root)
        if splits and split not in splits:
            raise InputError(f"{root} has no {split} split; give `split`, or name the folder that holds the classes")
        folder = splits.get(split, root)
        by_class = {path.name: _images(path) for path in _visible(folder) if path.is_dir()}
        loose = [path for path in _visible(folder) if path.suffix.lower() in _SUFFIXES and path.is_file()]
        labelled = any(by_class.values())
        by_class = by_class if labelled else {"": loose}
        files = [file for images in by_class.values() for file in images]
        listing = [(file.relative_to(folder).as_posix(), file.stat().st_size) for file in files]
    if not files:
        raise InputError(f"{folder} holds no images; lay it out as FOLDER/CLASS/IMAGE")
    names = tuple(by_class) if labelled else ()
    labels = np.repeat(range(len(by_class)), [len(images) for images in by_class.values()])
    own = replace(preprocessing, keeps_crops=False)
    if preprocessing.keeps_crops:
        cropped = all(open_image(file).size[::-1] == preprocessing.crop for file in files[:: len(files) // 16 + 1])
        preprocessing = replace(preprocessing, keeps_crops=cropped)
        if cropped:
            log.info("the images already have the size that the model takes, so they are not resized again")
    shape = read_image(files[0], preprocessing).shape

    def read(index: int) -> np.ndarray:
        pixels = read_image(files[index], preprocessing)
        if pixels.shape != shape:
            raise InputError(
                f"{files[index]} is {format_shape(pixels.shape[1:])} but {files[0]} is {format_shape(shape[1:])}; "
                "give `resize`"
            )
        return pixels

    def fetch(chosen: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor() as pool:
            return np.stack(list(pool.map(read, chosen)))

    def file_hash(chosen: np.ndarray) -> str:
        return digest([digest(files[index].read_bytes()) for index in chosen], repr(preprocessing))

    identity = digest(listing, labels)
    return Dataset(
        str(root), labels, shape, fetch, identity, names, pictures=True, file_hash=file_hash, splits=tuple(splits),
        labelled=labelled, sample_names=[name for name, _ in listing], frame=partial(cropping_frame, own),
    )  # fmt: skip
