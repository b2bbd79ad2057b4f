"""Builds, flushes and asks for failures through the OpenCL driver, on devices that have one.

A program made by dpctl is built again, with no options, if its context has a second device. dpctl also gives
no build log, no binary and no code for a failed command. SYCL's interoperability gives the driver's objects.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p
from typing import Any

from xbackend import BackendUnavailable, BuildError, Error, OutOfMemory
from xbackend.plugin import DriverError

from . import _capi, _runtime
from ._adapter import UNEXPLAINED, Adapter, Entry, Program

_DEVICE_EXTENSIONS, _KERNEL_WORK_GROUP_SIZE, _EVENT_STATUS = 0x1030, 0x11B0, 0x11D3
_KERNEL_PREFERRED_MULTIPLE = 0x11B3
_PROGRAM_DEVICES, _PROGRAM_BINARY_SIZES, _PROGRAM_BINARIES, _BUILD_LOG = 0x1163, 0x1165, 0x1166, 0x1183
_OUT_OF_HOST_MEMORY, _INVALID_BUILD_OPTIONS, _INVALID_KERNEL_NAME = -6, -43, -46

try:
    # The runtime has loaded it, since this module is imported only for one of its devices.
    _cl = ctypes.CDLL("libOpenCL.so.1", os.RTLD_NOLOAD | os.RTLD_NOW)
except OSError as error:
    raise BackendUnavailable("the SYCL runtime's OpenCL loader is not libOpenCL.so.1") from error


class _Program(c_void_p):
    __del__ = _capi.destructor(_cl.clReleaseProgram)


class _Kernel(c_void_p):
    __del__ = _capi.destructor(_cl.clReleaseKernel)


class _UserEvent(c_void_p):
    __del__ = _capi.destructor(_cl.clReleaseEvent)


_cl.clCreateUserEvent.restype = _UserEvent
_cl.clCreateProgramWithSource.restype = _cl.clCreateProgramWithBinary.restype = _Program
_cl.clCreateProgramWithIL.restype, _cl.clCreateKernel.restype = _Program, _Kernel


class OpenCLAdapter(Adapter):
    has_gates = True

    def __init__(self, context: Any, device: Any) -> None:
        super().__init__(context, device, self.spirv_log)
        self._context = _borrow(_runtime.native_context(context.addressof_ref()), _cl.clReleaseContext)
        self._device = _native_device(device)

    # Programs

    def build(self, source: str, options: Sequence[str]) -> Program:
        text = c_char_p(source.encode())
        return self._build(options, _cl.clCreateProgramWithSource, 1, byref(text), None)

    def build_spirv(self, module: bytes, options: Sequence[str]) -> Program:
        return self._build(options, _cl.clCreateProgramWithIL, module, c_size_t(len(module)))

    def build_binary(self, binary: bytes, options: Sequence[str]) -> Program:
        lists = byref(self._device), byref(c_size_t(len(binary))), byref(c_char_p(binary))
        return self._build(options, _cl.clCreateProgramWithBinary, 1, *lists, None)

    def spirv_log(self, module: bytes, options: Sequence[str]) -> str:
        try:
            self.build_spirv(module, options)
        except BuildError as error:
            return error.log
        return ""

    def _build(self, options: Sequence[str], create: Any, *arguments: object) -> Program:
        code, flags = c_int32(), " ".join(options)
        if not (program := create(self._context, *arguments, byref(code))):
            raise BuildError("the driver refused the program", str(_error(create, code.value)))
        if not (failure := _cl.clBuildProgram(program, 1, byref(self._device), flags.encode(), None, None)):
            return Program(program)
        log = _text(_cl.clGetProgramBuildInfo, program, self._device, _BUILD_LOG)
        if failure == _INVALID_BUILD_OPTIONS:
            log = log or f"invalid build options: {flags}"
        if failure == _OUT_OF_HOST_MEMORY and not log:
            raise _error(_cl.clBuildProgram, failure)
        raise BuildError("the driver could not build the program", log)

    def build_log(self, program: Program) -> str:
        return _text(_cl.clGetProgramBuildInfo, program.native, self._device, _BUILD_LOG)

    def binary(self, program: Program) -> bytes:
        devices = memoryview(_info(_cl.clGetProgramInfo, program.native, _PROGRAM_DEVICES)).cast("P")
        sizes = memoryview(_info(_cl.clGetProgramInfo, program.native, _PROGRAM_BINARY_SIZES)).cast("P")
        binaries = [ctypes.create_string_buffer(size) for size in sizes]
        pointers = (c_void_p * len(sizes))(*map(ctypes.addressof, binaries))
        size = c_size_t(ctypes.sizeof(pointers))
        _call(_cl.clGetProgramInfo, program.native, _PROGRAM_BINARIES, size, pointers, None)
        return binaries[devices.tolist().index(self._device.value or 0)].raw

    def entry(self, program: Program, name: str) -> Entry | None:
        code = c_int32()
        if not (kernel := _cl.clCreateKernel(program.native, name.encode(), byref(code))):
            if code.value == _INVALID_KERNEL_NAME:
                return None
            raise _error(_cl.clCreateKernel, code.value)
        most, multiple = (
            memoryview(_info(_cl.clGetKernelWorkGroupInfo, kernel, self._device, query)).cast("P")[0]
            for query in (_KERNEL_WORK_GROUP_SIZE, _KERNEL_PREFERRED_MULTIPLE)
        )
        return Entry(_runtime.kernel_from_opencl(kernel, self.context), most, multiple or 1)

    # Progress

    def gate(self) -> tuple[_capi.Event, Callable[[], object]]:
        code = c_int32()
        if not (native := _cl.clCreateUserEvent(self._context, byref(code))):
            raise _error(_cl.clCreateUserEvent, code.value)
        complete = functools.partial(_call, _cl.clSetUserEventStatus, native, 0)
        return _runtime.event_from_opencl(native, self.context), complete

    def flusher(self, queue: c_void_p) -> Callable[[], int | None]:
        """Call the driver, since the runtime's flush would throw a C++ exception on failure."""
        return functools.partial(_cl.clFlush, _native_queue(queue))

    def _drain(self, queue: c_void_p) -> None:
        _call(_cl.clFinish, _native_queue(queue))

    def failure(self, event: _capi.Event) -> int:
        if (native := _native_event(event)) is None:
            return UNEXPLAINED
        status = c_int32()
        return _cl.clGetEventInfo(native, _EVENT_STATUS, c_size_t(4), byref(status), None) or status.value

    def wait_failure(self, event: _capi.Event) -> int:
        """Wait again in the driver. A faulty one may have returned early from a command that is sound."""
        native = _native_event(event)
        return UNEXPLAINED if native is None else int(_cl.clWaitForEvents(1, byref(native)))


