"""Order and failure follow the data from one context to another."""

import gc
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xbackend as xb

RAMP = np.arange(12, dtype="u4").reshape(3, 4)
STEP = "uint *x, uint k", "x[i] = x[i] * 3 + k;"
PATIENCE = 20


def cause_of(event):
    with pytest.raises(xb.EventFailed) as caught:
        event.wait(PATIENCE)
    return caught.value.__cause__


@pytest.mark.parametrize("route", ["own queue", "other queue", "host array", "assignment", "graph"])
def test_data_goes_back_and_forth_with_no_event_and_no_wait(ctx, other, route):
    def move(target, source):
        if route == "host array":
            source.context.queue.copy(host, source)
            target.context.queue.copy(target, host)
        elif route == "assignment":
            target[...] = source
        elif route == "graph":
            with ctx.queue.record() as graph:
                ctx.queue.copy(target, source)
            graph.launch()
        else:
            (target if route == "own queue" else source).context.queue.copy(target, source)

    a, b, host, model = ctx.to_device(RAMP), other.zeros((3, 4), "u4"), np.zeros_like(RAMP), RAMP
    a.add_event(gate := other.user_event())
    for k in range(5):
        ctx.elementwise(*STEP)(a, k)
        move(b, a)
        ctx.queue.fill(a, 0)
        other.elementwise(*STEP)(b, 1)
        move(a, b)
        model = (model * 3 + k) * 3 + 1
    array, done = a.get_async()
    assert not done.done()
    gate.complete()
    done.wait(PATIENCE)
    assert np.array_equal(array, model)


def test_large_views_are_packed_on_their_devices(ctx, other):
    array, gate = np.arange(60_000, dtype="u4").reshape(-1, 3), ctx.user_event()
    a, b = ctx.to_device(array), other.zeros(array.shape, "u4")
    ctx.queue.copy(b[:, 0], a[:, 2], wait_for=[gate])
    gate.complete()
    assert np.array_equal(b.get(PATIENCE), array[:, 2:] * [1, 0, 0])
    held = ctx.queue.copy(b[:, 0], a[:, 0], wait_for=[gate := ctx.user_event()])
    other.close(PATIENCE)
    ctx.queue.finish(PATIENCE)
    assert isinstance(cause_of(held), xb.ClosedError)


def test_views_arrays_and_broadcasts(ctx, other):
    a, b, host = ctx.to_device(RAMP), other.zeros((3, 4), "u4"), np.zeros((3, 2), "u4")
    ctx.queue.copy(b[:, 0], a[:, 3])
    ctx.queue.copy(b[:0], a[:0])
    b[:, 2:] = a[0, :2]
    ctx.queue.copy(b[:, 1], host[:, 0] + 9)
    ctx.queue.copy(host[:, 1], b[:, 0]).wait(PATIENCE)
    assert b.get().tolist() == [[3, 9, 0, 1], [7, 9, 0, 1], [11, 9, 0, 1]]
    assert host.tolist() == [[0, 3], [0, 7], [0, 11]]


@pytest.mark.parametrize("through_host", [False, True])
def test_failure_crosses_and_goes_no_further(ctx, other, through_host):
    a, b, gate, cause = ctx.to_device(RAMP), other.to_device(RAMP), ctx.user_event(), KeyError()
    ctx.queue.fill(a[0], 0, wait_for=[gate])
    if through_host:
        copied = other.queue.copy(b[:, 0], a[0, :3].get_async()[0])
    else:
        copied = other.queue.copy(b[:, 0], a[0, :3])
    unrelated = other.queue.copy(b[:, 1], a[2, :3])
    gate.fail(cause)
    unrelated.wait(PATIENCE)
    assert cause_of(copied) is cause_of(b[1, 0].get_async()[1]) is cause
    assert b[:, 1:3].get().tolist() == [[8, 2], [9, 6], [10, 10]]
    with pytest.raises(xb.EventFailed):
        xb.wait_all([unrelated, ctx.queue.marker(wait_for=[copied])], PATIENCE)


