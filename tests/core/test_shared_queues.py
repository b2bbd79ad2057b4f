"""Native work on a shared queue keeps its place among our commands, whatever holds those on the host."""

import gc
import threading

import numpy as np
import pytest
from bindings import binding

import xbackend as xb
from xbackend.plugin import ForwardingSession

pytestmark = pytest.mark.filterwarnings("ignore:Non-empty compiler output")
needs_gates = pytest.mark.backend("opencl", "sycl")
PATIENCE, N = 30, 8


class Shared:
    """`x` holds ones, and `memory` is the binding's object for it. `look` reads it on the native queue."""

    def __init__(self, ctx, size=N, queue=None, **options):
        self.ctx, self.queue, self.theirs = ctx, queue or ctx.queue, binding(ctx)
        self.x = ctx.to_device(np.ones(size, "u4"), **options)
        self.memory, self.native = self.x.native(queue=self.queue), self.queue.native()
        self.arrays, self.kept = [], []

    def look(self):
        self.arrays.append(np.zeros(self.x.size, "u4"))
        self.kept.append(self.theirs.download(self.native, self.memory, self.arrays[-1]))

    def seen(self):
        self.queue.barrier().wait(PATIENCE)
        return [int(array[0]) if (array == array[0]).all() else None for array in self.arrays]


class WithoutGates(ForwardingSession):
    def why_no_gates(self):
        return "it has no user events"


@needs_gates
def test_behind_user_events_that_are_set_in_any_order(ctx):
    s, gates = Shared(ctx), [ctx.user_event() for _ in range(5)]
    s.look()
    for k, gate in enumerate(gates):
        ctx.queue.fill(s.x, 10 + k, wait_for=[gate]), s.look()
        ctx.queue.fill(s.x, 20 + k), s.look()
    for k in 3, 4, 0, 2, 1:
        gates[k].complete()
    assert s.seen() == [1, 10, 20, 11, 21, 12, 22, 13, 23, 14, 24]


@needs_gates
def test_a_held_reader_is_not_overtaken_by_a_native_writer(ctx):
    s, gate, out = Shared(ctx), ctx.user_event(), np.zeros(N, "u4")
    zeros = ctx.zeros(N, "u4").native()
    read = ctx.queue.copy(out, s.x, wait_for=[gate])
    s.theirs.copy(s.native, zeros, s.memory)
    gate.complete()
    read.wait(PATIENCE)
    assert (out.tolist(), s.x.get(PATIENCE).tolist()) == ([1] * N, [0] * N)


@needs_gates
def test_a_thread_may_wait_in_the_binding_behind_a_held_command(ctx):
    s, gate = Shared(ctx), ctx.user_event()
    ctx.queue.fill(s.x, 5, wait_for=[gate])
    ctx.queue.copy(s.x[:2], np.arange(4, dtype="u4")[::2])
    (timer := threading.Timer(0.05, gate.complete)).start()  # nothing tells when the binding is waiting
    assert s.theirs.get(s.native, s.memory)[:3] == [0, 2, 5]
    timer.join()


@pytest.mark.parametrize("out_of_order", [False, True])
@needs_gates
def test_a_held_barrier_holds_native_work(ctx, out_of_order):
    s, gate = Shared(ctx, queue=ctx.create_queue(out_of_order=out_of_order)), ctx.user_event()
    s.queue.barrier(wait_for=[gate]), s.look(), s.queue.flush()
    ctx.create_queue().fill(ctx.empty(N, "u4"), 0).wait(PATIENCE)
    assert not s.arrays[0].any()
    gate.complete()
    assert s.seen() == [1]


@needs_gates
def test_behind_a_held_native_function_that_names_no_buffer(ctx):
    s, gate, zeros = Shared(ctx), ctx.user_event(), ctx.zeros(N, "u4").native()
    ctx.queue.run_native(lambda queue: s.theirs.copy(queue, zeros, s.memory), wait_for=[gate]), s.look()
    gate.complete()
    assert s.seen() == [0]


