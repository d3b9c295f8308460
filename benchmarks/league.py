"""The league: the search's strength on many networks, against each sample's best-known distance.

Every run lowers the best-known distances wherever it does better, so report last.
"""

import json
import math
from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

import click
import numpy as np

import league_peers
import league_table
from advdim_cli.attacks import search, settings
from league_table import ENTRANTS, Cell, attack, best_known, closeness, enter
from networks import DATA, MODELS

_QUICK = ("wong", "lpd-mlp-0.3", "sigmoid", "tabular", "lpd-mlp-0.1", "plain-mlp", "signal")
_HALVES = {"tuning": True, "held-out": False}
_SWEEP_DIMS, _LARGE_SWEEP_DIMS = 12, 5
_PGD_STEPSIZES = (0.1, 0.25, 0.5)
_ABLATIONS = {
    "no smoothing": {"smoothing": 0},
    "no momentum": {"momentum": 0},
    "a fixed pace": {"step_rate": 0},
    "one class": {"classes": 1},
    "no restarts": {"most_rounds": 0},
    "one smoothing for all restarts": {"restart_noise": 0},
    "no kick": {"kick": 0},
    "runs of one length": {"run_growth": 0},
    "four rounds for every sample": {"least_gain": 0, "most_rounds": 4},
}


def _chosen(context, parameter, names):
    groups = {
        half: [name for name, each in ENTRANTS.items() if each.tuning == tuning] for half, tuning in _HALVES.items()
    }
    groups["quick"] = _QUICK
    return [each for name in names for each in groups.get(name, [name])] or list(ENTRANTS)


networks_argument = click.argument(
    "names", type=click.Choice([*ENTRANTS, *_HALVES, "quick"]), nargs=-1, callback=_chosen
)
results_option = click.option("--results", type=click.File("a"), default="league.jsonl", show_default=True)


def cells(name):
    norms = click.get_current_context().find_root().params["norms"]
    return [cell for cell in league_table.cells(name) if not norms or cell.p in norms]


@click.group(help=__doc__)
@click.option("--norm", "norms", type=float, multiple=True, help="Only the cells of this norm.")
def main(norms):
    if not (DATA and MODELS):
        print("skipped: set ADVDIM_DATA and ADVDIM_MODELS; see docs/benchmarks.md")
        raise SystemExit


def _note(results, who, cell, **facts):
    if "distance" in facts:
        enter(cell, facts["distance"])
    facts = {key: np.asarray(value).tolist() for key, value in facts.items()}
    print(json.dumps({"who": who, "cell": vars(cell), **facts}), file=results, flush=True)


@main.command()
@networks_argument
@results_option
@click.option("--effort", default="standard", show_default=True)
@click.option("--seed", default=0, help="Of the search's random starts. The subspaces stay the same.")
def alone(names, results, effort, seed):
    """Each cell by itself."""
    for cell in (cell for name in names for cell in cells(name)):
        # The black-box search adds nothing where gradients are sound, and costs most of the time on large networks.
        with patch.object(search.Objective, "noise", _reseeded(seed)):
            found = attack(cell, "--effort", effort, "--queries", 1)
        _note(results, effort + f" seed {seed}" * bool(seed), cell, distance=found.distance[:, 0], passes=found.passes)


def _reseeded(seed, noise=search.Objective.noise):
    """The option --seed of advdim would also choose other samples."""
    return lambda self, rows, attempt, length: noise(self, rows, attempt + 977 * seed, length)


@main.command()
@networks_argument
@results_option
def sweep(names, results):
    """The cells of random coordinates, as parts of one sweep."""
    for name in names:
        entrant = ENTRANTS[name]
        grid = np.geomspace(entrant.dims[0], entrant.dims[-1], _LARGE_SWEEP_DIMS if entrant.large else _SWEEP_DIMS)
        for whole in (cell for cell in cells(name) if cell.dim == entrant.dims[-1]):
            found = attack(whole, dims=sorted({*grid.round().astype(int), *entrant.dims}))
            for dim in entrant.dims:
                distance = found.distance[:, list(found.dim).index(dim)]
                _note(
                    results, "sweep", replace(whole, dim=dim), distance=distance, passes=found.passes / len(found.dim)
                )


@main.command()
@networks_argument
@results_option
def budgets(names, results):
    """One run for each budget: the best-known median, and the whole box at ℓ∞. Beside it, 16 steps of PGD."""
    for cell in (cell for name in names for cell in cells(name)):
        best = best_known(cell)
        if not len(known := best[np.isfinite(best) & (best > 0)]):
            continue
        median = float(np.median(known))
        for budget in [
            math.floor(median) if cell.p == 0 else median,
            *[1.0] * (cell.p == math.inf and cell.family != "dct"),
        ]:
            found, peer = attack(cell, "--eps", budget), math.nan
            if cell.p and league_peers.takes(cell):
                peer = max((league_peers.pgd(cell, budget, each) | (best == 0)).mean() for each in _PGD_STEPSIZES)
            _note(results, "budgets", cell, eps=budget, success=found.fooled.mean(), pgd=peer, passes=found.passes)


