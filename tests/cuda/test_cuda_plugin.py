"""The CUDA plugin on a GPU. The library's conformance checks cover what it shares with other plugins."""

import concurrent.futures
import gc
import json
import types

import numpy as np
import pytest

import xbackend as xb
from xbackend._ops.graphs import GraphLaunch

cu = pytest.importorskip("cuda.bindings.driver", reason="this machine lacks cuda-bindings")

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.shared_context]

SOURCE = """
kernel void step(global uint *x, uint k) { x[get_global_id(0)] = x[get_global_id(0)] * 3 + k; }
kernel void swap(global uint *x, local uint *a, local uint *b, uint n) {
    a[n - 1] = x[0]; b[n - 1] = x[1];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[0] = b[n - 1]; x[1] = a[n - 1];
}
"""


def ok(result):
    assert not result[0], result[0]
    return result[1] if len(result) > 1 else None


@pytest.fixture
def step(ctx):
    kernel = ctx.cache.setdefault("program", ctx.program(SOURCE))["step"]
    return lambda x, k, **options: kernel(x, k, global_size=x.size, **options)


@pytest.fixture
def current(ctx):
    """Makes the context current, for a test's own calls of the driver."""
    ok(cu.cuCtxPushCurrent(ctx.native()))
    yield
    ok(cu.cuCtxPopCurrent())


def test_a_thread_keeps_the_context_that_it_had(selector):
    def work(own):
        before = int(ok(cu.cuCtxCreate(None, 0, ok(cu.cuDeviceGet(0))))) if own else 0
        with xb.open(selector, profiling=True) as ctx:
            x, double = ctx.zeros(4, "f8"), ctx.elementwise("double *x", "x[i] *= 2;")
            with ctx.queue.record() as graph:
                ctx.queue.fill(x, 0.1)
                double(x)
            (event := graph.launch()).wait()
            assert event.profile.end_ns >= event.profile.start_ns
            assert ctx.wrap(x.native(), dtype="f8").get().tolist() == [0.2] * 4
        assert int(ok(cu.cuCtxGetCurrent())) == before
        if own:
            with pytest.raises(xb.ArgumentError, match="primary"):
                xb.wrap(cu.CUcontext(before))
            ok(cu.cuCtxDestroy(before))

    for own in (False, True):
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            thread.submit(work, own).result()


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8", "c16"])
@pytest.mark.parametrize("recorded", [False, True])
def test_fills_stay_in_their_range(ctx, dtype, recorded):
    value = np.arange(1, 17, dtype="u1").view(dtype)[0]
    x, wanted = ctx.zeros(1003, dtype), np.zeros(1003, dtype)

    def fill():
        ctx.queue.fill(x[1:600], value)
        ctx.queue.fill(x[701:1002], value)

    if recorded:
        with ctx.queue.record() as graph:
            fill()
        assert list(map(type, graph._whole.steps)) == [GraphLaunch]
        graph.launch()
    else:
        fill()
    wanted[1:600] = wanted[701:1002] = value
    assert x.get().tobytes() == wanted.tobytes()


