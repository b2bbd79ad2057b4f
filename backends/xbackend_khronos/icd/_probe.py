"""Counts the devices of one driver or loader. It loads the library, so it runs in a child process."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_uint, c_uint64, c_void_p

_GetPlatforms = CFUNCTYPE(c_int, c_uint, c_void_p, c_void_p)
_GetDevices = CFUNCTYPE(c_int, c_void_p, c_uint64, c_uint, c_void_p, c_void_p)
_ALL_TYPES = 0xFFFFFFFF
_MOST_PLATFORMS = 16


def count_devices(path: str, is_loader: bool, binding: str | None) -> int:
    """Raise `OSError` or `AttributeError` if the library can't be loaded.

    numpy and the binding are imported first, as in a user's program. The libraries that they load, such as an
    older libstdc++, decide whether the driver loads.
    """
    for module in filter(None, ("numpy", binding)):
        with contextlib.suppress(Exception):  # that is a finding of its own
            importlib.import_module(module)
    library = ctypes.CDLL(path)
    if is_loader:
        get_platforms = ctypes.cast(library.clGetPlatformIDs, _GetPlatforms)
    else:
        library.clGetExtensionFunctionAddress.restype = c_void_p
        if not (address := library.clGetExtensionFunctionAddress(b"clIcdGetPlatformIDsKHR")):
            raise OSError("it has no clIcdGetPlatformIDsKHR, so it is not an installable driver")
        get_platforms = _GetPlatforms(address)
    platforms, count, total = (c_void_p * _MOST_PLATFORMS)(), c_uint(), 0
    get_platforms(_MOST_PLATFORMS, platforms, byref(count))
    for platform in filter(None, platforms[: count.value]):
        # A driver's objects begin with its table of functions, in which this one is the third.
        function = (
            library.clGetDeviceIDs if is_loader else ctypes.cast(platform, POINTER(POINTER(c_void_p)))[0][2]
        )
        found = c_uint()
        if ctypes.cast(function, _GetDevices)(platform, _ALL_TYPES, 0, None, byref(found)) == 0:
            total += found.value
    return total
