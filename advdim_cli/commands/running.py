"""Running a job as a command: caching, resuming, workers, and the tuning of the process."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from advdim_cli.errors import InputError

if TYPE_CHECKING:
    from advdim_cli.jobs.job import Job
    from advdim_cli.store.output import Output
    from advdim_cli.store.schema import Record


_INPUTS = (
    "model", "weights", "mean", "std", "data", "subspaces", "stepsizes", "bounds", "classes", "target", "trigger",
    "like", "source",
)  # fmt: skip
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def set_options(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}


def destination(kind: str, given: dict[str, Any], files: Sequence[str] = ()) -> Output:
    """Takes the options of the output out of `given`. It is checked before any slow import."""
    from advdim_cli.store.output import Output

    sources = [*files, *(each for name in _INPUTS if isinstance(each := given.get(name), str))]
    if sources.count("-") > 1:
        raise InputError("only one input can be '-', standard input")
    code = "".join(given.get("model", "").partition(".py:")[:2]).rstrip(":")
    return Output(given.pop("output"), kind, [*sources, code], given.pop("force"), not given.pop("no_cache"))


def run_briefly[R: Record](job: Job[R], output: Output) -> R | None:
    """Returns the record that was written, or None if it was cached."""
    from advdim_cli.jobs.job import Execution

    if output.holds(stamp := job.stamp()) or not (record := job.work(Execution())):
        return None
    output.save(_signed(stamp.on(record)))
    return record


def run_resumably[R: Record](make_job: Callable[..., Job[R]], given: dict[str, Any], output: Output) -> R | None:
    """Returns None if the result was cached, or if another worker wrote it."""
    from advdim_cli.jobs.job import Execution
    from advdim_cli.jobs.workers import join_workers
    from advdim_cli.models.isolation import isolated
    from advdim_cli.store.progress import progress_folder

    with users_code_prints_to_stderr(), isolated(), join_workers() as workers, ExitStack() as cleanup:
        if workers.count > 1 and any(each == "-" for each in given.values() if isinstance(each, str)):
            raise InputError("workers cannot share standard input; under torchrun, give each input as a file")
        trim = _keep_freed_memory()
        job = make_job(**set_options(given))
        stamp = job.stamp() if workers.leads else None
        if workers.from_leader(stamp and output.holds(stamp)):
            return None
        folder = cleanup.enter_context(progress_folder(output, stamp)) if stamp else None
        with _native_output_to_stderr():
            record = job.work(Execution(workers, folder, trim))
        if record and stamp:
            output.save(_signed(stamp.on(record)), folder)
        return record


def _signed[R: Record](record: R) -> R:
    from advdim_cli.analysis.command_lines import recorded

    return replace(record, command_line=recorded(click.get_current_context().meta["arguments"]))


def users_code_prints_to_stderr() -> Any:
    """Standard output carries only the result, whatever a model's code prints."""
    return redirect_stdout(sys.stderr)


@contextmanager
def _native_output_to_stderr() -> Iterator[None]:
    """The solver, or a model's compiled code, may print past sys.stdout."""
    kept = os.dup(1)
    try:
        with suppress(OSError):  # Standard error may be closed.
            os.dup2(2, 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _keep_freed_memory() -> Callable[[], None]:
    """By default glibc unmaps each large tensor when it is freed, and the next pass pays to fault it in again.

    Returns what gives back the holes in the heap, which would otherwise add up.
    """
    if platform.libc_ver()[0] != "glibc":
        return lambda: None
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    return lambda: libc.malloc_trim(0)
