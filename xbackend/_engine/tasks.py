"""Tells which tasks, futures and threads a task or thread is certainly waiting for.

None of asyncio, trio and `concurrent.futures` says so in public, so this reads their frames and private
attributes. Where it finds nothing, a wait goes unrecognised; it is never refused wrongly.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any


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


def awaited_by(thread: int, task: object) -> set[object]:
    """Return a thread and its task, and all that they wait for, directly or not. Threads are numbers."""
    found: set[object] = set()
    todo: list[Any] = [thread, task]
    if task is None and thread == threading.get_ident():
        todo += _main_tasks()
    while todo:
        each = todo.pop()
        if each is not None and each not in found:
            found.add(each)
            todo += _awaited_directly(each)
    return found


def _main_tasks() -> list[Any]:
    """Return the task for which this thread is inside `asyncio.run`."""
    if trio_task() is not None or current_task() is None:
        return []
    return [
        task
        for task in sys.modules["asyncio"].all_tasks()
        if any(getattr(each, "__name__", "") == "_run_until_complete_cb" for each, _ in task._callbacks or ())
    ]


def _awaited_directly(waiter: Any) -> list[Any]:
    if isinstance(waiter, int):
        return [] if waiter == threading.get_ident() else _awaited_by_thread(waiter)
    if hasattr(waiter, "child_nurseries"):  # a task of trio's
        ending = [each for each in waiter.child_nurseries if getattr(each, "_parent_waiting_in_aexit", False)]
        return [task for nursery in ending for task in nursery.child_tasks]
    if hasattr(waiter, "set_running_or_notify_cancel"):
        return _threads_running(waiter)
    found = [getattr(waiter, "_fut_waiter", None), *getattr(waiter, "_children", ())]
    return found + (_awaited_in_helper(waiter) if hasattr(waiter, "get_coro") else _mirrored_by(waiter))


def _awaited_in_helper(task: Any) -> list[Any]:
    """Return what a task awaits through a helper of asyncio's, or at the end of a group of its or anyio's."""
    coroutine, frames = task.get_coro(), list[FrameType]()
    while getattr(coroutine, "cr_frame", None) is not None:
        frames.append(coroutine.cr_frame)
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
            return _last_to_complete(frame.f_locals)
    return []


def _last_to_complete(variables: Any) -> list[Any]:
    """Return the future that `as_completed` waits for, if there is only one left and no timeout."""
    if (iterator := variables.get("self")) is not None:
        pending, timer = list(iterator._todo), iterator._timeout_handle
    else:  # before Python 3.13 its state is in the closure of the tasks' callbacks
        tasks = sys.modules["asyncio"].all_tasks()
        closures = (
            each for task in tasks for each in _closures(task) if each.get("done") is variables["done"]
        )
        state = next(closures, {})
        pending, timer = list(state.get("todo", ())), state.get("timeout_handle")
    return pending if len(pending) == 1 and timer is None else []


def _needed(arguments: Any) -> list[Any]:
    """Return the futures without which a call of `wait` can't return."""
    pending = [each for each in arguments.get("fs", ()) if not each.done()]
    needs_all = arguments.get("return_when") == "ALL_COMPLETED" or len(pending) == 1
    return pending if needs_all and arguments.get("timeout") is None else []


def _mirrored_by(future: Any) -> list[Any]:
    """Return the future whose outcome `shield`, `wrap_future` or `run_in_executor` will copy to this one."""
    return [each[name] for each in _closures(future) for name in ("inner", "source") if name in each]


def _closures(future: Any) -> Iterator[dict[str, Any]]:
    """Yield the free variables of each callback that asyncio itself has given a future."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        if isinstance(callback, FunctionType) and str(callback.__module__).startswith("asyncio."):
            cells = zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True)
            yield {name: cell.cell_contents for name, cell in cells}


def _awaited_by_thread(thread: int) -> list[Any]:
    """Return the future or the thread for which a thread is waiting with no timeout."""
    for frame in list(_frames(sys._current_frames().get(thread)))[:4]:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("concurrent.futures._base", "wait"):
            return _needed(frame.f_locals)
        if place in _BLOCKING and frame.f_locals.get("timeout") is None:
            awaited = frame.f_locals.get("self")
            return [awaited.ident if isinstance(awaited, threading.Thread) else awaited]
    return []


_BLOCKING = (
    ("threading", "join"),
    ("concurrent.futures._base", "result"),
    ("concurrent.futures._base", "exception"),
)


def _threads_running(future: object) -> list[Any]:
    """Return the thread of a pool that is working on a future."""
    return [
        thread
        for thread, top in sys._current_frames().items()
        for frame in _frames(top)
        if frame.f_globals.get("__name__") == "concurrent.futures.thread"
        and getattr(frame.f_locals.get("self"), "future", None) is future
    ]


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