def extensions(device: Any) -> tuple[str, ...]:
    return tuple(_text(_cl.clGetDeviceInfo, _native_device(device), _DEVICE_EXTENSIONS).split())


def _borrow(address: int, release: Any) -> c_void_p:
    """Give back the reference that came with a native object. It lives as long as its SYCL object."""
    release(native := c_void_p(address))
    return native


def _native_device(device: Any) -> c_void_p:
    return _borrow(_runtime.native_device(device.addressof_ref()), _cl.clReleaseDevice)


def _native_queue(queue: c_void_p) -> c_void_p:
    return _borrow(_runtime.native_queue(queue), _cl.clReleaseCommandQueue)


def _native_event(event: _capi.Event) -> c_void_p | None:
    """Return None for a host task, and for a command that has not reached the driver."""
    if not _runtime.native_references(event):
        return None
    return _borrow(_runtime.native_event(event), _cl.clReleaseEvent)


def _error(function: Any, code: int) -> Error:
    text = f"{function.__name__} failed with the OpenCL error {code}"
    return OutOfMemory(text) if code == _OUT_OF_HOST_MEMORY else DriverError(text, code)


def _call(function: Any, *arguments: object) -> None:
    if code := function(*arguments):
        raise _error(function, code)


def _info(query: Any, *subject: object) -> bytes:
    size = c_size_t()
    _call(query, *subject, c_size_t(0), None, byref(size))
    value = ctypes.create_string_buffer(size.value)
    _call(query, *subject, size, value, None)
    return value.raw


def _text(query: Any, *subject: object) -> str:
    return _info(query, *subject).rstrip(b"\0").decode(errors="replace").strip()
