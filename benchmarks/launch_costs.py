"""Where the time of a launch goes: one loop, with the layers added one at a time.

Usage: python benchmarks/launch_costs.py [SELECTOR ...] [--repeats N]

A profiler adds more to each call than the call costs, so this times whole loops in turns instead.
"""

import argparse
import functools
import importlib
import statistics
import struct
from collections import deque

import numpy as np
from ours import Ours
from run import measure
from workload import SMALL, SOURCE, Side

import xbackend as xb
from xbackend import plugin

LAUNCHES = 4000


class Plugin(Side):
    """The calls that the core makes, with no core."""

    def __init__(self, ctx):
        _, self.session, _ = plugin.load_backend(ctx.device.backend).adopt(ctx.native())
        self.queue = self.session.create_queue()
        self.add = self.session.kernel(self.session.build(SOURCE, ()), "add")
        super().__init__()

    def zeros(self, count):
        memory, zeros = self.session.allocate(4 * count), np.zeros(4 * count, "u1")
        self.session.wait([self.session.write(self.queue, memory, 0, zeros, ())])
        return memory

    def read_into(self, array, buffer):
        self.session.wait([self.session.read(self.queue, buffer, 0, array.view("u1"), ())])

    def launch(self, count, watched=False):
        def work():
            session, queue, add, (x, y), size = self.session, self.queue, self.add, self.small, (SMALL,)
            launch = add.launch
            pack, status, pending = struct.Struct("=I").pack, session.status, deque()
            for k in range(count):
                event = launch(queue, [x, y, pack(k)], size, None, None, ())
                x, y = y, x
                if watched:
                    if not len(pending) & 31:
                        session.flush(queue)
                        while pending and not status(pending[0]):
                            pending.popleft()
                    pending.append(event)
            session.wait([event])
            assert not any(map(status, pending))

        return work, self.chain(count)


def on_queue(ours, queue, is_held, count):
    """The same launches on a given queue. If they are held, their release is timed too."""

    def work():
        add, (x, y), gate = ours.add, ours.small, ours.ctx.user_event()
        if is_held:
            queue.barrier(wait_for=[gate])
        for k in range(count):
            event = add(x, y, k, global_size=SMALL, queue=queue)
            x, y = y, x
        gate.complete()
        event.wait()

    return work, ours.chain(count)


def profile(ctx, repeats):
    raw, bare = importlib.import_module(f"raw_{ctx.device.backend}").Raw(ctx.native()), Plugin(ctx)
    ours, unordered = Ours(ctx), ctx.create_queue(out_of_order=True)
    layers = {
        "the binding, dropping its events": raw.launch,
        "the plugin's calls": bare.launch,
        "and reading each event's status": functools.partial(bare.launch, watched=True),
        "and the core: checks, order, an Event": ours.launch,
        "the same on an out-of-order queue": functools.partial(on_queue, ours, unordered, False),
        "the same, held behind a user event": functools.partial(on_queue, ours, ctx.queue, True),
    }
    times = {title: [] for title in layers}
    for repeat in range(repeats + 1):
        for title in layers if repeat % 2 else reversed(layers):
            times[title].append(measure(functools.partial(layers[title], LAUNCHES)) / LAUNCHES * 1e6)
    base = next(iter(times.values()))[1:]  # the first round warms up
    print(f"\n| {ctx.device.selector:<38} |    µs | ratio |\n|---|---:|---:|")
    for title, (_, *samples) in times.items():
        ratio = statistics.median(a / b for a, b in zip(samples, base, strict=True))
        print(f"| {title:<38} | {statistics.median(samples):5.1f} | {ratio:5.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("--repeats", type=int, default=31)
    options = parser.parse_args()
    for selector in options.selectors:
        with xb.open(selector) as ctx:
            profile(ctx, options.repeats)


if __name__ == "__main__":
    main()
