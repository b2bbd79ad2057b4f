"""Long runs that are too slow, or too dependent on timing, for the tests. Exits 1 if a limit is broken.

Usage: python benchmarks/stress.py {soak,scaling,exits,interrupts} ... [--scale FRACTION]

`XBACKEND` picks the device. It needs Linux, for /proc.
"""

import argparse
import functools
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import xbackend as xb
from xbackend_conformance.checks.library._common import SCRIPT, N, mixed, mixer, ramp
from xbackend_conformance.checks.library.process import EXITS

SLOW = """kernel void slow(global uint *x, uint n) {
    uint v = x[0];
    for (uint i = 0; i < n; i++) v = v * v + i;
    x[0] = v;
}"""


def usage():
    """Resident MiB, and the threads of the whole process."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmRSS"].split()[0]) / 1024, int(fields["Threads"])


def soak(ctx, scale):
    """A million commands from 8 threads, in ten stages."""
    mix, shared, calls = mixer(ctx), ctx.to_device(ramp()), []
    queues = [ctx.queue, *(ctx.create_queue(out_of_order=i == 0) for i in range(3))]
    rounds, total = max(1, int(125 * scale)), 0

    def work(seed):
        for _ in range(rounds):  # 100 commands each
            gate, y, model, called = (
                ctx.user_event(),
                ctx.zeros(N, "u4"),
                np.zeros(N, "u4"),
                threading.Event(),
            )
            for k in range(96):
                event = mix(shared, y, k, queue=queues[(seed + k // 16) % 4], wait_for=[gate] * (k == 80))
                model = mixed(ramp(), model, k)
                if k % 8 == 0:
                    event.add_callback(lambda event: calls.append(event.status is xb.Status.COMPLETE))
            queues[seed % 4].copy(host := np.empty(N, "u4"), y)
            queues[0].copy(copy := ctx.empty(N, "u4"), host)
            result, event = copy.get_async()
            event.add_callback(lambda event, called=called: called.set())
            gate.complete()
            assert called.wait(60) and np.array_equal(result, model)

    samples, began = [], time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            list(pool.map(work, range(8)))
            assert all(calls) and len(calls) == 8 * rounds * 12
            total += 8 * rounds * 100
            calls.clear()
            samples.append(usage())
    memory, threads = zip(*samples, strict=True)
    print(f"{total} commands in {time.perf_counter() - began:.0f} s, no wrong result")
    print("resident MiB by stage:", *(f"{value:.1f}" for value in memory), "\nthreads by stage:", *threads)

    gate, before, peak = ctx.user_event(), usage()[1], []
    for _ in range(10_000):
        ctx.queue.marker(wait_for=[gate]).add_callback(lambda _: peak.append(threading.active_count()))
    extra, python_threads = usage()[1] - before, threading.active_count()
    gate.complete()
    ctx.close()
    extra = max(extra, max(peak) - python_threads)
    print(f"10,000 pending callbacks: {extra} more threads")
    return max(memory[2:]) - memory[2] < 8 and max(threads) - threads[2] <= 2 and extra <= 8


def scaling(ctx, scale):
    mix, x, small = mixer(ctx), ctx.zeros(N, "u4"), int(10_000 * scale)
    chained = {  # what `count` launches with k = 0, 1, ... leave in a buffer of zeros
        count: functools.reduce(functools.partial(mixed, [0]), range(count), [0])
        for count in (100, small, 10 * small)
    }

    def held(count):
        gate, y = ctx.user_event(), ctx.zeros(N, "u4")
        for k in range(count):
            mix(x, y, k, wait_for=[gate])
        gate.complete()
        assert (y.get() == chained[count]).all()

    def readers(count):
        gate, queue = ctx.user_event(), ctx.create_queue(out_of_order=True)
        out, source = ctx.empty(count, "u4"), ctx.empty(1, "u4")
        ctx.queue.fill(source, 5, wait_for=[gate])
        for i in range(count):
            queue.copy(out[i : i + 1], source)
        writer = ctx.queue.fill(source, 6)
        gate.complete()
        writer.wait()
        assert (out.get() == 5).all()

    def after_a_failure(count):
        """Every other element fails, and is read and then overwritten by commands that are still held."""
        broken, gate, queue = ctx.user_event(), ctx.user_event(), ctx.create_queue()
        source, out = ctx.zeros(count // 2, "u4"), ctx.empty(count // 2, "u4")
        queue.fill(source[::2], 1, wait_for=[broken])
        broken.fail()
        queue.barrier(wait_for=[gate])
        copies = [queue.copy(out[i : i + 1], source[i : i + 1]) for i in range(count // 2)]
        for i in range(count // 2):
            queue.fill(out[i : i + 1], 7)
        gate.complete()
        assert (out.get() == 7).all()
        assert [copy.status is xb.Status.FAILED for copy in copies] == [i % 2 == 0 for i in range(count // 2)]

    def callbacks(count):
        left, done, y = iter(range(count)), threading.Event(), ctx.zeros(N, "u4")

        def again(event):
            if (k := next(left, None)) is None:
                done.set()
            else:
                mix(x, y, k).add_callback(again)

        again(None)
        done.wait()
        assert (y.get() == chained[count]).all()

    marks = []  # of the garbage collector's starts and stops

    def seconds(case, count):
        """In all, and outside the garbage collector."""
        gc.collect()
        marks.clear()
        began = time.perf_counter()
        case(count)
        total = time.perf_counter() - began
        return np.array([total, total - np.diff(marks)[::2].sum()])

    def peak(case, count):
        """Of the memory that Python has allocated."""
        tracemalloc.start()
        case(count)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    gc.callbacks.append(lambda phase, info: marks.append(time.perf_counter()))
    ratios = []
    for case in (held, readers, after_a_failure, callbacks):
        case(100)
        rounds = []
        for _ in range(3):  # small runs on both sides of the large one, so that drift cancels out
            times = [seconds(case, n) for n in (*[small] * 3, 10 * small, *[small] * 3)]
            rounds.append(times.pop(3) / np.mean(times, axis=0))
        ratio, own = np.median(rounds, axis=0)
        memory = peak(case, 10 * small) / peak(case, small)
        ratios += ratio, memory
        print(
            f"{case.__name__}: {10 * small} take {ratio:.1f}x as long as {small} ({own:.1f}x with no GC), "
            f"and {memory:.1f}x the memory"
        )
    gc.callbacks.pop()
    return max(ratios) <= 12


def exits(ctx, scale):
    def code(work):
        return subprocess.run([sys.executable, "-c", f"{SCRIPT}{work}\nsys.exit(7)"], timeout=120).returncode

    runs, good = max(1, int(100 * scale)), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for name, work in EXITS.items():
            good.append(list(pool.map(code, [work] * runs)).count(7))
            print(f"{name}: the script's own exit code {good[-1]} times out of {runs}")
    return min(good) == runs


def interrupts(ctx, scale):
    """How late a timeout or Ctrl-C ends a wait, for a user event and for a running kernel."""
    slow, x, steps = ctx.program(SLOW)["slow"], ctx.zeros(1, "u4"), 1 << 18
    slow(x, 1, global_size=1).wait()
    while True:
        began = time.perf_counter()
        slow(x, steps, global_size=1).wait()
        if time.perf_counter() - began > 0.3 or steps == 1 << 31:
            break
        steps *= 2
    late = {"timeout": [], "Ctrl-C": []}
    for number in range(max(2, int(10 * scale))):
        for how, delays in late.items():
            gate = ctx.user_event()
            event = slow(x, steps, global_size=1) if number % 2 else gate
            if how == "Ctrl-C":
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            began = time.perf_counter()
            try:
                event.wait(0.1 if how == "timeout" else None)
                raise AssertionError("the wait was not cut short")
            except (TimeoutError, KeyboardInterrupt):
                delays.append(time.perf_counter() - began - 0.1)
            gate.complete()
            event.wait()
    print(*(f"{how}: at most {max(delays) * 1e3:.1f} ms late" for how, delays in late.items()), sep="\n")
    return max(map(max, late.values())) < 0.1


def main():
    runs = {run.__name__: run for run in (soak, scaling, exits, interrupts)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+", choices=runs)
    parser.add_argument("--scale", type=float, default=1.0, help="a fraction of the full size")
    options, passed = parser.parse_args(), True
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in options.runs:
        with xb.open() as ctx:
            print(f"{name} on {ctx.device.selector}")
            passed &= runs[name](ctx, options.scale)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
