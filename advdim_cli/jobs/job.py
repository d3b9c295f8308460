"""A command's work, with its inputs loaded and checked, and apart from how it is run."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, cast

from advdim_cli.analysis.text import report_findings
from advdim_cli.jobs.workers import Workers
from advdim_cli.numerics.grids import whole
from advdim_cli.reporting import log
from advdim_cli.store.fingerprint import Stamp
from advdim_cli.store.schema import Record


@dataclass(frozen=True)
class Execution:
    """By default in one process, in memory."""

    workers: Workers = field(default_factory=Workers)
    folder: Path | None = None
    """Where the leading worker keeps progress, and finds that of an earlier run."""
    after_batch: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Job[R: Record]:
    stamp: Callable[[], Stamp]
    """It may read all the data, so only the leading worker asks for it."""
    work: Callable[[Execution], R | None]
    """Gives None on the other workers."""

    def result(self) -> R:
        stamp, record = self.stamp(), self.work(Execution())
        assert record
        report_findings(record)
        return stamp.on(record.in_memory())


def directly[**P, R: Record](make_job: Callable[P, Job[R]], uses_torch: bool = True) -> Callable[P, R]:
    """The function that makes the job and returns its result."""

    @wraps(make_job)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        with as_a_guest(bool(options.get("quiet"))) if uses_torch else nullcontext():
            return make_job(*arguments, **options).result()

    call.__name__ = call.__qualname__ = make_job.__name__.removesuffix("_job")
    return call


@contextmanager
def as_a_guest(quiet: bool = False) -> Iterator[None]:
    """Leave the caller's process as it was found."""
    from advdim_cli.models.isolation import isolated

    level = log.level
    log.setLevel(max(level, logging.WARNING) if quiet else level)
    try:
        with isolated():
            yield
    finally:
        log.setLevel(level)


def checked[Options: Mapping[str, Any]](options: Options, offered: type) -> Options:
    """Refuses a keyword that the TypedDict lacks, and drops those that are None. For `bounds`, None means something."""
    if unknown := options.keys() - offered.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in options.items() if value is not None or name == "bounds"}
    for name in given.keys() & {"batch_size", "resize", "crop", "samples"}:
        whole(given[name], name)
    return cast(Options, given)
