"""Real signals at many moments. They land where no hook can put them, such as just after a lock is taken."""

import textwrap

import pytest

SCRIPT = """
    import signal, sys, threading, numpy as np, xbackend as xb
    ctx, pressed, lost = xb.open(), [], []
    kernel, x = ctx.elementwise("uint *x", "x[i] += 1;"), ctx.zeros(64, "u4")
    kernel(x), kernel(x[1:]).wait()

    def press(*_):
        pressed.append(1)
        raise KeyboardInterrupt

    def failing():
        ctx.queue.fill(ctx.zeros(4, "f4"), 1, wait_for=[gate := ctx.user_event()])
        gate.fail(OSError())
        ctx.queue.finish(30)

    def traced():
        with xb.trace("run.json"):
            ctx.queue.fill(x, 1).wait(30)

    def made():
        ctx.create_queue().fill(ctx.empty(4, "u4"), 1)
        kernel.with_access(x="rw")(x[: len(pressed) + 1])

    sys.unraisablehook = lambda report: lost.append(report.object)
    signal.signal(signal.SIGALRM, press)
    for call in (lambda: ctx.queue.fill(x, 2)), (lambda: kernel(x[1:]).wait(30)), failing, traced, made:
        for attempt in range(150):
            pressed.clear()
            try:
                signal.setitimer(signal.ITIMER_REAL, 2e-5 + attempt * 4e-6)
                while not pressed:
                    call()
            except KeyboardInterrupt:
                pass
            x.clear_error()
        (other := threading.Thread(target=traced, daemon=True)).start()
        other.join(30)
        assert not other.is_alive() and x.get(30).tolist() == [1] * 64
    print(lost)
"""


@pytest.mark.one_device_per_backend
def test_ctrl_c_is_never_lost_and_leaves_nothing_locked_or_open(python, selector):
    done = python(textwrap.dedent(SCRIPT), XBACKEND=selector)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[]\n", "")
