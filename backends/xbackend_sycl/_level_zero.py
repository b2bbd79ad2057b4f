"""Gets the log of a failed build from Level Zero. dpctl doesn't ask for one."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_void_p

_STRUCTURE_TYPE_MODULE_DESC, _FORMAT_SPIRV = 0x1B, 0


class _ModuleDescription(ctypes.Structure):
    _fields_ = (
        ("stype", c_int32),
        ("next", c_void_p),
        ("format", c_int32),
        ("size", c_size_t),
        ("module", c_char_p),
        ("flags", c_char_p),
        ("constants", c_void_p),
    )


def spirv_log(context: int, device: int, module: bytes, options: Sequence[str]) -> str:
    """`context` and `device` are Level Zero's handles."""
    try:
        ze = ctypes.CDLL("libze_loader.so.1", os.RTLD_NOLOAD | os.RTLD_NOW)
    except OSError:
        return ""
    flags = " ".join(options).encode()
    wanted = _ModuleDescription(_STRUCTURE_TYPE_MODULE_DESC, None, _FORMAT_SPIRV, len(module), module, flags)
    built, log, size = c_void_p(), c_void_p(), c_size_t()
    code = ze.zeModuleCreate(c_void_p(context), c_void_p(device), byref(wanted), byref(built), byref(log))
    if not code:
        ze.zeModuleDestroy(built)
    text = b""
    if log:
        ze.zeModuleBuildLogGetString(log, byref(size), None)
        ze.zeModuleBuildLogGetString(log, byref(size), buffer := ctypes.create_string_buffer(size.value + 1))
        ze.zeModuleBuildLogDestroy(log)
        text = buffer.value.strip()
    return text.decode(errors="replace") or (f"zeModuleCreate failed with {code:#x}" if code else "")
