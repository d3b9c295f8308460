"""find-subspaces beside trying every subspace."""

import itertools
import time

import numpy as np
from sklearn.datasets import load_breast_cancer

import advdim_cli as advdim
import networks
from measure import report


def _redundant_table(columns):
    """Each hidden cause shows in three noisy columns."""
    random = np.random.default_rng(0)
    causes = random.normal(size=(600, columns // 3))
    x = causes.repeat(3, axis=1) + random.normal(0, 0.3, (600, columns))
    return x.astype(np.float32), (causes @ random.normal(size=columns // 3) + causes[:, 0] * causes[:, 1] > 0).astype(
        int
    )


def _timed(function, **given):
    start = time.perf_counter()
    return function(**given, quiet=True), time.perf_counter() - start


def _every_set(given, size):
    """Success in each, by one attack on the rows repeated with a mask each."""
    x = given["data"]
    sets = list(itertools.combinations(range(x.shape[1]), size))
    masks = np.array([np.isin(range(x.shape[1]), each) for each in sets]).repeat(len(x), axis=0)
    subspaces = advdim.sample_subspaces(shape=x.shape[1], family="mask", source=masks)
    found, seconds = _timed(advdim.attack, **given | {"data": np.tile(x, (len(sets), 1))}, subspaces=subspaces)
    return dict(zip(map(frozenset, sets), found.fooled.reshape(len(sets), -1).mean(axis=1), strict=True)), seconds


def columns():
    x, y = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    relative, cancer = {"low": 0, "relative": True}, (x[order].astype(np.float32), y[order])
    for name, (x, y), bounds, eps in (
        ("breast cancer", cancer, relative, 0.1),
        ("redundant", _redundant_table(15), None, 0.5),
    ):
        model = advdim.train(x[200:], y[200:], arch="mlp", bounds=None, quiet=True)
        given = {"model": model, "data": x[:200], "labels": "predicted", "bounds": bounds, "norm": "inf", "eps": eps}
        success, their_seconds = _every_set(given, 3)
        found, seconds = _timed(advdim.find_subspaces, **given, dims=3, held_out=0)
        ours, worst = success[frozenset(found.chosen[0, 0].tolist())], max(success.values())
        measured = f"{ours:.1%} against {worst:.1%} (random {np.mean(list(success.values())):.1%})"
        measured += f", {seconds:.1f} s against {their_seconds:.0f}"
        report(
            "choice",
            f"{name}, {len(success)} triples",
            "within 1 point, 20 times as fast",
            measured,
            ours >= worst - 0.0101 and 20 * seconds < their_seconds,
        )

        def left(locked, success=success):
            return max(share for each, share in success.items() if not each & set(locked))

        locked = advdim.find_subspaces(**given, dims=3, held_out=0, defend=True, quiet=True).locked[1:4].tolist()
        best = min(map(left, itertools.combinations(range(x.shape[1]), 3)))
        report(
            "choice",
            f"{name}, three locks",
            "within 1 point of the best",
            f"{left(locked):.1%} against {best:.1%}",
            left(locked) <= best + 0.0101,
        )


def _grid_of_places(given, x, y, most_seconds):
    """How many photos are fooled at one of 7×7 places, and the seconds. A row of places is one attack."""
    start, fooled, rows = time.perf_counter(), np.zeros(len(x), bool), np.arange(len(x)).repeat(7)
    for top in range(8, 224, 32):
        masks = np.zeros((len(x), 7, *x.shape[1:]), bool)
        for place, side in enumerate(range(8, 224, 32)):
            masks[:, place, :, top : top + 16, side : side + 16] = True
        subspaces = advdim.sample_subspaces(shape=x.shape[1:], family="mask", source=masks.reshape(-1, *x.shape[1:]))
        found = advdim.attack(**given, data=x[rows], labels=y[rows], subspaces=subspaces, quiet=True)
        fooled |= found.fooled.reshape(-1, 7).any(axis=1)
        if time.perf_counter() - start > most_seconds:
            break
    return fooled.sum(), time.perf_counter() - start


def patches(photos=5):
    """Where every photo is fooled the grid cannot do better, so it is stopped once it has taken five times as long."""
    inputs = networks.subject("resnet18").inputs
    chosen = np.linspace(0, len(inputs) - 1, photos).astype(int)
    x, y = inputs.read(chosen), inputs.labels[chosen]
    given = {"model": networks.options("resnet18")["model"], "norm": "inf", "eps": 1, "ignore_accuracy": True}
    found, seconds = _timed(
        advdim.find_subspaces,
        **given,
        data=x,
        labels=y,
        family="patch",
        dims="16x16",
        per_sample=True,
    )
    ours = round(found.score[0] * photos)
    theirs, their_seconds = _grid_of_places(given, x, y, 5 * seconds if ours == photos else np.inf)
    report(
        "choice", "ResNet18, 16×16 patch against a 7×7 grid", "as many, in a fifth of the time",
        f"{ours} against {theirs} of {photos}, {seconds:.0f} s against {their_seconds:.0f}",
        ours >= theirs and 5 * seconds < their_seconds,
    )  # fmt: skip


def directions(names=("madry", "wong", "small-adv", "robust-resnet", "resnet9", "resnet18-112")):
    """The ratio is the random dimension that has the median distance of 32 chosen directions, over 32."""
    for name in names:
        size = networks.subject(name).probe[0].numel()
        count = {"resnet9": 200, "resnet18-112": 64}.get(name, 1000)
        dims = np.geomspace(32, size, 6).round().astype(int)
        chosen, seconds = _timed(
            advdim.find_subspaces, **networks.keywords(name), family="directions", dims=32, norm=2, samples=count
        )
        subspaces = advdim.sample_subspaces(shape=networks.subject(name).inputs.shape, family="fast-dense", dims=dims)
        distance = advdim.attack(
            **networks.keywords(name), subspaces=subspaces, norm=2, index=chosen.scored_on, quiet=True
        ).distance
        median = np.median(distance[distance[:, -1] > 0], axis=0)
        ratio = np.exp(np.interp(-np.log(chosen.score[0]), -np.log(median), np.log(dims))) / 32
        measured = f"{ratio:.1f}; median {chosen.score[0]:.3g} against {median[0]:.3g}"
        measured += f"; {count} samples chose in {seconds:.0f} s"
        report(
            "choice",
            f"{name}, ℓ2, 32 directions",
            "a ratio of 16" * (name == "madry"),
            measured,
            ratio >= 16 if name == "madry" else None,
        )
