"""Simulate sticky particles that swirl into a drain, and save snapshots side by side as a picture.

Each step sorts the particles by the cell that they are in, and scans the cells' counts to find where each
cell's run starts. A kernel then sums the forces from the nine cells around each particle. Array code moves
the particles, gives them random kicks, and drops those that have reached the drain.

Usage: python particles.py [PICTURE.png] [STEPS]
"""

import sys

import numpy as np
from heat import save_png

import xbackend as xb
import xbackend.array as xp

COUNT, CELLS, PIXELS, SNAPSHOTS = 6000, 48, 256, 4
PULL, SWIRL, KICK, DRAIN = 6e-4, 4e-3, 4e-4, 0.06

# Particles attract each other within a cell's width, and repel when they are much closer.
FORCES = """
    const int2 home = convert_int2(at[i] * CELLS);
    float2 sum = 0;
    for (int row = max(home.y - 1, 0); row <= min(home.y + 1, CELLS - 1); row++) {
        const int first = row * CELLS + max(home.x - 1, 0), last = row * CELLS + min(home.x + 1, CELLS - 1);
        for (long j = starts[first]; j < starts[last + 1]; j++) {
            const float2 gap = (at[j] - at[i]) * CELLS;
            const float r = length(gap);
            if (r > 0 && r < 1) sum += gap / r * (r - 0.3f) * (1 - r);
        }
    }
    force[i] = sum;
"""


def counts_on_a_grid(at, side):
    """Return the cell of each particle, and the number of particles in each cell."""
    column, row = xp.unstack((at * side).astype(xp.int32), axis=1)
    cell, counts = row * side + column, xp.zeros(side * side, dtype=xp.int32, device=at.device)
    at.device.elementwise("int *counts, const int *cell", "atomic_inc(counts + cell[i])")(counts, cell)
    return cell, counts


def sorted_with_forces(at):
    cell, counts = counts_on_a_grid(at, CELLS)
    at, starts = at[xp.argsort(cell)], xp.cumulative_sum(counts, include_initial=True)
    params, force = "float2 *force, const float2 *at, const long *starts", xp.empty_like(at)
    at.device.elementwise(params, FORCES, defines={"CELLS": CELLS})(force, at, starts)
    return at, force


def step(at, rng):
    at, force = sorted_with_forces(at)
    outward = at - 0.5
    radius = xp.sqrt(xp.sum(outward**2, axis=1, keepdims=True))
    around = xp.stack([-outward[:, 1], outward[:, 0]], axis=1)
    at += (
        4e-3 * force + (SWIRL * around - PULL * outward) / radius + rng.normal(0, KICK, at.shape, xp.float32)
    )
    return xp.clip(at, 0, 0.999)[radius[:, 0] > DRAIN]


def check_forces(at):
    """Compare some of the forces with a sum over all pairs."""
    at, force = (each.get() for each in sorted_with_forces(at))
    gap = (at - at[::50, None]) * CELLS
    r = np.linalg.norm(gap, axis=2, keepdims=True)
    wanted = np.sum(gap / np.maximum(r, 1e-9) * (r - 0.3) * np.maximum(1 - r, 0), axis=1)
    np.testing.assert_allclose(force[::50], wanted, atol=1e-3)


def main(path="particles.png", steps=240):
    with xb.open() as ctx:
        rng, rounds = xp.random.default_rng(0, device=ctx), int(steps) // (SNAPSHOTS - 1)
        at, pictures = rng.uniform(0, 0.999, (COUNT, 2), xp.float32), []
        for number in range(SNAPSHOTS):
            for _ in range(rounds if number else 0):
                at = step(at, rng)
            pictures.append(counts_on_a_grid(at, PIXELS)[1].reshape(PIXELS, PIXELS))
        check_forces(at)
        save_png(path, 0.55 * np.sqrt(xp.concat(pictures, axis=1).get()))
    print(
        f"{len(at)} of {COUNT} particles are left on {ctx.device.selector}, and their forces agree with numpy"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
