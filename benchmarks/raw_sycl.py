"""The cases on dpctl: asynchronous submission, kernels looked up once, one in-order queue."""

import asyncio
from ctypes import c_uint32

import dpctl
import dpctl.memory as usm
import dpctl.program
import numpy as np
from workload import BLOCK, MEDIUM, RAMP, SMALL, SOURCE, Side, equal


class Raw(Side):
    def __init__(self, context):
        self.queue = dpctl.SyclQueue(context, context.get_devices()[0], property="in_order")
        self.program = dpctl.program.create_program_from_source(self.queue, SOURCE)
        self.add, self.via, self.square = map(self.program.get_sycl_kernel, ("add", "via", "square"))
        super().__init__()
        shared = [usm.MemoryUSMShared(4 * MEDIUM, queue=self.queue) for _ in range(2)]
        self.visible = [(memory, np.frombuffer(memory, "u4")) for memory in shared]

    def zeros(self, count):
        memory = usm.MemoryUSMDevice(4 * count, queue=self.queue)
        memory.memset()
        return memory

    def pinned(self, count):
        return np.frombuffer(usm.MemoryUSMHost(4 * count, queue=self.queue), "u4")

    def write(self, buffer, array):
        self.queue.memcpy(buffer, array, array.nbytes)

    def read_into(self, array, buffer):
        self.queue.memcpy(array, buffer, array.nbytes)

    def launch(self, count, repeats=1):
        def work():
            submit, add, (x, y), size = self.queue.submit_async, self.add, self.small, [SMALL]
            for _ in range(repeats):
                for k in range(count):
                    event = submit(add, [x, y, c_uint32(k)], size)
                    x, y = y, x
            event.wait()

        return work, self.chain(count, repeats)

    def launch_and_wait(self, count):
        def work():
            submit, add, (x, y), size = self.queue.submit_async, self.add, self.small, [SMALL]
            for k in range(count):
                submit(add, [x, y, c_uint32(k)], size).wait()
                x, y = y, x

        return work, self.chain(count)

    def round_trip(self, count):
        source, result, check = self.round_trip_arrays(count)

        async def work():
            queue, add, (x, y), size = self.queue, self.add, self.medium, [MEDIUM]
            for k in range(count):
                queue.memcpy_async(x, source, 4 * MEDIUM)
                queue.submit_async(add, [x, y, c_uint32(k)], size)
                await asyncio.to_thread(queue.memcpy_async(result, y, 4 * MEDIUM).wait)

        return work, check

    def mapped_loop(self, count):
        """Shared memory needs no map, and an expert knows that the buffer to write is idle."""
        seen = []

        async def work():
            submit, square, (x, y), size = self.queue.submit_async, self.square, self.visible, [MEDIUM]
            for k in range(count):
                x[1][:] = RAMP
                x[1][-1] = k
                await asyncio.to_thread(submit(square, [x[0], y[0]], size).wait)
                seen.append(y[1][-1])
                x, y = y, x

        return work, lambda: equal(seen, RAMP[:count] ** 2)

    def replay(self, count):
        return self.launch(100, count)

    def allocate(self, count):
        def work():
            submit, via, x, size = self.queue.submit_async, self.via, self.small[0], [SMALL]
            for k in range(count):
                block = usm.MemoryUSMDevice(4 * BLOCK, queue=self.queue)
                submit(via, [x, block, c_uint32(k)], size).wait()  # USM in use must not be freed
                del block

        return work, self.chain(count)
