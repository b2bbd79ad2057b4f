"""What closing and exit wait for, and what they never do."""

import signal
import subprocess
import sys
import textwrap
import threading

import pytest

import xbackend as xb
from xbackend._api import resources

PATIENCE = 30

# `close` gives up on the first callback at once, which is then held until exit has begun.
SLOW_CALLBACKS = """
    import atexit, threading, xbackend as xb, xbackend._api.resources as resources
    resources.Resources.close.__defaults__ = float("inf"), 0.0
    exiting = threading.Event()
    atexit.register(exiting.set)
    ctx = xb.open()
    x = ctx.zeros(4, "u4")
    for n in range(3):
        event = ctx.queue.fill(x[n:], n + 1)
        event.add_callback(lambda _, n=n: exiting.wait() and print(x[n].item(), end=" "))
    event.future().add_done_callback(lambda _: None)
"""


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("ending", ["", "ctx.close()"])
def test_exit_waits_for_callbacks_which_may_still_read_their_results(python, selector, ending):
    done = python(f"{SLOW_CALLBACKS}    {ending}", XBACKEND=selector)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1 2 3 ", "")


def test_ctrl_c_ends_the_wait_for_a_callback(devices_under_test):
    script = f"""
        import atexit, threading, xbackend as xb
        exiting = threading.Event()
        atexit.register(exiting.set)
        def forever(event):
            exiting.wait()
            while not ctx._engine.closed:
                pass
            print("waiting", flush=True)
            threading.Event().wait()
        ctx = xb.open({devices_under_test[0]!r})
        ctx.queue.marker().add_callback(forever)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline() == b"waiting\n"
            child.send_signal(signal.SIGINT)
            assert child.wait(PATIENCE) == 130
        finally:
            child.kill()


def test_a_callback_that_outlasts_close_is_followed_by_the_rest_of_it(selector):
    ctx, go_on, seen, ended = xb.open(selector), threading.Event(), [], threading.Event()
    x = ctx.zeros(4, "u4")
    ctx.queue.fill(x, 5).add_callback(lambda _: go_on.wait(PATIENCE) and seen.append(x[0].item()))
    resources.Resources.close(ctx._resources, patience=0)
    with pytest.raises(xb.ClosedError):
        x.get()
    ctx._engine.callbacks.submit(ended.set)
    go_on.set()
    assert ended.wait(PATIENCE)
    assert (seen, ctx.pool.stats().used_bytes) == ([5], 0)


def test_exit_after_open_found_no_thread(python, devices_under_test):
    script = """
        import threading, xbackend as xb
        xb.open().close()
        threading.stack_size(1 << 50)
        try:
            xb.open()
        except xb.DeviceNotFound as error:
            print("thread" in str(error))
    """
    done = python(script, PATIENCE, XBACKEND=devices_under_test[0])
    assert (done.returncode, done.stdout) == (0, "True\n"), done.stderr
