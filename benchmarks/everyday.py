"""Everyday calls, as xbackend's time over that of plain pyopencl or dpctl. It exits 1 on a missed limit.

Usage: python benchmarks/everyday.py [SELECTOR ...] [-k WORD] [--repeats N]

The two sides of a case take turns, and the ratio is the median over neighbouring runs.
"""

import argparse
import ctypes
import statistics
import sys
import threading
import time
import warnings

import numpy as np

import xbackend as xb

SOURCE = """
kernel void add(global const uint *a, global uint *b, uint n) {
    b[get_global_id(0)] = a[get_global_id(0)] + n;
}
kernel void halve(global float *x, long n) { long i = get_global_id(0); if (i < n) x[i] = x[i] * 0.5f + 1; }
"""
HALVE = "float *x", "x[i] = x[i] * 0.5f + 1"
SMALL, THREADS = np.ones(256, "u4"), 8


class Side:
    """Each case returns the step to repeat, which takes its number."""

    def finish(self):
        for queue in self.queues:
            self.wait_for(queue)

    def threads(self):
        workers = [self.worker() for _ in range(THREADS)]

        def step(_):
            threads = [threading.Thread(target=worker) for worker in workers]
            for action in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    action(thread)

        return step

    @staticmethod
    def bursts(launch):
        def work():
            for _ in range(20):
                [launch(i) for i in range(10)][-1].wait()

        return work

    def chained(self, launch):
        last = [self.launch()(0)]

        def step(i):
            last[0] = launch(i, last[0])

        return step


class Ours(Side):
    wait_for = staticmethod(xb.Queue.finish)

    def __init__(self, ctx):
        self.ctx, self.queues = ctx, (ctx.queue, ctx.create_queue())
        self.add, self.a, self.b = ctx.program(SOURCE)["add"], ctx.zeros(1024, "u4"), ctx.zeros(1024, "u4")

    def launch(self):
        add, a, b = self.add, self.a, self.b
        return lambda i: add(a, b, i, global_size=1)

    def launch_after(self):
        add, a, b = self.add, self.a, self.b
        return self.chained(lambda i, last: add(a, b, i, global_size=1, wait_for=[last]))

    def two_queues(self):
        add, a, b, queues = self.add, self.a, self.b, self.queues
        return lambda i: add(a, b, i, global_size=1, queue=queues[i & 1])

    def views(self):
        add, a, b = self.add, self.a, self.b
        return lambda i: add(a[256 * (i & 3) :], b[256 * (i & 3) :], i, global_size=1)

    def scalar(self):
        add, a, b = self.add, self.a, self.b

        def step(i):
            add(a, b, i, global_size=1)
            assert b[:1].get()[0] == i

        return step

    def to_device(self):
        add, ctx, b = self.add, self.ctx, self.b
        return lambda i: add(ctx.to_device(SMALL), b, i, global_size=1)

    def fill(self):
        queue, b = self.ctx.queue, self.b
        return lambda i: queue.fill(b, i)

    def copy(self):
        queue, a, b = self.ctx.queue, self.a, self.b
        return lambda i: queue.copy(b, a)

    def up(self, host):
        buffer = self.ctx.empty(host.shape, "u1")
        return lambda i: buffer.set(host)

    def down(self, host):
        buffer, queue = self.ctx.to_device(host), self.ctx.queue
        return lambda i: queue.copy(host, buffer).wait()

    def elementwise(self, size):
        halve, x = self.ctx.elementwise(*HALVE), self.ctx.zeros(size, "f4")
        return lambda i: halve(x)

    def worker(self):
        queue, x, y = self.ctx.create_queue(), self.ctx.zeros(4, "u4"), self.ctx.zeros(4, "u4")
        return self.bursts(lambda i: self.add(x, y, i, global_size=1, queue=queue))


