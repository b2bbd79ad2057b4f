"""Ctrl-C at each backward jump in turn: the one place to look for signals that a profile hook misses."""

import itertools
import sys

import pytest
from scenarios import SCENARIOS, World

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


def interrupted(call, point):
    """Whether the call has so many backward jumps."""
    counter, earlier = itertools.count(), sys.gettrace()

    def enter(frame, event, argument):
        last = frame.f_lasti

        def step(frame, event, argument):
            nonlocal last
            jumped, last = event == "line" and frame.f_lasti <= last, frame.f_lasti
            if jumped and next(counter) == point:
                raise KeyboardInterrupt
            return step

        return step

    try:
        sys.settrace(enter)
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(earlier)
    return False


@pytest.mark.one_device
@pytest.mark.backend("opencl")
def test_ctrl_c_at_each_backward_jump(ctx):
    world, interrupts = World(ctx), 0
    for name, scenario in SCENARIOS.items():
        for point in range(150):  # a wait jumps for as long as it spins
            world.reset()
            reached = interrupted(scenario(world), point)
            allowed = [1, *scenario.partly, *["failed"] * scenario.may_fail] if reached else []
            assert world.outcome() in [scenario.after, *allowed], (name, point)
            world.assert_still_works()
            if not reached:
                break
            interrupts += 1
    assert interrupts
