import threading
import weakref

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import ForwardingSession


def test_a_graph_reads_only_what_it_did_not_write_first(ctx, add):
    x, y, gate = ctx.zeros(8, "u4"), ctx.zeros(8, "u4"), ctx.user_event()
    gate.fail()
    with ctx.queue.record() as partly:
        ctx.queue.fill(x[:4], 1)
        add(x, y, 1)
    with ctx.queue.record() as wholly:
        first = ctx.queue.fill(x[4:], 2)
        partly.launch(wait_for=[])
        ctx.queue.marker(wait_for=[first])
    ctx.queue.fill(x, 0, wait_for=[gate])
    with pytest.raises(xb.EventFailed):
        partly.launch().wait()
    y.clear_error()
    wholly.launch(queue=ctx.create_queue(out_of_order=True))
    assert y.get().tolist() == [2] * 4 + [3] * 4


def test_only_this_thread_and_queue_are_recorded(ctx, add):
    x, y, z = (ctx.zeros(1, "u4") for _ in range(3))
    with ctx.queue.record() as graph:
        add(x, x, 1)
        add(y, y, 1, queue=ctx.create_queue())
        (thread := threading.Thread(target=add, args=(z, z, 1))).start()
        thread.join()
    assert (len(graph), x.get(), y.get(), z.get()) == (1, 0, 1, 1)


def test_misuse(ctx, add):
    x = ctx.zeros(1, "u4")
    with ctx.queue.record() as graph:
        recorded = add(x, x, 1)
        for call in (
            graph.launch,
            ctx.queue.finish,
            lambda: ctx.queue.map(x, "r"),
            ctx.queue.record().__enter__,
        ):
            with pytest.raises(xb.StateError):
                call()
    with pytest.raises(xb.EventFailed, match=r"graph\.launch"):
        recorded.wait()
    with pytest.raises(KeyError), ctx.queue.record() as broken:
        raise KeyError
    with pytest.raises(xb.StateError):
        broken.launch()
    x.free()
    with pytest.raises(xb.ClosedError):
        graph.launch()


@pytest.mark.one_device
def test_launches_that_cannot_fail_keep_only_the_events_that_time_them(altered):
    events, alive, timed = [], [], []

    class Counted:
        def __init__(self, inner, number):
            self.inner, self.number = inner, number

    class Counting(ForwardingSession):
        graphs = None

        def kernel(self, program, name):
            kernel = self.inner.kernel(program, name)
            launch = kernel.launch

            def counted(*args):
                alive.append(sum(event() is not None for event in events))
                events.append(weakref.ref(event := Counted(launch(*args), len(events))))
                return event

            kernel.launch = counted
            return kernel

        def status(self, event):
            return self.inner.status(getattr(event, "inner", event))

        def profile(self, event):
            timed.append(event.number)
            return self.inner.profile(event.inner)

    ctx = altered(Counting, without=["failed_status"])
    step, x = ctx.elementwise("uint *x", "x[i] += 1;"), ctx.zeros(8, "u4")
    ctx.queue.finish()
    with (queue := ctx.create_queue(profiling=True)).record() as graph:
        for _ in range(20):
            step(x, queue=queue)
    graph.launch().wait()
    assert (max(alive), sorted(timed), x.get()[0]) == (2, [0, 19], 20)


def test_placeholders_pass_through_nested_graphs(ctx, add):
    x, a, b = ctx.zeros((2, 4), "u4"), xb.Placeholder("a"), xb.Placeholder("b")
    with ctx.queue.record() as inner:
        add(x, x, a)
        ctx.queue.fill(x[:, 0], b)
    with ctx.queue.record() as outer:
        inner.launch()
        inner.launch(values={"a": 100, "b": 0})
        inner.launch(values={"a": b, "b": xb.Placeholder("c")})
    outer.launch(values={"a": 1, "b": 10, "c": 5})
    inner.launch(values={"a": 1000, "b": 0}, queue=ctx.create_queue())
    assert x.get().tolist() == [[0, 1111, 1111, 1111]] * 2
    outer.launch(values={"a": 2, "b": 20, "c": 6})
    assert x.get().tolist() == [[6, 1233, 1233, 1233]] * 2
    assert repr(outer).endswith(f"6 commands on {ctx.device.selector}, with the placeholders 'a', 'b', 'c'>")


@pytest.mark.parametrize("with_host_work", [False, True])
def test_a_placeholder_fills_any_dtype_and_view(ctx, with_host_work):
    model, value = np.zeros((5, 4), "u1,f4"), xb.Placeholder("value")
    x, outs, gate = ctx.to_device(model), [], ctx.user_event()
    with ctx.queue.record() as graph:
        x[0] = value
        ctx.queue.fill(x[1:, ::3], value)
        ctx.queue.fill(x[:0], value)
        if with_host_work:
            ctx.queue.copy(np.zeros(2), np.ones(2))
    for record in (1, 2.5), (0, 0), (3, -1):
        graph.launch(values={"value": record}, wait_for=[gate])
        model[0] = model[1:, ::3] = record
        outs.append((*x.get_async(), model.copy()))
        ctx.zeros((), model.dtype).get()  # it would take over a temporary that had been let go
    gate.complete()
    for array, event, wanted in outs:
        event.wait()
        assert array.tolist() == wanted.tolist()


