import gc
import threading
import time
import weakref

import numpy as np
import pytest

import xbackend as xb


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("xbackend")}


@pytest.mark.parametrize("ending", ["closed", "dropped"])
def test_a_context_leaves_no_thread(selector, ending):
    before, ctx, called = our_threads(), xb.open(selector), threading.Event()
    ctx.queue.fill(ctx.empty(4, "u4"), 1).add_callback(lambda _: called.set())
    assert called.wait(30)
    if ending == "closed":
        ctx.close()
    del ctx
    gc.collect()
    for thread in our_threads() - before:
        thread.join(30 if ending == "dropped" else 0)
    assert our_threads() <= before


@pytest.mark.one_device_per_backend
@pytest.mark.parametrize("kind", ["downloaded", "wrapped"])
def test_a_failure_on_the_host_does_not_keep_the_frames_of_its_cause(ctx, kind):
    def fail():
        host, gate = np.zeros(4096, "u4"), ctx.user_event()
        x = ctx.from_dlpack(host) if kind == "wrapped" else ctx.empty(4096, "u4")
        ctx.queue.fill(x, 1, wait_for=[gate])
        try:
            raise ValueError("its traceback has this frame")
        except ValueError as error:
            gate.fail(error)
        with pytest.raises(xb.EventFailed):
            ctx.queue.copy(np.empty_like(host) if kind == "wrapped" else host, x).wait(30)
        return weakref.ref(x)

    buffer, deadline = fail(), time.monotonic() + 30
    while buffer() is not None:  # the watcher's thread lets go of it
        assert time.monotonic() < deadline
        time.sleep(0.001), gc.collect()


def test_ended_commands_keep_nothing(ctx, add):
    x, queue, gate = ctx.zeros(4, "u4"), ctx.create_queue(), ctx.user_event()
    events = [add(x, x, 1, queue=queue, wait_for=[gate]), add(x, x, 1), x.get_async()[1]]
    gate.complete()
    xb.wait_all(events)
    add(x, x, 1).wait()
    references = [weakref.ref(thing) for thing in (x, queue, gate)]
    del x, queue, gate
    assert [reference() for reference in references] == [None] * 3


def test_close_from_a_callback_and_inside_a_map(ctx):
    closed = threading.Event()
    with pytest.raises(xb.EventFailed, match="closed"), ctx.queue.map(ctx.zeros(4, "u4"), "rw"):
        ctx.queue.marker().add_callback(lambda _: (ctx.close(), closed.set()))
        assert closed.wait(30)


def test_a_timeout_tells_the_chain(ctx, add):
    x, gate = ctx.zeros(4, "u4"), ctx.user_event()
    ctx.queue.fill(x, 1, wait_for=[gate])
    for _ in range(50):
        add(x, x, 1)
    with pytest.raises(TimeoutError) as caught:
        x.get(0)
    line = test_a_timeout_tells_the_chain.__code__.co_firstlineno + 1
    assert str(caught.value).split(",\n  which waits for ") == [
        "timed out after 0 s waiting for a download of 16 bytes",
        *["kernel 'add'"] * 2,
        "47 more commands",
        "kernel 'add'",
        "a fill of 16 bytes",
        f"a user event, which was created at {__file__}:{line} and has not been set",
    ]


@pytest.mark.one_device_per_backend
def test_ctrl_c_at_any_moment_leaves_the_context_usable(python, selector):
    script = """
        import signal, xbackend as xb
        ctx = xb.open()
        kernel, x = ctx.elementwise("uint *x", "x[i] += 1;"), ctx.zeros(4, "u4")
        kernel(x).wait()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for n in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + n * 1e-6)
                while True:
                    kernel(x), kernel(x).wait()
                    signal.getitimer(signal.ITIMER_REAL)[0] or signal.raise_signal(signal.SIGALRM)
            except KeyboardInterrupt:
                pass
        before = x.get(30)
        kernel(x)
        print(x.get(30) - before)
    """
    done = python(script, XBACKEND=selector)
    assert (done.returncode, done.stdout) == (0, "[1 1 1 1]\n"), done.stderr


@pytest.mark.one_device_per_backend
def test_a_forked_child_can_exit_normally(python, selector):
    script = """
        import os, sys, numpy as np, xbackend as xb
        with xb.open() as ctx:
            kernel, x = ctx.elementwise("uint *x", "x[i] += 1;"), ctx.zeros(1 << 22, "u4")
            reads = [(kernel(x), x.get_async()) for _ in range(4)]
            if (child := os.fork()) == 0:
                sys.exit(5)
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), x.get()[0])
    """
    done = python(script, 60, XBACKEND=selector)
    assert done.stdout == "5 4\n", done.stderr
