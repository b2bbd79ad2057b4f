"""What a library of arrays needs of the core."""

import numpy as np
import pytest

import xbackend as xb
from xbackend.plugin import RUNNING, ForwardingSession

pytestmark = pytest.mark.one_device_per_backend


class Wrapper(xb.HasBuffer):
    def __init__(self, buffer):
        self._inner = buffer

    @property
    def buffer(self):
        return self._inner


def test_a_wrapper_is_taken_wherever_a_buffer_is(ctx):
    x, y = Wrapper(ctx.empty(4, "f4")), Wrapper(ctx.empty(4, "f4"))
    ctx.queue.fill(x, 1)
    double = ctx.elementwise("float *x", "x[i] *= 2")
    for _ in range(3):  # the later launches take the unrolled path
        double(x)
    ctx.queue.copy(y, x)
    with ctx.queue.map(y, "rw") as mapped:
        mapped += 1
    x.buffer[:2] = Wrapper(y.buffer[2:])
    ctx.queue.copy(host := np.empty(4, "f4"), x).wait()
    assert host.tolist() == [9, 9, 8, 8]
    assert ctx.to_image(x).get().tolist() == [9, 9, 8, 8]
    assert ctx.from_dlpack(x).may_share_memory(x) and not y.buffer.may_share_memory(x)


def test_a_graph_keeps_the_buffer_that_a_wrapper_had(ctx):
    ctx.queue.fill(wrapper := Wrapper(ctx.queue.empty(4, "f4")), 1)
    with ctx.queue.record() as graph:
        ctx.elementwise("float *x", "x[i] *= 2")(wrapper)
    wrapper._inner = None
    ctx.queue.fill(unrelated := ctx.queue.empty(4, "f4"), 7)
    graph.launch()
    assert unrelated.get().tolist() == [7] * 4


def test_as_strided_stays_inside_the_buffer(ctx):
    grid = ctx.to_device(np.arange(20, dtype="i4").reshape(5, 4))
    assert grid.as_strided((3, 2), (32, 4), 8).get().tolist() == [[2, 3], [10, 11], [18, 19]]
    assert grid[1:3, 1].as_strided(5, 4).get().tolist() == [5, 6, 7, 8, 9]
    for arguments, reason in [((6, 4), "past"), ((2, 0), "overlap"), ((2, -4), "negative"), ((2, ()), "one")]:
        with pytest.raises(xb.ArgumentError, match=reason):
            grid[1:3, 1].as_strided(*arguments)
    assert grid[:2].may_share_memory(grid[1:]) and not grid[:2].may_share_memory(grid[2:])


def test_a_check_fails_only_its_results_and_can_be_recorded(ctx):
    error = IndexError("the cause")
    flag, result, other = ctx.zeros((), "i4"), ctx.zeros(2, "i4"), ctx.zeros(2, "i4")
    with ctx.queue.record() as graph:
        ctx.queue.fill(result, 3)
        ctx.queue.check(flag, error, [result])
    for value in (0, 7, 0):
        ctx.queue.fill(flag, value)
        graph.launch()
        if not value:
            assert result.get().tolist() == [3, 3]
            continue
        with pytest.raises(xb.EventFailed) as failure:
            result.get()
        assert failure.value.__cause__ is error

    ctx.queue.fill(flag, 1)
    ctx.queue.check(flag, error, [result])
    ctx.queue.fill(other, 5)
    with pytest.raises(xb.EventFailed):
        result.copy().get()
    assert other.get().tolist() == [5, 5] and flag.item() == 1


@pytest.mark.parametrize("recorded", [False, True])
def test_a_failed_check_is_not_lost_among_later_commands(ctx, recorded):
    flag, state, other = ctx.zeros((), "i4"), ctx.zeros(2, "i4"), ctx.create_queue()
    with ctx.queue.record() as graph:
        ctx.queue.check(flag, IndexError(), [state])
    copies = [ctx.empty(2, "i4") for _ in range(100)]
    for turn, copy in enumerate(copies):
        ctx.queue.fill(flag, turn == 50)
        graph.launch() if recorded else ctx.queue.check(flag, IndexError(), [state])
        other.copy(copy, state)
    for copy in copies[:49:-1]:
        with pytest.raises(xb.EventFailed):
            copy.get()
    assert not any(copy.get().any() for copy in copies[:50])


def test_a_command_fails_with_one_that_is_still_running_after_a_failed_check(altered):
    class Stalling(ForwardingSession):
        stalled, ended = False, None

        def status(self, event):
            return RUNNING if self.stalled and event is not self.ended else self.inner.status(event)

    ctx, error = altered(Stalling), IndexError()
    session, queue = ctx._engine.session, ctx.queue
    flag, result, copy, other = (ctx.empty((), "i4") for _ in range(4))
    queue.fill(flag, 1).wait(30)
    session.stalled = True
    try:
        check = queue.check(flag, error, [result])
        running = queue.copy(copy, result)
        session.ended = check._command.native
        with pytest.raises(xb.EventFailed):
            check.wait(30)
        later = queue.fill(other, 1, wait_for=[running])
    finally:
        session.stalled = False
    with pytest.raises(xb.EventFailed) as failure:
        later.wait(30)
    assert failure.value.__cause__ is error


def test_every_write_changes_the_version(ctx):
    x, other = ctx.zeros(4, "i4"), ctx.zeros(4, "i4")
    add = ctx.elementwise("int *x, const int *y", "x[i] += y[i]")
    with ctx.queue.record() as graph:
        add(x, other)

    def by_a_map():
        with ctx.queue.map(x, "rw") as mapped:
            mapped += 1

    writes = [
        lambda: add(x, other),
        lambda: add(x[1:], other[1:]),
        lambda: ctx.queue.fill(x[::2], 1),
        lambda: x.set(np.ones(4, "i4")),
        graph.launch,
        by_a_map,
    ]
    is_known = []
    for write in writes * 3:  # the later turns take the quicker paths
        before = x.version
        add(other, x).wait()
        is_known.append(before is not None and x.version == before)
        write()
        assert before is None or x.version != before
    assert any(is_known)
    x.native()
    assert x.version is None


def test_a_wrapper_cant_hide_what_the_library_needs_of_it(ctx):
    with pytest.raises(xb.ArgumentError, match="_checked"):
        type("Slotted", (xb.HasBuffer,), {"__slots__": ("_checked",)})
    with pytest.raises(AttributeError, match="_checked"):
        Wrapper(ctx.empty(1, "f4"))._checked = True
