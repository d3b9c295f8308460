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
    contents = {}
    if output.endswith(".h5"):
        with h5py.File(scratch(output)) as file:
            contents = dict(file.attrs) | {
                key: file[key][()]
                for key in ("sample", "dim", "distance", "fooled", "target", "radius", "success")
                if key in file
            }
    return SimpleNamespace(seconds=seconds, memory=memory, **contents)


def label(case, p):
    return f"{case.name} ℓ{'∞' if p == math.inf else p}"


def report(target, subject, goal, measured, met=None):
    """One row of a Markdown table."""
    verdict = {None: "", True: "met", False: "MISSED"}[None if met is None else bool(met)]
    print(f"| {target} | {subject} | {goal} | {measured} | {verdict} |", flush=True)
