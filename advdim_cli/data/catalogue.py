"""What `data` can name."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import replace
from importlib import import_module
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from advdim_cli.data.arrays import from_arrays, open_arrays
from advdim_cli.data.dataset import Dataset, Request
from advdim_cli.data.folders import open_folder
from advdim_cli.data.options import Data, Labels, ReadingOptions, is_predicted
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import is_file_name, to_numpy
from advdim_cli.registry import one_of

_TORCHVISION = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST", "cifar10": "CIFAR10"}
NAMES = ("mnist-mini", *_TORCHVISION, "imagenet")
_DIGITS = tuple("0123456789")
_DEFAULT_ROOT = "~/.cache/advdim/data"


_FORMS = {
    ".npy": "arrays:open_npy",
    **dict.fromkeys((".csv", ".tsv", ".parquet", ".xlsx"), "tabular:open_table"),
}
"""MODULE:FUNCTION by the file's suffix. One with another suffix, or a pipe, is tried as .npz and HDF5."""


def locate_folder(data: Data, options: ReadingOptions) -> Path | None:
    """The image folder that `data` names, if it names one."""
    if not isinstance(data, str | PathLike):
        return None
    spec = fspath(data)
    if spec == "imagenet":
        base = _root(options)
        for folder in (base / "imagenet", base):
            if (folder / "val").is_dir() or (folder / "train").is_dir():
                return folder
        raise InputError(f"ImageNet cannot be downloaded: put its train/ and val/ under {base}, or give `data_root`")
    return Path(spec) if spec not in NAMES and Path(spec).is_dir() else None


def _root(options: ReadingOptions) -> Path:
    return Path(options.get("data_root") or os.environ.get("ADVDIM_DATA") or _DEFAULT_ROOT).expanduser()


def open_dataset(data: Data, labels: Labels, options: ReadingOptions, request: Request) -> Dataset:
    """Data without labels is refused, unless they are to be predicted or `request` wants none."""
    one_of(request.split, ("test", "train"), "split")
    if is_predicted(labels):
        labels, request = None, replace(request, labelled=False)
    if is_file_name(data) and labels is not None:
        raise InputError(f"`labels` goes with inputs in memory, not with {data!s}")
    dropped = options.get("drop_columns", ())
    request = replace(
        request,
        label_column=options.get("label_column", ""),
        drop_columns=(dropped,) if isinstance(dropped, str) else tuple(dropped),
    )
    dataset = _opened(data, labels, options, request)
    if not dataset.feature_names and (unused := options.keys() & {"label_column", "drop_columns"}):
        raise InputError(f"`{min(unused)}` applies only to tables")
    if not request.labelled:
        return replace(dataset, labels=np.zeros(len(dataset), np.int64), labelled=False, named_labels=False)
    if not dataset.labelled:
        source = (
            "name their column with `label_column`"
            if dataset.feature_names
            else "put the images in a folder for each class"
            if dataset.pictures
            else "give them beside the inputs"
        )
        raise InputError(
            f"{dataset.name} has no labels; {source}, or take the model's decisions with `labels=predicted`"
        )
    return dataset


def _opened(data: Data, labels: Labels, options: ReadingOptions, request: Request) -> Dataset:
    split, preprocessing = request.split, request.preprocessing
    if folder := locate_folder(data, options):
        return open_folder(folder, split, preprocessing)
    if preprocessing.resize or preprocessing.crop:
        raise InputError("`resize` and `crop` apply only to image folders")
    if not isinstance(data, str | PathLike):
        with blame("`data` and `labels` must be arrays, tensors or a data frame, with a row for each sample"):
            given = None if labels is None else to_numpy(labels)
            if not hasattr(data, "columns"):
                return from_arrays("the data", to_numpy(data), given)
            from advdim_cli.data.tables import from_frame
            from advdim_cli.data.tabular import table_dataset

            return table_dataset(from_frame("the data", data), request, given)
    if (spec := fspath(data)) == "mnist-mini":
        digits = open_arrays(str(Path(__file__).with_name("mnist-mini.npz")), request)
        return replace(digits, name=spec, shape=(1, 28, 28), pictures=True, class_names=_DIGITS)
    if spec in _TORCHVISION:
        return _open_torchvision(spec, _root(options), split)
    if spec != "-" and not Path(spec).exists():
        raise InputError(f"`data={spec}`: no such file or folder, and not one of {', '.join(NAMES)}")
    module, _, function = _FORMS.get(Path(spec).suffix.lower(), "arrays:open_arrays").partition(":")
    return getattr(import_module(f"advdim_cli.data.{module}"), function)(spec, request)


def _one_download_at_a_time(root: Path) -> AbstractContextManager[Any]:
    """Workers that start together would read each other's half-written files. Nobody writes to a read-only root."""
    from filelock import FileLock

    return nullcontext() if root.exists() and not os.access(root, os.W_OK) else FileLock(root / ".download.lock")


def _open_torchvision(spec: str, root: Path, split: str) -> Dataset:
    details: dict[str, Any] = {"pictures": True, "splits": ("train", "test")}
    stem = root / "MNIST" / "raw" / ("train" if split == "train" else "t10k")
    images, labels = Path(f"{stem}-images-idx3-ubyte"), Path(f"{stem}-labels-idx1-ubyte")
    if spec == "mnist" and images.is_file() and labels.is_file():
        # Importing torchvision takes a second, which is as long as many attacks on these digits do.
        with blame(f"{images} is damaged; delete it to download it again"), _one_download_at_a_time(root):
            pixels, digits = (
                np.fromfile(images, np.uint8, offset=16).reshape(-1, 1, 28, 28),
                np.fromfile(labels, np.uint8, offset=8),
            )
        return from_arrays(spec, pixels, digits, class_names=_DIGITS, **details)
    import torchvision

    cause = f"{spec} is not under {root} and could not be downloaded; point `data_root` or $ADVDIM_DATA at it"
    with blame(cause), redirect_stdout(sys.stderr), _one_download_at_a_time(root):
        source = getattr(torchvision.datasets, _TORCHVISION[spec])(str(root), train=split == "train", download=True)
    pixels = np.asarray(source.data)
    pixels = pixels[:, None] if pixels.ndim == 3 else pixels.transpose(0, 3, 1, 2)
    names = _DIGITS if spec == "mnist" else tuple(source.classes)
    return from_arrays(spec, pixels, np.asarray(source.targets), class_names=names, **details)
