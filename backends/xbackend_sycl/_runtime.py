"""Members of the SYCL runtime's classes that dpctl doesn't wrap.

A reference of dpctl's is the address of the C++ object, and so serves as `this`. A mangled name spells the
parameters, so a runtime in which they differ is refused at load. A C++ exception from here would end the
process: where dpctl or the driver below has a call that returns an error, use that.
"""

from __future__ import annotations

import ctypes
from ctypes import c_int8, c_size_t, c_uint32, c_void_p
from typing import Any

from xbackend import BackendUnavailable

from ._capi import Event, KernelRef, bind

OBJECT_BYTES = 16
"""The size of an object with reference semantics, which is one `std::shared_ptr`."""

_p = c_void_p
try:
    flush = bind("_ZNK4sycl3_V15queue9khr_flushEv", None, blocks=True)
except BackendUnavailable:  # the runtime 2026.0 has it only under Intel's older name
    flush = bind("_ZN4sycl3_V15queue15ext_oneapi_prodEv", None, blocks=True)
work_group_size = bind(
    "_ZNK4sycl3_V16kernel8get_infoINS0_4info22kernel_device_specific15work_group_sizeEEENS0_6detail"
    "35is_kernel_device_specific_info_descIT_E11return_typeERKNS0_6deviceE",
    c_size_t, _p, _p,
)  # fmt: skip
preferred_multiple = bind(
    "_ZNK4sycl3_V16kernel8get_infoINS0_4info22kernel_device_specific34preferred_work_group_size_multipleEEE"
    "NS0_6detail35is_kernel_device_specific_info_descIT_E11return_typeERKNS0_6deviceE",
    c_size_t, _p, _p,
)  # fmt: skip

# What `sycl::get_native` calls. On OpenCL, each adds a reference to the object that it returns.
native_context = bind("_ZNK4sycl3_V17context9getNativeEv", _p, _p)
native_device = bind("_ZNK4sycl3_V16device9getNativeEv", _p, _p)
native_event = bind("_ZNK4sycl3_V15event9getNativeEv", _p, _p)
_native_queue = bind("_ZNK4sycl3_V15queue9getNativeERi", _p, _p, _p)
native_references = bind(
    "_ZNK4sycl3_V15event8get_infoINS0_4info5event15reference_countEEENS0_6detail"
    "18is_event_info_descIT_E11return_typeEv",
    c_uint32, _p,
)  # fmt: skip

_new = bind("_Znwm", _p, c_size_t)
_construct_kernel = bind("_ZN4sycl3_V16kernelC1EP10_cl_kernelRKNS0_7contextE", None, _p, _p, _p)
_make_event = bind("_ZN4sycl3_V16detail10make_eventEmRKNS0_7contextENS0_7backendE", None, _p, _p, _p, c_int8)
_OPENCL = 1  # sycl::backend


def native_queue(queue: c_void_p) -> Any:
    return _native_queue(queue, ctypes.byref(ctypes.c_int32()))


def kernel_from_opencl(kernel: c_void_p, context: Any) -> KernelRef:
    """`new sycl::kernel(kernel, context)`."""
    address = _new(OBJECT_BYTES)
    _construct_kernel(address, kernel, context.addressof_ref())
    return KernelRef(address)


def event_from_opencl(event: c_void_p, context: Any) -> Event:
    """Call `sycl::make_event`, which adds a reference. The constructor that takes a `cl_event` throws."""
    address = _new(OBJECT_BYTES)
    _make_event(address, event, context.addressof_ref(), _OPENCL)
    return Event(address)
