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
import threading
from collections.abc import Sequence
from typing import Any, TypeAlias

from .._base.errors import ArgumentError, BuildError, Error
from .._devices.listing import Device, listed, resolve
from ._pool import Pool
from ._worker import Payload, send

_Process: TypeAlias = "subprocess.Popen[bytes]"

_GRACE = 0.1  # seconds; a backlog that is gone by then was not worth a process
_IDLE = 3.0  # seconds after which a worker with nothing to do ends
_MOST = 15
_MEMORY_EACH = 4 << 30  # of a GPU's: a worker's context takes some, and the user's buffers come first

# Drivers print, so replies get a descriptor of their own. Ctrl-C is the parent's business.
_BOOTSTRAP = """
import os, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
replies = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:], *arguments = pickle.load(sys.stdin.buffer)
from xbackend._compile._worker import serve
serve(replies, *arguments)
"""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, device: Device, backlog: Pool[Any]) -> None:
        self._device, self._backlog = device, backlog
        self._limit = _limit(device)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._processes: set[_Process] = set()
        self._threads = 0
        self._free = 0  # processes that are starting or idle

    def consider(self) -> None:
        """Add workers for the builds that are queued."""
        with self._lock:
            while self._threads < min(self._limit, self._busy() + len(self._backlog)):
                if not self._backlog.start(self._serve):
                    return
                self._threads += 1

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for process in self._processes:
                process.kill()

    def _busy(self) -> int:
        return len(self._processes) - self._free

    def _serve(self) -> None:
        process = None
        try:
            self._closed.wait(_GRACE)
            if process := self._start():
                self._work(process)
        except (OSError, Error):
            self._limit = 0
        finally:
            if process:
                _stop(process)
            with self._lock:
                self._threads -= 1
                if process:
                    self._processes.remove(process)
                    self._free -= 1

    def _start(self) -> _Process | None:
        with self._lock:
            if self._closed.is_set() or len(self._backlog) <= self._free:
                return None
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _BOOTSTRAP],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # numpy would start a thread for each core
            )
            self._processes.add(process)
            self._free += 1
            return process

    def _work(self, process: _Process) -> None:
        backend, info = resolve(self._device)
        position = [each is info for each in listed(self._device.backend)].index(True)
        plugin = type(backend).__module__, type(backend).__qualname__
        identity = info.name, info.platform, info.driver_version
        if _exchange(process, (sys.path, plugin, position, identity)) is None:
            self._limit = 0  # the next would fare no better
            return
        while process.poll() is None and (job := self._backlog.take(_IDLE)):
            with self._lock:
                self._free -= 1
            job.run(functools.partial(_compile, process))
            del job  # it must not keep a dropped program alive
            with self._lock:
                self._free += 1


def _compile(process: _Process, payload: Payload, options: Sequence[str]) -> bytes | None:
    reply: bytes | BuildError | None = _exchange(process, (payload, options))
    if isinstance(reply, BuildError):
        raise reply
    return reply


def _exchange(process: _Process, request: object) -> Any:
    """The reply; None if the worker has died."""
    assert process.stdin and process.stdout
    try:
        send(process.stdin, request)
        return pickle.load(process.stdout)
    except Exception:  # unpickling stray output can raise nearly anything
        process.kill()
        process.wait()
        return None


def _stop(process: _Process) -> None:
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
