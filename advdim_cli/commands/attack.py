from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.commands.running import destination, run_resumably
from advdim_cli.registry import ATTACKS


@options.command(
    "attack",
    """
    advdim attack -m model.h5 -d mnist-mini --dims log:8:784:16 --norm inf -o attack.h5
    advdim attack -m nets.py:resnet9 --weights ckpt.pt --mean .49,.48,.45 --std .25,.24,.26 \\
      -d test.npz --dims full --norm inf --eps 8/255 -o one.h5
    advdim attack -m timm:resnet50.tv_in1k -d photos/ --samples 32 -s low.h5 --norm 2 -o attack.h5
    advdim attack -m model.h5 -d mnist-mini --dims full --norm 0 --target random -o fewest.h5
    advdim attack -m model.h5 -d mnist-mini --dims 50% --norm inf --eps 0.3 --method square -o square.h5
    """,
    options.model_and_data,
    options.subspaces,
    options.norm(),
    options.eps("Fixed budgets, in the units of --bounds"),
    click.option("--method", type=click.Choice(list(ATTACKS)), metavar="NAME",
                 help="One of the methods above.  [default: min-norm, or pgd with --eps]"),
    click.option("--target", metavar="CLASS",
                 help="Count only this class as success: an index, a name, random (any but the label), or a .npy or "
                 "text file with a class for each sample of the data set."),
    click.option("--reject", metavar="CLASS",
                 help="An output that means 'no answer', and so is no win for the attacker."),
    options.effort("thorough takes longer runs and more restarts, and checks some samples with the black-box search."),
    options.count("--steps", most=10**6,
                  help="Steps of the first run of min-norm and pgd, or of the paper's methods.  [default: 12, or 16]"),
    click.option("--stepsizes", type=options.FILE, metavar="FILE",
                 help="Fixed step sizes from 'advdim stepsize -o'. pgd tries them after its own search."),
    options.count("--queries", most=10**7,
                  help="The black-box search's limit for each sample, dimension and budget.  [default: 5000]"),
    click.option("--save-examples", is_flag=True, help="Store the adversarial inputs, for verify and plot."),
    options.selection(),
    options.shard,
    options.device,
    click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16"]), default="auto", show_default=True,
                 help="Of the search; auto is float32 with --effort thorough. Results are decided in float32."),
    click.option("--compile", is_flag=True,
                 help="Search with torch.compile, which can repay its start-up in a long run."),
    options.seed,
    options.output(),
    choices=ATTACKS,
)  # fmt: skip
def attack(**given: Any) -> None:
    """Search for adversarial examples inside subspaces.

    The model is checked first, and any reason to doubt the result is printed and stored. With -o, an interrupted run
    goes on from where it stopped. Where a sample's gradient is dead or untrue, min-norm and pgd fall back on square.

    CHOICES

    At --norm 0, a distance is the fewest coordinates of the subspace that must change.
    """
    output = destination("attack", given)
    from advdim_cli.analysis.text import report_sweep
    from advdim_cli.api.attack import attack_job

    if record := run_resumably(attack_job, given, output):
        report_sweep(record)
