"""Times xbackend against the bindings that it wraps, used as an expert would.

Usage: python benchmarks/run.py [SELECTOR ...] [-k WORD] [--repeats N]

The two sides of a case take turns, every result is checked, and medians are printed. The ratio is the
median of the ratios of neighbouring runs, so drift in the machine's speed cancels out.
"""

import argparse
import asyncio
import functools
import importlib
import inspect
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import xbackend as xb

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import ours
import pipeline

# The method of each side, its argument, how many operations that is, and the title.
CASES = [
    ("launch", 4000, 4000, "launch, three changing arguments"),
    ("launch_and_wait", 1000, 1000, "launch and wait"),
    ("round_trip", 300, 300, "upload 128 KiB, kernel, download, await"),
    ("mapped_loop", 200, 200, "map-write, kernel, map-read, awaited"),
    ("replay", 30, 30, "replay 100 launches"),
    ("allocate", 1000, 1000, "allocate 16 MiB, launch on it, free it"),
    ("upload", "pinned", 1, "256 MiB up, pinned"),
    ("download", "pinned", 1, "256 MiB down, pinned"),
    ("upload", "ordinary", 1, "256 MiB up, ordinary array"),
    ("download", "ordinary", 1, "256 MiB down, ordinary array"),
]


def measure(prepare):
    """`prepare` returns the work to time, and a check of its result."""
    work, check = prepare()

    async def timed():
        began = time.perf_counter()
        await work()
        return time.perf_counter() - began

    if inspect.iscoroutinefunction(work):
        seconds = asyncio.run(timed())
    else:
        began = time.perf_counter()
        work()
        seconds = time.perf_counter() - began
    check()
    return seconds


def compare(title, first, second, operations, repeats):
    sides, times = (first, second), ([], [])
    for repeat in range(repeats + 1):
        for side in (0, 1) if repeat % 2 else (1, 0):
            times[side].append(measure(sides[side]) / operations * 1e6)
    mine, theirs = times[0][1:], times[1][1:]  # the first round warms up
    ratio = statistics.median(a / b for a, b in zip(mine, theirs, strict=True))
    medians = " | ".join(f"{statistics.median(side):10.1f}" for side in (mine, theirs))
    print(f"| {title:<42} | {medians} | {ratio:5.2f} |")
    sys.stdout.flush()


def run_device(device, word, repeats):
    print(
        f"\n{device.selector}: {device.name}, driver {device.driver_version}, {os.cpu_count()} host cores\n"
    )
    print(f"| {'case':<42} | {'ours, µs':>10} | {'raw, µs':>10} | ratio |\n|---|---:|---:|---:|")
    with xb.open(device) as ctx:
        sides = ours.Ours(ctx), importlib.import_module(f"raw_{device.backend}").Raw(ctx.native())
        for method, argument, operations, title in CASES:
            if word in title:
                calls = [functools.partial(getattr(side, method), argument) for side in sides]
                compare(title, *calls, operations, repeats)
        if word in (title := "pipeline: three queues against one"):
            job, queues = pipeline.Pipeline(ctx, 256), [ctx.create_queue() for _ in range(3)]
            calls = [
                lambda q=q: (functools.partial(job.run, *q), job.check) for q in (queues, [ctx.queue] * 3)
            ]
            compare(title, *calls, 1, min(repeats, 7))


def import_time(repeats):
    script = "import numpy, time; t = time.perf_counter(); import xbackend; print(time.perf_counter() - t)"
    with tempfile.TemporaryDirectory() as bytecode:  # the first run fills it, as installing would
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        runs = [
            float(subprocess.check_output([sys.executable, "-c", script], env=env))
            for _ in range(repeats + 1)
        ]
    print(f"\nimport xbackend, after numpy {np.__version__}: {statistics.median(runs[1:]) * 1e3:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("-k", default="", help="only the cases whose title has this word")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    for selector in options.selectors:
        for device in xb.devices(selector):
            run_device(device, options.k, options.repeats)
    if options.k in "import":
        import_time(options.repeats)


if __name__ == "__main__":
    main()
