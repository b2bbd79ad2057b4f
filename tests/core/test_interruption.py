"""Ctrl-C, and a signal handler or finalizer that uses the library, at each point of each call in turn.

CPython looks for signals where a profile hook gets "call" and "c_return".
"""

import gc
import itertools
import sys
import threading
import weakref

import numpy as np
import pytest
from scenarios import PATIENCE, SCENARIOS, SOURCE, N, World

import xbackend as xb
from xbackend._engine.state import is_reentered
from xbackend.plugin import RUNNING, ForwardingSession

pytestmark = pytest.mark.one_device_per_backend

each_scenario = pytest.mark.parametrize("name", SCENARIOS)


@pytest.fixture(autouse=True)
def lost_interrupts(monkeypatch):
    """Ctrl-C can land in a finalizer of a plugin's, where Python drops it. pytest would keep its frames."""
    report = sys.unraisablehook
    monkeypatch.setattr(
        sys, "unraisablehook", lambda lost: lost.exc_type is KeyboardInterrupt or report(lost)
    )


def upset(call, point, action):
    """Do `action` at that point of the call. Return whether it has so many points, and what it raised."""
    counter, reached = itertools.count(), []

    def hook(frame, event, argument):
        # dpctl's Cython functions report to the hook too, but they never look for signals.
        is_python = not frame.f_code.co_filename.endswith((".pyx", ".pxi"))
        if event in ("call", "c_return") and is_python and next(counter) == point:
            sys.setprofile(None)
            reached.append(True)
            action()

    try:
        sys.setprofile(hook)
        try:
            call()
        finally:
            sys.setprofile(None)
    except (KeyboardInterrupt, xb.Error) as error:
        return bool(reached), error  # with its traceback, as a prompt or a debugger keeps it
    return bool(reached), None


def points():
    """A wait adds points for as long as it spins, so there is a limit."""
    return range(1500)


def ctrl_c():
    raise KeyboardInterrupt


@each_scenario
def test_ctrl_c(ctx, name):
    world, scenario = World(ctx), SCENARIOS[name]
    for point in points():
        world.reset()
        reached, error = upset(scenario(world), point, ctrl_c)
        allowed = {scenario.after}
        if error is not None:
            assert type(error) is KeyboardInterrupt
            allowed |= {1, *scenario.partly, *["failed"] * scenario.may_fail}
        assert world.outcome() in list(allowed), point
        world.assert_still_works()
        if not reached:
            break
    assert point > 2
    del world, error
    gc.collect()
    ctx._engine.drain(PATIENCE)
    assert ctx.pool.stats().used_bytes == 0


@pytest.mark.one_device
@each_scenario
def test_a_handler_that_uses_everything(ctx, name):
    world, scenario = World(ctx), SCENARIOS[name]
    queue, seen, refusals = ctx.create_queue(), [], []

    def handler():
        mine, gate, called = ctx.to_device(np.ones(N, "u4")), ctx.user_event(), threading.Event()
        world.step(mine, 10, queue=queue, wait_for=[gate]).add_callback(lambda _: called.set())
        gate.complete()
        ctx.zeros(N, "u4").free()
        seen.append((*mine.get_async(), called))
        try:
            assert mine.get(PATIENCE)[0] == 13
        except xb.StateError:
            refusals.append(is_reentered())

    for point in points():
        world.reset()
        reached, error = upset(scenario(world), point, handler)
        assert (error, world.outcome()) == (None, scenario.after), point
        world.assert_still_works()
        if not reached:
            break
        array, event, called = seen.pop()
        event.wait(PATIENCE)
        assert array.tolist() == [13] * N and called.wait(PATIENCE)
    assert all(refusals)


@pytest.mark.one_device
def test_a_handler_is_refused_a_wait_for_the_native_call_that_it_has_interrupted(ctx):
    x, refusals = ctx.zeros(N, "u4"), []

    def handler():
        try:
            x.get(PATIENCE)
        except xb.StateError as error:
            refusals.append(str(error))

    for point in points():
        reached, error = upset(lambda: ctx.queue.run_native(lambda *_: None, writes=[x]), point, handler)
        assert error is None
        ctx.queue.finish(PATIENCE)
        if not reached:
            break
    assert any("could never end" in text for text in refusals)


def small_calls(ctx):
    """They need no kernel, so a new context for each point is cheap."""
    x, host, gate = ctx.to_device(np.ones(N, "u4"), host_visible=True), np.zeros(N, "u4"), ctx.user_event()
    events = [ctx.create_queue().copy(host, x, wait_for=[gate]), ctx.queue.fill(ctx.empty(N, "u4"), 1)]

    def mapped():
        with ctx.queue.map(x, "r", PATIENCE):
            pass

    calls = {"fill": lambda: ctx.queue.fill(ctx.empty(N, "u4"), 2).wait(PATIENCE), "map": mapped}
    return events, calls | {"complete": gate.complete, "close": ctx.close}


