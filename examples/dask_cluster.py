"""Count the steps of Collatz sequences on a Dask cluster, with one device for each worker.

Only selectors, source and numpy arrays cross between processes. Workers share the kernel cache on disk.

Usage: python dask_cluster.py [SCHEDULER_ADDRESS]   (default: two local workers)
"""

import sys

import numpy as np
from distributed import Client, LocalCluster, get_worker

import xbackend as xb

BLOCK, BLOCKS = 50_000, 8
BODY = """
    uint count = 0;
    for (ulong n = first + i; n != 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
    steps[i] = count;
"""


def open_device(selector, ranks, dask_worker):
    ctx = xb.open(xb.local_device(selector, rank=ranks[dask_worker.address]))
    kernel = ctx.elementwise("uint *steps, ulong first", BODY)
    kernel(ctx.empty(1, "u4"), 1).wait()
    dask_worker.collatz = ctx, kernel
    return ctx.device, ctx.build_stats


def count_steps(first):
    ctx, kernel = get_worker().collatz
    kernel(steps := ctx.empty(BLOCK, "u4"), first)
    return steps.get()


def count_steps_with_numpy(numbers):
    steps = np.zeros(len(numbers), "u4")
    while (going := numbers != 1).any():
        numbers = np.where(going, np.where(numbers % 2, 3 * numbers + 1, numbers // 2), 1)
        steps += going
    return steps


def run(client, selector=None):
    hosts, ranks = {}, {}
    for address, worker in client.scheduler_info(n_workers=-1)["workers"].items():
        ranks[address] = hosts[worker["host"]] = hosts.get(worker["host"], -1) + 1
    # The first worker compiles, and the others find its work in the cache.
    first, *others = ranks
    for group in filter(None, ([first], others)):
        for device, stats in client.run(open_device, selector, ranks, workers=group).values():
            print(f"worker on {device.selector}: {stats}")
    steps = np.concatenate(client.gather(client.map(count_steps, range(1, BLOCK * BLOCKS, BLOCK))))
    sample = np.arange(0, len(steps), 97)
    np.testing.assert_array_equal(steps[sample], count_steps_with_numpy(sample + 1))
    print(f"up to {len(steps)}, {steps.argmax() + 1} takes the most steps: {steps.max()}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        with Client(sys.argv[1]) as client:
            run(client)
    else:
        options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**options) as cluster, Client(cluster) as client:
            run(client)