@pytest.mark.parametrize("host_visible", [False, True])
@pytest.mark.parametrize("discrete", [False, True])
@needs_gates
def test_after_a_map(altered, discrete, host_visible):
    ctx = altered(without=["unified_memory"] * discrete)
    s = Shared(ctx, 1 << 20, host_visible=host_visible)
    for k in 2, 3:
        with ctx.queue.map(s.x, "w") as array:
            array[:] = k
        s.look()
    with ctx.queue.map(s.x, "rw") as array:
        ctx.queue.fill(s.x, 4), s.look()
        with pytest.raises(xb.StateError, match="could never end"):
            ctx.queue.marker().wait()
    assert s.seen() == [2, 3, 4]


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("out_of_order", [False, True])
@pytest.mark.parametrize("wrapper", [None, WithoutGates])
def test_after_commands_of_any_queue_or_none(altered, other, wrapper, out_of_order):
    ctx = altered(wrapper, without=["unified_memory"])
    s = Shared(ctx, size := 3 << 20, ctx.create_queue(out_of_order=out_of_order))
    with s.queue.record() as graph:
        s.queue.copy(between := np.zeros(size, "u4"), np.full(size, 7, "u4"))
        s.queue.copy(s.x, between)
    y = ctx.empty(size, "u4")

    def mapped():
        with ctx.queue.map(s.x, "w") as array:
            array[:] = 9

    for write in (
        lambda: s.queue.copy(s.x, np.full(size, 2, "u4")),
        lambda: ctx.queue.copy(s.x, np.full(size, 3, "u4")),
        lambda: ctx.queue.fill(s.x, 4),
        lambda: s.x.__setitem__(..., np.full(size, 5, "u4")),
        lambda: s.queue.copy(s.x, other.to_device(np.full(size, 6, "u4"))),
        graph.launch,
        lambda: (y.__setitem__(..., np.full(size, 8, "u4")), s.queue.run_native(s.theirs.copy, [y], [s.x])),
        mapped,
    ):
        write(), s.look()
    assert s.seen() == [2, 3, 4, 5, 6, 7, 8, 9]


def test_a_user_event_on_another_queue_stops_no_native_work(ctx):
    s, gate, queue = Shared(ctx), ctx.user_event(), ctx.create_queue()
    queue.fill(s.x, 2, wait_for=[gate]), queue.fill(s.x, 3)
    assert s.theirs.get(s.native, s.memory)[0] == 1
    gate.complete()
    s.look()
    assert s.seen() == [3]


@needs_gates
def test_a_gate_stops_no_work_on_memory_that_has_not_crossed(ctx):
    s, gate, y = Shared(ctx), ctx.user_event(), ctx.zeros(N, "u4")
    ctx.queue.fill(s.x, 2, wait_for=[gate])
    reads = [s.x.get_async() for _ in range(10)]
    y[:] = 3
    assert y.get(PATIENCE)[0] == 3
    with pytest.raises(xb.OutOfMemory):
        [ctx.empty(ctx.device.max_alloc, "u1") for _ in range(64)]
    gate.complete()
    xb.wait_all([event for _, event in reads], PATIENCE)
    assert {array[0] for array, _ in reads} == {2}


@needs_gates
def test_two_wrappers_of_one_native_queue(ctx):
    s, gate = Shared(ctx), ctx.user_event()
    twin = ctx.wrap(s.native)
    ctx.queue.run_native(lambda _, x: twin.fill(s.x, 2), writes=[s.x]), s.look()
    ctx.queue.fill(s.x, 3, wait_for=[gate]), s.look()
    twin.copy(s.x, np.full(2 * N, 4, "u4")[::2]), s.look()
    gate.complete()
    assert s.seen() == [2, 3, 4]


@needs_gates
def test_while_a_native_function_has_another_shared_queue(ctx):
    s, gate, busy = Shared(ctx), ctx.user_event(), ctx.create_queue()
    busy.native()
    busy.run_native(lambda _: (ctx.queue.fill(s.x, 2, wait_for=[gate]), s.look())).wait(PATIENCE)
    gate.complete()
    assert s.seen() == [2]


@pytest.mark.parametrize("end", ["fail", "drop", "close"])
@needs_gates
def test_native_work_goes_on_after_a_failure(ctx, end):
    s, gates = Shared(ctx), [ctx.user_event()]
    failed = ctx.queue.fill(s.x, 2, wait_for=gates)
    s.look()
    {"fail": lambda: gates[0].fail(), "drop": gates.clear, "close": ctx.close}[end]()
    gc.collect(0)
    assert s.theirs.get(s.native, s.memory)[0] == s.arrays[0][0] == 1
    assert failed.status is xb.Status.FAILED


@needs_gates
def test_exit_with_a_gate_shut(python, selector):
    done = python(
        """
        import sys, xbackend as xb
        ctx = xb.open()
        x, gate = ctx.zeros(8, "u4"), ctx.user_event()
        memory = x.native(queue=ctx.queue)
        for k in range(3):
            ctx.queue.fill(x, k, wait_for=[gate])
        ctx.queue.run_native(print, wait_for=[gate])
        ready = ctx.user_event()
        ctx.create_queue().run_native(lambda queue: print("ran"), wait_for=[ready])
        ready.complete()
        sys.exit(7)
        """,
        XBACKEND=selector,
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "ran\n", "")


