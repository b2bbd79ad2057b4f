"""Worker processes, for drivers that compile one program at a time in each process.

Each is served by one thread, which takes a queued build only once its process is ready. So a slow or failed
start delays nothing.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import Any

from .._base.child import Child
from .._base.errors import ArgumentError, BuildError
from .._devices.listing import Device, listed, resolve
from .threads import Backlog, BuildThreads, Once
from .worker import Payload, WorkerSession

_GRACE = 0.1  # seconds; a backlog that is gone by then was not worth a process
IDLE = 3.0  # seconds after which a worker with nothing to do ends
_MOST = 15
_MEMORY_EACH = 4 << 30  # of a GPU's: a worker's context takes some, and the user's buffers come first


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Build threads use this with no lock. They share only lists and a set, whose changes are atomic."""

    def __init__(self, device: Device, threads: BuildThreads, backlog: Backlog) -> None:
        self._device, self._threads, self._backlog = device, threads, backlog
        self._places = list(range(_limit(device)))
        """A number for each process that may yet be started."""
        self._free: list[int] = []
        """The numbers of those that are starting or idle."""
        self._children: set[Child[WorkerSession]] = set()
        self._broken = False

    def consider(self) -> None:
        """Add workers for the builds that are queued."""
        with contextlib.suppress(IndexError):
            while self._places and not self._broken and self._backlog.has(len(self._free) + 1):
                place = self._places.pop()
                self._free.append(place)
                self._threads.start(functools.partial(self._serve, place))

    def kill(self) -> None:
        """End every process. Call it after the threads have closed, so that no other starts."""
        for child in self._children.copy():
            child.kill()

    def _serve(self, place: int) -> None:
        threads = self._threads
        try:
            threads.wait(lambda: threads.closed, _GRACE)
            if not threads.closed and not self._broken and self._backlog.has(self._free.index(place) + 1):
                with _start(self._device) as child:
                    self._children.add(child)
                    try:
                        self._work(child, place)
                    finally:
                        self._children.discard(child)
        except Exception:  # the next would fare no better, and this process can build without workers
            self._broken = True
        finally:
            self._free.remove(place)
            self._places.append(place)

    def _work(self, child: Child[WorkerSession], place: int) -> None:
        threads = self._threads
        if not threads.closed:
            child.wait_started()
        while not self._broken and child.alive:
            threads.wait(lambda: threads.closed or self._backlog.has(1), IDLE)
            if (build := self._backlog.take()) is None:
                return
            self._free.remove(place)
            # The build goes on to load its binary, which may take long. So it has a thread of its own.
            worker = Worker(child, threads)
            if not threads.start(run := functools.partial(worker.run, build)):
                run()
            del build, run  # they must not keep a dropped program alive
            threads.wait(lambda: worker.released or threads.closed)  # noqa: B023
            self._free.append(place)


class Worker:
    """A process that one build may use until it calls `release`."""

    def __init__(self, child: Child[WorkerSession], threads: BuildThreads) -> None:
        self._child, self._threads, self.released = child, threads, False

    def run(self, build: Once[Any]) -> None:
        try:
            build.run(self)
        finally:
            self.release()

    def compile(self, payload: Payload, options: Sequence[str]) -> bytes | None:
        """Return the binary, or None if the worker could not make one for a reason of its own."""
        try:
            return self._child.call(WorkerSession.compile, payload, options)
        except BuildError:
            raise
        except Exception:
            return None

    def release(self) -> None:
        self.released = True
        self._threads.notify()


def _start(device: Device) -> Child[WorkerSession]:
    backend, info = resolve(device)
    position = [each is info for each in listed(device.backend)].index(True)
    identity = info.name, info.platform, info.driver_version
    environment = {"OPENBLAS_NUM_THREADS": "1"}  # numpy would start a thread for each core
    return Child(WorkerSession, type(backend), position, identity, environment=environment)


def _limit(device: Device) -> int:
    chosen = os.environ.get("XBACKEND_BUILD_WORKERS", "").strip()
    if chosen and not chosen.isdecimal():
        raise ArgumentError(f"XBACKEND_BUILD_WORKERS={chosen} is not a number of processes")
    room = _MOST if device.kind == "cpu" else max(2, device.memory // _MEMORY_EACH)
    return int(chosen) if chosen else min(cores() - 1, room, _MOST)
