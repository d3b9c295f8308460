"""What 8-bit images cost the search, and how fast a large table loads."""

import io
import time
from pathlib import Path

import numpy as np

import advdim_cli as advdim
import networks
from advdim_cli.data.catalogue import open_dataset
from advdim_cli.data.dataset import Request
from measure import report, scratch


def levels():
    resnet18 = {"model": "timm:resnet18.a1_in1k", "data": f"{networks.DATA}/imagenet-sample"}
    for name, given, count, most in (
        ("madry", networks.keywords("madry"), 200, 1.02),
        ("resnet18", resnet18, 12, 1.15),
    ):
        runs = []
        for allowed, samples in ((None, 1), (None, count), (256, count)):  # The first pays for imports.
            start = time.perf_counter()
            distance = advdim.attack(**given, dims="full", norm=2, samples=samples, levels=allowed, quiet=True).distance
            runs.append((np.median(distance[distance > 0]), time.perf_counter() - start))
        ratio, slower = np.divide(runs[2], runs[1])
        measured = f"{ratio:.3f} times the median of {runs[1][0]:.3g}, in {slower:.2f} times the time"
        report("levels", f"{name}, ℓ2, {count} samples", f"{most} and 1.5", measured, ratio <= most and slower <= 1.5)


def tables():
    block, file = io.StringIO(), Path(scratch("large.csv"))
    np.savetxt(block, np.c_[np.random.default_rng(0).normal(size=(10**4, 100)), np.arange(10**4) % 2], "%.6g", ",")
    file.write_text(",".join([*(f"c{each}" for each in range(100)), "label\n"]) + block.getvalue() * 100)
    start = time.perf_counter()
    count = len(open_dataset(file, None, {}, Request()))
    seconds = time.perf_counter() - start
    report(
        "tables",
        f"{count:,} rows of 100 columns, {file.stat().st_size / 1e6:.0f} MB",
        "< 10 s",
        f"{seconds:.1f} s",
        seconds < 10,
    )
