"""Runs code in a child process, so that a driver or compiler that crashes or hangs takes nothing with it.

`Child` keeps an object in a new Python process and calls its methods. `run_function` calls one function
there, and `run_program` runs any command. Each child has a session of its own, so the terminal's Ctrl-C
reaches only the parent and one signal ends all that the child started. The user's `__main__` is never
imported.

This file is also the script that a `Child` runs, so it imports nothing but the standard library. What only
the parent needs is imported at first use.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import os
import pickle
import select
import signal
import sys
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

if TYPE_CHECKING:
    import subprocess

S = TypeVar("S")
T = TypeVar("T")
Environment: TypeAlias = Mapping[str, str | None]
"""Changes to the parent's environment variables. None removes a variable."""

_MARK = b"\0xbackend\0"  # starts each message, and so parts the first from what Python printed as it started
_CHECK_SECONDS = (
    0.25  # between looks at whether the child lives, since its own children can hold the pipe open
)
_REAP_SECONDS = 10  # a kernel driver can keep a killed process from ending
_MAX_OUTPUT_BYTES = 6000


class ChildFailed(Exception):
    """A child gave no answer. The message is a predicate, such as "exited with code 3"."""

    def __init__(self, message: str, output: str = "", returncode: int | None = None) -> None:
        super().__init__(message)
        self.output = output
        """The end of what the child printed."""
        self.returncode = returncode
        """As in `subprocess`, it is negative after a signal. It is None after a hang."""


class ChildCrashed(ChildFailed):
    """The child ended before it answered."""


class ChildHung(ChildFailed):
    """The child did not answer in time."""


class Child(Generic[S]):
    """A new Python process that makes the object `factory(*args)` and calls its methods on request.

    Arguments, results and exceptions are pickled. One thread at a time may make requests, and any thread may
    `kill`. The process ends when it is closed or dropped, or when the parent ends.
    """

    def __init__(
        self,
        factory: Callable[..., S],
        *args: object,
        environment: Environment | None = None,
        pass_fds: Sequence[int] = (),
        idle: float | None = None,
        standalone: bool = False,
    ) -> None:
        """Start the process without waiting for it. Raise `OSError` if it can't be started.

        After `idle` seconds without a request the process exits with code 0. A `standalone` child loads
        only the file that defines `factory`, so it starts faster but has just the standard library.
        """
        import subprocess

        if not sys.executable or getattr(sys, "frozen", False):
            raise OSError("this program has no Python interpreter to start")
        command = [sys.executable, *(["-I", "-S"] if standalone else ["-P"]), "-u", __file__]
        self._process = process = _Process()
        self._printed = process.temporary_file()
        self._popen = process.start(command, environment, pass_fds, None, subprocess.PIPE, self._printed)
        assert self._popen.stdin and self._popen.stdout
        self._channel = _Channel(self._popen.stdout, self._popen.stdin)
        self._reported, self._started = 0, False
        file = sys.modules[factory.__module__].__file__ if standalone else None
        self._channel.put((sys.path, factory.__module__, file, factory.__name__, idle))
        self._channel.put(args)

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def alive(self) -> bool:
        return self._popen.poll() is None

    def call(self, method: Callable[..., T], *args: object, timeout: float | None = None) -> T:
        """Return what a method of the object returns, or raise what it raises: `child.call(Class.method, 1)`.

        A crash, a hang or Ctrl-C closes the child, so that a late reply is never taken for another call's.
        """
        try:
            self.send(method, *args)
            reply = self._reply(timeout)
        except BaseException:
            self.close()
            raise
        result: T = _unpack(reply)
        return result

    def wait_started(self, timeout: float | None = None) -> None:
        """Wait until the object has been made, or raise what the factory raised. Calling this is optional."""
        if not self._started:
            _unpack(self._next(timeout))
            self._started = True

    def send(self, method: Callable[..., object], *args: object) -> None:
        """Make a request without waiting. `receive` returns the replies in the order of the requests."""
        self._channel.put((method.__name__, args))

    def poll(self, timeout: float | None = 0) -> bool:
        """Wait until the child has sent a message or has ended. Return False if the time ran out first."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self._channel.wait(max(0, min(deadline - time.monotonic(), _CHECK_SECONDS))):
            if not self.alive:
                self._channel.wait(0)  # for what it sent as it ended
                break
            if time.monotonic() >= deadline:
                return False
        return True

    def receive(self, timeout: float | None = None) -> Any:
        """Return the next reply. After `ChildHung` the child still runs, so that it can be examined."""
        return _unpack(self._reply(timeout))

    def output(self) -> str:
        """Return the end of what the child has printed since the last call, to stdout and stderr alike."""
        size = os.fstat(self._printed.fileno()).st_size
        start, self._reported = max(self._reported, size - _MAX_OUTPUT_BYTES), size
        return _text(self._printed, start, size - start).strip()

    def kill(self) -> None:
        """End the process and its descendants. A thread that waits for a reply gets `ChildCrashed`."""
        _kill(self._popen)

    def close(self) -> None:
        self._process.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _reply(self, timeout: float | None) -> bytes:
        began = time.monotonic()
        self.wait_started(timeout)
        return self._next(timeout, time.monotonic() - began)

    def _next(self, timeout: float | None, spent: float = 0) -> bytes:
        if not self.poll(None if timeout is None else timeout - spent):
            raise ChildHung(f"did not answer in {timeout:g} s", self.output())
        if (message := self._channel.take()) is not None:
            return message
        code = _reap(self._popen)
        raise ChildCrashed(_ending(code), self.output(), code)


def run_function(
    function: Callable[..., T], *args: object, timeout: float | None, environment: Environment | None = None
) -> T:
    """Return `function(*args)` from a new process, or raise what it raises, `ChildCrashed` or `ChildHung`."""
    with Child(functools.partial, function, *args, environment=environment) as child:
        result: T = child.call(functools.partial.__call__, timeout=timeout)
        return result


def run_program(
    command: Sequence[str],
    *,
    timeout: float | None,
    environment: Environment | None = None,
    cwd: str | os.PathLike[str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end, whatever its exit code. Raise `ChildHung` if it takes too long."""
    import subprocess

    with contextlib.closing(_Process()) as process:
        files = process.temporary_file(), process.temporary_file()
        popen = process.start(command, environment, (), cwd, *files)
        with contextlib.suppress(subprocess.TimeoutExpired):
            popen.communicate(timeout=timeout)
        stdout, stderr = (_text(file, 0, os.fstat(file.fileno()).st_size) for file in files)
        if popen.returncode is None:
            raise ChildHung(f"did not end in {timeout:g} s", (stdout + stderr)[-_MAX_OUTPUT_BYTES:].strip())
        return subprocess.CompletedProcess(list(command), popen.returncode, stdout, stderr)


