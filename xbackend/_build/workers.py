"""Worker processes, for drivers that compile one program at a time in each process.

They are plain subprocesses, so the user's `__main__` is never imported. Each is served by one thread, which
takes a queued build only once its process is ready: a slow or failed start delays nothing.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._base.errors import ArgumentError, BuildError, Error
from .._devices.listing import Device, listed, resolve
from .threads import Backlog, BuildThreads
from .worker import Payload, send

Process: TypeAlias = "subprocess.Popen[bytes]"

_GRACE = 0.1  # seconds; a backlog that is gone by then was not worth a process
IDLE = 3.0  # seconds after which a worker with nothing to do ends
_MOST = 15
_MEMORY_EACH = 4 << 30  # of a GPU's: a worker's context takes some, and the user's buffers come first
_MAIN = os.path.join(os.path.dirname(__file__), "worker_main.py")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Only helpers come here, and they share nothing but lists, whose changes are atomic."""

    def __init__(self, device: Device, threads: BuildThreads, backlog: Backlog) -> None:
        self._device, self._threads, self._backlog = device, threads, backlog
        self._places = list(range(_limit(device)))
        """A number for each process that may yet be started."""
        self._free: list[int] = []
        """The numbers of those that are starting or idle."""
        self._broken = False

    def consider(self) -> None:
        """Add workers for the builds that are queued."""
        with contextlib.suppress(IndexError):
            while self._places and not self._broken and self._backlog.has(len(self._free) + 1):
                place = self._places.pop()
                self._free.append(place)
                self._threads.start(functools.partial(self._serve, place))

    def _serve(self, place: int) -> None:
        threads, process = self._threads, None
        try:
            threads.wait(lambda: threads.closed, _GRACE)
            if not threads.closed and not self._broken and self._backlog.has(self._free.index(place) + 1):
                process = _start()
                self._lend(process, self._introduce)
                self._work(process, place)
        except OSError:
            self._broken = True
        finally:
            self._free.remove(place)
            if process:
                stop(process)
            self._places.append(place)

    def _introduce(self, worker: Worker) -> None:
        self._broken |= not worker.open(self._device)  # the next would fare no better

    def _work(self, process: Process, place: int) -> None:
        while not self._broken and process.poll() is None:
            self._threads.wait(lambda: self._threads.closed or self._backlog.has(1), IDLE)
            if (build := self._backlog.take()) is None:
                return
            self._free.remove(place)
            self._lend(process, build.run)
            self._free.append(place)
            del build  # it must not keep a dropped program alive

    def _lend(self, process: Process, use: Callable[[Worker], None]) -> None:
        """Have another thread use the process, so that this one is free to kill it at `close`."""
        threads, worker = self._threads, Worker(process, self._threads)

        def borrow() -> None:
            try:
                use(worker)
            finally:
                worker.release()

        if not threads.start(borrow):
            borrow()
        threads.wait(lambda: worker.released or threads.closed)


class Worker:
    """A process, on loan to one build."""

    def __init__(self, process: Process, threads: BuildThreads) -> None:
        self._process, self._threads, self.released = process, threads, False

    def open(self, device: Device) -> bool:
        try:
            backend, info = resolve(device)
        except Error:
            return False
        position = [each is info for each in listed(device.backend)].index(True)
        plugin = type(backend).__module__, type(backend).__qualname__
        identity = info.name, info.platform, info.driver_version
        return exchange(self._process, (sys.path, plugin, position, identity)) is not None

    def compile(self, payload: Payload, options: Sequence[str]) -> bytes | None:
        """The binary; None if the worker could not make one."""
        reply: bytes | BuildError | None = exchange(self._process, (payload, options))
        if isinstance(reply, BuildError):
            raise reply
        return reply

    def release(self) -> None:
        self.released = True
        self._threads.notify()


def _start() -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", _MAIN],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is the parent's business
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
    )


def exchange(process: Process, request: object) -> Any:
    """The reply; None if the worker has died."""
    assert process.stdin and process.stdout
    try:
        send(process.stdin, request)
        return pickle.load(process.stdout)
    except Exception:  # unpickling stray output can raise nearly anything
        process.kill()
        process.wait()
        return None


def stop(process: Process) -> None:
    process.kill()
    with contextlib.suppress(OSError), process:  # closes the pipes
        pass
    process.wait()


def _limit(device: Device) -> int:
    chosen = os.environ.get("XBACKEND_BUILD_WORKERS", "").strip()
    if chosen and not chosen.isdecimal():
        raise ArgumentError(f"XBACKEND_BUILD_WORKERS={chosen} is not a number of processes")
    if not sys.executable or getattr(sys, "frozen", False):  # there is no interpreter to start
        return 0
    room = _MOST if device.kind == "cpu" else max(2, device.memory // _MEMORY_EACH)
    return int(chosen) if chosen else min(cores() - 1, room, _MOST)
