"""DLPack's capsules.

numpy makes and consumes them for us, since a deleter has to be native code: it may be called on any thread,
and during the interpreter's exit. numpy takes the address for the host's, and never reads from it.
"""

from __future__ import annotations

import ctypes
import types
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DlDevice: TypeAlias = tuple[int, int]
"""DLPack's type of device, and its number."""
CPU: DlDevice = (1, 0)
VERSION = (1, 0)

_READ_ONLY, _COPIED = 1, 2
_HOST_TYPES = (1, 3, 11)  # ordinary memory, and what CUDA and ROCm have pinned


def canonical(device: DlDevice) -> DlDevice:
    return CPU if device[0] in _HOST_TYPES else device


class _Tensor(ctypes.Structure):
    """The start of `DLTensor`, and of the unversioned `DLManagedTensor`."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32 * 2))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_is_valid, _pointer = (
    ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((f"PyCapsule_{name}", ctypes.pythonapi))
    for name, result in (("IsValid", ctypes.c_int), ("GetPointer", ctypes.c_void_p))
)


class Tensor(NamedTuple):
    """An array on some device. Its memory is valid while `owner` lives."""

    device: DlDevice
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""
    dtype: np.dtype[Any]
    read_only: bool
    copied: bool
    """The producer made it for this consumer alone."""
    owner: object

    @classmethod
    def of(cls, array: np.ndarray[Any, Any], device: DlDevice = CPU, *, copied: bool = False) -> Tensor:
        # The array is hidden, so that no traceback or debugger reads a device's memory through it.
        owner, read_only = (lambda: array), not array.flags.writeable
        return cls(
            device, array.ctypes.data, array.shape, array.strides, array.dtype, read_only, copied, owner
        )

    def array(self) -> np.ndarray[Any, Any]:
        """Its elements may be touched only if it is on the host."""
        if not self.address:  # it has none
            return np.empty(self.shape, self.dtype)
        described = {
            "version": 3,
            "data": (self.address, self.read_only),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }
        return np.asarray(types.SimpleNamespace(__array_interface__=described, owner=self.owner))


def pack(tensor: Tensor, *, versioned: bool) -> object:
    capsule = tensor.array().__dlpack__(max_version=VERSION if versioned else None)
    header, inner = _open(capsule)
    inner.data, inner.device[:] = tensor.address, tensor.device
    if header is not None and tensor.copied:
        header.flags |= _COPIED
    return capsule


def unpack(capsule: object) -> Tensor:
    """Take over the capsule's tensor."""
    header, inner = _open(capsule)
    device, flags = (inner.device[0], inner.device[1]), 0 if header is None else header.flags
    inner.device[:] = CPU
    try:
        array = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
    except RuntimeError as error:
        raise BufferError(f"numpy has no dtype or layout for this tensor: {error}") from None
    finally:
        inner.device[:] = device  # its deleter may look
    # numpy takes a tensor with no flags as read-only.
    tensor = Tensor.of(array, canonical(device), copied=bool(flags & _COPIED))
    return tensor._replace(read_only=bool(flags & _READ_ONLY))


def _open(capsule: object) -> tuple[_Versioned | None, _Tensor]:
    if _is_valid(capsule, b"dltensor"):
        return None, _Tensor.from_address(_pointer(capsule, b"dltensor"))
    if not _is_valid(capsule, b"dltensor_versioned"):
        raise BufferError(f"__dlpack__ returned {type(capsule).__name__}, and not an unused DLPack capsule")
    header = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if header.version[0] != VERSION[0]:
        raise BufferError(f"the tensor is of DLPack {header.version[0]}, and only version 1 is known")
    return header, header.tensor