@main.command()
@networks_argument
@results_option
def peers(names, results):
    """FMN, PDPGD, DDN and σ-zero, then APGD and Square just below the best-known distances."""
    for name in names:
        steps = 40 if ENTRANTS[name].large else {"resnet9": 60, "madry": 150, "trades": 150}.get(name, 300)
        for cell in cells(name):
            for peer, distance in league_peers.challengers(cell, steps):
                _note(results, peer, cell, distance=distance)


@main.command()
@networks_argument
@results_option
def ablate(names, results):
    """The default search with one part taken out at a time, in the cells of the largest and smallest dimension."""
    for title, changes in {"nothing taken out": {}, **_ABLATIONS}.items():
        with patch.object(settings, "STANDARD", replace(settings.STANDARD, **changes)):
            for name in names:
                for cell in (cell for cell in cells(name) if cell.dim in ENTRANTS[name].dims[::2] and cell.p):
                    found = attack(cell)
                    _note(results, title, cell, distance=found.distance[:, 0], passes=found.passes)


@main.command()
@networks_argument
@click.option("--time-limit", default=1.0, show_default=True, help="Seconds for each sample.")
@click.option("--dim", default=32, show_default=True, help="Or the network's smallest, if that is less.")
def exact(names, time_limit, dim):
    """The default attack against the solver's distances, for piecewise-linear networks."""
    for name in names:
        for cell in (Cell(name, "basis", min(dim, ENTRANTS[name].dims[0]), p) for p in (math.inf, 1, 0)):
            found = attack(cell).distance[:, 0]
            solved = attack(cell, "--method", "exact", "--time-limit", time_limit, command="certify")
            distance, radius = solved.distance[:, 0], solved.radius[:, 0]
            enter(cell, distance)
            # At ℓ0 a radius is the largest count that is safe, so a closed bracket is one wide.
            closed = (radius + (cell.p == 0) >= 0.998 * distance) & (distance > 0) & np.isfinite(distance)
            ratios = distance[closed] / found[closed]
            fooled = (np.isfinite(distance) & (distance > 0)).sum()
            print(f"{cell}: {closed.sum()} of {fooled} distances are exact, closeness {ratios.mean():.4f}", flush=True)


@main.command()
@click.argument("files", type=click.File(), nargs=-1, required=True)
@click.option("--by-network", is_flag=True)
def report(files, by_network):
    """Closeness for each entrant and half, from the last result of each cell."""
    groups = defaultdict(dict)
    for row in (json.loads(line) for file in files for line in file):
        cell = Cell(**row["cell"])
        half = cell.network if by_network else "tuning" if ENTRANTS[cell.network].tuning else "held-out"
        groups[row["who"], half][cell, row.get("eps")] = row
    print("| entrant | networks | cells | mean | worst | passes a sample |\n| --- | --- | --- | --- | --- | --- |")
    for (who, half), rows in sorted(groups.items()):
        passes = np.median(
            [row.get("passes", math.nan) / ENTRANTS[cell.network].samples for (cell, _), row in rows.items()]
        )
        mean, worst = _budget_scores(rows) if who == "budgets" else _distance_scores(rows)
        print(f"| {who} | {half} | {len(rows)} | {mean} | {worst} | {passes:.0f} |")


def _distance_scores(rows):
    scores = {cell: closeness(cell, row["distance"]) for (cell, _), row in rows.items()}
    scores = {cell: score for cell, score in scores.items() if math.isfinite(score)}
    worst = min(scores, key=scores.get)
    return (
        f"{np.mean(list(scores.values())):.3f}",
        f"{scores[worst]:.3f} ({worst}); {sum(each < 0.93 for each in scores.values())} below 0.93",
    )


def _budget_scores(rows):
    """In points of success."""
    behind = {
        key: 100 * ((league_table.best_known(key[0]) <= key[1]).mean() - row["success"]) for key, row in rows.items()
    }
    below_pgd = sum(row["success"] < row["pgd"] - 1e-9 for row in rows.values())
    worst = max(behind, key=behind.get)
    return (
        f"{np.mean(list(behind.values())):.1f} points below the best known",
        f"{behind[worst]:.1f} ({worst[0]}); {sum(each > 3 for each in behind.values())} over 3 points; "
        f"{below_pgd} below PGD",
    )


if __name__ == "__main__":
    main()
