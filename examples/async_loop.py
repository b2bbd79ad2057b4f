"""Map, compute and map again under asyncio, while another task keeps running.

Usage: python async_loop.py [ROUNDS]
"""

import asyncio
import sys
import time

import numpy as np

import xbackend as xb

COUNT = 128 * 1024 // 4
SOURCE = """
kernel void square(global const uint *x, global uint *y) {
    size_t i = get_global_id(0);
    y[i] = x[i] * x[i];
}
"""


async def rounds(ctx, square, buffers, count):
    x, y = buffers
    ramp = np.arange(COUNT, dtype="u4")
    for number in range(count):
        values = ramp + number
        async with ctx.queue.map(x, "w") as array:
            array[:] = values
        square(x, y, global_size=COUNT)
        async with ctx.queue.map(y, "r") as array:
            if not np.array_equal(array, values * values):
                raise RuntimeError(f"wrong result in round {number}")
        x, y = y, x


def peak_mib():
    if sys.platform == "win32":  # which has no `resource`
        return float("nan")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def main(count):
    ticks = 0

    async def tick():
        nonlocal ticks
        while True:
            await asyncio.sleep(0.001)
            ticks += 1

    with xb.open() as ctx:
        square = ctx.program(SOURCE)["square"].with_access(y="w")
        buffers = [ctx.empty(COUNT, "u4", host_visible=True) for _ in range(2)]
        await rounds(ctx, square, buffers, count // 10)
        ticker, memory, began = asyncio.create_task(tick()), peak_mib(), time.perf_counter()
        await rounds(ctx, square, buffers, count - count // 10)
        seconds = time.perf_counter() - began
        ticker.cancel()
        print(f"{count} rounds on {ctx.device.selector}, all correct")
        print(f"after warm-up: {seconds:.2f} s, {ticks} ticks, memory grew by {peak_mib() - memory:.1f} MiB")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 9975))
