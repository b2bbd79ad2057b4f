"""When a waiter stops yielding its core. A copy of the module gets the test's own clocks."""

import runpy
from types import SimpleNamespace

import pytest

from xbackend._engine import yielding


@pytest.mark.parametrize(
    ("seconds", "ours", "goes_on"),
    [(1e-5, 0, True), (3e-3, 3e-3, True), (3e-3, 0, False)],
    ids=["an idle machine", "our own kernel", "another program"],
)
def test_only_another_programs_time_slice_stops_it_and_only_for_a_while(seconds, ours, goes_on):
    clock, yield_core = SimpleNamespace(wall=0.0, cpu=0.0), runpy.run_path(yielding.__file__)["yield_core"]

    def lose_the_core():
        clock.wall, clock.cpu = clock.wall + seconds, clock.cpu + ours

    yield_core.__globals__.update(
        monotonic=lambda: clock.wall, process_time=lambda: clock.cpu, _yield=lose_the_core, _last_long=(0, 0)
    )
    assert [yield_core() for _ in range(4)] == [True] + [goes_on] * 3
    clock.wall += 0.1
    assert yield_core()
