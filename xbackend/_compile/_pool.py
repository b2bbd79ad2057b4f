"""Threads that exist only while there is work.

`concurrent.futures` won't do: it runs every queued task before it lets the interpreter exit.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar


class Task(Protocol):
    """Exactly one of the two is called, and it does not raise."""

    def run(self) -> None: ...

    def cancel(self) -> None: ...


T = TypeVar("T", bound=Task)


class Pool(Generic[T]):
    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._changed = threading.Condition()
        self._tasks: deque[T] = deque()
        self._threads: list[threading.Thread] = []
        self._serving = 0
        self._closed = False

    def __len__(self) -> int:
        """The number of tasks that no thread has taken."""
        return len(self._tasks)

    def submit(self, task: T) -> None:
        with self._changed:
            closed, inline = self._closed, False
            if not closed:
                self._tasks.append(task)
                self._changed.notify_all()
                if self._serving < self._limit:
                    self._serving += 1
                    inline = not self.start(self._serve)
        if closed:
            task.cancel()
        elif inline:
            self._serve()

    def start(self, target: Callable[[], None]) -> bool:
        """Run a thread that `join` waits for. False if the pool is closed or the interpreter is exiting."""
        with self._changed:
            if self._closed:
                return False
            thread = threading.Thread(target=target, name=f"xbackend-{self._name}", daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            try:
                thread.start()
            except RuntimeError:
                return False
            return True

    def take(self, timeout: float) -> T | None:
        """Claim a task for a thread of the caller's."""
        with self._changed:
            self._changed.wait_for(lambda: self._tasks or self._closed, timeout)
            return self._tasks.popleft() if self._tasks else None

    def withdraw(self, wanted: Callable[[T], bool]) -> T | None:
        with self._changed:
            task = next(filter(wanted, self._tasks), None)
            if task is not None:
                self._tasks.remove(task)
            return task

    def close(self) -> None:
        with self._changed:
            self._closed = True
            tasks, self._tasks = self._tasks, deque()
            self._changed.notify_all()
        for task in tasks:
            task.cancel()

    def join(self) -> None:
        for thread in self._threads:
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._tasks:
                    self._serving -= 1
                    return
                task = self._tasks.popleft()
            task.run()
