"""What the checks of leaks take for a leak, and what they don't."""

import contextlib
import ctypes
import itertools
import mmap

import pytest

from xbackend_conformance._verdicts import Verdict
from xbackend_conformance.checks.driver._growth import expect_no_growth

pytestmark = pytest.mark.usefixtures("no_collections")  # as in a check: freed garbage would hide growth

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p


def nothing():
    pass


def test_a_block_that_stays_is_a_leak():
    with pytest.raises(Verdict, match=r"grows by 10[0-4]\d bytes") as caught:
        expect_no_growth("round", lambda: libc.malloc(1000), nothing, nothing)
    assert (caught.value.outcome, caught.value.symptom) == ("fail", "leak")


def test_a_pool_that_fills_is_no_leak():
    rounds = itertools.count()
    expect_no_growth("round", lambda: next(rounds) < 4000 and libc.malloc(1000), nothing, nothing)
    assert next(rounds) > 4000


def test_a_release_that_waits_for_the_drain_is_no_leak():
    pending, rounds = [], itertools.count()

    def drain():
        while pending:
            libc.free(ctypes.c_void_p(pending.pop()))

    expect_no_growth("round", lambda: (next(rounds), pending.append(libc.malloc(50_000))), drain, nothing)
    assert next(rounds) > 0 and not pending


def test_a_release_that_comes_one_drain_late_is_no_leak():
    pending, late = [], []

    def drain():
        while late:
            libc.free(ctypes.c_void_p(late.pop()))
        late[:], pending[:] = pending, []

    expect_no_growth("round", lambda: pending.append(libc.malloc(1000)), drain, nothing)
    assert not pending and not late


def test_growth_that_the_control_has_too_is_not_blamed_on_the_work():
    drains = []
    expect_no_growth("round", nothing, lambda: drains.append(libc.malloc(50_000)), nothing)
    assert len(drains) >= 3


@pytest.mark.parametrize("touched", [12 << 20, 64 << 20], ids=["stops", "goes on"])
def test_touching_reserved_pages_is_a_leak_only_if_it_goes_on(touched):
    with mmap.mmap(-1, 64 << 20) as arena:
        places = iter(range(0, touched, 1024))

        def work():
            arena[next(places, 0)] = 1

        with pytest.raises(Verdict, match="resident") if touched == len(arena) else contextlib.nullcontext():
            expect_no_growth("round", work, nothing, nothing)
