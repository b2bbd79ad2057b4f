"""A copy between two contexts, against a download followed by an upload.

Usage: python benchmarks/between_devices.py [SOURCE [TARGET]] [--mib N] [--repeats N]

The two ways take turns, and the ratio is the median over rounds. The download's array exists already.
Staging is how far the process's resident memory rose during the copies, before that array was made.
"""

import argparse
import contextlib
import statistics
import threading
import time
from pathlib import Path

import numpy as np

import xbackend as xb


def resident_mib():
    lines = Path("/proc/self/status").read_text().splitlines()
    return int(next(line for line in lines if line.startswith("VmRSS")).split()[1]) / 1024


@contextlib.contextmanager
def sampling(samples):
    def sample():
        while not stop.wait(0.002):
            samples.append(resident_mib())

    stop, thread = threading.Event(), threading.Thread(target=sample)
    samples.append(resident_mib())
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        samples.append(resident_mib())


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(origin, destination, mib, repeats):
    data = np.arange(mib << 18, dtype="u4")
    source, target = origin.to_device(data), destination.zeros(data.shape, "u4")
    target[-1].item()

    def copy():
        destination.queue.copy(target, source).wait()

    with sampling(samples := []):
        for _ in range(3):
            copy()
    assert np.array_equal(target.get(), data)
    print(f"\n{mib} MiB from {origin.device.selector} to {destination.device.selector}")
    print(f"Staging: {max(samples) - samples[0]:.0f} MiB\n")
    print("| Through | copy, ms | download and upload, ms | ratio |\n|---|---:|---:|---:|")
    arrays = {
        "an ordinary array": np.empty_like(data),
        "a pinned array": origin.empty_pinned(data.shape, "u4"),
    }
    for title, array in arrays.items():

        def by_hand(array=array):
            target.set(source.get(out=array))

        by_hand()
        times = {copy: [], by_hand: []}
        for repeat in range(repeats):
            for way in (copy, by_hand) if repeat % 2 else (by_hand, copy):
                times[way].append(seconds(way) * 1e3)
        ratio = statistics.median(a / b for a, b in zip(*times.values(), strict=True))
        ours, theirs = map(statistics.median, times.values())
        print(f"| {title} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("--mib", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    with xb.open(options.selectors[0]) as origin, xb.open(options.selectors[-1]) as destination:
        report(origin, destination, options.mib, options.repeats)


if __name__ == "__main__":
    main()
