"""Finds and runs Intel's compilers from OpenCL C to SPIR-V.

Each runs in a process of its own, because it crashes, or calls `exit`, on what SPIR-V can't express.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import site
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

from xbackend import ArgumentError, BuildError, DriverError, Error, Unsupported
from xbackend.plugin import Child, ChildCrashed, Translator, run_program

from ._opencl_clang import Library

VARIABLE = "XBACKEND_TRANSLATOR"

_IDLE_SECONDS = 3.0
# With all of SPIR-V's extensions, every module has some that drivers refuse. These appear only if the source
# calls their functions.
_EMIT = (
    "-emit-spirv -triple spir64-unknown-unknown -spirv-ext=-all,+SPV_INTEL_subgroups,"
    "+SPV_EXT_shader_atomic_float_add,+SPV_EXT_shader_atomic_float_min_max"
)
# These are optional in OpenCL C 3.0. SYCL requires most, and the translators' headers need the rest.
_FEATURES = (
    *("int64", "generic_address_space", "program_scope_global_variables", "work_group_collective_functions"),
    *("atomic_order_acq_rel", "atomic_order_seq_cst", "atomic_scope_device"),
    *("images", "read_write_images", "3d_image_writes"),
)
# The translators' precompiled headers define these whatever the options say.
_PRESUMED = (
    *("cl_khr_fp16", "cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"),
    *("cl_khr_subgroups", "cl_intel_subgroups", "cl_intel_subgroups_short", "cl_khr_3d_image_writes"),
    *("cl_khr_depth_images", "cl_khr_mipmap_image", "cl_khr_mipmap_image_writes"),
)


def find(kind: str, extensions: Collection[str]) -> Translator:
    """Return the translator for a kind of device, or raise `Unsupported` with what to install."""
    # ocloc comes with a GPU's driver, and so writes a version of SPIR-V that the driver reads. It is slower.
    wanted: list[type[_Clang]] = [Ocloc, OpenCLClang] if kind == "gpu" else [OpenCLClang, Ocloc]
    if chosen := os.environ.get(VARIABLE, "").strip():
        wanted = [each for each in wanted if each.name == chosen]
        if not wanted:
            raise ArgumentError(f"{VARIABLE}={chosen} is neither {OpenCLClang.name} nor {Ocloc.name}")
    for each in wanted:
        if path := each.locate():
            return each(os.path.abspath(path), extensions)
    remedies = "; or ".join(f"for {each.name}, {each.remedy}" for each in wanted)
    raise Unsupported(f"{remedies}{f'; or unset {VARIABLE}' if chosen else ''}")


class _Clang(Translator):
    """What the two have in common: both are clang, and are told the device's extensions in the same way."""

    remedy: str
    """How to install it."""

    def __init__(self, path: str, extensions: Collection[str]) -> None:
        self.path, self._extensions = path, extensions

    @staticmethod
    @abstractmethod
    def locate() -> str | None: ...

    @abstractmethod
    def _run(self, source: str, options: str, features: str) -> tuple[bytes, str]: ...

    def translate(self, source: str, options: Sequence[str]) -> tuple[bytes, str]:
        enabled = {*self._extensions, "cl_khr_3d_image_writes"}
        if {"-cl-std=CL2.0", "-cl-std=CL3.0"} & {*options}:  # ocloc's header breaks if 1.2 has them
            enabled |= {f"__opencl_c_{name}" for name in _FEATURES}
            enabled |= {f"__opencl_c_{name}" for name in ("fp64", "subgroups") if f"cl_khr_{name}" in enabled}
        absent = "".join(f"#undef {name}\n" for name in _PRESUMED if name not in self._extensions)
        features = ",+".join(["-cl-ext=-all", *sorted(enabled)])
        return self._run(f'{absent}#line 1 "<source>"\n{source}', " ".join(options), features)

    def _death(self, code: int, output: str) -> Error:
        """Return the error for a process that died. Only a crash is the source's doing, and would recur."""
        how = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if -code in (signal.SIGKILL, signal.SIGTERM):
            return DriverError(f"{self.name} was stopped from outside ({how})")
        message = f"{self.name} stopped ({how}); the source may have something that SPIR-V can't express"
        return BuildError(message, f"{message}\n{output}".strip())


class OpenCLClang(_Clang):
    """A process serves one request at a time, and ends by itself when it has been idle for a while."""

    name = "opencl-clang"
    remedy = "pip install '.[cpu]' in xbackend's checkout"

    def __init__(self, path: str, extensions: Collection[str]) -> None:
        super().__init__(path, extensions)
        self._idle: list[Child[Library]] = []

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

    def _run(self, source: str, options: str, features: str) -> tuple[bytes, str]:
        while True:
            try:
                child, is_new = self._idle.pop(), False
            except IndexError:
                child, is_new = Child(Library, self.path, idle=_IDLE_SECONDS, standalone=True), True
            try:
                reply = child.call(Library.compile, source, options, f"{_EMIT} {features}")
            except OSError as error:
                raise Unsupported(
                    f"{self.name} can't be loaded ({error}); to mend it: {self.remedy}"
                ) from None
            except ChildCrashed as crash:
                if is_new:  # an old one may only have ended for lack of work
                    raise self._death(crash.returncode or 0, crash.output) from None
            else:
                self._idle.append(child)
                return reply

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()


class Ocloc(_Clang):
    name = "ocloc"
    remedy = "install the package intel-ocloc or, on Debian 12, intel-opencl-icd"

    @staticmethod
    def locate() -> str | None:
        return shutil.which("ocloc")

    def _run(self, source: str, options: str, features: str) -> tuple[bytes, str]:
        command = [self.path, "compile", "-file", "source.cl", "-64", "-spv_only", "-output_no_suffix"]
        command += ["-output", "module", "-options", options, "-internal_options", features]
        with tempfile.TemporaryDirectory(prefix="xbackend-") as folder:
            Path(folder, "source.cl").write_bytes(source.encode())
            done = run_program(command, timeout=None, cwd=folder)
            module = b"".join(path.read_bytes() for path in Path(folder).glob("module*.spv"))
        lines = [*done.stdout.splitlines(), *done.stderr.splitlines()]
        log = "\n".join(line for line in lines if not line.startswith(("Build succeeded", "Command was:")))
        if module and not done.returncode:
            return module, log
        if done.returncode < 0:
            raise self._death(done.returncode, log)
        if "error:" not in log and "build options" not in log:
            raise Unsupported(f"{self.path} does not work ({log.strip()}); to mend it: {self.remedy}")
        return b"", log
