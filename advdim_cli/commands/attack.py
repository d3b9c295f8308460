from typing import Any

import click

from advdim_cli.commands import options
from advdim_cli.errors import InputError

METHOD_NAMES = ["min-norm", "pgd", "paper-pgd", "paper-pgd-argmax"]


@options.command(
    "attack",
    """
    advdim attack -m model.h5 -d mnist-mini --dims log:8:784:16 --norm inf -o attack.h5
    advdim attack -m nets.py:resnet9 --weights ckpt.pt --mean .49,.48,.45 --std .25,.24,.26 \\
      -d test.npz --dims full --norm inf --eps 8/255 -o one.h5
    advdim attack -m timm:resnet50.tv_in1k -d photos/ --samples 32 -s low.h5 --norm 2 -o attack.h5
    """,
    options.model_and_data,
    click.option("-s", "--subspaces", type=options.FILE, metavar="FILE", help="A file from 'advdim sample-subspaces'."),
    click.option("--dims", metavar="DIMS", help=f"In place of -s, random coordinates: {options.DIMS_FORMS}."),
    options.norm,
    click.option("--eps", metavar="EPS", help=f"Fixed budgets, in the units of --bounds: {options.EPS_FORMS}."),
    click.option("--method", type=click.Choice(METHOD_NAMES), metavar="NAME",
                 help="One of the methods above.  [default: min-norm, or pgd with --eps]"),
    click.option("--effort", type=click.Choice(["standard", "thorough"]), default="standard", show_default=True,
                 help="thorough tries more rival classes, more steps and restarts."),
    options.count("--steps", most=10**6,
                  help="Steps of each attempt at a fixed budget; for min-norm, the limit at each dimension."),
    click.option("--stepsizes", type=options.FILE, metavar="FILE", help="Fixed step sizes from 'advdim stepsize -o'."),
    options.count("--samples", help="Attack a random subset of this size.  [default: every sample]"),
    click.option("--index", metavar="A:B", help="Attack samples A to B-1."),
    click.option("--shard", metavar="I/N", default="0/1", help="Attack part I of N, counted from 0."),
    click.option("--save-examples", is_flag=True, help="Store the adversarial inputs, for verify and plot."),
    click.option("--ignore-accuracy", is_flag=True, help="Go on even if clean accuracy is no better than chance."),
    options.count("--batch-size", help="Inputs in one call of the model.  [default: from the model and the memory]"),
    options.device,
    click.option("--precision", type=click.Choice(["auto", "float32", "bfloat16"]), default="auto", show_default=True,
                 help="Of the search; auto is float32 with --effort thorough. Results are decided in float32."),
    click.option("--compile", is_flag=True,
                 help="Search with torch.compile, which can repay its start-up in a long run."),
    options.seed,
    options.output(),
)  # fmt: skip
def attack(path: str, force: bool, no_cache: bool, **given: Any) -> None:
    """Search for adversarial examples inside subspaces.

    The model is checked first, and any reason to doubt the result is printed and stored. With -o, an interrupted run
    goes on from where it stopped.

    \b
    min-norm          each sample's smallest distance in each subspace: every budget at once
    pgd               whether each sample can be fooled within each budget of --eps
    paper-pgd         the paper's Appendix B.2 to the letter, as a baseline
    paper-pgd-argmax  the same with the step of Eq. B.16, at --norm 1
    """
    if (given["subspaces"] is None) == (given["dims"] is None):
        raise InputError("give exactly one of -s FILE (or -s - in a pipe) and --dims")
    from advdim_cli.store.output import Output

    sources = [given[key] for key in ("model", "weights", "data", "subspaces", "stepsizes", "bounds", "classes")]
    if sources.count("-") > 1:
        raise InputError("only one input can be '-', standard input")
    output = Output(path, "attack", [*sources, given["model"].rpartition(":")[0]], force, not no_cache)
    from advdim_cli.analysis.text import report_attack
    from advdim_cli.runs.attack_job import run_attack
    from advdim_cli.runs.attack_plan import AttackOptions

    with options.users_code_prints_to_stderr():
        if record := run_attack(AttackOptions(**given), output):
            report_attack(record)