class _Process:
    """Owns a process and its files, and releases them when it is closed or dropped."""

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self.close = functools.partial(_clean_up, self._cleanup, os.getpid())
        weakref.finalize(self, self.close).atexit = False
        _processes.add(self)

    def temporary_file(self) -> IO[bytes]:
        import tempfile

        return self._cleanup.enter_context(tempfile.TemporaryFile("a+b", buffering=0))

    def start(
        self,
        command: Sequence[str],
        environment: Environment | None,
        pass_fds: Sequence[int],
        cwd: str | os.PathLike[str] | None,
        stdout: IO[bytes] | int,
        stderr: IO[bytes],
    ) -> subprocess.Popen[bytes]:
        import subprocess

        variables = {**os.environ, **(environment or {})}
        theirs, ours = os.pipe()
        self._cleanup.callback(os.close, ours)
        try:
            popen = subprocess.Popen(
                command,
                bufsize=0,
                cwd=cwd,
                env={name: value for name, value in variables.items() if value is not None},
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                pass_fds=[*pass_fds, theirs] if sys.platform == "linux" else pass_fds,
                start_new_session=True,
            )
            self._cleanup.callback(_end, popen)
            _kill_when_closed(theirs, popen.pid)
        finally:
            os.close(theirs)
        return popen


_processes: weakref.WeakSet[_Process] = weakref.WeakSet()


@atexit.register  # at import, and so to run after the exit handlers that may still need a child
def _close_all() -> None:
    for process in list(_processes):
        process.close()


