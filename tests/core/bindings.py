"""What another library would do with the binding's objects. Nothing here waits, unless it says so."""

import ctypes
import threading

import numpy as np

SOURCE = "kernel void bump(global uint *x, uint k) { x[get_global_id(0)] = x[get_global_id(0)] * 3 + k; }"


class OpenCL:
    def __init__(self, ctx):
        import pyopencl

        self.cl, self.ctx, self.kernel, self.lock = pyopencl, ctx, None, threading.Lock()

    def step(self, queue, x, k=1):
        self.kernel = self.kernel or self.cl.Program(self.ctx.native(), SOURCE).build(cache_dir=False).bump
        with self.lock:  # a kernel's arguments are set one by one
            self.kernel(queue, (x.size // 4,), None, x, np.uint32(k))

    def copy(self, queue, source, target):
        self.cl.enqueue_copy(queue, target, source)

    def download(self, queue, x, array):
        """Return what must be kept until it has ended."""
        return self.cl.enqueue_copy(queue, array, x, is_blocking=False)

    def get(self, queue, x):
        """It waits."""
        self.cl.enqueue_copy(queue, array := np.empty(x.size // 4, "u4"), x)
        return array.tolist()


class Sycl:
    def __init__(self, ctx):
        self.kernel = None

    def step(self, queue, x, k=1):
        from dpctl.program import create_program_from_source

        self.kernel = self.kernel or create_program_from_source(queue, SOURCE).get_sycl_kernel("bump")
        queue.submit_async(self.kernel, [x, ctypes.c_uint32(k)], [x.nbytes // 4])

    def copy(self, queue, source, target):
        queue.memcpy_async(target, source, source.nbytes)

    def download(self, queue, x, array):
        return queue.memcpy_async(array.view("u1"), x, x.nbytes), array

    def get(self, queue, x):
        queue.memcpy((array := np.empty(x.nbytes // 4, "u4")).view("u1"), x, x.nbytes)
        return array.tolist()


class Cuda:
    def __init__(self, ctx):
        from cuda.bindings import driver

        from xbackend_cuda._capi import primary_context

        self.cu, self.session, self.lock = driver, ctx._engine.session, threading.Lock()
        self.call, self.kernel = primary_context(ctx._engine.info.handle).call, None

    def step(self, queue, x, k=1):
        """CUDA compiles no OpenCL C, so this goes through the plugin, which knows of no order."""
        session = self.session
        self.kernel = self.kernel or session.kernel(session.build(SOURCE, []), "bump")
        stream, arguments = session.interop.adopt(queue).handle, [np.uint64(int(x)), np.uint32(k)]
        with self.lock:
            self.kernel.launch(stream, arguments, (x.nbytes // 4,), None, None, ())

    def copy(self, queue, source, target):
        self.call(self.cu.cuMemcpyDtoDAsync, target, source, source.nbytes, queue)

    def download(self, queue, x, array):
        self.call(self.cu.cuMemcpyDtoHAsync, array, x, x.nbytes, queue)  # it waits

    def get(self, queue, x):
        self.download(queue, x, array := np.empty(x.nbytes // 4, "u4"))
        return array.tolist()


def binding(ctx):
    return {"cuda": Cuda, "opencl": OpenCL, "sycl": Sycl}[ctx.device.backend](ctx)


def foreign_memory(ctx, nbytes):
    if ctx.device.backend == "cuda":
        session = ctx._engine.session
        return session.interop.export("memory", session.allocate(nbytes), 0, nbytes)
    if ctx.device.backend == "sycl":
        import dpctl.memory

        return dpctl.memory.MemoryUSMDevice(nbytes, queue=ctx.queue.native())
    import pyopencl as cl

    return cl.Buffer(ctx.native(), cl.mem_flags.READ_WRITE, nbytes)
