"""Which of a model's outputs each class folder stands for."""

import re
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from advdim_cli.data.names import key_of
from advdim_cli.errors import InputError, blame
from advdim_cli.numerics.arrays import File, name_of

_WORDNET_ID = r"n\d{8}"
_LIST_FILES = ("classes.txt", "synsets.txt")

ClassList = File | Sequence[str]
"""A model's class names in order, or a file with one on each line."""


def class_list(source: ClassList) -> Sequence[str]:
    """In a text file each line is a name, whatever commas it holds."""
    if not isinstance(source, str | PathLike):
        return list(map(str, source))
    if (path := Path(source)).suffix.lower() in (".csv", ".tsv", ".parquet", ".xlsx"):
        from advdim_cli.data.tables import read_list

        return read_list(path, ("name", "class", "label", "class_name", "classes"))
    with blame(f"cannot read the class list {path} as UTF-8 text"):
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def class_indices(
    folders: Sequence[str], root: Path | None, listed: ClassList | None, model_classes: Sequence[str], outputs: int
) -> Sequence[int]:
    """Each folder's output, by the first list of names that covers them all."""
    lists = [listed] if listed else [root / name for name in _LIST_FILES if root and (root / name).is_file()]
    problem = None
    for source, names in _known_lists(folders, lists, () if listed else model_classes, 0 if listed else outputs):
        found = [_lines_naming(folder, names) for folder in folders]
        unknown = [folder for folder, lines in zip(folders, found, strict=True) if len(lines) != 1]
        if not unknown and len(names) == outputs:
            return [lines[0] for lines in found]
        if source:
            fault = f"must name {unknown[0]!r} once" if unknown else f"has {len(names)} lines for {outputs} classes"
            problem = problem or f"the class list {source} {fault}; mend it, or give another with `classes`"
    if problem:
        raise InputError(problem)
    return _by_position(folders, outputs, root)


def _known_lists(
    folders: Sequence[str], files: Sequence[ClassList], model_classes: Sequence[str], outputs: int
) -> Iterator[tuple[str | None, Sequence[str]]]:
    yield None, model_classes
    for file in files:
        yield name_of(file, "classes"), class_list(file)
    if outputs == 1000 and all(re.fullmatch(_WORDNET_ID, folder) for folder in folders) and find_spec("timm"):
        from timm.data import ImageNetInfo

        yield None, ImageNetInfo().label_names()


def _lines_naming(folder: str, names: Sequence[str]) -> list[int]:
    """Lines that are the name; failing that, that are it in another spelling or start with it as a WordNet id."""
    if exact := [line for line, name in enumerate(names) if name == folder]:
        return exact
    if re.fullmatch(_WORDNET_ID, folder):
        return [line for line, name in enumerate(names) if name[:9] == folder]
    wanted = key_of(folder.replace("_", " "))
    return [
        line
        for line, name in enumerate(names)
        if wanted in map(key_of, (name.replace("_", " "), name.partition(",")[0]))
    ]


def _by_position(folders: Sequence[str], outputs: int, root: Path | None) -> Sequence[int]:
    """Folders named by index, or one folder for each output in sorted order, unless the two readings disagree."""
    readings = set()
    if all(folder.isdecimal() and int(folder) < outputs for folder in folders):
        readings.add(tuple(map(int, folders)))
    if len(folders) == outputs:
        readings.add(tuple(range(outputs)))
    if len(readings) != 1:
        raise InputError(
            f"cannot tell which of the model's {outputs} outputs the {len(folders)} classes of {root or 'the data'} "
            "stand for; give `classes`, a file with one name on each line in the model's order"
        )
    return readings.pop()
