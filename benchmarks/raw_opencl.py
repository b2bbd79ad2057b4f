"""The cases on pyopencl: typed scalars, kernels looked up once, one in-order queue."""

import asyncio
import warnings

import numpy as np
import pyopencl as cl
from workload import BLOCK, MEDIUM, RAMP, SMALL, SOURCE, Side, equal

READ_WRITE, PINNED = cl.mem_flags.READ_WRITE, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR


def completion(queue, event):
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    event.set_callback(0, lambda status: loop.call_soon_threadsafe(future.set_result, status))
    queue.flush()
    return future


class Raw(Side):
    def __init__(self, context):
        self.context, self.queue = context, cl.CommandQueue(context)
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(context, SOURCE).build()
        self.add, self.via, self.square = program.add, program.via, program.square
        self.via.set_scalar_arg_dtypes([None, None, np.uint32])
        self.add.set_scalar_arg_dtypes([None, None, np.uint32])
        self.square.set_scalar_arg_dtypes([None, None])
        super().__init__()
        self.visible = [cl.Buffer(context, PINNED, 4 * MEDIUM) for _ in range(2)]

    def zeros(self, count):
        return cl.Buffer(self.context, READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(count, "u4"))

    def pinned(self, count):
        buffer, flags = cl.Buffer(self.context, PINNED, 4 * count), cl.map_flags.READ | cl.map_flags.WRITE
        return cl.enqueue_map_buffer(self.queue, buffer, flags, 0, count, "u4")[0]

    def write(self, buffer, array):
        cl.enqueue_copy(self.queue, buffer, array)

    def read_into(self, array, buffer):
        cl.enqueue_copy(self.queue, array, buffer)

    def launch(self, count, repeats=1):
        def work():
            queue, add, (x, y), size = self.queue, self.add, self.small, (SMALL,)
            for _ in range(repeats):
                for k in range(count):
                    event = add(queue, size, None, x, y, k)
                    x, y = y, x
            event.wait()

        return work, self.chain(count, repeats)

    def launch_and_wait(self, count):
        def work():
            queue, add, (x, y), size = self.queue, self.add, self.small, (SMALL,)
            for k in range(count):
                add(queue, size, None, x, y, k).wait()
                x, y = y, x

        return work, self.chain(count)

    def round_trip(self, count):
        source, result, check = self.round_trip_arrays(count)

        async def work():
            queue, add, (x, y), size = self.queue, self.add, self.medium, (MEDIUM,)
            for k in range(count):
                upload = cl.enqueue_copy(queue, x, source, is_blocking=False)
                add(queue, size, None, x, y, k)
                await completion(queue, cl.enqueue_copy(queue, result, y, is_blocking=False))
                del upload  # its destructor waits, so not sooner

        return work, check

    def mapped_loop(self, count):
        seen = []

        async def mapped(buffer, flags):
            array, event = cl.enqueue_map_buffer(
                self.queue, buffer, flags, 0, MEDIUM, "u4", is_blocking=False
            )
            await completion(self.queue, event)
            return array

        async def work():
            queue, square, (x, y), size = self.queue, self.square, self.visible, (MEDIUM,)
            for k in range(count):
                array = await mapped(x, cl.map_flags.WRITE_INVALIDATE_REGION)
                array[:] = RAMP
                array[-1] = k
                array.base.release(queue)
                square(queue, size, None, x, y)
                array = await mapped(y, cl.map_flags.READ)
                seen.append(array[-1])
                array.base.release(queue)
                x, y = y, x

        return work, lambda: equal(seen, RAMP[:count] ** 2)

    def replay(self, count):
        return self.launch(100, count)

    def allocate(self, count):
        def work():
            queue, via, x, size = self.queue, self.via, self.small[0], (SMALL,)
            for k in range(count):
                block = cl.Buffer(self.context, READ_WRITE, 4 * BLOCK)
                event = via(queue, size, None, x, block, k)
                block.release()
            event.wait()

        return work, self.chain(count)
