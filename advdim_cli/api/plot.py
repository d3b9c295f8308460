from collections.abc import Sequence
from typing import TYPE_CHECKING

from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import File
from advdim_cli.registry import FIGURES, one_of
from advdim_cli.store.reading import named_records
from advdim_cli.store.records import AttackResult, Certificate, Choice, Curves, Model
from advdim_cli.store.schema import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_FILES = 16


def plot(
    *results: Record | File,
    kind: str | None = None,
    sample: int | None = None,
    title: str | None = None,
    name: Sequence[str] = (),
) -> "Figure":  # noqa: UP037 (inspect.signature would evaluate it before matplotlib is imported)
    """Draw attacks, certificates, curves or a model's history. The kinds of figure are those of the command."""
    return figure_of(plottable(results), kind, sample, title, name)


def plottable(results: Sequence[Record | File]) -> list[tuple[str, Record]]:
    if not 0 < len(results) <= _MOST_FILES:
        raise InputError(f"a figure takes from 1 to at most {_MOST_FILES} files; join shards with aggregate first")
    return list(named_records(results, Curves, AttackResult, Certificate, Model, Choice))


def figure_of(
    files: list[tuple[str, Record]], kind: str | None, sample: int | None, title: str | None, names: Sequence[str]
) -> Figure:
    from advdim_cli.figures.kinds import make_panels
    from advdim_cli.figures.style import draw

    return draw(make_panels(files, kind and one_of(kind, FIGURES, "kind"), sample, names), title)
