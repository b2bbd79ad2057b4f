"""Images: kernels and transfers against pyopencl's, and software sampling against the driver's.

Usage: python benchmarks/images.py [SELECTOR] [--size N] [--repeats N]

The sides take turns, and a ratio is the median of the rounds' ratios. Every result is checked.
"""

import argparse
import os
import statistics
import time
from unittest import mock

import numpy as np
import pyopencl as cl

import xbackend as xb

SOURCE = """
constant sampler_t smooth = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;
constant sampler_t edge = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
#define AT (int2)(get_global_id(0), get_global_id(1))
#define TURNED(at) (float2)(0.96f * at.x + 0.28f * at.y, 0.96f * at.y - 0.28f * at.x + 9.3f)

kernel void turn(image2d_t source, write_only image2d_t target) {
    int2 at = AT;
    write_imagef(target, at, read_imagef(source, smooth, TURNED(at)));
}
kernel void blur(image2d_t source, write_only image2d_t target) {
    float sum = 0;
    for (int y = -2; y <= 2; y++)
        for (int x = -2; x <= 2; x++) sum += read_imagef(source, edge, AT + (int2)(x, y)).x;
    write_imagef(target, AT, sum / 25);
}
kernel void turn_volume(image3d_t source, global float *target) {
    int2 at = AT;
    int z = get_global_id(2);
    float4 from = (float4)(TURNED(at), z + 0.1f * at.x, 0);
    target[(z * get_global_size(1) + at.y) * get_global_size(0) + at.x] = read_imagef(source, smooth, from).x;
}
"""


class Ours:
    def __init__(self, ctx, pixels, channels):
        self.ctx, self.pixels, self.result = ctx, pixels, np.empty_like(pixels)
        self.source = ctx.to_image(pixels, channels, normalized=pixels.dtype.kind == "u")
        self.target = self.source.copy() if self.source.ndim == 2 else ctx.empty(pixels.shape, "f4")
        self.program, self.size = ctx.program(SOURCE), self.source.shape[::-1]

    def launcher(self, name):
        kernel = self.program[name]
        return lambda: kernel(self.source, self.target, global_size=self.size).wait()

    def upload(self):
        self.ctx.queue.copy(self.target, self.pixels).wait()

    def download(self):
        self.ctx.queue.copy(self.result, self.target).wait()

    def copy(self):
        self.ctx.queue.copy(self.target, self.source).wait()


class Raw:
    def __init__(self, context, pixels, channels):
        self.queue, self.pixels, self.result = cl.CommandQueue(context), pixels, np.empty_like(pixels)
        self.size = pixels.shape[: pixels.ndim - (channels > 1)][::-1]
        order = cl.channel_order.R if channels == 1 else cl.channel_order.RGBA
        kind = cl.channel_type.UNORM_INT8 if pixels.dtype.kind == "u" else cl.channel_type.FLOAT
        self.source, self.target = (
            cl.create_image(
                context, cl.mem_flags.COPY_HOST_PTR, cl.ImageFormat(order, kind), self.size, hostbuf=pixels
            )
            for _ in range(2)
        )
        self.region = {"origin": (0, 0), "region": self.size}
        if len(self.size) == 3:
            self.target, self.region = cl.Buffer(context, 0, pixels.nbytes), {}
        self.program = cl.Program(context, SOURCE).build("-w")

    def launcher(self, name):
        kernel = cl.Kernel(self.program, name)
        return lambda: kernel(self.queue, self.size, None, self.source, self.target).wait()

    def upload(self):
        cl.enqueue_copy(self.queue, self.target, self.pixels, is_blocking=False, **self.region).wait()

    def download(self):
        cl.enqueue_copy(self.queue, self.result, self.target, is_blocking=False, **self.region).wait()

    def copy(self):
        origins = {"src_origin": (0, 0), "dest_origin": (0, 0)}
        cl.enqueue_copy(self.queue, self.target, self.source, region=self.size, **origins).wait()


def compare(title, sides, works, repeats):
    times = [[] for _ in works]
    for repeat in range(repeats + 2):
        for turn in np.roll(range(len(works)), repeat):
            start = time.perf_counter()
            works[turn]()
            times[turn].append(time.perf_counter() - start)
    for side in sides:
        side.download()
        np.testing.assert_allclose(
            side.result, sides[0].result, atol=2 if side.result.dtype.kind == "u" else 0.02
        )
    raw, native, software = (np.array(each[2:]) * 1e3 for each in times)  # the first rounds warm up
    figures = [statistics.median(each) for each in (raw, native, native / raw, software, software / native)]
    print("| {} | {:.3g} ms | {:.3g} ms | {:.2f} | {:.3g} ms | {:.2f} |".format(title, *figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selector", nargs="?", default="opencl")
    parser.add_argument(
        "--size", type=int, default=2048, help="of a square image; a volume has as many pixels"
    )
    parser.add_argument("--repeats", type=int, default=21)
    options = parser.parse_args()
    rng, square, cube = np.random.default_rng(0), (options.size,) * 2, (round(options.size ** (2 / 3)),) * 3
    workloads = [
        (rng.random(square, "f4"), 1, {"turn": "Rotate, linear, float", "blur": "Box of 25, nearest, float"}),
        (rng.random((*square, 4), "f4"), 4, {"turn": "Rotate, linear, 4 floats"}),
        (rng.integers(0, 256, (*square, 4), "u1"), 4, {"turn": "Rotate, linear, 4 normalized bytes"}),
        (rng.random(cube, "f4"), 1, {"turn_volume": "Rotate a volume, linear, float"}),
    ]
    with mock.patch.dict(os.environ, XBACKEND_IMAGES="software"):
        software = xb.open(options.selector)
    with software, xb.open(options.selector) as native:
        print(f"{native.device.name}, images of {square} and {cube}\n")
        print("| Case | pyopencl | Native | To pyopencl | Software | To native |\n|---" + "|---:" * 5 + "|")
        for number, (pixels, channels, kernels) in enumerate(workloads):
            sides = [
                Raw(native.native(), pixels, channels),
                *(Ours(c, pixels, channels) for c in (native, software)),
            ]
            for name in ("upload", "download", "copy") if number == 0 else ():
                compare(
                    f"{name.title()}, float", sides, [getattr(side, name) for side in sides], options.repeats
                )
            for name, title in kernels.items():
                compare(title, sides, [side.launcher(name) for side in sides], options.repeats)


if __name__ == "__main__":
    main()