def _kill_when_closed(pipe: int, group: int) -> None:
    """Have Linux kill a process group when the other end of a pipe closes, as it does when the parent dies.

    That reaches a child that hangs in a driver. Elsewhere an orphan ends when it reads its next request.
    """
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(ProcessLookupError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _clean_up(cleanup: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # a fork of the parent must leave the parent's children alone
        cleanup.close()


def _kill(popen: subprocess.Popen[bytes]) -> None:
    if popen.returncode is None:  # afterwards its number may be another process's
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(popen.pid, signal.SIGKILL)
            else:
                popen.kill()


def _reap(popen: subprocess.Popen[bytes]) -> int | None:
    import subprocess

    with contextlib.suppress(subprocess.TimeoutExpired):
        popen.wait(_REAP_SECONDS)
    return popen.returncode


def _end(popen: subprocess.Popen[bytes]) -> None:
    _kill(popen)
    for pipe in filter(None, (popen.stdin, popen.stdout)):
        pipe.close()
    _reap(popen)


def _ending(code: int | None) -> str:
    if code is None:
        return "closed its pipe"
    if code >= 0:
        return f"exited with code {code}"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    return f"was killed by {name} ({signal.strsignal(-code)})"


def _text(file: IO[bytes], start: int, size: int) -> str:
    file.seek(start)  # the child appends, wherever the position is
    return file.read(size).decode(errors="replace")


class _Channel:
    """Carries pickled messages both ways over two pipes. Only `wait` blocks."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._received, self._unsent = bytearray(), bytearray()
        self.ended = False
        if sys.platform != "win32":
            os.set_blocking(outgoing.fileno(), False)

    def put(self, message: object) -> None:
        data = pickle.dumps(message)
        self._unsent += _MARK + len(data).to_bytes(8) + data
        self._write()

    def wait(self, timeout: float | None) -> bool:
        """Return whether a whole message has come, or the other side has ended, within the time."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self.ended and self._first() is None:
            readable = self._readable(None if deadline is None else max(0, deadline - time.monotonic()))
            self._write()
            if readable:
                chunk = self._incoming.read(1 << 16)
                self._received += chunk
                self.ended = not chunk
            elif deadline is not None and time.monotonic() >= deadline:
                return False
        return True

    def take(self) -> bytes | None:
        if (place := self._first()) is None:
            return None
        message = bytes(self._received[place])
        del self._received[: place.stop]
        return message

    def flush(self) -> None:
        while self._unsent:
            select.select([], [self._outgoing], [])
            self._write()

    def _first(self) -> slice | None:
        mark = self._received.find(_MARK)
        start = mark + len(_MARK) + 8
        stop = start + int.from_bytes(self._received[start - 8 : start])
        return slice(start, stop) if mark >= 0 and stop <= len(self._received) else None

    def _write(self) -> None:
        try:
            while self._unsent and (count := self._outgoing.write(self._unsent)):
                del self._unsent[:count]
        except OSError:  # the other side has ended, which reading will show
            self._unsent.clear()

    def _readable(self, timeout: float | None) -> bool:
        """Wait until there is something to read, or room for what is unsent."""
        if sys.platform == "win32":  # which can't wait for a pipe with a timeout
            import _winapi
            import msvcrt

            with contextlib.suppress(OSError):
                handle = msvcrt.get_osfhandle(self._incoming.fileno())
                if timeout is not None and not _winapi.PeekNamedPipe(handle)[0]:
                    time.sleep(min(timeout, 0.005))
                    return False
            return True
        poller = select.poll()
        poller.register(self._incoming, select.POLLIN)
        if self._unsent:
            poller.register(self._outgoing, select.POLLOUT)
        return self._incoming.fileno() in dict(poller.poll(None if timeout is None else timeout * 1000))


def _unpack(reply: bytes) -> Any:
    result, error, cause = pickle.loads(reply)
    if error is not None:
        raise error from Exception(cause) if cause else None
    return result


def _put_error(channel: _Channel, error: Exception) -> None:
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    channel.put((None, error, str(error.__cause__ or "")))


def _load(module: str, file: str | None) -> object:
    if file is None:
        return importlib.import_module(module)
    from importlib.machinery import SourceFileLoader

    loaded = type(sys)("standalone")
    SourceFileLoader(loaded.__name__, file).exec_module(sys.modules.setdefault(loaded.__name__, loaded))
    return loaded


def _serve(channel: _Channel) -> None:
    def request(idle: float | None = None) -> Any:
        channel.flush()
        channel.wait(idle)
        if (message := channel.take()) is None:
            os._exit(0)  # without destructors, in which a driver may hang
        return pickle.loads(message)

    path, module, file, name, idle = request()
    if file is None:
        sys.path[:] = path
    try:
        server = getattr(_load(module, file), name)(*request())
    except Exception as error:
        _put_error(channel, error)
        channel.flush()
        os._exit(1)
    channel.put((None, None, ""))
    while True:
        try:
            method, args = request(idle)
            channel.put((getattr(server, method)(*args), None, ""))
        except Exception as error:
            _put_error(channel, error)


def _main() -> None:
    """Move the pipes off stdin and stdout, which drivers use too, and serve the parent."""
    with open(os.dup(0), "rb", buffering=0) as requests, open(os.dup(1), "wb", buffering=0) as replies:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        _serve(_Channel(requests, replies))


if __name__ == "__main__":
    _main()
