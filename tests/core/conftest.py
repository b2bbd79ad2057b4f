import numpy as np
import pytest

import xbackend as xb
from xbackend._api.context import Context
from xbackend._devices import listing as _devices

SOURCE = """
kernel void add(global const uint *x, global uint *y, uint k) {
    y[get_global_id(0)] = x[get_global_id(0)] + k;
}
"""


@pytest.fixture
def add(ctx):
    """`add(x, y, k)` over all of y, after its first use."""
    kernel, scratch = ctx.program(SOURCE)["add"], ctx.to_device(np.zeros(1, "u4"))
    kernel(scratch, scratch, 0, global_size=1).wait()
    return lambda x, y, k, **options: kernel(x, y, k, global_size=y.size, **options)


@pytest.fixture
def altered(selector):
    """Opens the real device behind a `ForwardingSession` subclass, or with another description."""
    opened = []

    def open_altered(wrapper=None, without=(), adding=(), **description):
        (device,) = _devices.devices(selector)
        backend, info = _devices.resolve(device)
        session = backend.open(info)
        info = info._replace(capabilities=info.capabilities - set(without) | set(adding), **description)
        opened.append(Context(device.backend, info, wrapper(session) if wrapper else session))
        return opened[-1]

    yield open_altered
    for context in opened:
        context.close()


@pytest.fixture
def other(selector, devices_under_test):
    """A second context: on the next of the devices, so that OpenCL meets SYCL."""
    following = devices_under_test[(devices_under_test.index(selector) + 1) % len(devices_under_test)]
    with xb.open(following) as context:
        yield context
