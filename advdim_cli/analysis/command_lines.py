"""Command lines as files record them, and the attack that would answer a question."""

import re
import shlex
from collections.abc import Sequence

from advdim_cli.store.records import Curves

_SWITCHES = ("-q", "--quiet", "-v", "--verbose", "--force", "--no-cache")


def without(words: Sequence[str], *options: str) -> list[str]:
    """These options each take a value."""
    kept, rest = [], iter(words)
    for word in rest:
        if word in options:
            next(rest, None)
        elif word.partition("=")[0] not in options:
            kept.append(word)
    return kept


def recorded(arguments: Sequence[str]) -> str:
    """Only what decides the result. A file that is handed on should not tell where its maker keeps things."""
    words = without(
        [word for word in arguments if word not in _SWITCHES],
        "-o",
        "--output",
        "--device",
        "--batch-size",
        "--data-root",
    )
    return shlex.join(["advdim", *(re.sub(r"(^|=)(?:[A-Za-z]:)?[/\\].*[/\\](?=.)", r"\1", word) for word in words)])


def attack_at(curves: Curves, dims: str) -> str:
    words = shlex.split(curves.attack_line or f"advdim attack -m MODEL -d DATA --norm {curves.norm:g}")
    line = shlex.join(without(words, "--dims", "-s", "--subspaces", "--eps", "--method", "--shard", "--stepsizes"))
    if curves.family == "basis":
        return f"{line} --dims {dims}"
    maker = (
        "find-subspaces ..."
        if curves.family in ("chosen", "directions")
        else f"sample-subspaces ... --family {curves.family}"
    )
    return f"advdim {maker} --dims {dims} | {line} -s -"
