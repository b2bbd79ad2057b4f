"""The compilers that make SPIR-V of OpenCL C, and how to find them.

Each runs in a session of its own, out of the reach of the terminal's Ctrl-C, which is no verdict on a source.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._base.errors import ArgumentError, BuildError, DriverError, Error, Unsupported
from .workers import IDLE, stop

VARIABLE = "XBACKEND_TRANSLATOR"

_MAIN = os.path.join(os.path.dirname(__file__), "opencl_clang_main.py")
# With all of SPIR-V's extensions, every module has some that drivers refuse. These appear only if the source
# calls their functions.
_EMIT = (
    "-emit-spirv -triple spir64-unknown-unknown -spirv-ext=-all,+SPV_INTEL_subgroups,"
    "+SPV_EXT_shader_atomic_float_add,+SPV_EXT_shader_atomic_float_min_max"
)


class Translated(NamedTuple):
    module: bytes
    """Empty after an error."""
    log: str


class Translator(ABC):
    """It may be used from several threads at once."""

    name: str
    remedy: str
    """How to install it."""

    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    @abstractmethod
    def locate() -> str | None: ...

    @abstractmethod
    def translate(self, source: str, options: Sequence[str], features: str) -> Translated:
        """`features` is clang's option `-cl-ext`."""

    def close(self) -> None:  # noqa: B027
        pass

    @property
    def identity(self) -> str:
        """It changes when the translator is replaced."""
        status = os.stat(self.path)
        return f"{self.name} {os.path.realpath(self.path)} {status.st_size} {status.st_mtime_ns}"

    def _death(self, code: int, output: bytes) -> Error:
        """A crash is the source's doing, and would come again. Anything else is worth another try."""
        words = output.decode(errors="replace").strip()
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if -code in (signal.SIGKILL, signal.SIGTERM):
            return DriverError(f"{self.name} was stopped from outside ({how})")
        message = f"{self.name} stopped ({how}); the source may have something that SPIR-V can't express"
        return BuildError(message, f"{message}\n{words}".strip())


class OpenCLClang(Translator):
    """A process serves one request at a time. It ends by itself when it has been idle for long."""

    name = "opencl-clang"
    remedy = "pip install '.[cpu]' in xbackend's checkout"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._idle: list[_Server] = []
        weakref.finalize(self, _end_all, self._idle)

    @staticmethod
    def locate() -> str | None:
        if not sys.executable or getattr(sys, "frozen", False):  # there is no interpreter to start
            return None
        prefixes = [Path(sys.prefix), *([Path(site.getuserbase())] if site.ENABLE_USER_SITE else [])]
        prefixes += [
            path.parents[2] for path in map(Path, sys.path) if path.match("*/lib*/python*/site-packages")
        ]
        libraries = (path for prefix in prefixes for path in sorted(prefix.glob("lib/libcommon_clang.so*")))
        return next((str(path) for path in libraries if path.is_file()), None)

    def translate(self, source: str, options: Sequence[str], features: str) -> Translated:
        request = marshal.dumps((source.encode(), " ".join(options).encode(), f"{_EMIT} {features}".encode()))
        while True:
            try:
                server, fresh = self._idle.pop(), False
            except IndexError:
                server, fresh = _Server(self.path), True
            if reply := server.ask(request):
                self._idle.append(server)
                return reply
            code, output = server.end()
            if fresh and b"OSError" in output:
                reason = output.decode(errors="replace").rpartition("OSError: ")[2].strip()
                raise Unsupported(f"{self.name} can't be loaded ({reason}); to mend it: {self.remedy}")
            if fresh:
                raise self._death(code, output)

    def close(self) -> None:
        _end_all(self._idle)


def _end_all(servers: list[_Server]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            servers.pop().end()


class _Server:
    def __init__(self, library: str) -> None:
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _MAIN, library, str(IDLE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._output,
            start_new_session=True,
        )

    def ask(self, request: bytes) -> Translated | None:
        """None if the process has ended."""
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
            module, log = marshal.load(self._process.stdout)
        except (OSError, EOFError):
            self._process.wait()
            return None
        return Translated(module, log.decode(errors="replace"))

    def end(self) -> tuple[int, bytes]:
        """Return its exit code, and what it printed."""
        stop(self._process)
        with self._output:
            self._output.seek(0)
            return self._process.returncode, self._output.read()


class Ocloc(Translator):
    name = "ocloc"
    remedy = "install the package intel-ocloc or, on Debian 12, intel-opencl-icd"

    @staticmethod
    def locate() -> str | None:
        return shutil.which("ocloc")

    def translate(self, source: str, options: Sequence[str], features: str) -> Translated:
        command = [self.path, "compile", "-file", "source.cl", "-64", "-spv_only", "-output_no_suffix"]
        command += ["-output", "module", "-options", " ".join(options), "-internal_options", features]
        with tempfile.TemporaryDirectory(prefix="xbackend-") as folder:
            Path(folder, "source.cl").write_bytes(source.encode())
            done = subprocess.run(
                command,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            module = b"".join(path.read_bytes() for path in Path(folder).glob("module*.spv"))
        lines = done.stdout.decode(errors="replace").splitlines()
        log = "\n".join(line for line in lines if not line.startswith(("Build succeeded", "Command was:")))
        if module and not done.returncode:
            return Translated(module, log)
        if done.returncode < 0:
            raise self._death(done.returncode, done.stdout)
        if "error:" not in log and "build options" not in log:
            raise Unsupported(f"{self.path} does not work ({log.strip()}); to mend it: {self.remedy}")
        return Translated(b"", log)


def find(kind: str) -> Translator:
    """The translator for a kind of device. Raise `Unsupported`, with what to install, if there is none."""
    # ocloc comes with a GPU's driver, and so writes a version of SPIR-V that the driver reads. It is slower.
    wanted: list[type[Translator]] = [Ocloc, OpenCLClang] if kind == "gpu" else [OpenCLClang, Ocloc]
    if chosen := os.environ.get(VARIABLE, "").strip():
        wanted = [each for each in wanted if each.name == chosen]
        if not wanted:
            raise ArgumentError(f"{VARIABLE}={chosen} is neither {OpenCLClang.name} nor {Ocloc.name}")
    for each in wanted:
        if path := each.locate():
            return each(os.path.abspath(path))
    remedies = "; or ".join(f"for {each.name}, {each.remedy}" for each in wanted)
    raise Unsupported(f"{remedies}{f'; or unset {VARIABLE}' if chosen else ''}")
