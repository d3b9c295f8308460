"""The two kinds of failure that end a command with a message instead of a traceback.

A message names an option by its keyword, as `bounds` or `layout=keep`. The command line prints that as a flag.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class AdvdimError(Exception):
    exit_status = 1


class RunError(AdvdimError):
    """A check or the run itself failed."""


class InputError(AdvdimError, ValueError):
    """Bad usage or input. The message names the cause and the mend."""

    exit_status = 2


def describe(error: BaseException) -> str:
    """One line on an exception from a library or from the user's code."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


@contextmanager
def blame(cause: str) -> Iterator[None]:
    """Report whatever foreign code raises on the user's input as an InputError that starts with `cause`."""
    try:
        yield
    except AdvdimError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"{cause} ({describe(error)})") from error


def require_extra(extra: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise InputError(
            f"this model needs {' and '.join(missing)}; install advdim with its extra, as pip install '.[{extra}]'"
        )