@pytest.mark.parametrize(
    ("name", "action"),
    [*((name, "close") for name in ("fill", "map", "complete", "close")), ("close", "ctrl_c")],
)
def test_closing(devices_under_test, name, action):
    device = xb.devices(devices_under_test[0])[0]
    before = set(threading.enumerate())
    for point in points()[:: 1 if device.kind == "cpu" else 60]:  # a GPU takes half a second to open
        ctx = xb.open(device)
        events, calls = small_calls(ctx)
        reached, error = upset(calls[name], point, ctrl_c if action == "ctrl_c" else ctx.close)
        cause = error.__cause__ if isinstance(error, xb.EventFailed) else error
        assert isinstance(cause, (type(None), xb.ClosedError if action == "close" else KeyboardInterrupt)), (
            point
        )
        ctx.close(PATIENCE)
        assert all(event.done() for event in events), point
        assert not [t for t in set(threading.enumerate()) - before if t.name.startswith("xbackend")], point
        if not reached:
            break
    assert point > 2


def test_a_kernels_first_use(ctx):
    world = World(ctx)
    for point in points():
        world.reset()
        world.kernel._forms.forget()  # the builder has tests of its own
        reached, _ = upset(lambda: world.step(world.x, 2), point, ctrl_c)
        assert world.outcome() in (1, 5)
        world.assert_still_works()
        if not reached:
            break


def test_memory_is_kept_for_whatever_the_driver_took(altered):
    class Slow(ForwardingSession):
        stalled, taken = False, []

        def status(self, event):
            return RUNNING if self.stalled else self.inner.status(event)

        def kernel(self, program, name):
            kernel = self.inner.kernel(program, name)
            launch = kernel.launch
            kernel.launch = lambda *args: (self.taken.append(1), launch(*args))[1]
            return kernel

    ctx = altered(Slow)
    world, kept = World(ctx), 0
    for point in points():
        ctx.queue.finish(PATIENCE), ctx.pool.trim(), Slow.taken.clear()
        box, Slow.stalled = [ctx.empty(1000, "u4")], True
        reached = upset(lambda box=box: world.step(box.pop(), 2), point, ctrl_c)[0]
        gc.collect(0)
        try:
            assert not (Slow.taken and ctx.pool.stats().idle_blocks), point
        finally:
            Slow.stalled = False
        kept += bool(Slow.taken)
        if not reached:
            break
    assert kept > 1


def test_a_finalizer_in_a_cycle_still_owns_its_buffer_and_context(selector):
    results = []

    class Owner:
        def __init__(self):
            self.ctx = xb.open(selector)
            self.x, self.gate, self.me = self.ctx.to_device(np.ones(N, "u4")), self.ctx.user_event(), self
            self.x.get()

        def __del__(self):
            self.ctx.zeros(N, "u4").get(PATIENCE)  # it would take a block that had been given back
            self.gate.complete()
            results.append(self.x.get(PATIENCE, wait_for=[self.gate]).tolist())

    Owner()
    gc.collect()
    assert results == [[1] * N]


def test_the_finalizer_of_an_array_may_wait_on_any_thread(ctx):
    x, gate, seen, ended = ctx.zeros(N, "u4"), ctx.user_event(), [], threading.Event()
    late = ctx.zeros(N, "u4")
    ctx.create_queue().fill(late, 9, wait_for=[gate])
    entered = threading.Event()

    def released():
        entered.set()
        seen.append(late.get(PATIENCE)[0])
        ended.set()

    def upload():
        weakref.finalize(array := np.ones(N, "u4"), released)
        ctx.queue.copy(x, array)

    (thread := threading.Thread(target=upload)).start()  # nothing waits, so the watcher drops the array
    assert entered.wait(PATIENCE)
    assert x.get(PATIENCE)[0] == 1
    gate.complete()
    assert ended.wait(PATIENCE) and seen == [9]
    thread.join()


def test_a_first_use_inside_the_engine_is_refused_not_deadlocked(altered):
    outcomes = []

    class Calling(ForwardingSession):
        def marker(self, *args):
            for call in (lambda: kernel(x, 1, global_size=N), lambda: ctx.program(SOURCE + " ")["step"]):
                with pytest.raises(xb.StateError, match="would wait"):
                    call()
                outcomes.append("refused")
            return self.inner.marker(*args)

    ctx = altered(Calling)
    kernel, x = ctx.program(SOURCE)["step"], ctx.zeros(N, "u4")
    ctx.queue.marker().wait(PATIENCE)
    kernel(x, 1, global_size=N)
    assert (outcomes, x.get(PATIENCE)[0]) == (["refused"] * 2, 1)
