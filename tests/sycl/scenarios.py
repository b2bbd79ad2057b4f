"""Programs that need a process of their own, because the driver is behind layer.c. They also have to exit."""

import ctypes
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import COMPLETE, DriverError, load_backend

LAYER = ctypes.CDLL(os.environ["OPENCL_LAYERS"])
COUNT = "kernel void count(global int *x) { *x += 1; }"
LITERAL = "kernel void k(global int *x) { *x = sizeof(1.0); }"
OUT_OF_RESOURCES = -5


def switch(name, on=True):
    ctypes.c_int.in_dll(LAYER, name).value = on


def launcher():
    """The plugin alone, with no core to wait or flush for it."""
    backend = load_backend("sycl")
    session = backend.open(next(info for info in backend.devices() if info.nickname == "intel"))
    module = (Path(__file__).parents[1] / "compile" / "spirv" / "bare.spv").read_bytes()
    kernel = session.kernel(session.build_spirv(module, ()), "scale")
    queue, memory = session.create_queue(), session.allocate(64)
    return session, queue, lambda: kernel.launch(queue, [memory, memory, bytes(4)], (1,), None, None, ())


def lazy_driver():
    session, queue, launch = launcher()
    switch("lazy")
    event, deadline = launch(), time.monotonic() + 30
    time.sleep(0.05)
    assert session.status(event) > COMPLETE, "the layer is not lazy, or a queued command counts as failed"
    session.flush(queue)
    while session.status(event) != COMPLETE:
        assert time.monotonic() < deadline
        time.sleep(0.001)

    if "opencl_c" in xb.devices("sycl")[0].capabilities:
        with xb.open() as ctx:
            count, x = ctx.program(COUNT)["count"], ctx.zeros(1, "i4")
            for queue in (ctx.queue, ctx.create_queue(out_of_order=True)):
                for launches in (1, 2, 50):
                    events = [count(x, global_size=1, queue=queue) for _ in range(launches)]
                    events[-1].future().result(30)
            assert x.get()[0] == 106


def failed_command():
    ctx = xb.open()  # left open: the exit has to get past the failed commands
    count, x, y = ctx.program(COUNT)["count"], ctx.zeros(1, "i4"), ctx.zeros(1, "i4")
    count(x, global_size=1).wait()
    switch("fail_kernels")
    failed = count(x, global_size=1)
    switch("fail_kernels", False)
    later = count(y, global_size=1)
    later.wait(30)
    code = -1 if os.environ.get("XBACKEND_SYCL_SOURCE") else OUT_OF_RESOURCES
    with pytest.raises(xb.EventFailed, match=f"status {code}"):
        failed.wait(30)
    with pytest.raises(xb.EventFailed):
        x.get()
    assert (failed.status, y.get()[0]) == (xb.Status.FAILED, 1)
    switch("fail_kernels")
    count(y, global_size=1)


def failed_waits():
    direct = not os.environ.get("XBACKEND_SYCL_SOURCE")
    session, queue, launch = launcher()
    switch("fail_kernels")
    event = launch()
    with pytest.raises(DriverError):
        session.wait([event])
    assert session.status(event) == (OUT_OF_RESOURCES if direct else -1)

    switch("fail_kernels", False)
    event = launch()
    session.finish(queue)
    switch("lost")
    calls = [lambda: session.wait([event]), lambda: session.finish(queue), lambda: session.flush(queue)]
    for call in calls if direct else calls[:2]:
        with pytest.raises(DriverError):
            call()
    assert session.status(event) < 0
    switch("lost", False)


def two_devices():
    devices = xb.devices(os.environ["XBACKEND"])
    assert len(devices) == 2
    import dpctl
    import dpctl.memory

    for device, native in zip(devices, dpctl.get_devices(), strict=False):
        with xb.open(device) as ctx:
            theirs = dpctl.SyclQueue(native)  # in the default context, as dpnp's are
            assert ctx.native() == theirs.sycl_context and ctx.native().device_count == 2
            memory = dpctl.memory.MemoryUSMDevice(4, queue=theirs)
            kernel = ctx.program(LITERAL, options="-cl-single-precision-constant")["k"]
            kernel(ctx.wrap(memory, dtype="i4"), global_size=1).wait()
            assert memory.copy_to_host().view(np.int32)[0] == 4
            assert kernel.max_local_size > 1

    with xb.open(devices[0]) as first, xb.open(devices[1]) as second:
        x = first.to_device(np.arange(4))
        assert x.__dlpack_device__() != second.empty(1, "u1").__dlpack_device__()
        assert second.from_dlpack(x).get().tolist() == [0, 1, 2, 3]
        with pytest.raises(xb.ArgumentError, match="another device"):
            second.wrap(x.native())


globals()[sys.argv[1]]()
print("ok")
