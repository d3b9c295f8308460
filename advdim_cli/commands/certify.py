from typing import Any

import click

from advdim_cli.commands import options, parsing
from advdim_cli.commands.running import destination, run_resumably
from advdim_cli.registry import CERTIFIERS


@options.command(
    "certify",
    """
    advdim certify -m model.h5 -d mnist-mini -s subspaces.h5 --norm inf -o certificate.h5
    advdim plot attack.h5 certificate.h5 -o bracket.png
    advdim certify -m model.h5 -d mnist-mini --dims full --norm inf --eps 0.1 | advdim inspect
    advdim certify -m model.h5 -d mnist-mini --dims 25% --norm 2 --method smoothing --sigma 0.5 -o smoothed.h5
    """,
    options.model_and_data,
    options.subspaces,
    options.norm(),
    options.eps("Try only these radii, which is several times faster"),
    click.option("--method", type=click.Choice(list(CERTIFIERS)), metavar="NAME",
                 help="One of the methods above.  [default: crown]"),
    options.effort("crown: thorough optimises the slopes of its lines, and allows 64 times the work for each layer."),
    options.parsed("--sigma", parsing.number, "S",
                 "smoothing: the noise's standard deviation, in the units of --bounds.  [default: the model's "
                 "--noise]"),
    options.count("--draws", most=10**8, help="smoothing: noisy copies of each sample.  [default: 1000]"),
    options.parsed("--alpha", parsing.number, "A", "smoothing: the chance that a radius is wrong.  [default: 0.001]"),
    options.parsed("--time-limit", parsing.number, "SECONDS",
                   "exact: for each sample and dimension. What is then still undecided is marked open.  [default: 60]"),
    options.selection(),
    options.shard,
    options.device,
    options.seed,
    options.output(),
    choices=CERTIFIERS,
)  # fmt: skip
def certify(**given: Any) -> None:
    """Prove radii within which no attack can succeed.

    An attack bounds success from below, and a certificate from above. Given both, on the same samples and subspaces,
    aggregate and plot bracket the truth.

    CHOICES

    ibp and crown take linear, convolution, pooling, batch-norm and residual layers, with ReLU, LeakyReLU, ELU, GELU,
    SiLU, sigmoid or tanh, and name any other. exact takes the first two activations, in coordinate subspaces at --norm
    inf, 1 or 0, and stores the examples that it finds.
    smoothing takes any model, but says nothing of the model without noise.
    """
    output = destination("certificate", given)
    from advdim_cli.analysis.text import report_sweep
    from advdim_cli.api.certify import certify_job

    if record := run_resumably(certify_job, given, output):
        report_sweep(record)
