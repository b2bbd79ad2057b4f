"""NVIDIA's OpenCL compiler, whose program binaries are PTX.

The driver's library is called as an ICD loader would call it, through the table of functions that the
extension cl_khr_icd defines. So this needs no loader and no vendor file, and loads no other vendor's driver.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from importlib import resources
from typing import Any

from xbackend import BuildError, OutOfMemory, Unsupported
from xbackend.plugin import DriverError, keep_signal_handlers

LIBRARY = "libnvidia-opencl.so.1"
PRELUDE = resources.files("xbackend_cuda").joinpath("work_items.cl").read_text()

_POSITIONS = {
    "clGetDeviceIDs": 2,
    "clGetDeviceInfo": 3,
    "clCreateContext": 4,
    "clCreateProgramWithSource": 26,
    "clReleaseProgram": 29,
    "clBuildProgram": 30,
    "clGetProgramInfo": 32,
    "clGetProgramBuildInfo": 33,
}
_ALL_DEVICES, _DEVICE_UUID, _BINARY_SIZES, _BINARIES, _BUILD_LOG = 0xFFFFFFFF, 0x106A, 0x1165, 0x1166, 0x1183
_OUT_OF_MEMORY, _INVALID_BUILD_OPTIONS = (-4, -5, -6), -43
# The compiler ignores `-w`, and counts its warnings on the terminal.
_QUIET = r'_Pragma("clang diagnostic ignored \"-Weverything\"") '
_ROUTINE_WARNING = re.compile(
    r"^.*Function \S+ is a kernel, so overriding noinline attribute.*\n?", re.MULTILINE
)


def missing() -> str:
    """Return why the compiler can't be loaded, with the remedy, or "" if it can."""
    try:
        ctypes.CDLL(LIBRARY)
    except OSError as error:
        return (
            f"NVIDIA's OpenCL library, which compiles the kernels, can't be loaded ({error}); install the "
            "driver's OpenCL package, such as nvidia-opencl-icd. WSL2 and Jetson have none"
        )
    return ""


class OpenCLCompiler:
    """An OpenCL context on the device with this UUID. It is never released."""

    def __init__(self, uuid: bytes) -> None:
        if problem := missing():
            raise Unsupported(problem)
        with keep_signal_handlers():
            platform = _platform()
            self._table = ctypes.cast(platform, POINTER(POINTER(c_void_p)))[0]
            self._device = self._find(platform, uuid)
            self._context = self._create("clCreateContext", None, 1, byref(self._device), None, None)

    def compile(self, source: str, options: Sequence[str]) -> tuple[str, str]:
        """Return the PTX and the log."""
        text = c_char_p((_QUIET * ("-w" in options) + PRELUDE + source).encode())
        program = self._create("clCreateProgramWithSource", self._context, 1, byref(text), None)
        try:
            with keep_signal_handlers():
                build = self._function("clBuildProgram")
                code = build(program, 1, byref(self._device), " ".join(options).encode(), None, None)
            log = self._query("clGetProgramBuildInfo", program, self._device, _BUILD_LOG)
            said = without_prelude(log.rstrip(b"\0").decode(errors="replace"))
            if code and (said or code == _INVALID_BUILD_OPTIONS):
                raise BuildError(f"clBuildProgram failed with error {code}", said)
            _check("clBuildProgram", code)
            size = c_size_t.from_buffer_copy(self._query("clGetProgramInfo", program, _BINARY_SIZES))
            binary = ctypes.create_string_buffer(size.value + 1)
            places = (c_void_p * 1)(ctypes.addressof(binary))
            self._call("clGetProgramInfo", program, _BINARIES, c_size_t(ctypes.sizeof(places)), places, None)
            return binary.value.decode(errors="replace"), said
        finally:
            self._function("clReleaseProgram")(program)

    def _find(self, platform: c_void_p, uuid: bytes) -> c_void_p:
        devices, count = (c_void_p * 256)(), c_uint32()
        self._call("clGetDeviceIDs", platform, c_uint64(_ALL_DEVICES), len(devices), devices, byref(count))
        for device in map(c_void_p, devices[: count.value]):
            if self._query("clGetDeviceInfo", device, _DEVICE_UUID) == uuid:
                return device
        raise Unsupported("NVIDIA's OpenCL library, which compiles the kernels, doesn't list this device")

    def _function(self, name: str, result: Any = c_int32) -> Any:
        function: Any = CFUNCTYPE(result)(self._table[_POSITIONS[name]])
        function.argtypes = None  # each call passes values of the right widths
        return function

    def _call(self, name: str, *arguments: object) -> None:
        _check(name, self._function(name)(*arguments))

    def _create(self, name: str, *arguments: object) -> c_void_p:
        code = c_int32()
        made = self._function(name, c_void_p)(*arguments, byref(code))
        _check(name, code.value)
        return c_void_p(made)

    def _query(self, name: str, *arguments: object) -> bytes:
        size = c_size_t()
        self._call(name, *arguments, c_size_t(0), None, byref(size))
        answer = ctypes.create_string_buffer(size.value)
        self._call(name, *arguments, size, answer, None)
        return answer.raw


def without_prelude(log: str) -> str:
    """Return a log in the lines and names of the source alone. The compiler ignores `#line`."""
    added = PRELUDE.count("\n")
    kept, is_ours = [], False
    for line in _ROUTINE_WARNING.sub("", log).splitlines():
        if place := re.match(r"(<kernel>|\S+\.h):(\d+):", line):
            number = int(place[2]) - added * (place[1] == "<kernel>")
            is_ours = number < 1 and "note:" in line
            line = f"{place[1]}:{max(number, 0)}:{line[place.end() :]}"
        if not is_ours:
            kept.append(line.replace("__xb_cuda_", ""))
    return "\n".join(kept).strip()


def _platform() -> c_void_p:
    find = ctypes.CDLL(LIBRARY).clGetExtensionFunctionAddress
    find.restype = c_void_p
    get_platforms = CFUNCTYPE(c_int32, c_uint32, c_void_p, c_void_p)(find(b"clIcdGetPlatformIDsKHR"))
    platform, count = c_void_p(), c_uint32()
    _check("clIcdGetPlatformIDsKHR", get_platforms(1, byref(platform), byref(count)))
    return platform


def _check(name: str, code: int) -> None:
    if code:
        message = f"{name} failed with error {code} in NVIDIA's OpenCL library, which compiles the kernels"
        raise OutOfMemory(message) if code in _OUT_OF_MEMORY else DriverError(message, code)