class Pyopencl(Side):
    def __init__(self, native):
        import pyopencl as cl

        self.cl, self.wait_for, self.context = cl, cl.CommandQueue.finish, cl.Context(native.devices)
        self.queues = cl.CommandQueue(self.context), cl.CommandQueue(self.context)
        self.queue, self.program = self.queues[0], cl.Program(self.context, SOURCE).build()
        self.add, self.a, self.b = self.kernel(), self.buffer(4096), self.buffer(4096)
        cl.enqueue_fill_buffer(self.queue, self.a, np.uint32(0), 0, 4096).wait()

    def kernel(self):
        kernel = self.cl.Kernel(self.program, "add")
        kernel.set_scalar_arg_dtypes([None, None, np.uint32])
        return kernel

    def buffer(self, nbytes):
        return self.cl.Buffer(self.context, 0, nbytes)

    def launch(self):
        add, queue, a, b = self.add, self.queue, self.a, self.b
        return lambda i: add(queue, (1,), None, a, b, i)

    def launch_after(self):
        add, queue, a, b = self.add, self.queue, self.a, self.b
        return self.chained(lambda i, last: add(queue, (1,), None, a, b, i, wait_for=[last]))

    def two_queues(self):
        add, queues, a, b = self.add, self.queues, self.a, self.b

        def launch(i, last):
            event = add(queues[i & 1], (1,), None, a, b, i, wait_for=[last])
            queues[i & 1].flush()
            return event

        return self.chained(launch)

    def views(self):
        add, queue, a, b = self.add, self.queue, self.a, self.b
        return lambda i: add(queue, (1,), None, a[1024 * (i & 3) :], b[1024 * (i & 3) :], i)

    def scalar(self):
        add, queue, a, b, one = self.add, self.queue, self.a, self.b, np.empty(1, "u4")

        def step(i):
            add(queue, (1,), None, a, b, i)
            self.cl.enqueue_copy(queue, one, b)
            assert one[0] == i

        return step

    def to_device(self):
        add, queue, b, cl, context = self.add, self.queue, self.b, self.cl, self.context
        return lambda i: add(
            queue, (1,), None, cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=SMALL), b, i
        )

    def fill(self):
        fill, queue, b = self.cl.enqueue_fill_buffer, self.queue, self.b
        return lambda i: fill(queue, b, np.uint32(i), 0, 4096)

    def copy(self):
        copy, queue, a, b = self.cl.enqueue_copy, self.queue, self.a, self.b
        return lambda i: copy(queue, b, a)

    def up(self, host):
        buffer = self.buffer(host.nbytes)
        return lambda i: self.cl.enqueue_copy(self.queue, buffer, host)

    def down(self, host):
        self.cl.enqueue_copy(self.queue, buffer := self.buffer(host.nbytes), host)
        return lambda i: self.cl.enqueue_copy(self.queue, host, buffer)

    def elementwise(self, size):
        import pyopencl.array
        import pyopencl.elementwise

        halve = pyopencl.elementwise.ElementwiseKernel(self.context, *HALVE)
        x = pyopencl.array.zeros(self.queue, size, "f4")
        return lambda i: halve(x)

    def worker(self):
        queue, add, x, y = self.cl.CommandQueue(self.context), self.kernel(), self.buffer(16), self.buffer(16)
        return self.bursts(lambda i: add(queue, (1,), None, x, y, i))