def test_opposite_copies_from_two_threads(ctx, other):
    start, size = threading.Barrier(2), (5 << 20) // 4  # several pieces each

    def shuttle(here, there, value):
        mine, theirs, queue = here.empty(size, "u4"), there.empty(size, "u4"), here.create_queue()
        start.wait(PATIENCE)
        for k in range(8):
            queue.fill(mine, value + k)
            queue.copy(theirs, mine)
            queue.copy(mine, theirs)
            queue.copy(shared[there], shared[here])
        queue.finish(PATIENCE)
        return np.unique(theirs.get(PATIENCE)).tolist()

    shared = {ctx: ctx.to_device(RAMP), other: other.to_device(RAMP)}
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(shuttle, (ctx, other), (other, ctx), (100, 200))) == [[107], [207]]
    assert all(np.array_equal(buffer.get(), RAMP) for buffer in shared.values())


@pytest.mark.parametrize("gate_on", ["closed", "open"])
@pytest.mark.parametrize("queue_on", ["closed", "open"])
def test_closing_a_context_fails_only_what_needed_it(ctx, other, gate_on, queue_on):
    contexts = {"open": ctx, "closed": other}
    theirs, gate, queue = other.to_device(RAMP), contexts[gate_on].user_event(), contexts[queue_on].queue
    early, late, sent = (ctx.to_device(RAMP + 1) for _ in range(3))
    queue.copy(early, theirs)
    held = [queue.copy(late[:, 0], theirs[:, 1], wait_for=[gate]), queue.copy(theirs, sent, wait_for=[gate])]
    held.append(queue.copy(theirs[:, 0], sent[:, 0], wait_for=[gate]))
    unrelated = ctx.queue.fill(sent[0], 7)
    other.close(PATIENCE)
    assert [type(cause_of(event)) for event in held] == [xb.ClosedError] * 3
    unrelated.wait(PATIENCE)
    assert np.array_equal(early.get(PATIENCE), RAMP)
    assert sent[:, 0].get(PATIENCE).tolist() == [7, 5, 9]
    assert late[:, 1].get(PATIENCE).tolist() == [2, 6, 10]
    assert isinstance(cause_of(late[:, 0].get_async()[1]), xb.ClosedError)
    for target, source in (early, theirs), (theirs, early):
        with pytest.raises(xb.ClosedError):
            ctx.queue.copy(target, source)


def test_a_graph_that_needs_a_closed_or_freed_side_refuses_to_run(ctx, other):
    mine, graphs, theirs = ctx.to_device(RAMP), [], [other.zeros((3, 4), "u4") for _ in range(2)]
    for source in theirs:
        with ctx.queue.record() as graph:
            ctx.queue.copy(mine, source)
        graphs.append(graph)
    theirs[0].free()
    for graph in graphs:
        with pytest.raises(xb.ClosedError):
            graph.launch()
        other.close()
    assert np.array_equal(mine.get(), RAMP)


def test_a_dropped_context_lives_until_its_data_has_left(ctx, selector):
    gate, mine = ctx.user_event(), ctx.zeros((3, 4), "u4")
    ctx.queue.copy(mine, xb.open(selector).to_device(RAMP), wait_for=[gate])
    gc.collect()
    gate.complete()
    assert np.array_equal(mine.get(PATIENCE), RAMP)


def test_a_timeout_names_the_chain_on_both_devices(ctx, other):
    a, b, gate = ctx.zeros(4, "u4"), other.zeros(4, "u4"), other.user_event()
    other.elementwise(*STEP, name="far step")(b, 1, wait_for=[gate])
    ctx.queue.copy(a, b)
    with pytest.raises(TimeoutError) as caught:
        a.get(0.01)
    assert f"kernel 'far step' on {other.device.selector}" in str(caught.value)
    assert f"a user event on {other.device.selector}, which was created at {__file__}" in str(caught.value)


def test_a_wait_inside_a_map_of_the_other_device_is_refused(ctx, other):
    a, b = ctx.zeros(4, "u4"), other.zeros(4, "u4")
    with other.queue.map(b, "w") as array:
        array[:] = 5
        ctx.queue.copy(a, b)
        with pytest.raises(xb.StateError, match="could never end"):
            a.get(PATIENCE)
    assert a.get().tolist() == [5] * 4


