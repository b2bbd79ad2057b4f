"""Solve the heat equation on a plate, and save snapshots side by side as a picture.

Each work-group copies its tile into local memory. Snapshots are downloaded on a second queue while the
solver runs on, with no event passed.

Usage: python heat.py [PICTURE.png]
"""

import struct
import sys
import zlib
from pathlib import Path

import numpy as np

import xbackend as xb

SIZE, TILE, SNAPSHOTS, STEPS, RATE = 256, 16, 4, 150, 0.24
SOURCE = """
#define AT(x, y) tile[((y) + 1) * (TILE + 2) + (x) + 1]

kernel void diffuse(global const float *before, global float *after, local float *tile, float rate) {
    int n = get_global_size(0), x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;

    // The tile with a border of one cell. Clamping insulates the edges of the plate.
    for (int j = y - 1; j <= TILE; j += TILE)
        for (int i = x - 1; i <= TILE; i += TILE)
            AT(i, j) = before[clamp(top + j, 0, n - 1) * n + clamp(left + i, 0, n - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);

    float around = AT(x - 1, y) + AT(x + 1, y) + AT(x, y - 1) + AT(x, y + 1);
    after[(top + y) * n + left + x] = AT(x, y) + rate * (around - 4 * AT(x, y));
}
"""


def initial_plate():
    y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    return ((np.sin(3 * angle + 14 * radius) > 0.1) & (radius < 0.85)).astype("f4")


def solve(ctx, plate):
    diffuse = ctx.program(SOURCE, defines={"TILE": TILE})["diffuse"].with_access(after="w")
    before, after, frozen = ctx.to_device(plate), ctx.empty(plate.shape, "f4"), ctx.empty(plate.shape, "f4")
    snapshots, downloads = ctx.empty_pinned((SNAPSHOTS, SIZE, SIZE), "f4"), ctx.create_queue()
    tile = xb.Local(4 * (TILE + 2) ** 2)
    for number, snapshot in enumerate(snapshots):
        for _ in range(STEPS if number else 0):
            diffuse(before, after, tile, RATE, global_size=(SIZE, SIZE), local_size=(TILE, TILE))
            before, after = after, before
        ctx.queue.copy(frozen, before)
        last = downloads.copy(snapshot, frozen)
    last.wait()
    return snapshots


def solve_with_numpy(plate):
    snapshots = [plate]
    while len(snapshots) < SNAPSHOTS:
        for _ in range(STEPS):
            p = np.pad(plate, 1, mode="edge")
            plate = plate + RATE * (p[1:-1, :-2] + p[1:-1, 2:] + p[:-2, 1:-1] + p[2:, 1:-1] - 4 * plate)
        snapshots.append(plate)
    return snapshots


def save_png(path, heat):
    """Black through red and yellow to white."""
    pixels = (255 * np.clip(3 * heat[..., None] - np.arange(3), 0, 1)).astype("u1")
    rows = np.pad(pixels.reshape(len(heat), -1), ((0, 0), (1, 0)))  # each row starts with its filter, 0
    header = struct.pack(">2I5B", heat.shape[1], heat.shape[0], 8, 2, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Path(path).write_bytes(data)


def main(path):
    plate = initial_plate()
    with xb.open() as ctx:
        snapshots = solve(ctx, plate)
    np.testing.assert_allclose(snapshots, solve_with_numpy(plate), atol=1e-4)
    save_png(path, np.hstack(snapshots))
    print(f"{(SNAPSHOTS - 1) * STEPS} steps on {ctx.device.selector} agree with numpy; wrote {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "heat.png")
