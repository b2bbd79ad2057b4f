import threading
import weakref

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


def test_launches_that_cannot_fail_keep_only_the_events_that_time_them(altered):
    events, alive, timed = [], [], []

    class Counted:
        def __init__(self, inner, number):
            self.inner, self.number = inner, number

    class Counting(ForwardingSession):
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
