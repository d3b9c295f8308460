from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.commands.running import set_options, users_code_prints_to_stderr
from advdim_cli.errors import RunError


@options.command(
    "verify",
    """
    advdim attack -m model.h5 -d mnist-mini --dims 10%,full --norm 2 --save-examples -o attack.h5
    advdim verify attack.h5 -m model.h5 -d mnist-mini
    """,
    click.argument("file", type=options.FILE, default="-", metavar="[FILE]"),
    options.model_and_data,
    options.device,
)
def verify(file: str, **given: Any) -> None:
    """Check stored examples against the plain model.

    Each must lie in the box, keep to any levels and to fixed, integer and one-hot columns, differ from its clean input
    only within its subspace, have the recorded norm to a relative 1e-4 beyond float32 rounding, and be misclassified,
    or in its target class. The checks share no code with the search. Success after rounding the examples to 8 bits is
    reported too. Any failure makes the exit status 1. FILE may also be from certify --method exact.
    """
    from advdim_cli.store.reading import attack_of

    attack = attack_of(file)
    from advdim_cli.analysis.text import aligned
    from advdim_cli.api.verify import verify
    from advdim_cli.evaluators.verification import CHECKS

    with users_code_prints_to_stderr():
        verdict = verify(attack, **set_options(given))
    click.echo(f"{'examples':22}{verdict.examples} in {verdict.cells} cells")
    for check in CHECKS:
        failed = verdict.failures.get(check)
        click.echo(
            f"{check:22}" + (f"{failed} FAILED, the first at {verdict.first_failure[check]}" if failed else "ok")
        )
    click.echo(f"\n{aligned(verdict.rates)}")
    if not verdict:
        raise RunError(f"examples failed the checks of {', '.join(verdict.failures)}")