@pytest.mark.one_device
def test_placeholders_for_vectors_and_structs(ctx):
    x, pair = ctx.zeros(1, "f4"), np.array((3, 4), "f4,i4")
    kernel = ctx.elementwise(
        "float *x, float2 v, pair p",
        "x[i] = v.x + 10 * v.y + 100 * p.a + 1000 * p.b;",
        preamble="typedef struct { float a; int b; } pair;",
    )
    with ctx.queue.record() as graph:
        kernel(x, xb.Placeholder("v"), xb.Placeholder("p"))
    graph.launch(values={"v": (1, 2), "p": pair})
    assert x.item() == 4321


def test_bad_values_enqueue_nothing(ctx, add):
    x, k = ctx.zeros(4, "u4"), xb.Placeholder("k")
    with ctx.queue.record() as graph:
        ctx.queue.fill(x, 9)
        add(x, x, k)
        add(x[:0], x[:0], xb.Placeholder("unused"))
        ctx.queue.fill(x[::2].view("i4"), k)
        with pytest.raises(xb.ArgumentError, match="Buffer"):
            add(k, x, 1)
    for values, reason in [
        (None, r"no value for \['k', 'unused'\]"),
        ({"k": 1, "unused": 1, "j": 1}, r"no placeholder for \['j'\]"),
        ([1], "maps the names"),
        ({"k": -1, "unused": 1}, "placeholder 'k'.*(range)"),
        ({"k": 2**31, "unused": 1}, "placeholder 'k': can't fill"),
        ({"k": 1, "unused": 0.5}, "placeholder 'unused': kernel 'add', parameter 'k'"),
        ({"k": x[0], "unused": 1}, "placeholder 'k'"),
        ({"k": k, "unused": 1}, "outside a recording"),
    ]:
        with pytest.raises(xb.ArgumentError, match=reason):
            graph.launch(values=values)
    for call in lambda: add(x, x, k), lambda: add(x[:0], x[:0], k), lambda: ctx.queue.fill(x, k):
        with pytest.raises(xb.ArgumentError, match="outside a recording"):
            call()
    assert not x.get().any()


def test_a_graph_mends_the_columns_that_it_overwrites_before_reading(ctx, add):
    (gate := ctx.user_event()).fail()
    x, y = ctx.zeros((3, 4), "u4"), ctx.zeros((3, 4), "u4")
    with ctx.queue.record() as graph:
        x[:, 0] = x[:, 1] = 1
        add(x, y, 1)
        x[:, 2] = 0
    ctx.queue.fill(x[:, :2], 0, wait_for=[gate])
    graph.launch()
    assert y.get().tolist() == [[2, 2, 1, 1]] * 3
    ctx.queue.fill(x[:, 2], 0, wait_for=[gate])
    with pytest.raises(xb.EventFailed):
        graph.launch().wait()
    assert x[:, 3].get().tolist() == [0] * 3


def test_what_a_recording_writes_cannot_be_read_inside_it(ctx, add):
    x, untouched, host = ctx.zeros((2, 2), "u4"), ctx.zeros(1, "u4"), np.zeros(2, "u4")
    with ctx.queue.record() as graph:
        total = ctx.zeros(2, "u4")
        add(total, total, 1)
        x[:, 0] = total
        ctx.queue.copy(host, twin := total.copy())
        for read in (
            total.get,
            twin[0].item,
            x.get_async,
            x.native,
            lambda: x[:, 0].get(out=np.zeros(2, "u4")),
            lambda: np.asarray(x),
            lambda: ctx.to_device(host),
            lambda: ctx.create_queue().copy(untouched, total[0]),
            lambda: ctx.create_queue().map(x, "r").__enter__(),
            lambda: total.set(np.ones(2, "u4")),
        ):
            with pytest.raises(xb.StateError):
                read()
        assert untouched.item() == 0
        assert "fail" not in repr(ctx.queue.marker())
    for _ in range(3):
        graph.launch().wait()
    assert (host.tolist(), x.get().tolist()) == ([1, 1], [[1, 0]] * 2)


def test_a_replay_clears_the_failure_of_a_part_that_is_still_held(ctx):
    x, copy, gate, failing = ctx.zeros(4, "u4"), ctx.zeros(4, "u4"), ctx.user_event(), ctx.user_event()
    with ctx.queue.record() as graph:
        ctx.queue.fill(x, 3)
        ctx.queue.copy(copy, x)
    ctx.queue.fill(x, 1, wait_for=[gate])
    ctx.queue.fill(x[:2], 2, wait_for=[failing])
    graph.launch()
    array, download = x.get_async()
    failing.fail(), gate.complete()
    download.wait(30)
    assert array.tolist() == [3] * 4