class Dpctl(Side):
    """It has no elementwise kernels, so that case is a guarded kernel on a size rounded up by hand."""

    def __init__(self, native):
        import dpctl.memory
        import dpctl.program

        self.dpctl, self.wait_for, self.context = dpctl, dpctl.SyclQueue.wait, native
        self.queues = self.new_queue(), self.new_queue()
        self.queue, self.submit = self.queues[0], self.queues[0].submit_async
        self.program = dpctl.program.create_program_from_source(self.queue, SOURCE)
        self.add, self.a, self.b = self.program.get_sycl_kernel("add"), self.buffer(4096), self.buffer(4096)
        self.a.memset()

    def new_queue(self):
        return self.dpctl.SyclQueue(self.context, self.context.get_devices()[0], property="in_order")

    def buffer(self, nbytes):
        return self.dpctl.memory.MemoryUSMDevice(nbytes, queue=self.queue)

    def launch(self):
        submit, add, a, b = self.submit, self.add, self.a, self.b
        return lambda i: submit(add, [a, b, ctypes.c_uint32(i)], [1])

    def launch_after(self):
        submit, add, a, b = self.submit, self.add, self.a, self.b
        return self.chained(lambda i, last: submit(add, [a, b, ctypes.c_uint32(i)], [1], dEvents=[last]))

    def two_queues(self):
        queues, add, a, b = self.queues, self.add, self.a, self.b
        return self.chained(
            lambda i, last: queues[i & 1].submit_async(add, [a, b, ctypes.c_uint32(i)], [1], dEvents=[last])
        )

    def views(self):
        def view(memory, offset):
            described = memory.__sycl_usm_array_interface__ | {"offset": offset, "shape": (4096 - offset,)}
            return self.dpctl.memory.as_usm_memory(argparse.Namespace(__sycl_usm_array_interface__=described))

        submit, add, a, b = self.submit, self.add, self.a, self.b
        return lambda i: submit(
            add, [view(a, 1024 * (i & 3)), view(b, 1024 * (i & 3)), ctypes.c_uint32(i)], [1]
        )

    def scalar(self):
        launch, one = self.launch(), np.empty(1, "u4")

        def step(i):
            launch(i)
            self.queue.memcpy(one, self.b, 4)
            assert one[0] == i

        return step

    def to_device(self):
        def step(i):
            self.queue.memcpy_async(memory := self.buffer(SMALL.nbytes), SMALL, SMALL.nbytes)
            self.submit(self.add, [memory, self.b, ctypes.c_uint32(i)], [1]).wait()  # USM in use must be kept

        return step

    def fill(self):
        """dpctl fills only bytes, and waits."""
        return lambda i: self.b.memset(i & 255)

    def copy(self):
        copy, a, b = self.queue.memcpy_async, self.a, self.b
        return lambda i: copy(b, a, 4096)

    def up(self, host):
        buffer = self.buffer(host.nbytes)
        return lambda i: self.queue.memcpy(buffer, host, host.nbytes)

    def down(self, host):
        self.queue.memcpy(buffer := self.buffer(host.nbytes), host, host.nbytes)
        return lambda i: self.queue.memcpy(host, buffer, host.nbytes)

    def elementwise(self, size):
        halve, x = self.program.get_sycl_kernel("halve"), self.buffer(4 * size)
        x.memset()
        return lambda i: self.submit(halve, [x, ctypes.c_int64(size)], [-(-size // 8192) * 8192])

    def worker(self):
        queue, x, y = self.new_queue(), self.buffer(16), self.buffer(16)
        return self.bursts(lambda i: queue.submit_async(self.add, [x, y, ctypes.c_uint32(i)], [1]))


def cases(device):
    """The title, the limit, the steps in a run, the method, and the arguments of each side's."""
    yield "launch", 1.2, 1000, "launch", ()
    yield "launch with wait_for", 1.5, 1000, "launch_after", ()
    yield "launch on two queues in turn", 1.5, 500, "two_queues", ()
    yield "launch on fresh views", 1.5, 500, "views", ()
    yield "launch, then get a scalar", 2.0, 300, "scalar", ()
    yield "to_device of 1 KiB, launch", 2.0, 300, "to_device", ()
    yield "fill", 1.5, 500, "fill", ()
    yield "copy on the device", 1.5, 500, "copy", ()
    for mib in (1, 4, 32):
        for direction in ("up", "down"):
            yield f"{mib} MiB {direction}", 1.2, max(3, 32 // mib), direction, (np.ones(mib << 20, "u1"),)
    for name, size in sizes(device).items():
        yield f"elementwise, {name} size", 1.1, 3, "elementwise", (size,)
    yield f"{THREADS} threads, 200 launches each", 1.5, 1, "threads", ()


def sizes(device):
    return (
        {"round": 1 << 26, "prime": 67108859}
        if device.kind == "gpu"
        else {"round": 1 << 22, "prime": 4194301}
    )


def compare(title, limit, count, contenders, repeats):
    """Print a row, and return whether it is within its limit."""

    def micros(side, step):
        began = time.perf_counter()
        for i in range(count):
            step(i)
        side.finish()
        return (time.perf_counter() - began) / count * 1e6

    pairs = [[micros(*each) for each in contenders] for _ in range(repeats + 1)][1:]  # the first warms up
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    medians = " | ".join(f"{statistics.median(times):8.1f}" for times in zip(*pairs, strict=True))
    print(
        f"| {title:<30} | {medians} | {ratio:5.2f} | {limit}{'' if ratio <= limit else ' MISSED'} |",
        flush=True,
    )
    return ratio <= limit


def run_device(device, word, repeats):
    print(f"\n| {device.selector:<30} | ours, µs |  raw, µs | ratio | limit |\n|---|---:|---:|---:|---|")
    with xb.open(device) as ctx:
        ours, results = Ours(ctx), []
        sides = ours, {"opencl": Pyopencl, "sycl": Dpctl}[device.backend](ctx.native())
        for title, limit, count, method, arguments in cases(device):
            if word in title:
                contenders = [(side, getattr(side, method)(*arguments)) for side in sides]
                results.append(compare(title, limit, count, contenders, repeats))
        if word in (title := "elementwise, prime over round"):
            contenders = [(ours, ours.elementwise(sizes(device)[name])) for name in ("prime", "round")]
            results.append(compare(title, 1.2, 3, contenders, repeats))
    return all(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("selectors", nargs="*", default=[None])
    parser.add_argument("-k", default="", help="only the cases whose title has this word")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # pyopencl's, about the compiler's output
    devices = [device for selector in options.selectors for device in xb.devices(selector)]
    results = [run_device(device, options.k, options.repeats) for device in devices]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
