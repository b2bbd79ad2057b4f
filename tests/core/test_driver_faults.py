"""Faults planted around a real plugin, and devices that lack things."""

import threading

import numpy as np
import pytest

import xbackend as xb
from xbackend._engine.state import LOCK
from xbackend.plugin import ForwardingSession
from xbackend_conformance._check import all_checks


class Aborting(ForwardingSession):
    """Reports the nth command from now as aborted, but only once `hold` is over."""

    graphs = None

    def __init__(self, inner):
        super().__init__(inner)
        self.countdown, self.victim, self.hold = None, None, False

    def note(self, event):
        if self.countdown is not None:
            self.victim, self.countdown = (event, None) if self.countdown == 0 else (None, self.countdown - 1)
        return event

    def status(self, event):
        status = self.inner.status(event)
        return 1 if self.hold else -5 if event is self.victim and status == 0 else status

    def read(self, *args):
        return self.note(self.inner.read(*args))

    def kernel(self, program, name):
        kernel = self.inner.kernel(program, name)
        launch = kernel.launch
        kernel.launch = lambda *args: self.note(launch(*args))
        return kernel


@pytest.fixture
def aborting(altered):
    ctx = altered(Aborting, without=["failure_is_final"])
    kernel = ctx.elementwise("const uint *x, uint *y", "y[i] = x[i] + 1;").with_access(y="w")
    buffers = [ctx.zeros(8, "u4") for _ in range(5)]
    for buffer in buffers:
        kernel(buffers[0], buffer).wait()
    return ctx, ctx._engine.session, kernel, buffers


def assert_aborted(event):
    with pytest.raises(xb.EventFailed) as caught:
        event.wait(30)
    assert caught.value.__cause__.code == -5


def test_an_abort_reaches_readers_already_in_the_driver(aborting):
    ctx, session, kernel, (a, b, c, d, e) = aborting
    session.countdown, session.hold = 0, True
    kernel(a, b)
    same_queue, other_queue, unrelated = kernel(b, c), kernel(c, d, queue=ctx.create_queue()), kernel(a, e)
    session.hold = False
    assert_aborted(other_queue)
    assert_aborted(same_queue)
    unrelated.wait()
    assert_aborted(kernel(b, e))
    kernel(a, b)
    assert b.get().tolist() == [2] * 8


def test_an_abort_spoils_only_what_no_later_command_has_overwritten(aborting):
    ctx, session, kernel, (a, b, c, *_) = aborting
    session.countdown, session.hold = 0, True
    aborted, _, after = kernel(a, b), ctx.queue.fill(b[::2], 7), ctx.queue.copy(c[:4], b[::2])
    asked = ctx.queue.marker(wait_for=[aborted])
    session.hold = False
    after.wait(30)
    assert_aborted(asked)
    assert_aborted(b[1].get_async()[1])
    assert c[:4].get().tolist() == b[::2].get().tolist() == [7] * 4


def test_a_failure_that_is_final_is_found_by_polling_few_events(altered):
    class Lost(ForwardingSession):
        polls, is_lost = 0, False

        def status(self, event):
            self.inner.wait([event])
            self.polls += 1
            return -5 if self.is_lost else 0

    ctx = altered(Lost, adding=["failure_is_final"])
    session, x = ctx._engine.session, ctx.empty(4, "u4")
    [ctx.queue.fill(x, n) for n in range(640)][-1].wait(30)
    assert session.polls < 320
    session.is_lost = True
    for event in [ctx.queue.fill(ctx.empty(4, "u4"), n) for n in range(5)][::-1]:
        assert_aborted(event)


def test_an_abort_inside_a_graph_fails_the_graph(aborting):
    ctx, session, kernel, (a, b, c, *_) = aborting
    with ctx.queue.record() as graph:
        kernel(a, b), kernel(b, c)
    session.countdown = 0
    assert_aborted(graph.launch())


