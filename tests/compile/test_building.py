"""Building ahead, from threads and in worker processes, and stopping."""

import functools
import gc
import os
import pickle
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import xbackend as xb
from xbackend._build import workers

HELD = "kernel void k(global int *HOLD) { *HOLD = 1; }"


def numbered(*values):
    return "".join(
        f"kernel void k{i}(global int *out) {{ out[0] = {value}; }}\n" for i, value in enumerate(values)
    )


@pytest.mark.one_device
def test_build_makes_one_batch_that_later_uses_share(ctx, answer):
    program = ctx.program(numbered(*range(6)))
    assert answer(ctx, program["k0"])[0] == 0
    program.build("k0", "k1", "k2").wait()
    assert (ctx.build_stats.builds, ctx.build_stats.kernels) == (2, 3)
    program.build().wait()
    assert [answer(ctx, program[name])[0] for name in ("k2", "k5")] == [2, 5]
    assert (ctx.build_stats.builds, ctx.build_stats.kernels) == (3, 6)


@pytest.mark.one_device
def test_a_failing_kernel_fails_the_event_and_no_other_kernel(ctx, answer):
    program = ctx.program(numbered(0, 1, "oops", 3))
    with pytest.raises(xb.BuildError, match=r"(?s)k2.*oops"):
        program.build().wait()
    before = ctx.build_stats
    assert (before.kernels, before.failures) == (3, 1)
    assert answer(ctx, program["k3"])[0] == 3
    with pytest.raises(xb.BuildError, match="oops"):
        answer(ctx, program["k2"])
    assert ctx.build_stats == before


def test_an_error_in_common_code_is_not_sought_in_every_kernel(one, watch):
    driver = watch(one)
    with pytest.raises(xb.BuildError, match="oops"):
        one.program("constant int c = oops;\n" + numbered(*range(20))).build().wait()
    assert len(driver.sources) - one.build_stats.probes == 2


@pytest.mark.one_device
def test_build_returns_at_once_and_threads_share_it(ctx, watch, answer):
    driver, program = watch(ctx), ctx.program(HELD)
    event = program.build()
    assert driver.held.wait(60)
    with ThreadPoolExecutor(8) as threads:
        results = [threads.submit(answer, ctx, program["k"]) for _ in range(8)]
        assert not event.done()
        driver.gate.set()
        assert [result.result()[0] for result in results] == [1] * 8
    event.wait()
    assert len(driver.sources) == 1


def test_other_threads_run_while_the_driver_compiles(ctx, request):
    """With so long a switch interval, this thread gets a turn only if the call lets go of the GIL."""
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(100)
    session, turns = ctx._compiler._builder.session, [0]

    def build():
        before = turns[0]
        session.build(numbered(os.getpid()), ())
        return turns[0] - before

    with ThreadPoolExecutor(1) as threads:
        during = threads.submit(build)
        while not wait([during], timeout=0.001).done:
            turns[0] += 1
    assert during.result() > 0


def test_a_first_use_overtakes_queued_builds(opencl, monkeypatch, watch, answer):
    monkeypatch.setenv("XBACKEND_BUILD_WORKERS", "0")
    with xb.open(opencl) as ctx:
        driver = watch(ctx)
        held, queued = ctx.program(HELD).build(), ctx.program(numbered(7))
        event = queued.build()
        assert driver.held.wait(60)
        assert answer(ctx, queued["k0"])[0] == 7
        event.wait(60)
        assert not held.done()
        driver.gate.set()


def test_ctrl_c_ends_the_wait_and_not_the_build(one, watch, answer):
    driver, kernel = watch(one), one.program(HELD)["k"]
    main = threading.get_ident()
    interrupter = threading.Thread(
        target=lambda: driver.held.wait(60) and signal.pthread_kill(main, signal.SIGINT)
    )
    with pytest.raises(KeyboardInterrupt):
        interrupter.start()
        answer(one, kernel)
    interrupter.join()
    driver.gate.set()
    assert answer(one, kernel)[0] == 1
    assert len(driver.sources) == 1


def test_a_fault_of_the_driver_is_not_remembered(one, answer, monkeypatch):
    def build(source, options):
        raise xb.OutOfMemory("no room")

    kernel = one.program(numbered(3))["k0"]
    with monkeypatch.context() as patch:
        patch.setattr(one._engine.session, "build", build)
        with pytest.raises(xb.OutOfMemory):
            answer(one, kernel)
    assert answer(one, kernel)[0] == 3


def test_close_cancels_queued_builds_and_waits_for_the_running_one(opencl, monkeypatch, watch):
    monkeypatch.setenv("XBACKEND_BUILD_WORKERS", "0")
    ctx = xb.open(opencl)
    driver = watch(ctx)
    ctx.program(HELD).build()
    assert driver.held.wait(60)
    program = ctx.program(numbered(1))
    queued = program.build()
    threads = ctx._compiler._builder.threads
    opener = threading.Thread(target=lambda: (threads.wait(lambda: threads.closed, 60), driver.gate.set()))
    opener.start()
    ctx.close()
    assert (ctx.build_stats.builds, threads._busy) == (1, [])
    opener.join()
    with pytest.raises(xb.EventFailed) as caught:
        queued.wait()
    assert isinstance(caught.value.__cause__, xb.ClosedError)
    assert len(driver.sources) == 1
    for use in (program.build, program.specialize, lambda: program.names, lambda: ctx.program(HELD)):
        with pytest.raises(xb.ClosedError):
            use()


