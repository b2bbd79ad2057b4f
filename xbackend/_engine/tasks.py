"""Tells which tasks, futures and threads a task or thread is certainly waiting for.

None of asyncio, trio and `concurrent.futures` says so in public, so this reads their frames and private
attributes. Where it finds nothing, a wait goes unrecognised; it is never refused wrongly.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType
from typing import Any, cast


def trio_task() -> Any:
    trio = sys.modules.get("trio")
    try:
        return None if trio is None else trio.lowlevel.current_task()
    except (RuntimeError, AttributeError):
        return None


def current_task() -> Any:
    """Return the running task of trio or asyncio, or None. Neither is imported for this."""
    asyncio = sys.modules.get("asyncio")
    if (task := trio_task()) is not None or asyncio is None:
        return task
    try:
        loop = asyncio._get_running_loop()
    except AttributeError:  # it is still being imported
        return None
    return None if loop is None else asyncio.current_task(loop)


class AnyOf(frozenset[Any]):
    """Futures of which a waiter needs only one."""


class AwaitedTasks:
    """All that a task is certainly waiting for, directly or not.

    Thousands may ask, so the answer is kept while the task stays at one `await`.
    """

    def __init__(self, task: object) -> None:
        self._task = task
        self._future: object = None
        self._found: set[object] = set()

    def __contains__(self, other: object) -> bool:
        future = getattr(self._task, "_fut_waiter", None)  # a task of trio's waits until all have ended
        if future is not self._future or other not in self._found:
            found, todo = set[object](), [self._task]
            while todo:
                if (each := todo.pop()) not in found and type(each) is not AnyOf:
                    found.add(each)
                    todo += awaited_directly(each)
            self._future, self._found = future, found
        return other in self._found


def awaited_directly(waiter: Any) -> list[Any]:
    """Return what a thread, a task or a future is waiting for. Threads are numbers."""
    if isinstance(waiter, int):
        return _awaited_by_thread(waiter)
    if type(waiter) is AnyOf:
        return list(waiter)
    if hasattr(waiter, "child_nurseries"):  # a task of trio's
        ending = [each for each in waiter.child_nurseries if getattr(each, "_parent_waiting_in_aexit", False)]
        return [task for nursery in ending for task in nursery.child_tasks]
    if _has_ended(waiter):
        return []
    if hasattr(waiter, "set_running_or_notify_cancel"):
        return _call_running(waiter) if waiter.running() else _mirrored_by(waiter._done_callbacks)
    if not hasattr(waiter, "get_coro"):
        return [*getattr(waiter, "_children", ()), *_mirrored_by(_callbacks(waiter))]
    future = getattr(waiter, "_fut_waiter", None)
    found = [] if future is None else [future, *_awaited_in_helper(waiter)]
    return [] if _has_ended(future) else found  # asked last, since its loop may be running meanwhile


def call_in(thread: int) -> list[Any]:
    """Return what must go on before a thread's call returns: the thread, and the main task of its loop."""
    for frame in _frames(_top_frames().get(thread)):
        if (name := _MAIN_TASKS.get(_place(frame))) is not None:
            main = frame.f_locals.get(name)
            main = getattr(main, "main_task", main)
            if hasattr(main, "child_nurseries") or hasattr(main, "add_done_callback"):
                return [thread, main]
    return [thread]


_MAIN_TASKS = {
    ("asyncio.base_events", "run_until_complete"): "future",
    ("asyncio.runners", "run"): "task",
    ("trio._core._run", "run"): "runner",
}


def _has_ended(future: Any) -> bool:
    """It runs no code of a subclass's, as `done()` would."""
    return getattr(future, "_state", None) not in ("PENDING", "RUNNING")


def _awaited_in_helper(task: Any) -> list[Any]:
    """Return what a task awaits through a helper of asyncio's, or at the end of a group of its or anyio's."""
    coroutine, frames = task.get_coro(), list[FrameType]()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        frames.append(frame)
        coroutine = coroutine.cr_await
    if frames and "aexit" in frames[-1].f_code.co_name:
        group = frames[-1].f_locals.get("self")
        return list(getattr(group, "_tasks", ())) if getattr(group, "_on_completed_fut", None) else []
    for frame in frames[-2:]:
        name = frame.f_code.co_name if frame.f_globals.get("__name__") == "asyncio.tasks" else ""
        if name == "wait_for":
            return [each for each in [frame.f_locals.get("fut")] if hasattr(each, "add_done_callback")]
        if name == "_wait":
            return _needed(frame.f_locals)
        if name == "_wait_for_one":
            return _next_to_complete(task, frame.f_locals)
    return []


