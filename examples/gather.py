"""Gathers from many arrays at once, on several queues, with no event code.

`elementwise` takes each kernel's reads and writes from its parameters: a `const` pointer is read, and
any other is written. So every gather waits for the index to be computed, and for nothing else.

    XBACKEND=sycl:cpu python examples/gather.py
"""

import numpy as np

import xbackend as xb

SIZE, PICKED = 100_000, 30_000


def gather(ctx: xb.Context, source: xb.Buffer, index: xb.Buffer, queue: xb.Queue) -> xb.Buffer:
    """`source[index]`. The kernel is compiled once for each dtype."""
    name = xb.ctype(source.dtype)
    take = ctx.elementwise(
        f"{name} *out, const {name} *source, const uint *index", "out[i] = source[index[i]]"
    )
    out = ctx.empty(index.size, source.dtype)
    take(out, source, index, queue=queue)
    return out


def main() -> None:
    random = np.random.default_rng(0)
    columns = [random.integers(0, 250, SIZE).astype(dtype) for dtype in ["f4", "i8", "u1"] * 4]
    with xb.open() as ctx:
        queues = [ctx.create_queue() for _ in range(3)]
        index = ctx.empty(PICKED, "u4")
        ctx.elementwise("uint *index, uint size", "index[i] = i * 7919 % size")(index, SIZE)
        picked = [
            gather(ctx, ctx.to_device(column), index, queues[i // 4]) for i, column in enumerate(columns)
        ]

        expected = np.arange(PICKED) * 7919 % SIZE
        for column, result in zip(columns, picked, strict=True):
            np.testing.assert_array_equal(result.get(), column[expected])
        kernels = ctx.build_stats.builds + ctx.build_stats.cache_hits
        print(f"gathered {len(columns)} arrays on {ctx.device.selector} with {kernels} kernels")


if __name__ == "__main__":
    main()