def test_local_arguments_can_take_all_of_local_memory(ctx):
    x, half = ctx.to_device(np.array([1, 2], "u4")), ctx.device.local_memory // 2
    ctx.program(SOURCE)["swap"](x, xb.Local(half - 4), xb.Local(half + 4), half // 4 - 1, global_size=1)
    assert x.get().tolist() == [2, 1]


def test_a_recording_is_one_graph_with_its_placeholders(ctx, step):
    x, y, gate = ctx.zeros(300, "u4"), ctx.zeros(300, "u4"), ctx.user_event()
    with ctx.queue.record() as graph:
        step(x, xb.Placeholder("k"))
        step(x[100:], 1)
        ctx.queue.copy(y, x)
        step(y, xb.Placeholder("k"))
    assert list(map(type, graph._whole.steps)) == [GraphLaunch]
    wanted = np.zeros(300, "u4")
    for turn, k in enumerate([5, 5, *range(100)]):
        graph.launch(values={"k": k}, wait_for=[gate] if turn == 50 else [])
        wanted = wanted * 3 + k
        wanted[100:] = wanted[100:] * 3 + 1
    gate.complete()
    assert (x.get() == wanted).all() and (y.get() == wanted * 3 + 99).all()


def test_a_recorded_kernel_prints_at_each_replay(python, selector):
    script = r"""
        import xbackend as xb
        ctx = xb.open()
        say = ctx.program('kernel void k(int n) { printf("said %d\\n", n); }')["k"]
        with ctx.queue.record() as graph:
            say(1, global_size=1), say(xb.Placeholder("n"), global_size=1)
        for n in (2, 3):
            graph.launch(values={"n": n}).wait()
    """
    done = python(script, XBACKEND=selector)
    assert done.stdout.split()[1::2] == ["1", "2", "1", "3"], done


def test_profiles_and_traces_have_the_devices_times(ctx, step, tmp_path):
    queue, x = ctx.create_queue(profiling=True), ctx.zeros(1 << 16, "u4")
    events = [step(x, k, queue=queue) for k in range(20)]
    xb.wait_all(events)
    times = [time for event in events for time in (event.profile.start_ns, event.profile.end_ns)]
    assert times == sorted(times) and 0 < times[-1] - times[0] < 60e9
    with xb.trace(tmp_path / "trace.json"):
        step(x, 1).wait()
    bars = [
        each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if "dur" in each
    ]
    assert [bar["name"] for bar in bars] == ["kernel 'step'"]


def test_a_fault_names_its_cause_and_later_calls_say_that_the_context_is_lost(python, selector):
    script = """
        import xbackend as xb
        ctx = xb.open()
        x, wild = ctx.zeros(4, "u4"), ctx.program("kernel void k(global uint *x) { *x = 1; }")["k"]
        calls = (
            lambda: wild(None, global_size=1).wait(20),
            lambda: x.get(20),
            lambda: ctx.queue.fill(x, 1).wait(20),
            lambda: ctx.empty(1 << 20, "u4"),
            lambda: xb.open().queue.marker().wait(20),
        )
        for call in calls:
            try:
                call()
            except xb.Error as error:
                print(repr(f"{error} {error.__cause__}"))
        ctx.close(20)
    """
    done = python(script, XBACKEND=selector)
    told = ["ILLEGAL_ADDRESS" in line and "context is lost" in line for line in done.stdout.splitlines()]
    assert (told, done.returncode, done.stderr) == ([True] * 5, 0, ""), done


def test_running_out_of_memory_is_no_fault(ctx):
    with pytest.raises(xb.OutOfMemory, match="CUDA_ERROR_OUT_OF_MEMORY"):
        ctx._engine.session.allocate(2 * ctx.device.memory)
    assert ctx.zeros(1, "u4").get().tolist() == [0]


def test_native_objects_are_the_bindings(ctx, step, current):
    x, host = ctx.zeros(4, "u4"), np.zeros(4, "u4")
    ok(cu.cuEventSynchronize(step(x, 7).native()))
    memory, stream = x.native(queue=ctx.queue), ctx.queue.native()
    ok(cu.cuMemsetD32Async(memory, 1, 2, stream))
    step(x, 1)
    ok(cu.cuMemcpyDtoHAsync(host, memory, memory.nbytes, stream))
    ok(cu.cuStreamSynchronize(stream))
    assert host.tolist() == [4, 4, 22, 22]
    ctx.queue.run_native(lambda stream, y: ok(cu.cuMemsetD32Async(y, 9, y.nbytes // 4, stream)), [], [x[1:3]])
    assert x.get().tolist() == [4, 9, 9, 22]


def test_the_bindings_objects_are_wrapped(selector, current):
    stream, event, memory = ok(cu.cuStreamCreate(1)), ok(cu.cuEventCreate(2)), ok(cu.cuMemAlloc(64))
    ok(cu.cuMemsetD32Async(memory, 5, 16, stream))
    ok(cu.cuEventRecord(event, stream))
    for native in (stream, cu.CUstream(0), ok(cu.cuCtxGetCurrent())):
        with xb.wrap(native) as ctx:
            assert native in (ctx.queue.native(), ctx.native())
            ctx.wrap(event).wait(20)
            assert ctx.wrap(cu.CUdeviceptr(int(memory) + 16), shape=12, dtype="u4").get().tolist() == [5] * 12
    for destroy, thing in (cu.cuStreamDestroy, stream), (cu.cuEventDestroy, event), (cu.cuMemFree, memory):
        ok(destroy(thing))


def test_what_cannot_be_wrapped(ctx):
    x = ctx.zeros((4, 4), "u4")

    def wrap(**changes):
        return ctx.wrap(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | changes))

    for changes, reason in (
        ({"strides": (4, 16)}, "C-contiguous"),
        ({"typestr": ">u4"}, "byte order"),
        ({"data": (np.zeros(16).ctypes.data, False)}, "knows no memory"),
    ):
        with pytest.raises(xb.ArgumentError, match=reason):
            wrap(**changes)
    with pytest.raises(xb.ArgumentError, match="read-only"):
        ctx.queue.fill(wrap(data=(int(x.native()), True)), 1)
    with pytest.raises(xb.Unsupported, match="per-thread"):
        ctx.wrap(cu.CUstream(2))
    with pytest.raises(xb.ArgumentError, match="stream"):
        x.__dlpack__(stream="default")


def test_records_keep_their_fields_across_the_array_interface(ctx):
    records = np.array([(1, 2.5), (3, 4.5)], np.dtype([("a", "u1"), ("b", "f8")], align=True))
    x = ctx.to_device(records)
    back = ctx.wrap(types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__))
    assert back.get().tolist() == records.tolist()


def test_a_consumers_stream_is_ordered_and_may_be_destroyed(ctx, step, current):
    x, stream = ctx.zeros(4, "u4"), ok(cu.cuStreamCreate(1))
    step(x, 1).wait()
    address, gate = x.native(), ctx._engine.session.native_events.user_event()
    try:
        x.__dlpack__(stream=int(stream))
        gate.hold(stream)
        ok(cu.cuMemsetD32Async(address, 5, 4, stream))
        ok(cu.cuStreamDestroy(stream))
        with pytest.raises(TimeoutError):
            step(x, 2).wait(0.05)
    finally:
        gate.flag.value = 1
    assert x.get().tolist() == [17] * 4


def test_memory_that_was_handed_out_is_freed_by_its_last_user(selector, current):
    with xb.open(selector) as ctx:
        memory = ctx.to_device(np.arange(4, dtype="u4")).native()
    del ctx
    gc.collect()
    address = int(memory)
    ok(cu.cuMemcpyDtoH(host := np.zeros(4, "u4"), address, 16))
    assert host.tolist() == [0, 1, 2, 3]
    del memory
    gc.collect()
    assert cu.cuMemGetAddressRange(address)[0] == cu.CUresult.CUDA_ERROR_NOT_FOUND
