from typing import Any

import click

from advdim_cli.commands import options, parsing
from advdim_cli.commands.running import destination, run_resumably
from advdim_cli.reporting import log


@options.command(
    "train",
    """
    advdim train -d mnist-mini --arch madry-cnn -o model.h5
    advdim train -d sensors.npz --bounds none --arch mlp -o model.h5
    advdim train -d mnist --arch madry-cnn --adversarial --norm inf --eps 0.3 -o robust.h5
    advdim train -d mnist-mini --arch madry-cnn --noise 0.5 --dims 25% -o for-smoothing.h5
    advdim train -d mnist-mini --arch madry-cnn --backdoor --target 0 -o poisoned.h5
    torchrun --nproc-per-node 8 -m advdim_cli train -d imagenet --arch resnet50 --recipe paper -o model.h5
    """,
    options.data(),
    options.bounds,
    click.option("--arch", type=click.Choice(["madry-cnn", "resnet9", "resnet50", "mlp", "linear"]), required=True,
                 help="The network."),
    click.option("--recipe", type=click.Choice(["fast", "paper"]), default="fast", show_default=True,
                 help="A short one-cycle schedule, or the paper's Appendix B.1."),
    options.count("--epochs", most=10**6, help="Passes over the data.  [default: the recipe's]"),
    click.option("--augment/--no-augment", default=None,
                 help="Shift and mirror pictures.  [default: for ResNets on colour pictures]"),
    click.option("--adversarial", is_flag=True, help="Train on attacked samples; needs --norm and --eps."),
    options.norm(required=False),
    options.parsed("--eps", parsing.number, "EPS", "The attack's budget, as 0.3 or 8/255."),
    options.count("--steps", most=10**4, help="The attack's steps for each batch.  [default: 8]"),
    options.parsed("--noise", parsing.number, "SIGMA", "Add Gaussian noise, for 'advdim certify --method smoothing'."),
    options.subspaces,
    click.option("--backdoor", is_flag=True, help="Poison some training samples with a trigger and a target class."),
    click.option("--target", metavar="CLASS", help="The backdoor's class, by index or name.  [default: 0]"),
    options.parsed("--poison", parsing.number, "SHARE", "The share of samples to poison.  [default: 0.05]"),
    click.option("--trigger", type=options.FILE, metavar="FILE",
                 help="A .npy array of an input's shape, with NaN where it writes nothing.  [default: a chequered "
                 "corner at the bottom right]"),
    options.count("--batch-size", help="Inputs in one call of the network; gradients add up over the recipe's batch."),
    options.device,
    options.seed,
    options.output(),
)  # fmt: skip
def train(**given: Any) -> None:
    """Train a classifier and write a model file.

    A tenth of the training data, at most 5,000 samples, is held out for validation. The data's mean and standard
    deviation are stored in the model and applied inside it. With -o, an interrupted run goes on from its last epoch.

    --adversarial is Madry et al.'s min-max training. Its budget grows over the first 30% of the steps, and the
    weights with the best validation accuracy under attack are kept. With -s or --dims, the attack and the noise stay
    inside subspaces, drawn afresh for each batch at one of the dimensions.
    """
    output = destination("model", given)
    from advdim_cli.analysis.text import scores_text
    from advdim_cli.api.train import train_job

    if model := run_resumably(train_job, given, output):
        log.info("%s", scores_text(model))
