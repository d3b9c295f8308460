"""Small tables of text, as people and spreadsheets save them."""

import csv
import re
from pathlib import Path

from advdim_cli.errors import blame

_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def read_rows(path: str | Path) -> list[tuple[int, list[str]]]:
    """The line number and cells of each row that is not blank. Where commas do not divide cells, they are decimal."""
    with blame(f"cannot read {path} as UTF-8 text"):
        lines = Path(path).read_text(encoding="utf-8-sig").splitlines()
        first = next((line for line in lines if line.strip()), "")
        delimiter = next((each for each in "\t;" if each in first), ",")
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    if delimiter != ",":
        # Between tabs, 1,500 may as well be in thousands, so it is left to be refused as no number.
        doubtful = _THOUSANDS.fullmatch if delimiter == "\t" else lambda cell: None
        rows = [[cell if doubtful(cell) else cell.replace(",", ".") for cell in row] for row in rows]
    return [(number, row) for number, row in enumerate(rows, 1) if any(row)]


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
