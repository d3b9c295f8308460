"""Messages and progress bars, on standard error or in a notebook's cell."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("advdim")

_SECONDS_BETWEEN_PLAIN_LINES, _SECONDS_BETWEEN_REDRAWS = 10, 0.2
_BAR_WIDTH = 30


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up late because a live progress bar swaps it.
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


log.addHandler(_Handler())
log.setLevel(logging.INFO)
log.propagate = False


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the amount done so far."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich import progress as bars
        from rich.console import Console

        columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
        with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, completed=done)
            yield lambda amount: bar.update(task, completed=amount)
        return

    if "ipykernel" in sys.modules and log.isEnabledFor(logging.INFO):
        from IPython.display import display

        def bar_at(amount: int) -> dict[str, str]:
            return {"text/plain": f"{title} {'━' * (_BAR_WIDTH * amount // total):·<{_BAR_WIDTH}} {amount}/{total}"}

        cell = display(bar_at(done), raw=True, display_id=True)
        yield _at_most_every(_SECONDS_BETWEEN_REDRAWS, lambda amount: cell.update(bar_at(amount), raw=True))
        cell.update({"text/plain": ""}, raw=True)
        return

    yield _at_most_every(_SECONDS_BETWEEN_PLAIN_LINES, lambda amount: log.info("%s: %d/%d", title, amount, total))


def _at_most_every(seconds: float, show: Callable[[int], None]) -> Callable[[int], None]:
    last = time.monotonic()

    def report(amount: int) -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            show(amount)

    return report
