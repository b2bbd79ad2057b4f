"""Strided copies against the driver's rectangular ones, and transposing copies against plain ones.

Usage: python benchmarks/halo.py [SELECTOR ...] [--repeats N] [--only {strips,transposes}]

The peer is pyopencl on the same device. "Alone" waits for each copy; "in a row" enqueues many and waits once.
Our times include making the views. Each ratio is the median over rounds in which the two take turns.
"""

import argparse
import functools
import statistics
import time

import numpy as np
import pyopencl as cl

import xbackend as xb

SIDE, ITEM = 4096, 4
PITCH = (SIDE * ITEM,)
TRANSPOSES = [
    ("f4", (4096, 4096), (1, 0)),
    ("f4", (4001, 3999), (1, 0)),
    ("f8", (2048, 4096), (1, 0)),
    ("c16", (2048, 2048), (1, 0)),
    ("u1", (8192, 8192), (1, 0)),
    ("f4", (256, 256, 256), (2, 1, 0)),
    ("f4", (256, 256, 256), (1, 0, 2)),
    ("f4", (1 << 22, 3), (1, 0)),
    ("f4", (3, 1 << 22), (1, 0)),
    ("f4", (1 << 18, 8, 8), (0, 2, 1)),
    ("u1", (4096, 4096, 3), (1, 0, 2)),
    ("u1", (4096, 4096, 3), (2, 0, 1)),
    ("f4", (16,) * 6, (5, 4, 3, 2, 1, 0)),
    ("f4", (512, 512), (1, 0)),
]


class Grids:
    """Two grids for us, and two for the peer."""

    def __init__(self, ctx, peer):
        self.start = np.arange(SIDE * SIDE, dtype="f4").reshape(SIDE, SIDE)
        self.ctx, self.a, self.b = ctx, ctx.to_device(self.start), ctx.to_device(-self.start)
        self.queue = cl.CommandQueue(peer)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        self.raw_a, self.raw_b = (cl.Buffer(peer, flags, hostbuf=x) for x in (self.start, -self.start))

    def between(self, width, rows):
        def ours():
            return self.ctx.queue.copy(self.a[:rows, -width:], self.b[:rows, 1 : 1 + width])

        peer = functools.partial(
            cl.enqueue_copy,
            self.queue,
            self.raw_a,
            self.raw_b,
            dst_origin=((SIDE - width) * ITEM, 0),
            src_origin=(ITEM, 0),
            region=(width * ITEM, rows),
            dst_pitches=PITCH,
            src_pitches=PITCH,
        )
        ours().wait()
        assert np.array_equal(self.a[:rows].get()[:, -width:], -self.start[:rows, 1 : 1 + width])
        return ours, peer

    def with_host(self, width, up):
        host = self.start[:, :width].copy()

        def ours():
            view = self.a[:, :width]
            return self.ctx.queue.copy(view, host) if up else self.ctx.queue.copy(host, view)

        peer = functools.partial(
            cl.enqueue_copy,
            self.queue,
            *((self.raw_a, host) if up else (host, self.raw_a)),
            buffer_origin=(0, 0),
            host_origin=(0, 0),
            region=(width * ITEM, SIDE),
            buffer_pitches=PITCH,
            host_pitches=(width * ITEM,),
            is_blocking=False,
        )
        return ours, peer

    def cases(self):
        yield "a column", self.between(1, SIDE)
        for width in (16, 64, 256, 1024, 4000):
            yield f"{width} columns", self.between(width, SIDE)
        yield "2 rows of 4000", self.between(4000, 2)
        for width in (1, 256):
            columns = "a column" if width == 1 else f"{width} columns"
            yield f"{columns} to the host", self.with_host(width, False)
            yield f"{columns} from the host", self.with_host(width, True)


def alone(copy, count):
    for _ in range(count):
        copy().wait()


def in_a_row(copy, count):
    events = [copy() for _ in range(count)]  # pyopencl waits when a transfer's event is dropped
    events[-1].wait()


def seconds(loop, copy, count):
    start = time.perf_counter()
    loop(copy, count)
    return (time.perf_counter() - start) / count


def compare(loop, ours, peer, repeats):
    """Our median time, the peer's, and the median ratio."""
    count = max(2, min(200, int(0.01 / max(seconds(loop, copy, 2) for copy in (ours, peer)))))
    times = {ours: [], peer: []}
    for repeat in range(repeats):
        for copy in (ours, peer) if repeat % 2 else (peer, ours):
            times[copy].append(seconds(loop, copy, count))
    ratios = [a / b for a, b in zip(*times.values(), strict=True)]
    return map(statistics.median, (*times.values(), ratios))


def report_strips(ctx, repeats):
    with xb.open(ctx.device.selector.replace("sycl:", "opencl:")) as twin:
        grids = Grids(ctx, cl.Context(twin.native().devices))
    print(f"\n{ctx.device.selector}, {ctx.device.name}: grids of {SIDE} by {SIDE} floats, in µs\n")
    print("| Copy | alone | pyopencl | ratio | in a row | pyopencl | ratio |\n|---|" + "---:|" * 6)
    for title, (ours, peer) in grids.cases():
        alone(ours, 1), alone(peer, 1)
        figures = [compare(loop, ours, peer, repeats) for loop in (alone, in_a_row)]
        cells = [f"{a * 1e6:6.0f} | {b * 1e6:6.0f} | {ratio:.2f}" for a, b, ratio in figures]
        print(f"| {title:<25} | {' | '.join(cells)} |", flush=True)


def report_transposes(ctx, repeats):
    print(f"\n{ctx.device.selector}, {ctx.device.name}: copies of transposed views, in µs\n")
    print("| Source | axes | transposed | plain | ratio |\n|---|---|" + "---:|" * 3)
    for dtype, shape, axes in TRANSPOSES:
        array = np.random.default_rng(0).integers(0, 100, shape, "u1").astype(dtype)
        source, target = ctx.to_device(array), ctx.empty(array.transpose(axes).shape, dtype)
        ours = functools.partial(ctx.queue.copy, target, source.transpose(axes))
        plain = functools.partial(ctx.queue.copy, target, source)
        ours()
        assert np.array_equal(target.get(), array.transpose(axes))
        a, b, ratio = compare(in_a_row, ours, plain, repeats)
        print(f"| {shape} {dtype} | {axes} | {a * 1e6:6.0f} | {b * 1e6:6.0f} | {ratio:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--only", choices=["strips", "transposes"])
    options = parser.parse_args()
    for selector in options.selectors:
        with xb.open(selector) as ctx:
            if options.only != "transposes":
                report_strips(ctx, options.repeats)
            if options.only != "strips":
                report_transposes(ctx, options.repeats)


if __name__ == "__main__":
    main()
