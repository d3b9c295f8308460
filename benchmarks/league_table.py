"""The league's cells, each sample's best-known distance in them, and closeness."""

import fcntl
import json
import math
import time
from dataclasses import dataclass

import numpy as np

import networks
from advdim_cli.commands.main import run
from advdim_cli.store.output import atomic
from measure import contents, scratch
from own_networks import FOLDER

_BEST_KNOWN = FOLDER / "best_known.json"
_EVERY_NORM = (math.inf, 2, 1, 0)


@dataclass(frozen=True)
class Entrant:
    """`dims` are of random coordinates. Only the networks marked `tuning` had a say in the search's constants."""

    tuning: bool
    samples: int
    dims: tuple[int, ...]
    patch: int | None
    dense: tuple[str, int]
    large: bool = False


def _mnist(tuning, samples=60):
    return Entrant(tuning, samples, (78, 261, 784), 100, ("dct", 78))


def _cifar(tuning, samples):
    return Entrant(tuning, samples, (31, 307, 3072), 108, ("dct", 108))


def _imagenet(tuning, samples, side):
    return Entrant(tuning, samples, (3 * side**2 // 100, 3 * side**2), 3 * (side // 8) ** 2, ("dct", 768), large=True)


ENTRANTS = {
    "madry": _mnist(True, 30),
    "wong": _mnist(True),
    "trades": _mnist(True, 30),
    "lpd-mlp-0.3": _mnist(True),
    "sigmoid": _cifar(True, 40),
    "tabular": Entrant(True, 60, (3, 10, 30), None, ("grassmannian", 10)),
    "resnet9": _cifar(True, 8),
    "resnet18-112": _imagenet(True, 6, 112),
    "wk17a": _mnist(False),
    "lpd-mlp-0.1": _mnist(False),
    "plain-mlp": _mnist(False),
    "small-adv": _mnist(False),
    "robust-resnet": _cifar(False, 40),
    "signal": Entrant(False, 40, (38, 128, 384), None, ("fast-dense", 38)),
    "resnet50-112": _imagenet(False, 4, 112),
    "vit-tiny": _imagenet(False, 3, 224),
}


@dataclass(frozen=True)
class Cell:
    network: str
    family: str
    dim: int
    p: float

    def __str__(self):
        return f"{self.network} {self.family} d={self.dim} p={self.p}"


def cells(name):
    entrant = ENTRANTS[name]
    found = [Cell(name, "basis", dim, p) for p in _EVERY_NORM for dim in entrant.dims]
    count = 1 if entrant.large else 2
    found += [Cell(name, "patch", entrant.patch, p) for p in (math.inf, 1)[:count] if entrant.patch]
    return found + [Cell(name, *entrant.dense, p) for p in (2, math.inf)[:count]]


def attack(cell, *options, dims=None, command="attack"):
    """Run the command in this process. Returns its file's contents and its seconds."""
    shape = "x".join(map(str, networks.subject(cell.network).inputs.shape))
    dims = ",".join(map(str, dims or [cell.dim]))
    subspaces, output = scratch("league-subspaces.h5"), scratch(f"league-{command}.h5")
    line = ["sample-subspaces", "--shape", shape, "--family", cell.family, "--dims", dims, "-q", "-o", subspaces]
    assert run(line) == 0
    line = [command, *networks.flags(cell.network), "--samples", ENTRANTS[cell.network].samples, "-s", subspaces]
    start = time.perf_counter()
    assert run(list(map(str, [*line, "--norm", cell.p, *options, "-q", "--no-cache", "-o", output]))) == 0
    return contents(output, seconds=time.perf_counter() - start)


def _table():
    return json.loads(_BEST_KNOWN.read_text()) if _BEST_KNOWN.exists() else {}


def best_known(cell):
    """0 for a clean error, and infinite where no attack has found an example."""
    unknown = [None] * ENTRANTS[cell.network].samples
    return np.array([math.inf if each is None else each for each in _table().get(str(cell), unknown)])


def enter(cell, distances):
    """Lower the best-known distances wherever these are smaller, here and in the larger nested subspaces."""
    with _BEST_KNOWN.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several parts of the league may run at once.
        table = _table()
        for other in cells(cell.network):
            if (other.family, other.p) == (cell.family, cell.p) and other.dim >= cell.dim:
                lowest = np.fmin(best_known(other), distances)
                table[str(other)] = [float(f"{each:.5g}") if math.isfinite(each) else None for each in lowest]
        lines = (f"{json.dumps(key)}: {json.dumps(table[key], separators=(',', ':'))}" for key in sorted(table))
        with atomic(_BEST_KNOWN) as stream:
            stream.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())


def closeness(cell, distances):
    """Over the samples with a known example, the mean of best-known distance ÷ distance. A miss counts 0."""
    best = best_known(cell)
    known = np.isfinite(best) & (best > 0)
    return float(np.mean((best[known] / np.asarray(distances)[known]).clip(max=1))) if known.any() else math.nan
