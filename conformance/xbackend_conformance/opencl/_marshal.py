"""Turns the arguments of a check's call into the values that ctypes passes to C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_char_p, c_int32, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np

from xbackend_conformance import record
from xbackend_conformance.record.steps import Name

from ._prototypes import LISTS, OBJECTS, ImageDesc, Local, RawList, Struct

_NUMBERS: dict[str, Any] = {
    "bool": c_uint32,
    "int": c_int32,
    "uint": c_uint32,
    "size": c_size_t,
    "flags": c_uint64,
}
_CALLBACKS: dict[str, Any] = {
    "on_event": CFUNCTYPE(None, c_void_p, c_int32, c_void_p),
    "on_free": CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_void_p),
    "on_native": CFUNCTYPE(None, c_void_p),
    "on_error": CFUNCTYPE(None, c_void_p, c_void_p, c_size_t, c_void_p),
}
_PLAIN_CALLBACK = CFUNCTYPE(None, c_void_p, c_void_p)


class Pointer:
    """An object of the driver's that the binding has no part in."""

    def __init__(self, value: int | None, name: str = "") -> None:
        self.int_ptr = value or 0
        if name:
            self.term = Name(name)

    def __eq__(self, other: object) -> bool:
        return self.int_ptr == address(other)

    def __hash__(self) -> int:
        return self.int_ptr

    def __str__(self) -> str:
        return hex(self.int_ptr) if self.int_ptr else "NULL"


class _Description(ctypes.Structure):
    _fields_ = (
        ("type", c_uint32),
        ("sizes", c_size_t * 6),
        ("unused", c_uint32 * 2),
        ("buffer", c_void_p),
    )


def address(thing: Any) -> int:
    """Of an array, of one of pyopencl's or the plugin's objects, or of the rig's cover for one."""
    thing = thing if type(thing) is int else record.unwrapped(thing)
    if thing is None or isinstance(thing, int):
        return thing or 0
    if isinstance(thing, np.ndarray):
        return int(thing.ctypes.data)
    for inner in ("int_ptr", "handle", "_kernel"):
        if hasattr(thing, inner):
            return address(getattr(thing, inner))
    raise TypeError(f"a {type(thing).__name__} is no OpenCL object")


def marshal(kinds: Sequence[str], arguments: Sequence[Any]) -> list[object]:
    return [part for kind, value in zip(kinds, arguments, strict=True) for part in _parts(kind, value)]


def _parts(kind: str, value: Any) -> list[Any]:
    if kind in _NUMBERS:
        return [_NUMBERS[kind](value)]
    if kind in OBJECTS:
        return [c_void_p(address(value))]
    if kind in LISTS:
        length, items = value if isinstance(value, RawList) else (len(value or ()), value or None)
        return [c_uint32(length), _array(c_uint32 if kind == "uints" else c_void_p, items, address)]
    if kind == "on_native":
        block = _array(c_void_p, [0])
        return [_callback(kind, value), block, c_size_t(ctypes.sizeof(c_void_p)), c_uint32(0), None, None]
    if kind.startswith("on_"):
        return [None if value is None else _callback(kind, value), None]
    match kind, value:
        case (("sizes" | "region"), _):
            return [_array(c_size_t, value)]
        case "struct", Struct():
            return [_structure([part for field in value for part in _parts(*field)])]
        case "format", _:
            return [_array(c_uint32, value)]
        case "desc", ImageDesc():
            return [ctypes.byref(_Description(value.type, value[1:7], (0, 0), address(value.buffer)))]
        case "properties", _:
            return [_array(c_ssize_t, value and [*value, 0], address)]
        case "text", str():
            return [value.encode()]
        case "names", _:
            return [_array(c_char_p, value or None, str.encode)]
        case "sources", _:
            return [c_uint32(len(value)), _array(c_char_p, value, str.encode), None]
        case "color", bytes():
            return [value]
        case "pattern", bytes():
            return [value, c_size_t(len(value))]
        case "argument", bytes():
            return [c_size_t(len(value)), value]
        case "argument", Local(nbytes):
            return [c_size_t(nbytes), None]
        case "argument", _:
            return [c_size_t(ctypes.sizeof(c_void_p)), _array(c_void_p, [value], address)]
    return [c_void_p(address(value))]


def _structure(parts: list[Any]) -> object:
    """Return a pointer to a structure of these values. Arrays and bytes among them become pointers."""
    values = [
        part if isinstance(part, ctypes._SimpleCData) else ctypes.cast(part, c_void_p) for part in parts
    ]
    fields = [(f"field_{index}", type(value)) for index, value in enumerate(values)]
    structure = type("Structure", (ctypes.Structure,), {"_fields_": fields, "parts": parts})(*values)
    return ctypes.pointer(structure)


def _array(kind: Any, items: Sequence[Any] | None, convert: Callable[[Any], object] = int) -> object:
    return None if items is None else (kind * (len(items) + 1))(*map(convert, items))


def _callback(kind: str, listener: record.Listener) -> object:
    def called(subject: int | None, second: int | None = None, *rest: object) -> None:
        listener(Pointer(subject), second if kind in ("on_event", "on_free") else None)

    function = _CALLBACKS.get(kind, _PLAIN_CALLBACK)(called)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))  # a faulty driver may call back twice, or late
    return function
