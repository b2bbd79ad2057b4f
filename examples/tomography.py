"""Scan a phantom as a CT scanner would, reconstruct it, and save the three stages as a picture.

The kernels interpolate with images and samplers. They run as they are on a device with no images too.

Usage: python tomography.py [PICTURE.png]
"""

import sys

import numpy as np
from heat import save_png

import xbackend as xb

SIZE, ANGLES = 256, 256
SOURCE = """
constant sampler_t smooth = CLK_ADDRESS_CLAMP | CLK_FILTER_LINEAR;  // zero outside the image

// The direction of the detector in one of the scan's angles.
float2 detector(int angle, int angles) {
    float turn = (float)angle / angles;
    return (float2)(cospi(turn), sinpi(turn));
}

// Each pixel of the sinogram is the sum along one ray.
kernel void project(read_only image2d_t body, write_only image2d_t sinogram) {
    int bin = get_global_id(0), angle = get_global_id(1), size = get_image_width(body);
    float2 across = detector(angle, get_image_height(sinogram)), along = (float2)(-across.y, across.x);
    float middle = 0.5f * size, sum = 0;
    for (int step = 0; step < size; step++) {
        float2 at = middle + (bin + 0.5f - middle) * across + (step + 0.5f - middle) * along;
        sum += read_imagef(body, smooth, at).x;
    }
    write_imagef(sinogram, (int2)(bin, angle), sum);
}

// The ramp filter, as a convolution of each row. Its even taps are zero.
kernel void sharpen(read_only image2d_t sinogram, write_only image2d_t filtered) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    float sum = read_imagef(sinogram, at).x / 4;
    for (int bin = 1 - at.x % 2; bin < get_image_width(sinogram); bin += 2) {
        float distance = M_PI_F * (bin - at.x);
        sum -= read_imagef(sinogram, (int2)(bin, at.y)).x / (distance * distance);
    }
    write_imagef(filtered, at, sum);
}

// Each pixel of the result gathers the rays that pass through it.
kernel void back_project(read_only image2d_t filtered, global float *result) {
    int x = get_global_id(0), y = get_global_id(1), size = get_global_size(0);
    int angles = get_image_height(filtered);
    float middle = 0.5f * size, sum = 0;
    for (int angle = 0; angle < angles; angle++) {
        float bin = middle + dot((float2)(x, y) + 0.5f - middle, detector(angle, angles));
        sum += read_imagef(filtered, smooth, (float2)(bin, angle + 0.5f)).x;
    }
    result[y * size + x] = sum * M_PI_F / angles;
}
"""
CENTRES = np.arange(SIZE) + 0.5 - SIZE / 2


def phantom():
    """A shell with soft tissue, two hollows, and a row of ever smaller beads."""
    x, y = np.meshgrid(CENTRES * 2 / SIZE, CENTRES * 2 / SIZE)
    ellipses = [(0, 0, 0.72, 0.9, 0.9), (0, 0, 0.66, 0.84, -0.6)]
    ellipses += [(-0.24, -0.15, 0.13, 0.36, -0.22), (0.24, -0.2, 0.16, 0.28, -0.22)]
    ellipses += [(0.17 * n - 0.32, 0.48, 0.07 / 1.4**n, 0.07 / 1.4**n, 0.45) for n in range(5)]
    parts = (density * (np.hypot((x - cx) / w, (y - cy) / h) < 1) for cx, cy, w, h, density in ellipses)
    return sum(parts).astype("f4")


def scan_and_reconstruct(ctx, body):
    program = ctx.program(SOURCE)
    sinogram, filtered = ctx.empty_image((ANGLES, SIZE), "f4"), ctx.empty_image((ANGLES, SIZE), "f4")
    result = ctx.empty((SIZE, SIZE), "f4")
    program["project"](ctx.to_image(body), sinogram, global_size=(SIZE, ANGLES))
    program["sharpen"](sinogram, filtered, global_size=(SIZE, ANGLES))
    program["back_project"](filtered, result, global_size=(SIZE, SIZE))
    return sinogram.get(), result.get()


def interpolate(plane, x, y):
    """At positions from the middle of the plane, with zeros around it."""
    padded = np.pad(plane, (1, 2))
    (a, i), (b, j) = (np.modf(np.clip(each + SIZE / 2 + 0.5, 0, SIZE + 1)) for each in (x, y))
    i, j = i.astype(int), j.astype(int)
    upper, lower = ((1 - a) * padded[row, i] + a * padded[row, i + 1] for row in (j, j + 1))
    return (1 - b) * upper + b * lower


def scan_and_reconstruct_with_numpy(body):
    x, y = np.meshgrid(CENTRES, CENTRES)
    turns = [(np.cos(angle), np.sin(angle)) for angle in np.arange(ANGLES) * np.pi / ANGLES]
    sinogram = np.array([interpolate(body, x * c - y * s, x * s + y * c).sum(0) for c, s in turns])
    distance = np.abs(x - y)
    filtered = sinogram @ (np.eye(SIZE) / 4 - distance % 2 / (np.pi * np.maximum(distance, 1)) ** 2)
    bins = np.arange(-1, SIZE + 1) + CENTRES[0]
    rays = (
        np.interp(x * c + y * s, bins, np.pad(row, 1)) for row, (c, s) in zip(filtered, turns, strict=True)
    )
    return sinogram, sum(rays) * np.pi / ANGLES


def main(path):
    body = phantom()
    with xb.open() as ctx:
        sinogram, result = scan_and_reconstruct(ctx, body)
    for ours, theirs in zip((sinogram, result), scan_and_reconstruct_with_numpy(body), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=theirs.max() / 256)  # a GPU interpolates in 8 bits
    seen = np.hypot(*np.meshgrid(CENTRES, CENTRES)) < SIZE / 2  # from every angle
    save_png(path, np.hstack([body, sinogram / sinogram.max(), result * seen]))
    error = np.abs(result - body)[seen].mean()
    print(f"{ANGLES} projections on {ctx.device.selector} agree with numpy; mean error {error:.3f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "tomography.png")
