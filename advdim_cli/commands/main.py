"""The advdim command, and how any of its failures becomes a message and an exit status."""

import gc
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from advdim_cli.commands import options
from advdim_cli.commands.aggregate import aggregate
from advdim_cli.commands.attack import attack
from advdim_cli.commands.certify import certify
from advdim_cli.commands.compare import compare
from advdim_cli.commands.completion import completion
from advdim_cli.commands.export import export
from advdim_cli.commands.find_subspaces import find_subspaces
from advdim_cli.commands.inspect import inspect
from advdim_cli.commands.plot import plot
from advdim_cli.commands.predict import predict
from advdim_cli.commands.report import report
from advdim_cli.commands.sample_subspaces import sample_subspaces
from advdim_cli.commands.stepsize import stepsize
from advdim_cli.commands.train import train
from advdim_cli.commands.verify import verify
from advdim_cli.errors import AdvdimError, describe
from advdim_cli.reporting import log


class _Group(options.Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # In the order of the pipeline.

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would turn this into a failure.
            return 0


@click.group(
    "advdim",
    cls=_Group,
    commands=[
        train,
        sample_subspaces,
        find_subspaces,
        attack,
        certify,
        aggregate,
        plot,
        compare,
        report,
        predict,
        inspect,
        verify,
        export,
        stepsize,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    examples="""
        advdim train -d mnist-mini --arch madry-cnn -o model.h5
        advdim sample-subspaces --like model.h5 --dims log:8:784:16 \\
          | advdim attack -m model.h5 -d mnist-mini -s - --norm inf \\
          | advdim aggregate \\
          | advdim plot -o curves.png
    """,
)
@options.common
def cli() -> None:
    """Measure how vulnerable a classifier is when an attacker can touch only d of its n input dimensions.

    The commands pass HDF5 files to each other, by name or through pipes. A file argument may be '-', and a missing
    one means standard input. Standard output carries only the result.
    """


def as_flags(message: str) -> str:
    """The library's `keyword` and `keyword=value`, as the command line spells them."""
    flags = {each.name: each.opts[0] for command in cli.commands.values() for each in command.params}

    def spelled(found: re.Match[str]) -> str:
        return f"{flags[found[1]]} {found[2] or ''}".strip() if found[1] in flags else found[0]

    return re.sub(r"`(\w+)(?:=([^`]*))?`", spelled, message)


def _spell_flags(record: logging.LogRecord) -> bool:
    record.msg, record.args = as_flags(record.getMessage()), ()
    return True


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status."""
    log.setLevel(logging.INFO)
    log.addFilter(_spell_flags)
    try:
        status = cli.main(arguments, "advdim", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        log.error("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 0
    except Exception as error:
        if log.isEnabledFor(logging.DEBUG):
            traceback.print_exc()
        if isinstance(error, AdvdimError):
            log.error("%s", error)
            return error.exit_status
        if isinstance(error, OSError) and error.strerror:
            log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
        else:
            log.error("the run failed (%s); -v shows where", describe(error))
        return 1
    finally:
        log.removeFilter(_spell_flags)
        log.setLevel(logging.INFO)


def main() -> NoReturn:
    if sys.stderr is None:  # With it closed, print() would fall back on standard output.
        sys.stderr = open(os.devnull, "w")  # noqa: PTH123, SIM115
    # As an exception, a termination lets temporary files be removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Importing torch makes a million objects that live to the end; at the default threshold they are scanned often.
    gc.set_threshold(100_000)
    status = run()
    # This spares the last collection, without which Triton, once torch has loaded it, prints pages about leaks.
    if "triton" not in sys.modules:
        gc.freeze()
    # What a closed pipe did not take would make the interpreter complain as it flushes.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
