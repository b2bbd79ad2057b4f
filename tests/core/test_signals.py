"""Drivers and compilers leave the process's signal handlers alone."""

import ctypes
import signal
import sys
import threading

import pytest

from xbackend.plugin import keep_signal_handlers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sigaction")

PROGRAM = """
import ctypes, faulthandler, os, signal, threading
import numpy as np
import xbackend as xb

def handlers():
    action, sigaction = (ctypes.c_void_p * 32)(), ctypes.CDLL(None).sigaction
    return {number: action[0] for number in range(1, 32) if not sigaction(number, None, action)}

def work():
    with xb.open() as ctx:
        seen.append(handlers())
        x = ctx.to_device(np.array([7, 0], "i4"))
        source = "kernel void k(global int *x) { x[0] /= x[1]; x[1] = %d; }" % os.getpid()  # in no cache
        ctx.program(source)["k"](x, global_size=1)
        assert x.get()[1] == os.getpid()
        seen.append(handlers())

heard, seen = [], []
numbers = [signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT, signal.SIGQUIT]
for number in numbers:
    signal.signal(number, lambda number, _: heard.append(number))
signal.signal(signal.SIGHUP, signal.SIG_IGN)
faulthandler.enable()
before = handlers()
(thread := threading.Thread(target=work)).start()
thread.join()
assert len(seen) == 2
allowed = {signal.SIGFPE} if "pocl" in os.environ["XBACKEND"] else set()
for now in seen:
    assert {number for number in now if now[number] != before[number]} <= allowed
for number in numbers * 2:
    signal.raise_signal(number)
assert heard == numbers * 2
"""


def test_opening_building_and_dividing_by_zero_on_another_thread(python, selector):
    done = python(PROGRAM, XBACKEND=selector)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def heard():
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append("first"))
    yield heard
    signal.signal(signal.SIGUSR1, before)


def take_over():
    """Do as a driver does, with a C function that has no effect."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGUSR1, libc.getpid)


def test_a_block_that_raises_restores_the_handler(heard):
    with pytest.raises(ZeroDivisionError), keep_signal_handlers() as removed:
        take_over()
        raise ZeroDivisionError
    signal.raise_signal(signal.SIGUSR1)
    assert heard == ["first"] and [action.number for action in removed] == [signal.SIGUSR1]


def test_a_handler_that_python_sets_during_the_block_stays(heard):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    with keep_signal_handlers():
        signal.signal(signal.SIGUSR1, lambda *_: heard.append("second"))
    signal.raise_signal(signal.SIGUSR1)
    assert heard == ["second"]


def test_a_block_that_begins_during_another_does_not_keep_the_drivers_handler(heard):
    began, may_end = threading.Event(), threading.Event()

    def build():
        with keep_signal_handlers():
            began.set()
            may_end.wait(30)
            take_over()

    with keep_signal_handlers():
        take_over()
        (thread := threading.Thread(target=build)).start()
        assert began.wait(30)
    may_end.set()
    thread.join()
    signal.raise_signal(signal.SIGUSR1)
    assert heard == ["first"]
