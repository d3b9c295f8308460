"""Timing whole processes, and printing each target beside its figure."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import h5py

SCRATCH = tempfile.TemporaryDirectory(prefix="advdim-benchmark-")
ADVDIM = [sys.executable, "-m", "advdim_cli"]

# A child inherits its parent's peak memory, so a small process in between does the measuring.
_TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.PIPE, check=True)
print([time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024])
"""


def scratch(name):
    return str(Path(SCRATCH.name, name))


def timed(*command):
    """The wall time in seconds and the peak memory in MiB of a process."""
    timer = subprocess.run([sys.executable, "-c", _TIMER, *map(str, command)], stdout=subprocess.PIPE, check=True)
    return json.loads(timer.stdout)


def advdim(*arguments, output="out.h5"):
    """Run a command as a user does. Returns its time, its memory, and the small contents of its file."""
    seconds, memory = timed(*ADVDIM, *arguments, "-q", "--no-cache", "--force", "-o", scratch(output))
    if output.endswith(".h5"):
        return contents(scratch(output), seconds=seconds, memory=memory)
    return SimpleNamespace(seconds=seconds, memory=memory)


def contents(path, **more):
    """A file's attributes and small datasets."""
    with h5py.File(path) as file:
        wanted = ("sample", "dim", "eps", "distance", "fooled", "target", "radius", "success")
        return SimpleNamespace(**file.attrs, **{key: file[key][()] for key in wanted if key in file}, **more)


def label(case, p):
    return f"{case.name} ℓ{'∞' if p == math.inf else p}"


def report(target, subject, goal, measured, met=None):
    """One row of a Markdown table."""
    verdict = {None: "", True: "met", False: "MISSED"}[None if met is None else bool(met)]
    print(f"| {target} | {subject} | {goal} | {measured} | {verdict} |", flush=True)
