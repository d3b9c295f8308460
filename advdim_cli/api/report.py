from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from advdim_cli.analysis.text import report_findings
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import File
from advdim_cli.numerics.grids import Numbers, budget_grid
from advdim_cli.store.fingerprint import Stamp, content
from advdim_cli.store.output import Output
from advdim_cli.store.reading import named_records
from advdim_cli.store.schema import Record

_MOST_FILES = 32


def report(
    *results: Record | File, name: Sequence[str] = (), eps: Numbers | None = None, title: str | None = None,
    output: File | None = None, force: bool = False, no_cache: bool = False,
) -> str | None:  # fmt: skip
    """One self-contained HTML page: the answer in plain words, figures, examples, doubts and commands.

    It is written to `output`, or else returned.
    """
    if not 0 < len(results) <= _MOST_FILES:
        raise InputError(f"a report takes from 1 to {_MOST_FILES} files; join shards with aggregate first")
    sources = [fspath(each) for each in results if isinstance(each, str | PathLike)]
    destination = None if output is None else Output(fspath(output), "page", sources, force, not no_cache)
    files, budgets = list(named_records(results, Record)), None if eps is None else budget_grid(eps)
    contents = [(Path(file).name, record.command_line, content(record, with_rows=True)) for file, record in files]
    stamp = Stamp("report", {"name": list(name), "eps": budgets, "title": title}, {"files": contents})
    for _, record in files:
        report_findings(record)
    if destination and destination.holds(stamp):
        return None
    from advdim_cli.figures.report import page

    text = page(files, name, budgets, title, stamp.fingerprint)
    if not destination:
        return text
    destination.fill(lambda stream: stream.write(text.encode()))
    return None