@pytest.mark.parametrize("is_in_use", [False, True])
def test_a_download_that_times_out_in_the_driver_leaves_its_array_alone(aborting, is_in_use):
    ctx, session, _, (a, b, *_) = aborting
    out, gate = np.full(8, 7, "u4"), ctx.user_event()
    if is_in_use:
        ctx.create_queue().copy(b, np.ones(8, "u4"), wait_for=[gate])
    session.hold = True
    with pytest.raises(TimeoutError):
        a.get(0.01, out=out)
    session.hold = False
    gate.complete()
    a.set(np.full(8, 3, "u4"))  # it follows the download
    assert out.tolist() == [7] * 8
    assert a.get(30, out=out).tolist() == [3] * 8


def test_an_aborted_download_spoils_its_array(aborting):
    ctx, session, _, (a, b, *_) = aborting
    ctx.queue.copy(host := np.zeros(8, "u4"), a).wait()
    session.countdown = 0
    ctx.queue.copy(host, a)
    ctx.queue.finish()
    assert_aborted(ctx.queue.copy(b, host))


@pytest.mark.parametrize("held", [False, True])
def test_a_refusal_reaches_the_event(altered, held):
    refusal = xb.DriverError("refused", -30)

    class Refusing(ForwardingSession):
        def copy(self, *args):
            raise refusal

    ctx = altered(Refusing)
    gate, a, b = ctx.user_event(), ctx.zeros(8, "u4"), ctx.zeros(8, "u4")
    events = [
        ctx.queue.copy(a, b, wait_for=[gate] * held),
        a.get_async()[1],
        ctx.queue.fill(ctx.empty(99_999, "u1,u2"), (1, 2)),  # refused after its first step
    ]
    after = ctx.queue.fill(b, 3)
    gate.complete()
    for event in events:
        assert event.future().exception(30).__cause__ is refusal
    after.wait()


