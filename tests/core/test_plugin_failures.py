"""Each call to the plugin fails in turn, in each of the ways that a call can."""

import contextlib
import functools
import gc
import itertools

import pytest
from scenarios import PATIENCE, SCENARIOS, World

import xbackend as xb
from xbackend.plugin import ForwardingSession, Kernel, Session

METHODS = [
    name
    for name, member in vars(Session).items()
    if callable(member) and not name.startswith("_") and name not in ("close", "finish")
]
FAULTS = {
    "refused": lambda: xb.DriverError("planted", -5),
    "out of memory": lambda: xb.OutOfMemory("planted"),
    # The binding's own error, after the driver has taken the command.
    "late": lambda: RuntimeError("planted"),
}


class Faulty(ForwardingSession):
    countdown, fault, hit = None, "", None

    def __init__(self, inner):
        super().__init__(inner)
        for name in METHODS:
            setattr(self, name, functools.partial(self.call, name, getattr(inner, name)))
        for name in ("map", "unmap") if inner.maps else ():
            setattr(self, name, functools.partial(self.call, name, getattr(inner.maps, name)))
        self.kernel = lambda *args: FaultyKernel(self, self.call("kernel", inner.kernel, *args))

    def call(self, name, method, *args, **options):
        if self.countdown is None or next(self.countdown):
            return method(*args, **options)
        self.countdown, self.hit = None, name
        if self.fault == "late":
            if name in ("status", "flush", "free"):  # there it is a plugin's bug, and is passed on
                return method(*args, **options)
            method(*args, **options)
        raise FAULTS[self.fault]()


class FaultyKernel(Kernel):
    launch = None

    def __init__(self, session, inner):
        self.max_local_size = inner.max_local_size
        self.launch = functools.partial(session.call, "launch", inner.launch)


@pytest.mark.one_device
@pytest.mark.parametrize("discrete", [False, True], ids=["unified", "discrete"])
@pytest.mark.parametrize("fault", FAULTS)
def test_each_call_fails_in_turn(altered, fault, discrete):
    ctx = altered(Faulty, without=["unified_memory", "shared_memory"] * discrete)
    session, world, hits = ctx._engine.session, World(ctx), set()
    session.fault = fault
    for name, scenario in SCENARIOS.items():
        for point in range(25):  # a wait asks for the status again and again
            world.reset()
            call, session.hit, raised = scenario(world), None, True
            session.countdown = itertools.count(-point)
            with contextlib.suppress(xb.Error, RuntimeError):
                call()
                raised = False
            with contextlib.suppress(xb.Error, RuntimeError):
                world.outcome()
            session.countdown = None
            allowed = [scenario.after]
            if session.hit not in (None, "status", "flush"):
                allowed += ["failed", *[1] * raised]
            assert world.outcome() in allowed, (name, point, session.hit)
            world.assert_still_works()
            if session.hit is None:
                break
            hits.add(session.hit)
    assert hits >= {"launch", "write", "read", "copy", "fill", "barrier", "flush", "status"}
    del world, call
    gc.collect()
    ctx._engine.drain(PATIENCE)
    assert ctx.pool.stats().used_bytes == 0


def test_a_lost_device_fails_its_commands(altered):
    class Lost(ForwardingSession):
        def status(self, event):
            self.inner.wait([event])
            raise xb.DriverError("lost", -5)

    ctx = altered(Lost)
    with pytest.raises(xb.EventFailed) as caught:
        ctx.zeros(4, "u4").get(PATIENCE)
    assert caught.value.__cause__.code == -5