@pytest.mark.parametrize(
    "lack", [{"wrapper": WithoutGates}, {"without": ["threads"]}], ids=["gates", "threads"]
)
def test_a_driver_that_can_keep_no_place_refuses(altered, lack):
    ctx = altered(**lack)
    s, gate, y = Shared(ctx), ctx.user_event(), ctx.zeros(N, "u4")
    with pytest.raises(xb.StateError, match=r"keep its place .* since (it has no|the driver is not)"):
        ctx.queue.fill(s.x, 2, wait_for=[gate])
    assert s.x.get(PATIENCE)[0] == 1
    ctx.queue.fill(y, 3, wait_for=[gate])
    ctx.create_queue().copy(s.x, y)
    gate.complete()
    s.x.native(PATIENCE, queue=ctx.queue), s.look()
    assert s.seen() == [3]


def test_a_recording_refuses_to_hand_anything_over(ctx):
    x, other = ctx.zeros(N, "u4", host_visible=True), ctx.create_queue()
    calls = [ctx.queue.native, x.native, lambda: x.native(queue=other), ctx.empty_image((2, 2), "u4").native]
    if ctx.device.backend == "sycl":
        calls += [
            x.__dlpack__,
            lambda: np.from_dlpack(x, device="cpu"),
            lambda: x.__sycl_usm_array_interface__,
        ]
    with ctx.queue.record() as graph:
        for call in calls:
            with pytest.raises(xb.StateError, match="record it with run_native"):
                call()
    assert not len(graph)


def test_a_tensor_that_is_copied_in_a_recording_is_copied_once(ctx):
    source, out = ctx.to_device(np.ones(N, "u4")), ctx.zeros(N, "u4")
    capsule, device = source.__dlpack__(max_version=(1, 0)), source.__dlpack_device__()
    producer = type("P", (), {"__dlpack__": lambda *_, **__: capsule, "__dlpack_device__": lambda _: device})
    with ctx.queue.record() as graph:
        ctx.queue.copy(out, ctx.from_dlpack(producer(), copy=True))
    source[:] = 2
    graph.launch()
    assert out.get(PATIENCE)[0] == 1


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("discrete", [False, True])
@needs_gates
def test_random_programs(altered, discrete):
    """Our commands on three queues and native work on one of them, against a model."""
    ctx = altered(without=["unified_memory"] * discrete)
    s, random = Shared(ctx, 2 * N), np.random.default_rng(0)
    theirs, step = s.theirs, ctx.elementwise("uint *x, uint k", "x[i] = x[i] * 3 + k;")
    queues = [ctx.queue, ctx.create_queue(), ctx.create_queue(out_of_order=True)]
    theirs.step(s.native, s.memory, 0)
    model, gates, plain = np.full(2 * N, 3, "u4"), [], ctx.zeros(N, "u4")
    for k in range(300):
        kind, queue, part = random.integers(8), queues[random.integers(3)], slice(random.integers(2), None, 2)
        if kind == 0:
            gates.append(ctx.user_event())
            step(s.x, k, wait_for=gates[-1:])
        elif kind == 1:
            step(s.x, k, queue=queue)
        elif kind == 2:
            theirs.step(s.native, s.memory, k)
        elif kind == 3:
            queue.run_native(lambda native, x, k=k: theirs.step(native, x, k), writes=[s.x])
        elif kind == 4:
            queue.copy(array := np.zeros(2 * N, "u4")[::2], s.x[:N])
            queue.copy(plain, array)
            queue.copy(s.x[part], plain)
            model[part] = model[:N].copy()
        elif gates:
            gates.pop(random.integers(len(gates))).complete()
        if kind < 4:
            model = model * 3 + k
    for gate in gates:
        gate.complete()
    np.testing.assert_array_equal(s.x.get(PATIENCE), model)


@pytest.mark.backend("opencl")  # it has gates
def test_an_array_is_the_callers_again_after_a_timeout_behind_a_shared_queue(ctx):
    x, y, held = (ctx.zeros(4, "u4") for _ in range(3))
    queue, gate, source, target = ctx.create_queue(), ctx.user_event(), np.ones(4, "u4"), np.ones(4, "u4")
    x.native(), y.native(), held.native(queue=queue)
    queue.fill(held, 1, wait_for=[gate])
    for call in lambda: x.set(source, 0.01), lambda: y.get(0.01, out=target):
        with pytest.raises(TimeoutError):
            call()
    source[:] = target[:] = 9
    gate.complete()
    y.set(source, 30)  # it follows any download of y
    assert (x.get(30).tolist(), target.tolist()) == ([1] * 4, [9] * 4)
