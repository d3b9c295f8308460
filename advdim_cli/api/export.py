import csv
import io
import tempfile
from os import PathLike, fspath
from pathlib import Path

import numpy as np

from advdim_cli.analysis.examples import Example, class_text, stored_examples
from advdim_cli.analysis.text import report_findings, write_columns
from advdim_cli.data.dataset import EXPORT_PREFIX
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import format_shape
from advdim_cli.reporting import log
from advdim_cli.store.output import Output
from advdim_cli.store.reading import attack_of
from advdim_cli.store.records import AttackResult, Sweep

_INDEX = "index.csv"
_INDEX_COLUMNS = ("file", "sample", "label", "class", "dim", "size", "source")


def export(result: Sweep | File, output: File = "-", *, force: bool = False) -> int:
    """Write an attack's examples as a folder of PNG files with an index, or as a CSV of rows. Returns how many."""
    attack = attack_of(result)
    if (first := next(stored_examples(attack), None)) is None:
        raise InputError("this attack fooled no sample, so there is nothing to export")
    if attack.frame or first.clean.ndim > 1:
        count = _write_pictures(attack, fspath(output))
    else:
        sources = [fspath(result)] if isinstance(result, str | PathLike) else []
        count = _write_rows(attack, Output(fspath(output), "table", sources, force, cache=False), force)
    report_findings(attack)
    log.info("%d examples were written", count)
    return count


def _write_rows(attack: AttackResult, output: Output, force: bool) -> int:
    index = [f"{EXPORT_PREFIX}{name}" for name in ("sample", "dim", "size", "changed")]
    if output.file and output.file.exists() and not force:
        with output.file.open("rb") as earlier:
            if earlier.read(len(index[0])) not in (b"", index[0].encode()):
                raise InputError(f"`output={output.path}` is no earlier export; choose another name, or give `force`")
    examples = list(stored_examples(attack))
    values, rows = np.stack([each.values for each in examples]), [each.row for each in examples]
    names = (
        [f"x{place}" for place in range(values.shape[1])]
        if attack.feature_name is None
        else attack.feature_name.tolist()
    )
    changed = ["; ".join(names[place] for place in np.flatnonzero(each.values != each.clean)) for each in examples]
    facts = (
        attack.sample[rows],
        [each.dim for each in examples],
        np.array([each.size for each in examples], np.float32),
        changed,
    )
    columns = {name: np.asarray(column) for name, column in zip(index, facts, strict=True)}
    # A whole number is written as one, since some readers tell the two apart.
    columns |= {
        name: each.astype(int) if (each % 1 == 0).all() and np.abs(each).max() < 2**53 else each
        for name, each in zip(names, values.T, strict=True)
    }
    label = attack.label_column or ("label" if "label" not in columns else f"{EXPORT_PREFIX}label")
    columns[label] = np.array([class_text(attack, each) for each in attack.label[rows]])
    write_columns(columns, text := io.StringIO())
    output.fill(lambda stream: stream.write(text.getvalue().encode()))
    return len(examples)


def _write_pictures(attack: AttackResult, output: str) -> int:
    from PIL import Image

    if output == "-":
        raise InputError("pictures go into a folder; name one with `output`")
    if attack.limits.get("levels") != 256:
        raise InputError(
            "a PNG holds 8 bits, and rounding to those would undo many of these examples; attack with `levels=256`"
        )
    folder = Path(output).resolve()
    _require_replaceable(folder)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        new, digits, index = Path(scratch, "new"), len(str(attack.label.max())), []
        for example in stored_examples(attack):
            sample, label = attack.sample[example.row], attack.label[example.row]
            name = f"{label:0{digits}}/{sample}-d{example.dim}.png"
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(_pixels(attack, example)).save(new / name)
            source = "" if attack.file_name is None else attack.file_name[example.row]
            index.append(
                (name, sample, label, class_text(attack, label), example.dim, np.float32(example.size), source)
            )
        with (new / _INDEX).open("w", encoding="utf-8", newline="") as stream:
            write_columns(dict(zip(_INDEX_COLUMNS, map(np.array, zip(*index, strict=True)), strict=True)), stream)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        new.rename(folder)
    if attack.frame.get("file"):
        log.info(
            "the files are %d by %d, so that the model's own resizing leaves them as they are",
            *attack.frame["file"][:2],
        )
    else:
        log.info("load the files without resizing or cropping; their 0 to 255 stand for %g to %g", *attack.bounds)
    return len(index)


def _require_replaceable(folder: Path) -> None:
    """Only an earlier export is, and only if it holds nothing else."""
    if not folder.parent.is_dir():
        raise InputError(f"cannot write {folder.name}: its directory is missing")
    listed = set()
    if (folder / _INDEX).is_file():
        with (
            blame(f"cannot read {_INDEX} in {folder.name}"),
            (folder / _INDEX).open(encoding="utf-8", newline="") as stream,
        ):
            header, *rows = csv.reader(stream)
            listed = {_INDEX, *(row[0] for row in rows)} if tuple(header) == _INDEX_COLUMNS else set()
    if folder.is_file() or any(
        each.relative_to(folder).as_posix() not in listed for each in folder.rglob("*") if not each.is_dir()
    ):
        raise InputError(f"`output={folder.name}` holds something other than an earlier export; choose another name")


def _pixels(attack: AttackResult, example: Example) -> np.ndarray:
    """[H, W] or [H, W, 3], with a border that the model's preprocessing crops off."""
    low, high = attack.bounds
    scaled = (example.values.astype(float) - low) * 255 / (high - low)
    if np.abs(scaled - scaled.round()).max() > 0.01:
        raise InputError("the features have bounds of their own, so 8-bit pixels cannot hold their levels")
    pixels = scaled.round().astype(np.uint8).squeeze()
    pixels = pixels.reshape(attack.frame["shape"]).squeeze() if pixels.ndim == 1 and attack.frame else pixels
    pixels = np.moveaxis(pixels, 0, -1) if pixels.ndim == 3 and len(pixels) == 3 else pixels
    if pixels.ndim != 2 and pixels.shape[2:] != (3,):
        raise InputError(f"inputs of {format_shape(example.values.shape)} are no pictures; read /examples with h5py")
    height, width, top, left = attack.frame.get("file") or (*pixels.shape[:2], 0, 0)
    border = [(top, height - top - pixels.shape[0]), (left, width - left - pixels.shape[1]), (0, 0)]
    return np.pad(pixels, border[: pixels.ndim], mode="edge")
