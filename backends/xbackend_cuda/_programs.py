"""Builds OpenCL C for CUDA: NVIDIA's OpenCL compiler makes PTX, which is rewritten, assembled and loaded."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import threading
from collections.abc import Sequence
from typing import Any

from xbackend import BuildError, Error, Unsupported
from xbackend.plugin import Binaries, DriverError, Fault

from . import _grid, _ptx, _self_test
from ._capi import Context, check, cu
from ._direct import finalizer
from ._opencl import OpenCLCompiler, missing

__all__ = ["FAULTS", "MACRO_PREFIXES", "Compiler", "Function", "Program", "extensions", "missing"]

MACRO_PREFIXES = ("NV_", "NVCL_")
FAULTS = frozenset({Fault.LOWERED_ALIGNMENT})

_EXTENSIONS = """
    cl_khr_byte_addressable_store cl_khr_fp64 cl_khr_global_int32_base_atomics
    cl_khr_global_int32_extended_atomics cl_khr_int64_base_atomics cl_khr_int64_extended_atomics
    cl_khr_local_int32_base_atomics cl_khr_local_int32_extended_atomics cl_nv_pragma_unroll
"""

_opening = threading.Lock()
_compilers: dict[int, OpenCLCompiler] = {}
"""The compiler of each device that has passed the self-test."""
_open_compiler = functools.cache(OpenCLCompiler)
_dropped: list[tuple[Context, Any]] = []
"""Modules that nothing uses. Unloading one waits for the whole device, so a finalizer can't."""


def extensions(device: object) -> tuple[str, ...]:
    """Return the language's extensions, which the compiler has on every device that CUDA supports."""
    return tuple(_EXTENSIONS.split())


class Program:
    """A module with all its kernels loaded. CUDA would load each later, and may wait for the device then."""

    owner: object = None

    def __init__(self, context: Context, binary: bytes) -> None:
        described, _, cubin = binary.partition(b"\n")
        self.binary, self.log = binary, ""
        self.module = context.call(cu.cuModuleLoadData, cubin)
        self._kernels = {
            name: (context.call(cu.cuModuleGetFunction, self.module, name.encode()), _ptx.Entry(*entry))
            for name, entry in json.loads(described).items()
        }

    def function(self, name: str) -> Function:
        if name not in self._kernels:
            raise DriverError(f"the program has no kernel named {name!r}")
        return Function(self, *self._kernels[name])


class Function:
    """A kernel, which keeps its program alive."""

    place = staticmethod(_grid.place)

    def __init__(self, program: Program, native: Any, entry: _ptx.Entry) -> None:
        self._program, self.native, self.prints = program, native, entry.prints
        self.parameter_sizes = tuple(entry.parameter_sizes)
        self.required_local_size = entry.required_local_size and tuple(entry.required_local_size)


class Compiler(Binaries):
    """A session's programs. A binary is a line of JSON about the kernels, and then a cubin."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def build(self, source: str, options: Sequence[str]) -> Program:
        ptx, log = self._tested_compiler().compile(source, options)
        program = self.build_binary(self._assemble(ptx, options), options)
        program.log = log
        return program

    def binary(self, program: Program) -> bytes:
        return program.binary

    def build_binary(self, binary: bytes, options: Sequence[str]) -> Program:
        if not binary.partition(b"\n")[2].startswith(b"\x7fELF"):
            raise BuildError("this is not a binary of the CUDA backend's")
        self.close()
        program = Program(self._context, binary)
        program.owner = finalizer(functools.partial(_dropped.append, (self._context, program.module)))
        return program

    def close(self) -> None:
        """Unload the modules that have been dropped."""
        with contextlib.suppress(IndexError, Error):  # a lost context has no modules
            while True:
                context, module = _dropped.pop()
                context.call(cu.cuModuleUnload, module)

    def _tested_compiler(self) -> OpenCLCompiler:
        context = self._context
        with _opening:
            if context.ordinal not in _compilers:
                compiler = _open_compiler(bytes(check(cu.cuDeviceGetUuid(context.device)).bytes))
                try:
                    binary = self._assemble(compiler.compile(_self_test.SOURCE, ())[0], ())
                    function = Program(context, binary).function(_self_test.KERNEL)
                    problem = _self_test.run(context, function.native)
                except BuildError as error:
                    problem = f"did not build: {error}\n{error.log}"
                if problem:
                    raise Unsupported(
                        "this driver's OpenCL compiler makes code that the CUDA backend can't use, so use "
                        f"the OpenCL backend instead. A test kernel {problem}"
                    )
                _compilers[context.ordinal] = compiler
            return _compilers[context.ordinal]

    def _assemble(self, ptx: str, options: Sequence[str]) -> bytes:
        """Return the binary for the OpenCL compiler's PTX."""
        ptx, entries = _ptx.rewrite(ptx)
        call, jit, log = self._context.call, cu.CUjit_option, bytearray(1 << 14)
        settings = {jit.CU_JIT_ERROR_LOG_BUFFER: log, jit.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: len(log)}
        for option in options:
            name, _, value = option.partition("=")
            if name == "-cl-nv-maxrregcount" and value.isdecimal():
                settings[jit.CU_JIT_MAX_REGISTERS] = int(value)
        linker = call(cu.cuLinkCreate, len(settings), list(settings), list(settings.values()))
        try:
            text, kind = ptx.encode() + b"\0", cu.CUjitInputType.CU_JIT_INPUT_PTX
            call(cu.cuLinkAddData, linker, kind, text, len(text), b"program", 0, [], [])
            address, size = call(cu.cuLinkComplete, linker)
            return json.dumps(entries).encode() + b"\n" + ctypes.string_at(int(address), size)
        except DriverError as error:
            if said := log.partition(b"\0")[0].decode(errors="replace"):
                raise BuildError(f"CUDA can't assemble this program: {error}", said) from None
            raise
        finally:
            call(cu.cuLinkDestroy, linker)
