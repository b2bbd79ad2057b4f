"""Gets the log of a failed build, which dpctl throws away, by building again through OpenCL itself.

Only devices of dpctl's OpenCL adapter compile source, so the loader is in the process already.
"""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

_ALL_TYPES = c_uint64(0xFFFFFFFF)
_PLATFORM_NAME, _DEVICE_NAME, _BUILD_LOG = 0x0902, 0x102B, 0x1183
_INVALID_BUILD_OPTIONS = -43
_MOST = 64  # platforms, or devices of one


def build_log(device: Any, source: bytes, options: bytes) -> str:
    """Empty if the device can't be reached this way."""
    try:
        cl = ctypes.CDLL("libOpenCL.so.1", os.RTLD_NOLOAD | os.RTLD_NOW)
    except (OSError, AttributeError):
        return ""
    if (native := _find(cl, device)) is None:
        return ""
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = c_void_p
    if not (context := c_void_p(cl.clCreateContext(None, 1, byref(native), None, None, None))):
        return ""
    log = ""
    if program := c_void_p(cl.clCreateProgramWithSource(context, 1, byref(c_char_p(source)), None, None)):
        if code := cl.clBuildProgram(program, 1, byref(native), options, None, None):
            log = _text(cl.clGetProgramBuildInfo, program, native, _BUILD_LOG)
        if code == _INVALID_BUILD_OPTIONS:
            log = log or f"invalid build options: {options.decode()}"
        cl.clReleaseProgram(program)
    cl.clReleaseContext(context)
    return log


def _find(cl: ctypes.CDLL, device: Any) -> c_void_p | None:
    for platform in _handles(cl.clGetPlatformIDs):
        if _text(cl.clGetPlatformInfo, platform, _PLATFORM_NAME) == device.sycl_platform.name.strip():
            for native in _handles(cl.clGetDeviceIDs, platform, _ALL_TYPES):
                if _text(cl.clGetDeviceInfo, native, _DEVICE_NAME) == device.name.strip():
                    return native
    return None


def _handles(query: Any, *subject: object) -> list[c_void_p]:
    found, count = (c_void_p * _MOST)(), c_uint()
    return [] if query(*subject, _MOST, found, byref(count)) else list(map(c_void_p, found[: count.value]))


def _text(query: Any, *subject: object) -> str:
    size = c_size_t()
    query(*subject, c_size_t(0), None, byref(size))
    buffer = ctypes.create_string_buffer(size.value + 1)
    query(*subject, size, buffer, None)
    return buffer.value.decode(errors="replace").strip()
