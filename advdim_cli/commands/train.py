import math
from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.reporting import log


@options.command(
    "train",
    """
    advdim train -d mnist-mini --arch madry-cnn -o model.h5
    advdim train -d sensors.npz --bounds none --arch mlp -o model.h5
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
    options.device,
    options.seed,
    options.output(),
)  # fmt: skip
def train(path: str, force: bool, no_cache: bool, **given: Any) -> None:
    """Train a classifier and write a model file.

    A tenth of the training data, at most 5,000 samples, is held out for validation. The data's mean and standard
    deviation are stored in the model and applied inside it. With -o, an interrupted run goes on from its last epoch.
    """
    from advdim_cli.store.output import Output

    output = Output(path, "model", [given["data"], given["bounds"]], force, not no_cache)
    from advdim_cli.runs.train_job import TrainOptions, run_training

    if model := run_training(TrainOptions(**given), output):
        tested = f", test accuracy {model.test_accuracy:.2%}" if math.isfinite(model.test_accuracy) else ""
        log.info("%s", f"validation accuracy {model.validation_accuracy:.2%}{tested}")
