"""Builds programs. dpctl is renaming its program classes, so every such call is in this module."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from ctypes import c_char_p, c_size_t, c_void_p
from typing import Any, NoReturn

from xbackend import BuildError
from xbackend.plugin import DriverError, Kernel

from ._build_log import build_log
from ._capi import declare
from ._kernel import SyclKernel


class _Bundle(c_void_p):
    _delete = declare("KernelBundle_Delete", None, c_void_p)

    @functools.cached_property
    def kernels(self) -> dict[str, _KernelRef]:
        """Arguments go with each launch, so one reference serves every `Kernel`, and stays in the caches."""
        return {}

    def __del__(self) -> None:
        if self:
            self._delete(self)


class _KernelRef(c_void_p):
    _delete = declare("Kernel_Delete", None, c_void_p)

    def __del__(self) -> None:
        if self:
            self._delete(self)


_p = c_void_p
_from_source = declare("KernelBundle_CreateFromOCLSource", _Bundle, _p, _p, c_char_p, c_char_p, blocks=True)
_from_spirv = declare(
    "KernelBundle_CreateFromSpirv", _Bundle, _p, _p, c_char_p, c_size_t, c_char_p, blocks=True
)
_get_kernel = declare("KernelBundle_GetKernel", _KernelRef, _p, c_char_p, blocks=True)


def from_source(context: Any, device: Any, source: str, options: Sequence[str]) -> object:
    refs = context.addressof_ref(), device.addressof_ref()
    text, flags = source.encode(), " ".join(options).encode()
    return _from_source(*refs, text, flags) or _fail(build_log(device, text, flags))


def from_spirv(context: Any, device: Any, module: bytes, options: Sequence[str]) -> object:
    refs = context.addressof_ref(), device.addressof_ref()
    return _from_spirv(*refs, module, len(module), " ".join(options).encode()) or _fail("")


def kernel(program: _Bundle, name: str) -> Kernel:
    if name not in program.kernels:
        # PoCL renames a kernel that is called like a built-in function.
        ref = _get_kernel(program, name.encode()) or _get_kernel(program, f"_cl_{name}".encode())
        if not ref:
            raise DriverError(f"the built program has no kernel {name!r}")
        program.kernels.setdefault(name, ref)
    return SyclKernel(program.kernels[name], program)


def _fail(log: str) -> NoReturn:
    raise BuildError("the driver could not build the program" + (", and dpctl gives no log" * (not log)), log)
