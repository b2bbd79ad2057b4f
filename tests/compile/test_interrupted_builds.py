"""Ctrl-C, signal handlers and finalizers at every point of a kernel's first use and of `build()`.

Python looks for signals where a profile hook sees `call` and `c_return`, so each of those is tried in turn.
The builder, libclang and the kernels that each trial ends with are real. The driver's answer for each
text is remembered, since thousands of real builds would take minutes.
"""

import contextlib
import functools
import itertools
import os
import sys
import threading

import pytest

import xbackend as xb
from xbackend._api.compiler import Compiler
from xbackend._build.builder import _Batch
from xbackend._build.threads import BuildThreads

SOURCE = """
kernel void a(global int *out) { out[0] = 1; }
kernel void b(global int *out) { out[0] = 2; }
"""
OTHER = "kernel void c(global int *out) { out[0] = 3; }"
PACKAGE = os.path.dirname(xb.__file__)
# On a build thread there is no Ctrl-C, and the rest of what it runs shares nothing with other threads.
SHARED = ("_build/threads.py", "_build/builder.py", "_build/reader.py", "_build/workers.py", "lazy.py")


class Trial:
    """A new compiler on a shared context, with something to do at one point of a call."""

    def __init__(self, ctx, point, action):
        self.compiler, self.action = Compiler(ctx), action
        self.program = self.compiler.program(SOURCE)
        self._countdown = itertools.count(point, -1)
        self.fired, self.acted, self.errors, self.armed = False, threading.Event(), [], True
        self.building = None

    def hook(self, counts):
        def profile(frame, event, argument):
            if event in ("call", "c_return") and self.armed and counts(frame) and not next(self._countdown):
                self.fired = True
                try:
                    self.action(self)
                except Exception as error:
                    self.errors.append(error)
                finally:
                    self.acted.set()

        return profile

    def load(self, name):
        return self.program[name]._code.load()


def is_the_compilers(frame):
    """The engine's own points are tried by its own tests. Python ignores errors in destructors."""
    while frame.f_code.co_name not in ("__del__", "remove", "_remove") and frame.f_back:
        if (path := frame.f_code.co_filename).startswith(PACKAGE):
            return (
                "_build" in path or "_lang" in path or path.endswith(("program.py", "compiler.py", "lazy.py"))
            )
        frame = frame.f_back
    return False


def first_use(trial):
    trial.load("a")


def build(trial):
    trial.building = trial.program.build()
    trial.building.wait(60)


def close(trial):
    trial.program.build()
    trial.compiler.close()


def interrupt(trial):
    raise KeyboardInterrupt


def use_kernels(trial):
    trial.load("a")
    trial.compiler.program(OTHER)["c"]._code.load()


def build_all(trial):
    xb.wait_all([trial.program.build(), trial.compiler.program(OTHER).build()], timeout=60)


def wait_for_the_build(trial):
    """The very one that this thread may be in the middle of."""
    trial.compiler._builder.threads.wait(lambda: trial.building, 60)
    trial.building.wait(60)


def close_now(trial):
    trial.compiler.close()


@pytest.fixture
def ctx(one, monkeypatch):
    session = one._engine.session
    real = session.build
    remembered = functools.cache(lambda source, options: real(source, options))
    monkeypatch.setattr(session, "build", lambda source, options: remembered(source, tuple(options)))
    for name in ("binary", "build_binary") if session.binaries else ():
        monkeypatch.setattr(session.binaries, name, functools.cache(getattr(session.binaries, name)))
    return one


def conclude(trial, ctx, answer, closed):
    trial.armed = False
    assert not trial.fired or trial.acted.wait(60)
    assert all(closed and is_closure(error) for error in trial.errors), trial.errors
    if not closed:
        trial.program.build().wait(60)
        assert [answer(ctx, trial.program[name])[0] for name in "ab"] == [1, 2]
    trial.compiler.close()


def is_closure(error):
    return isinstance(error, xb.ClosedError) or isinstance(error.__cause__, xb.ClosedError)


@contextlib.contextmanager
def may_close(closed):
    try:
        yield
    except xb.Error as error:
        assert closed and is_closure(error)


@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("action", [interrupt, use_kernels, build_all, close_now])
@pytest.mark.parametrize("call", [first_use, build, close])
def test_ctrl_c_or_a_handler_at_each_point(ctx, answer, call, action):
    closed = call is close or action is close_now
    for point in itertools.count():
        trial, interrupted = Trial(ctx, point, action), False
        with may_close(closed):
            try:
                sys.setprofile(trial.hook(is_the_compilers))
                call(trial)
            except KeyboardInterrupt:
                interrupted = True
            finally:
                sys.setprofile(None)
        assert interrupted == (trial.fired and action is interrupt)
        conclude(trial, ctx, answer, closed)
        if not trial.fired:
            break
    assert point > 10


@pytest.mark.parametrize(
    ("call", "action"),
    [
        *itertools.product([first_use, build], [use_kernels, build_all, close_now]),
        (build, wait_for_the_build),
    ],
)
def test_a_finalizer_at_each_point_of_a_build_thread(ctx, answer, monkeypatch, call, action):
    if (call, action) == (first_use, use_kernels):  # parsing is slow, so the others find the source on disk
        monkeypatch.setenv("XBACKEND_CACHE_SIZE", "0")
    monkeypatch.setattr(_Batch, "_load_cached", lambda batch, name: False)
    work = BuildThreads._work

    def watched(threads):
        sys.setprofile(trial.hook(lambda frame: frame.f_code.co_filename.endswith(SHARED)))
        work(threads)

    monkeypatch.setattr(BuildThreads, "_work", watched)
    for point in itertools.count():
        trial = Trial(ctx, point, action)
        with may_close(action is close_now):
            call(trial)
        conclude(trial, ctx, answer, action is close_now)
        if not trial.fired:
            break
    assert point > 10