def test_one_call_at_a_time_without_thread_safety(altered):
    inside, overlaps = threading.Lock(), []

    class Unsafe(ForwardingSession):
        def allocate(self, nbytes):
            if not inside.acquire(False):
                overlaps.append(nbytes)
                return self.inner.allocate(nbytes)
            arrivals.wait(0.01)  # leaves time for another thread to come in
            inside.release()
            return self.inner.allocate(nbytes)

    arrivals, contexts = threading.Event(), [altered(Unsafe, without=["threads"]) for _ in range(4)]
    threads = [threading.Thread(target=ctx.zeros, args=(8, "u4")) for ctx in contexts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert overlaps == []
    assert [ctx.pool.stats().misses for ctx in contexts] == [1] * 4


def test_an_out_of_order_queue_ends_after_its_commands_and_passes_an_abort_on(aborting):
    ctx, session, kernel, (a, b, c, d, _) = aborting
    queue, session.hold, session.countdown = ctx.create_queue(out_of_order=True), True, 0
    aborted, dependent, unrelated = (kernel(x, y, queue=queue) for x, y in ((a, b), (b, c), (a, d)))
    try:
        with pytest.raises(TimeoutError):
            queue.finish(0)
    finally:
        session.hold = False
    queue.finish(30)
    assert_aborted(aborted)
    assert_aborted(dependent)
    assert unrelated.status is xb.Status.COMPLETE


AREAS = ("library.copy.", "library.map.", "library.order.", "library.failure.", "library.wait.profile")
CHECKS = [check for id, check in all_checks().items() if id.startswith(AREAS)]


def test_the_rules_hold_on_a_discrete_device(altered):
    """Described so, the device gets its transfers staged through pinned chunks, and its maps copied."""
    for check in CHECKS:
        with altered(without=["unified_memory", "shared_memory", "out_of_order"]) as ctx:
            check.body(ctx, *check.arguments)


def test_a_staged_transfer_that_fails_midway(altered):
    class Flaky(ForwardingSession):
        def write(self, queue, memory, offset, *rest):
            if offset:
                raise xb.DriverError("lost", -5)
            return self.inner.write(queue, memory, offset, *rest)

    ctx = altered(Flaky, without=["unified_memory"])
    x = ctx.empty(20 << 20, "u1")
    assert_aborted(ctx.queue.copy(x, np.ones(x.size, "u1")))
    assert_aborted(x.get_async()[1])


def test_the_pieces_of_a_staged_transfer_are_enqueued_one_at_a_time(altered):
    locked = []

    class Watching(ForwardingSession):
        def write(self, *args):
            locked.append(LOCK._is_owned())
            return self.inner.write(*args)

        def read(self, *args):
            locked.append(LOCK._is_owned())
            return self.inner.read(*args)

    ctx = altered(Watching, without=["unified_memory"])
    data = np.arange(5 << 20, dtype="u4")
    assert np.array_equal(ctx.to_device(data).get(), data)
    assert len(locked) > 2
    assert all(locked)


@pytest.mark.parametrize(
    ("kib", "is_busy", "is_direct"), [(512, False, False), (513, False, True), (513, True, False)]
)
def test_only_a_large_upload_to_an_idle_device_leaves_out_the_chunk(altered, kib, is_busy, is_direct):
    data, direct = np.arange(kib << 8, dtype="u4"), []

    class Watching(Aborting):
        def write(self, queue, memory, offset, source, wait_for):
            direct.append(np.shares_memory(source, data))
            return self.inner.write(queue, memory, offset, source, wait_for)

    ctx = altered(Watching, without=["unified_memory"])
    x, session = ctx.empty(data.size, "u4"), ctx._engine.session
    session.hold = is_busy
    try:
        if is_busy:
            ctx.queue.fill(x, 1)
        ctx.queue.copy(x, data)
    finally:
        session.hold = False
    assert np.array_equal(x.get(), data)
    assert direct == [is_direct]


def test_a_graph_with_staged_transfers(altered):
    ctx = altered(without=["unified_memory"])
    source, middle, result = (np.zeros(50_000, "u4") for _ in range(3))
    a, b = ctx.zeros(source.size, "u4"), ctx.zeros(source.size, "u4")
    with ctx.queue.record() as graph:
        for target, origin in ((a, source), (middle, a), (b, middle), (result, b)):
            ctx.queue.copy(target, origin)
    for value in (1, 2):
        source[:] = value
        graph.launch().wait()
        assert (result == value).all()
    (gate := ctx.user_event()).fail()
    source[:] = 3
    with pytest.raises(xb.EventFailed):
        graph.launch(wait_for=[gate]).wait()
    assert (result == 2).all()


def test_ctrl_c_during_a_release_fails_one_command_and_strands_none(altered):
    class Interrupted(ForwardingSession):
        def copy(self, *args):
            raise KeyboardInterrupt

    ctx = altered(Interrupted)
    gate, a, b = ctx.user_event(), ctx.zeros(8, "u4"), ctx.zeros(8, "u4")
    hit, later = ctx.queue.copy(a, b, wait_for=[gate]), ctx.queue.fill(b, 3)
    with pytest.raises(KeyboardInterrupt):
        gate.complete()
    later.wait(30)
    assert hit.status is xb.Status.FAILED


def test_a_staged_transfer_that_starts_during_close_ends(altered):
    ctx = altered(without=["unified_memory"])
    x, never, out = ctx.empty(20 << 20, "u1"), ctx.user_event(), np.zeros(20 << 20, "u1")
    ctx.queue.fill(x, 3)
    ctx.queue.marker(wait_for=[never])  # closing fails it, which releases the download
    event = ctx.queue.copy(out, x)
    ctx.close(30)
    event.wait(0)
    assert (out == 3).all()


def test_a_refused_command_keeps_its_place_among_pending_ones(altered):
    class Refusing(Aborting):
        def copy(self, *args):
            raise xb.DriverError("refused", -5)

    ctx = altered(Refusing)
    x, y = ctx.empty(16, "u4"), ctx.empty(16, "u4")
    ctx._engine.session.hold = True
    try:
        for index in range(10):
            ctx.queue.fill(x[index], 1)
        ctx.queue.copy(x, y)
        _, download = x.get_async()
    finally:
        ctx._engine.session.hold = False
    assert_aborted(download)