def test_a_recording_guards_what_it_writes_on_the_other_device(ctx, other):
    a, b = ctx.to_device(RAMP), other.zeros((3, 4), "u4")
    with ctx.queue.record() as graph:
        ctx.queue.copy(b, a)
        with pytest.raises(xb.StateError):
            b.get()
        assert other.zeros(1, "u4").copy().item() == 0
    assert len(graph) == 1


def test_what_belongs_to_one_context_stays_there(ctx, other):
    theirs, step = other.zeros(4, "u4"), ctx.elementwise(*STEP)
    for mistake in (
        lambda: step(theirs, 1),
        lambda: step(ctx.zeros(4, "u4"), 1, queue=other.queue),
        lambda: ctx.queue.fill(theirs, 0),
        lambda: ctx.queue.map(theirs, "r"),
    ):
        with pytest.raises(xb.ArgumentError, match="another context"):
            mistake()


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("discrete", [False, True])
def test_a_large_copy_is_staged_in_little_memory(altered, other, discrete):
    ctx = altered(without=["unified_memory"] * discrete)
    array = np.arange((70 << 20) // 4 + 3, dtype="u4")
    a, b = ctx.to_device(array), other.empty(array.shape, "u4")
    tracemalloc.start()
    try:
        ctx.queue.copy(b, a)
        ctx.queue.fill(a, 0)
        ctx.queue.copy(a, b)
        ctx.queue.copy(b, a)
        ctx.queue.copy(a[1:], b[:-1]).wait(PATIENCE)
        assert tracemalloc.get_traced_memory()[1] + ctx._resources.pinned.total <= 65 << 20
    finally:
        tracemalloc.stop()
    assert np.array_equal(a[1:].get(), array[:-1])


@pytest.mark.parametrize("wrapped", [None, "source", "target"])
def test_two_contexts_on_one_device_and_a_wrapper_that_is_not_bypassed(altered, wrapped):
    calls = []

    class Watching(xb.plugin.ForwardingSession):
        def read(self, *args):
            calls.append("source")
            return self.inner.read(*args)

        def write(self, *args):
            calls.append("target")
            return self.inner.write(*args)

    origin, home = (altered(Watching if side == wrapped else None) for side in ("source", "target"))
    source, target = origin.to_device(RAMP), home.zeros((3, 4), "u4")
    source.get()
    calls.clear()
    origin.queue.copy(target[2], source[1]).wait(PATIENCE)
    assert calls == ([wrapped] if wrapped else [])
    assert target[1:].get().tolist() == [[0] * 4, [4, 5, 6, 7]]


def test_one_trace_shows_both_devices(python, tmp_path, devices_under_test):
    script = """
        import xbackend as xb
        ctx, other = xb.open(), xb.open()
        a, b = ctx.zeros((4, 4), "u4"), other.zeros((4, 4), "u4")
        with ctx.queue.record() as graph:
            a[:, 0] = xb.Placeholder("value")
        graph.launch(values={"value": 1}, wait_for=[gate := ctx.user_event()])
        other.queue.copy(b[:, 1], a[:, 0])
        last = other.elementwise("uint *x", "x[i] += 1;", name="far step")(b)
        gate.complete()
        last.wait()
    """
    done = python(script, XBACKEND=devices_under_test[0], XBACKEND_TRACE="trace.json")
    assert done.returncode == 0, done.stderr
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    bars = {event["name"]: event for event in events if event["ph"] == "X"}
    chain = [bars[name] for name in ("a graph of 1 command", "a copy of 16 bytes", "kernel 'far step'")]
    assert chain[0]["pid"] != chain[1]["pid"] == chain[2]["pid"]
    ends = {(event["ph"], event["id"]): event["pid"] for event in events if event["ph"] in "sf"}
    assert any(pid != ends["f", number] for (_, number), pid in ends.items())


def test_the_example(python, devices_under_test):
    example = Path(__file__).parents[2] / "examples/two_devices.py"
    done = python([example, devices_under_test[0], devices_under_test[-1]])
    assert "agree with numpy" in done.stdout, done.stderr