def _next_to_complete(task: Any, variables: Any) -> list[Any]:
    """Return the futures that `as_completed` waits for, if it has no timeout."""
    if (iterator := variables.get("self")) is not None:
        pending, timer = list(iterator._todo), iterator._timeout_handle
    else:  # before Python 3.13 its state is in the closure of the tasks' callbacks
        tasks = sys.modules["asyncio"].all_tasks(task.get_loop())
        closures = (each for other in tasks for each in _closures(_callbacks(other)))
        state = next(
            (each for each in closures if "todo" in each and each["done"] is variables.get("done")), {}
        )
        pending, timer = list(state.get("todo", ())), state.get("timeout_handle")
    return _any_of(pending) if timer is None else []


def _needed(arguments: Any) -> list[Any]:
    """Return the futures without which a call of `wait` can't return."""
    futures, when = list(arguments.get("fs", ())), arguments.get("return_when")
    if arguments.get("timeout") is not None:
        return []
    if when == "FIRST_EXCEPTION":
        futures = [each for each in futures if not _has_ended(each) or getattr(each, "_exception", None)]
    return futures if when == "ALL_COMPLETED" else _any_of(futures)


def _any_of(futures: list[Any]) -> list[Any]:
    return [AnyOf(futures)] if len(futures) > 1 else futures


def _mirrored_by(callbacks: Iterable[object]) -> list[Any]:
    """Return the future whose outcome a helper such as `shield` will copy to the one with these callbacks."""
    return [each[name] for each in _closures(callbacks) for name in ("inner", "source") if name in each]


def _callbacks(future: Any) -> list[object]:
    return [callback for callback, _ in getattr(future, "_callbacks", None) or ()]


def _closures(callbacks: Iterable[object]) -> Iterator[dict[str, Any]]:
    """Yield the free variables of each callback that is asyncio's own."""
    for callback in callbacks:
        if isinstance(callback, FunctionType) and str(callback.__module__).startswith("asyncio."):
            cells = zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True)
            with contextlib.suppress(ValueError):  # another thread has yet to set a variable
                yield {name: cell.cell_contents for name, cell in cells}


def _awaited_by_thread(thread: int) -> list[Any]:
    """Return the futures or the thread for which a thread is blocked with no timeout."""
    frames = list(itertools.islice(_frames(_top_frames().get(thread)), 4))
    for frame in frames if frames and _place(frames[0])[0] == "threading" else ():
        module, name = _place(frame)
        if (module, name) == ("threading", "join") or module == "concurrent.futures._base":
            variables = frame.f_locals
            if variables.get("timeout") is not None:
                return []
            if name == "join":
                return call_in(variables["self"].ident)
            if name == "wait":
                return _needed(variables)
            if name == "as_completed":
                return _any_of(list(variables.get("pending", ())))
            return [variables["self"]] if name in ("result", "exception") else []
    return []


def _call_running(future: object) -> list[Any]:
    """Return the call with which a thread of a pool is working on a future."""
    return [
        each
        for thread, top in _top_frames().items()
        for frame in _frames(top)
        if frame.f_globals.get("__name__") == "concurrent.futures.thread"
        and getattr(frame.f_locals.get("self"), "future", None) is future
        for each in call_in(thread)
    ]


def _top_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame, with the garbage collector off meanwhile.

    Python 3.11 may collect while it holds its list of threads, and then hangs if a thread starts or ends.
    The calls are made in one step in C, so no other thread and no Ctrl-C finds the collector off.
    """
    results: list[Any] = []
    enable_again = itertools.compress([gc.enable], results)  # if the first result is true
    calls = itertools.chain([gc.isenabled, gc.disable, sys._current_frames], enable_again)
    results.extend(map(operator.call, calls))
    return cast("dict[int, FrameType]", results.pop(2))  # left there, it would keep this frame in a cycle


def _place(frame: FrameType) -> tuple[str, str]:
    return frame.f_globals.get("__name__", ""), frame.f_code.co_name


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
