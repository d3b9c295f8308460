"""Prints each speed, strength and memory target beside its measured figure, as a Markdown table."""

import math

import click
import torch

import attack_targets
import attacker_targets
import choice_targets
import defence_targets
import exact_targets
import input_targets
import prediction_targets
import search_targets
import tool_targets
from advdim_cli.models.devices import choose_device, device_name, has_fast_bfloat16
from cases import CASES
from networks import DATA, MODELS

ATTACK_PARTS = {
    "sweep": attack_targets.sweep,
    "gpu": attack_targets.gpu,
}
SINGLE_PARTS = {
    "memory": tool_targets.memory,
    "commands": tool_targets.commands,
    "fgsm": attacker_targets.fgsm,
    "targeted": attacker_targets.targeted,
    "sparse": attacker_targets.sparse,
    "square": attacker_targets.square,
    "autoattack": search_targets.autoattack,
    "exact": search_targets.exact,
    "overhead": search_targets.overhead,
    "bfloat16": search_targets.bfloat16,
    "predict": prediction_targets.prediction,
    "tenfold": tool_targets.tenfold,
    "published": exact_targets.published,
    "small-subspaces": exact_targets.small_subspaces,
    "crown": exact_targets.crown,
    "alpha-crown": exact_targets.alpha_crown,
    "columns": choice_targets.columns,
    "patches": choice_targets.patches,
    "directions": choice_targets.directions,
    "levels": input_targets.levels,
    "tables": input_targets.tables,
    "certificates": defence_targets.certificates,
}
TRAINING_PARTS = {
    "training": tool_targets.training,
    "smoothing": defence_targets.smoothing,
    "backdoor": defence_targets.backdoor,
    "adversarial": defence_targets.adversarial,
}
NORMS = {"inf": math.inf, "2": 2, "1": 1}


def choice(name, values):
    return click.option(name, type=click.Choice(values), multiple=True, default=list(values), help="Repeatable.")


@click.command(help=__doc__)
@choice("--part", [*ATTACK_PARTS, *SINGLE_PARTS, *TRAINING_PARTS])
@choice("--model", CASES)
@choice("--norm", NORMS)
@click.option("--device", default="cpu", show_default=True)
def main(part, model, norm, device):
    if not (DATA and MODELS):
        print("skipped: set ADVDIM_DATA and ADVDIM_MODELS; see docs/benchmarks.md")
        return
    chosen = choose_device(device)  # The peers get the same tuning of the allocator as advdim.
    for case in CASES.values():
        case.device = device
        if chosen.type == "cuda":
            case.batch_sizes = tuple(size * factor for size in case.batch_sizes[-1:] for factor in (4, 8))
    hardware = f"{device_name(chosen)}, {torch.get_num_threads()} threads, fast bfloat16: {has_fast_bfloat16(chosen)}"
    print(
        f"torch {torch.__version__} on {hardware}. The peers' totals are extrapolated from the cells that they ran.\n"
    )
    print("| target | case | goal | measured | |\n| --- | --- | --- | --- | --- |")
    for name in model:
        for measure in (ATTACK_PARTS[each] for each in part if each in ATTACK_PARTS):
            for p in norm:
                measure(CASES[name], NORMS[p])
    for each in part:
        if each in SINGLE_PARTS:
            SINGLE_PARTS[each]()
        elif each in TRAINING_PARTS:
            TRAINING_PARTS[each](device)


if __name__ == "__main__":
    main()
