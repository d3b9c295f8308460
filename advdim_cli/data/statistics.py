"""What `mean` and `std` can be."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, cast

from advdim_cli.data.names import places
from advdim_cli.errors import InputError
from advdim_cli.numerics.arrays import File, as_array
from advdim_cli.numerics.grids import Numbers, numbers


def read_statistic(source: Numbers | File, keyword: str, features: Callable[[], tuple[str, ...]]) -> list[float]:
    """Numbers, a .npy array, or a table of them: a column under `keyword`, or a row under the features' names."""
    if not isinstance(source, str | PathLike):
        return numbers(source, keyword).tolist()
    if Path(source).suffix.lower() == ".npy":
        return numbers(as_array(source, keyword), keyword).tolist()
    from advdim_cli.data.tables import read_list, read_table

    table = read_table(source)
    column, name = table.find(keyword), table.find("name", "feature", "column")
    named = [place for place, heading in enumerate(table.header) if heading]
    if column is not None:
        values, names = table.read([column], name)
        listed = names.tolist() if name is not None else []
    elif len(named) > 1:
        values, listed = table.read(named)[0], [table.header[place] for place in named]
    else:
        return numbers(cast(Any, read_list(source, (keyword,))), keyword).tolist()
    if listed and len(listed) != values.size:
        raise InputError(f"{source} must have one row of values, or a column named {keyword}")
    return values.reshape(-1)[
        places(features(), listed, str(source)) if listed and features() else slice(None)
    ].tolist()
