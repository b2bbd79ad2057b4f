"""What objects say of themselves, for tuning and debugging."""

import pickle

import pytest

import xbackend as xb


def test_a_device_has_compute_units_and_extensions(ctx):
    device = pickle.loads(pickle.dumps(ctx.device))
    assert device.compute_units >= 1
    assert "cl_khr_byte_addressable_store" in device.extensions
    assert ("cl_khr_fp64" in device.extensions) == ("fp64" in device.capabilities)


def test_the_default_queue_has_profiles_only_if_asked(ctx):
    with xb.open(ctx.device, profiling=True) as timed:
        (event := timed.queue.fill(timed.empty(1 << 16, "u4"), 1)).wait()
        assert event.profile.start_ns <= event.profile.end_ns
    (event := ctx.queue.fill(ctx.empty(4, "u4"), 1)).wait()
    with pytest.raises(xb.Unsupported, match="profiling=True"):
        _ = event.profile


def test_a_kernel_is_built_ahead_and_goes_by_its_name(ctx):
    kernel, x = ctx.elementwise("uint *x", "x[i] = 17;", name='set "x" */'), ctx.empty(1, "u4")
    kernel.build().wait(60)
    before = ctx.build_stats
    event = kernel(x)
    assert (x.item(), ctx.build_stats) == (17, before)
    assert kernel.name in repr(kernel) and kernel.name in repr(event)
    with pytest.raises(xb.ArgumentError, match='set "x"'):
        kernel(1)
    assert ctx.elementwise("uint *x", "x[i] = 17;").name == "elementwise"
    with pytest.raises(xb.BuildError, match="compile faulty"):
        ctx.elementwise("uint *x", "x[i] = nothing;", name="faulty").build().wait(60)
    for name in "", "two\nlines", None:
        with pytest.raises(xb.ArgumentError, match="name"):
            ctx.elementwise("uint *x", "", name=name)


def test_reprs(ctx):
    x, where = ctx.empty((2, 4), "u4"), ctx.device.selector
    with ctx.queue.record() as graph:
        recorded = ctx.queue.fill(x, xb.Placeholder("k"))
        assert repr(graph).endswith("not yet recorded>")
    assert (repr(recorded), recorded.status) == ("<Event of a recorded command>", xb.Status.QUEUED)
    assert repr(graph) == f"<Graph of 1 command on {where}, with the placeholders 'k'>"
    assert repr(x[:, 1]) == f"<Buffer (2,) uint32 on {where}>"
    assert repr(ctx.pool) == "<Pool: 32 bytes used, 0 idle>"
    ctx.close()
    assert repr(ctx.pool) == "<Pool: 0 bytes used, 0 idle>"
    assert where in repr(graph)
