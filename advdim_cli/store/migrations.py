"""What files of earlier releases left unsaid."""

from typing import Any

_DENSE_BEFORE_0_4 = ("grassmannian", "fast-dense", "dct", "pca", "matrix")


def migrated(values: dict[str, Any]) -> dict[str, Any]:
    """`values` are the fields of a record that a file holds."""
    if "fooled" in values and "unclipped" not in values:
        paper = values["method"].startswith("paper-")
        return values | {"unclipped": int(paper and values["family"] in _DENSE_BEFORE_0_4)}
    return values