def test_a_build_outlives_the_references_to_its_context(opencl, watch):
    ctx = xb.open(opencl)
    driver, alive = watch(ctx), weakref.ref(ctx)
    event, threads = ctx.program(HELD).build(), ctx._compiler._builder.threads
    del ctx
    gc.collect()
    driver.gate.set()
    event.wait(60)
    threads.wait(lambda: not threads._busy, 60)
    event = threads = None
    gc.collect()
    assert alive() is None


def test_one_thread_does_one_build_after_another_and_ends_with_the_context(opencl, answer, monkeypatch):
    with xb.open(opencl) as ctx:
        builder, used = ctx._compiler._builder, set()
        real = builder.session.build
        monkeypatch.setattr(
            builder.session, "build", lambda *a: used.add(threading.current_thread()) or real(*a)
        )
        program = ctx.program(numbered(0, 1, 2))
        for name in program:
            while len(builder.threads._idle) < len(builder.threads._started):
                builder.threads.wait(lambda: False, 0.001)
            answer(ctx, program[name])
    assert [thread in threading.enumerate() for thread in used] == [False]


def test_programs_refuse_pickling(one):
    with pytest.raises(xb.ArgumentError, match="pickled"):
        pickle.dumps(one.program(HELD))


@pytest.mark.one_device
def test_exit_with_builds_queued(selector, python):
    done = python(
        """
        import atexit, sys, xbackend as xb
        atexit.register(lambda: print(ctx.build_stats.builds - built))
        ctx = xb.open()
        events = [ctx.program(f"kernel void k(global int *x) {{ *x = {i}; }}").build() for i in range(500)]
        events[1].wait()
        built = ctx.build_stats.builds
        assert built < 400
        sys.exit(7)
        """,
        XBACKEND=selector,
    )
    assert (done.returncode, done.stderr) == (7, "")
    assert int(done.stdout) < 100


@pytest.fixture
def busy(opencl, monkeypatch, watch, needs):
    """A context whose own build thread is held, so that only a worker can build ahead."""
    monkeypatch.setenv("XBACKEND_BUILD_WORKERS", "1")
    with xb.open(opencl) as ctx:
        needs(ctx, "binaries")
        driver = watch(ctx)
        ctx.program(HELD).build()
        assert driver.held.wait(60)
        processes, start = [], workers._start
        monkeypatch.setattr(
            workers, "_start", lambda device: processes.append(start(device)) or processes[-1]
        )
        yield ctx, driver, processes
        driver.gate.set()


def test_a_worker_builds_reports_errors_and_is_stopped(busy, answer):
    ctx, driver, processes = busy
    good, bad = ctx.program(numbered(4, 5)), ctx.program(numbered("oops"))
    with pytest.raises(xb.BuildError, match=r"<source>:1:.*oops"):
        bad.build().wait(60)
    good.build().wait(60)
    assert answer(ctx, good["k1"])[0] == 5
    assert (ctx.build_stats.worker_builds, len(driver.sources)) == (1, 1)
    driver.gate.set()
    ctx.close()
    assert [process._popen.returncode for process in processes] == [-signal.SIGKILL]


def test_a_build_survives_its_workers_death(busy, answer, monkeypatch):
    ctx, driver, processes = busy
    compile_ = workers.Worker.compile
    monkeypatch.setattr(workers.Worker, "compile", lambda *a: (processes[-1].kill(), compile_(*a))[1])
    program = ctx.program(numbered(6))
    program.build().wait(60)
    assert answer(ctx, program["k0"])[0] == 6
    assert (ctx.build_stats.worker_builds, len(driver.sources)) == (0, 2)


@pytest.fixture
def stopped(monkeypatch):
    """Set when a worker's process has been ended."""
    close, event = workers.Child.close, threading.Event()
    monkeypatch.setattr(workers.Child, "close", lambda child: (close(child), event.set()))
    return event


def test_builds_go_on_if_workers_cannot_start(busy, monkeypatch, stopped):
    ctx, driver, _ = busy
    monkeypatch.setattr(workers, "WorkerSession", os.abort)
    event = ctx.program(numbered(6)).build()
    assert stopped.wait(60)
    driver.gate.set()
    event.wait(60)
    assert (ctx.build_stats.builds, ctx.build_stats.worker_builds) == (2, 0)


def test_an_idle_worker_ends(busy, monkeypatch, stopped):
    ctx, _, _ = busy
    monkeypatch.setattr(workers, "IDLE", 0.01)
    ctx.program(numbered(6)).build().wait(60)
    assert stopped.wait(60)


def test_closing_lets_go_of_the_drivers_programs(opencl):
    with xb.open(opencl) as ctx:
        kernel = ctx.program(numbered(1))["k0"]
        program, _ = kernel._code.load()
        shifted, _ = kernel._code.load_shifted()
    assert (sys.getrefcount(program), sys.getrefcount(shifted)) == (2, 2)  # a variable and the argument
