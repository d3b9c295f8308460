"""Matching the names of columns and classes."""

import difflib
import fnmatch
import unicodedata
from collections.abc import Iterable, Sequence

from advdim_cli.errors import InputError


def key_of(name: str) -> str:
    """Names are matched whatever their case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def matching(pattern: str, names: Sequence[str]) -> list[int]:
    """The places of a name or, if there is none, of those that fit it as a pattern such as site_*."""
    keys, wanted = [key_of(name) for name in names], key_of(pattern)
    return (
        [keys.index(wanted)]
        if wanted in keys
        else [at for at, key in enumerate(keys) if fnmatch.fnmatchcase(key, wanted)]
    )


def places(patterns: Iterable[str], names: Sequence[str], what: str) -> list[int]:
    """Of every name that the patterns stand for. `what` is blamed for one that fits nothing."""
    found: list[int] = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (fitting := matching(pattern, names)):
            near = difflib.get_close_matches(pattern, names, 1)
            hint = (
                f"did you mean {near[0]!r}?"
                if near
                else f"there are {', '.join(names[:8])}" + ", ..." * (len(names) > 8)
            )
            raise InputError(f"{what}: there is no column {pattern!r}; {hint}")
        found += fitting
    return found
