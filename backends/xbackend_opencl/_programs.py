"""Builds programs and makes kernels.

pyopencl's public `build` turns compiler output into warnings, and has a cache that goes stale when a nested
header changes.
"""

from __future__ import annotations

import functools
import os
import sqlite3
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from xbackend import BuildError
from xbackend.plugin import Binaries, Handle, keep_signal_handlers
from xbackend_khronos import drivers

from ._capi import OpenDevice, translate, translated

_BUILD_FAULTS = (
    cl.status_code.BUILD_PROGRAM_FAILURE,
    cl.status_code.INVALID_BUILD_OPTIONS,
    cl.status_code.INVALID_BINARY,
)

_binding: Any = cl._cl  # `_loading` checks the private functions


def from_source(context: cl.Context, device: cl.Device, source: str, options: Sequence[str]) -> Handle:
    return _build(_binding._Program(context, source), device, options)


def from_spirv(context: cl.Context, device: cl.Device, module: bytes, options: Sequence[str]) -> Handle:
    return _build(_binding._create_program_with_il(context, module), device, options)


class OpenCLBinaries(Binaries):
    def __init__(self, session: OpenDevice) -> None:
        self._session = session

    @translated
    def binary(self, program: Handle) -> bytes:
        devices = program.get_info(cl.program_info.DEVICES)
        with keep_signal_handlers():  # a driver may finish compiling only now
            return bytes(program.get_info(cl.program_info.BINARIES)[devices.index(self._session.device)])

    @translated
    def build_binary(self, binary: bytes, options: Sequence[str]) -> Handle:
        context, device = self._session.context, self._session.device
        return _build(_binding._Program(context, [device], [binary]), device, options)


def create_kernel(program: Handle, name: str) -> Any:
    built = program.get_info(cl.program_info.KERNEL_NAMES).split(";")
    name = next((spelling for spelling in drivers.kernel_names(name) if spelling in built), name)
    _check_code_cache()
    try:
        return cl.Kernel(program, name)
    except sqlite3.Error:  # read-only, full or damaged
        _turn_off_code_cache()
        return cl.Kernel(program, name)


@functools.cache
def _check_code_cache() -> None:
    """`cl.Kernel` keeps generated code in a database under the home folder, and fails noisily without one."""
    import platformdirs

    try:
        os.makedirs(platformdirs.user_cache_dir("pytools", "pytools"), exist_ok=True)
    except OSError:
        _turn_off_code_cache()


def _turn_off_code_cache() -> None:
    """What PYOPENCL_NO_CACHE does. If pyopencl renames the flag, that variable is the way out."""
    vars(cl)["_PYOPENCL_NO_CACHE"] = True


def _build(program: Handle, device: cl.Device, options: Sequence[str]) -> Handle:
    try:
        with keep_signal_handlers():
            program._build(options=" ".join(options).encode(), devices=[device])
    except cl.Error as error:
        refusal = translate(error)
        log = build_log(program, device)
        if log.strip() or getattr(refusal, "code", None) in _BUILD_FAULTS:
            raise BuildError(str(error).partition("\n")[0], log) from None
        raise refusal from None
    return program


def build_log(program: Handle, device: cl.Device) -> str:
    try:
        return str(program.get_build_info(device, cl.program_build_info.LOG))
    except UnicodeDecodeError as error:  # the compiler cut a quoted line in the middle of a character
        return error.object.decode(errors="replace")
