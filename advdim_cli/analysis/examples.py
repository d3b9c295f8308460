"""An attack's stored examples, one at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from advdim_cli.errors import InputError
from advdim_cli.store.records import AttackResult, Sweep, needed_search


class Example(NamedTuple):
    row: int
    dim: int
    size: float
    """The distance, or the smallest budget that was enough."""
    values: np.ndarray
    clean: np.ndarray


def stored_examples(attack: AttackResult) -> Iterator[Example]:
    """For each sample and dimension the smallest, unless it is that of a smaller dimension again or a clean error."""
    if attack.examples is None or attack.clean is None:
        raise InputError("this attack holds no examples; run it again with `save_examples`")
    sizes, searched = attack.sizes, needed_search(attack.status)
    for row, (examples, clean) in enumerate(zip(attack.examples, attack.clean, strict=True)):
        last, cells = clean, examples.reshape(*sizes.shape[1:], *clean.shape)
        for column, level in enumerate(sizes[row].argmin(axis=1) if searched[row] else ()):
            if np.isfinite(sizes[row, column, level]) and not np.array_equal(cells[column, level], last):
                last = cells[column, level]
                yield Example(row, int(attack.dim[column]), float(sizes[row, column, level]), last, clean)


def class_text(result: Sweep, index: int) -> str:
    return str(index if result.class_name is None else result.class_name[index])


def changes(attack: AttackResult, values: np.ndarray, clean: np.ndarray) -> list[tuple[str, str, str, str]]:
    """For a row of a table, each changed column's name, its value before and after, and the change."""
    assert attack.feature_name is not None
    return [
        (
            name,
            f"{before:.6g}",
            f"{after:.6g}",
            f"{after - before:+.3g}" + (f" ({(after - before) / abs(before):+.1%})" if before and after else ""),
        )
        for name, before, after in zip(
            attack.feature_name.tolist(), clean.reshape(-1).tolist(), values.reshape(-1).tolist(), strict=True
        )
        if before != after
    ]
