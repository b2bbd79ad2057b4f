"""Finalizers and signal handlers that wait, or close the context, on whichever thread they land."""

import gc
import threading
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

import xbackend as xb
from xbackend._engine.state import is_reentered
from xbackend.plugin import ForwardingSession

PATIENCE = 30


def drop_on_workers(ctx, count, finalizer):
    """Each array's last reference is a host copy's."""
    gate = ctx.user_event()
    for _ in range(count):
        weakref.finalize(array := np.zeros(4), finalizer)
        ctx.create_queue().copy(array, np.ones(4), wait_for=[gate])
    del array
    gate.complete()


def test_finalizers_on_every_worker_may_wait_for_host_work(ctx):
    results = SimpleQueue()

    def finalizer():
        ctx.create_queue().copy(array := np.zeros(4), np.ones(4)).wait(PATIENCE)
        results.put(array.sum())

    drop_on_workers(ctx, 20, finalizer)
    assert [results.get(timeout=PATIENCE) for _ in range(20)] == [4] * 20


@pytest.mark.one_device_per_backend
def test_finalizers_on_two_workers_may_both_close(python, selector):
    script = f"""
        import threading, weakref, numpy as np, xbackend as xb
        ctx, both, closed = xb.open({selector!r}), threading.Barrier(2), threading.Semaphore(0)
        def finalizer():
            try:
                both.wait(0.3)
            except threading.BrokenBarrierError:  # one thread has dropped both arrays
                pass
            ctx.close()
            closed.release()
        gate = ctx.user_event()
        for _ in range(2):
            weakref.finalize(array := np.zeros(4), finalizer)
            ctx.create_queue().copy(array, np.ones(4), wait_for=[gate])
        del array
        gate.complete()
        print(closed.acquire(), closed.acquire(), ctx)
    """
    assert python(script, timeout=PATIENCE).stdout.startswith("True True")


def test_the_collector_may_wait_on_a_thread_that_is_still_starting(ctx):
    ours, results, thresholds = {t.ident for t in threading.enumerate()}, SimpleQueue(), gc.get_threshold()
    queue, first = ctx.create_queue(), [None]

    def collecting(phase, info):
        if threading.get_ident() not in ours and first and not is_reentered():
            first.clear()
            queue.copy(array := np.zeros(4), np.ones(4)).wait(PATIENCE)
            results.put(array.sum())

    ctx.zeros(4, "u4").get(PATIENCE)  # the watcher has started
    ours |= {thread.ident for thread in threading.enumerate()}
    gc.callbacks.append(collecting)
    gc.set_threshold(1, 1000, 1000)
    try:
        ctx.queue.copy(np.zeros(4), np.ones(4))
        assert results.get(timeout=PATIENCE) == 4
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(collecting)


@pytest.mark.one_device
@pytest.mark.parametrize("is_enabled", [True, False])
def test_the_collector_may_start_threads_while_a_deadlock_is_looked_for(python, selector, is_enabled):
    script = f"""
        import _thread, gc, xbackend as xb
        from concurrent.futures import ThreadPoolExecutor
        with xb.open({selector!r}) as ctx, ThreadPoolExecutor(1) as pool:
            x = ctx.zeros(4, "u4")
            with ctx.queue.map(x, "r"):
                event = ctx.queue.fill(x, 1)
                gc.enable() if {is_enabled} else gc.disable()
                gc.callbacks.append(lambda phase, info: _thread.start_new_thread(int, ()))
                gc.set_threshold(1)
                error = pool.submit(event.wait).exception()
                gc.callbacks.pop()
        print(type(error).__name__, gc.isenabled())
    """
    assert python(script, timeout=PATIENCE).stdout.split() == ["StateError", str(is_enabled)]


def test_a_handler_sees_a_command_as_queued_until_the_driver_has_it(altered):
    class Looking(ForwardingSession):
        def marker(self, *args):
            seen.append(held.status)
            return self.inner.marker(*args)

    ctx, seen = altered(Looking), []
    held = ctx.queue.marker(wait_for=[gate := ctx.user_event()])
    gate.complete()
    assert seen == [xb.Status.QUEUED]
