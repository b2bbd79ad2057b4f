"""Images in graphs, traces and the pool, and on plugins that know nothing of them."""

import gc
import json
import pickle
import re

import numpy as np
import pytest

import xbackend as xb
from xbackend._api.context import Context
from xbackend._devices import listing
from xbackend.plugin import ForwardingSession

pytestmark = pytest.mark.one_device_per_backend

ROW = np.arange(6, dtype="i4")
SOURCE = """
kernel void add(image1d_t x, write_only image1d_t y, int k) {
    write_imagei(y, (int)get_global_id(0), read_imagei(x, (int)get_global_id(0)) + k);
}
"""


def test_a_graph_replays_a_launch_that_mixes_both_kinds(ctx):
    add, long, short = ctx.program(SOURCE)["add"], ctx.to_image(np.zeros(70_000, "i4")), ctx.to_image(ROW)
    with ctx.queue.record() as graph:
        add(short, long, xb.Placeholder("k"), global_size=6)
        add(long, short, 1, global_size=3)
        short[5] = xb.Placeholder("last")
        copy = short.copy()
    assert np.array_equal(short.get(), ROW)
    graph.launch(values={"k": 10, "last": -1})
    graph.launch(values={"k": 100, "last": -2})
    assert copy.get().tolist() == [112, 113, 114, 3, 4, -2]
    with pytest.raises(xb.ArgumentError, match=r"'last'.*image of int32"):
        graph.launch(values={"k": 0, "last": 0.5})


def test_assigning_an_image_to_a_buffer_is_recorded(ctx):
    image, buffer = ctx.to_image(ROW), ctx.zeros((6, 2), "i4")
    with ctx.queue.record() as graph:
        buffer[:, 1] = image
    image.set(-ROW)
    graph.launch()
    assert np.array_equal(buffer.get()[:, 1], -ROW)


def test_a_graph_refuses_to_run_on_a_freed_image(ctx):
    image = ctx.to_image(ROW)
    with ctx.queue.record() as graph:
        ctx.queue.fill(image, 1)
    image.free()
    with pytest.raises(xb.ClosedError):
        graph.launch()
    for use in (image.get, lambda: image[1:], image.copy, image.native, lambda: ctx.queue.fill(image, 0)):
        with pytest.raises(xb.ClosedError, match="image has been freed"):
            use()


def test_a_trace_shows_each_command_and_its_size(ctx, tmp_path):
    add, x, y = ctx.program(SOURCE)["add"], ctx.empty_image(6, "i4"), ctx.empty_image(6, "i4")
    with xb.trace(tmp_path / "trace.json"):
        ctx.queue.copy(x, ROW)
        add(x, y, 1, global_size=6)
        ctx.queue.copy(x[:2], y[4:])
        ctx.queue.fill(y, 0)
        x.get()
        ctx.queue.finish()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = " ".join(event["name"] for event in events if event["ph"] == "X")
    assert all(word in names for word in ("upload", "add", "copy", "fill", "download")), names


def test_dropped_images_leave_the_pool(ctx):
    ctx.queue.finish()
    before = ctx.pool.stats().used_bytes
    images = [ctx.to_image(np.ones((64, 64), "f4")) for _ in range(4)]
    assert all(image.get().all() for image in images)
    assert ctx.pool.stats().used_bytes >= before + 4 * images[0].nbytes
    del images
    gc.collect()
    ctx.pool.trim()
    assert ctx.pool.stats().used_bytes == before


def test_a_wrapper_may_drop_native_images(selector):
    class NoImages(ForwardingSession):
        images = None

    (device,) = listing.devices(selector)
    backend, info = listing.resolve(device)
    with Context(device.backend, info, NoImages(backend.open(info))) as ctx:
        x, y = ctx.to_image(ROW), ctx.empty_image(6, "i4")
        ctx.program(SOURCE)["add"](x, y, 2, global_size=6)
        assert not y.is_native and np.array_equal(y.get(), ROW + 2)
    with pytest.raises(xb.ClosedError):
        y.get()


def test_an_error_keeps_its_line_where_the_driver_ignores_line_directives(selector):
    class Deaf(ForwardingSession):
        def build(self, source, options):
            return self.inner.build(re.sub(r"(?m)^#line .*", "", source), options)

    (device,) = listing.devices(selector)
    backend, info = listing.resolve(device)
    with Context(device.backend, info, Deaf(backend.open(info))) as ctx:
        program = ctx.program("kernel void k(image2d_t t) {\n    barrier(CLK_LOCAL_MEM_FENCE);\n    oops;\n}")
        with pytest.raises(xb.BuildError, match=r"<source>:3:.*oops"):
            program.build().wait()


def test_samplers_pickle_and_images_say_why_not(ctx):
    sampler = xb.Sampler(True, "repeat", "linear")
    assert pickle.loads(pickle.dumps(sampler)) == sampler
    with pytest.raises(xb.ArgumentError, match="Image"):
        pickle.dumps(ctx.to_image(ROW))
