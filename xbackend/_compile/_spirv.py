"""Reads the signatures of a SPIR-V module. The numbers are those of the SPIR-V specification."""

from __future__ import annotations

import array
import enum
import re
from collections import defaultdict
from typing import Any, Literal, NamedTuple

import numpy as np

from .._base.ctype import ctype
from .._base.errors import BuildError, Unsupported
from .._base.signature import Param
from ._outline import Signature, unsupported

_MAGIC = 0x07230203
_KERNEL_MODEL, _LOCAL_SIZE, _PHYSICAL_64 = 6, 17, 2
_SPACES: dict[int, Literal["constant", "local", "global"]] = {0: "constant", 4: "local", 5: "global"}
_PACKED, _NON_WRITABLE = (10,), (24,)
_ZERO_EXTEND, _SIGN_EXTEND, _NO_WRITE = (38, 0), (38, 1), (38, 6)
_INTEGER = re.compile(r"(u|unsigned )?(?:char|short|int|long)\d*\**")


class _Op(enum.IntEnum):
    NAME = 5
    STRING = 7
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    VOID = 19
    BOOL = 20
    INT = 21
    FLOAT = 22
    VECTOR = 23
    IMAGE = 25
    SAMPLER = 26
    ARRAY = 28
    STRUCT = 30
    POINTER = 32
    PIPE = 38
    CONSTANT = 43
    FUNCTION = 54
    PARAMETER = 55
    FUNCTION_END = 56
    CALL = 57
    DECORATE = 71
    GROUP_DECORATE = 74


class _Type(NamedTuple):
    name: str
    dtype: np.dtype[Any] | None = None
    size: int = 0
    alignment: int = 1
    lanes: int = 1


def read(data: bytes, name: str) -> tuple[bytes, dict[str, Signature]]:
    """Return the module in the host's byte order, and its kernels. Drivers may crash on a damaged one."""
    words = array.array("I", data[: len(data) // 4 * 4])
    if words and words[0] != _MAGIC:
        words.byteswap()
    if not words or words[0] != _MAGIC:
        raise BuildError(f"{name} is not a SPIR-V binary: it does not start with the magic number")
    try:
        if len(data) % 4:
            raise ValueError
        module = _Module(words)
        kernels = {kernel: module.signature(kernel) for kernel in module.entries}
    except (LookupError, ValueError, TypeError, RecursionError):
        raise BuildError(f"{name} is a truncated or damaged SPIR-V module") from None
    if not kernels:
        raise Unsupported(f"{name} has no OpenCL kernel; shaders and libraries can't be run")
    if module.addressing != _PHYSICAL_64:
        raise Unsupported(f"{name} does not have 64-bit addresses; compile it for the target spir64")
    return words.tobytes(), kernels


class _Module:
    def __init__(self, words: array.array[int]) -> None:
        self.entries: dict[str, int] = {}
        self.addressing: int | None = None
        self._names: dict[int, str] = {}
        self._strings: list[str] = []
        self._sizes: dict[int, tuple[int, ...]] = {}
        self._types: dict[int, tuple[int, list[int]]] = {}
        self._constants: dict[int, int] = {}
        self._decorations: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
        self._parameters: dict[int, list[tuple[int, int]]] = {}
        self._called: set[int] = set()
        self._function = 0
        position = 5
        while position < len(words):
            length, code = divmod(words[position], 1 << 16)
            if not 0 < length <= len(words) - position:
                raise ValueError
            self._note(code, list(words[position + 1 : position + length]))
            position += length
        if self._function or self.addressing is None or not self._called <= self._parameters.keys():
            raise ValueError

    def signature(self, name: str) -> Signature:
        function = self.entries[name]
        spellings, qualifiers = self._metadata("type", name), self._metadata("type_qual", name)
        params = tuple(
            self._param(i, *parameter, spellings.get(i, ""), "const" in qualifiers.get(i, ""))
            for i, parameter in enumerate(self._parameters[function])
        )
        return Signature(name, params, self._sizes.get(function), unsupported(name, params))

    def _note(self, code: int, operands: list[int]) -> None:
        match code, operands:
            case _Op.NAME, [target, *text]:
                self._names[target] = _string(text)
            case _Op.STRING, [_, *text]:
                self._strings.append(_string(text))
            case _Op.MEMORY_MODEL, [addressing, _]:
                self.addressing = addressing
            case _Op.ENTRY_POINT, [model, function, *text] if model == _KERNEL_MODEL:
                self.entries[_string(text)] = function
            case _Op.EXECUTION_MODE, [function, mode, *size] if mode == _LOCAL_SIZE:
                self._sizes[function] = tuple(size)
            case _Op.CONSTANT, [_, result, value, *_]:
                self._constants[result] = value
            case _Op.DECORATE, [target, *decoration]:
                self._decorations[target].add(tuple(decoration))
            case _Op.GROUP_DECORATE, [group, *targets]:
                for target in targets:
                    self._decorations[target] |= self._decorations[group]
            case _Op.FUNCTION, [_, result, *_]:
                self._function, self._parameters[result] = result, []
            case _Op.PARAMETER, [type_, result]:
                self._parameters[self._function].append((type_, result))
            case _Op.CALL, [_, _, function, *_]:
                self._called.add(function)
            case _Op.FUNCTION_END, _:
                self._function = 0
            case _, [result, *rest] if _Op.VOID <= code <= _Op.PIPE:
                self._types[result] = code, rest

    def _metadata(self, kind: str, kernel: str) -> dict[int, str]:
        """What LLVM's translator can keep of the C declaration, as "kernel_arg_type.name.uint*,float,"."""
        prefix = f"kernel_arg_{kind}.{kernel}."
        found = next((text for text in self._strings if text.startswith(prefix)), "")
        return dict(enumerate(found.removeprefix(prefix).split(",")))

    def _param(self, index: int, type_id: int, result: int, spelling: str, const: bool) -> Param:
        name, decorations = self._names.get(result) or f"arg{index}", self._decorations[result]
        code, operands = self._types.get(type_id, (0, []))
        space: Literal["constant", "local", "global", "private"] = "private"
        if code == _Op.POINTER:  # one to private memory stands for a struct passed by value
            space, type_id = _SPACES.get(operands[0], "private"), operands[1]
            while (inner := self._types.get(type_id)) and inner[0] == _Op.ARRAY and inner[1][0] != type_id:
                type_id = inner[1][0]
        type_ = self._type(type_id)
        dtype, signless = type_.dtype, False
        if spelling == "void*":
            dtype = None
        elif dtype is not None and dtype.kind == "i":
            integer = _INTEGER.fullmatch(spelling)
            if (integer and integer[1]) or _ZERO_EXTEND in decorations:
                dtype = np.dtype(f"u{dtype.itemsize}")
            signless = not (integer or decorations & {_ZERO_EXTEND, _SIGN_EXTEND})
        const = const or bool(decorations & {_NO_WRITE, _NON_WRITABLE})
        read_only = space in ("private", "constant") or (space == "global" and const)
        spelling = spelling.rstrip("*") or "u" * (dtype is not None and dtype.kind == "u") + type_.name
        spelling = spelling if space == "private" else f"{space} {spelling} *"
        return Param(
            name, space, dtype, "r" if read_only else "rw", spelling, type_.lanes, type_.alignment, signless
        )

    def _type(self, type_id: int) -> _Type:
        match self._types.get(type_id, (0, [])):
            case (_Op.INT | _Op.FLOAT) as code, [bits, *_]:
                dtype = np.dtype(f"{'i' if code == _Op.INT else 'f'}{bits // 8}")
                return _Type(ctype(dtype), dtype, dtype.itemsize, dtype.itemsize)
            case _Op.BOOL, _:
                return _Type("bool", np.dtype(bool), 1)
            case _Op.POINTER, _:
                return _Type("pointer", np.dtype("u8"), 8, 8)
            case _Op.VECTOR, [element, lanes]:
                inner = self._type(element)
                size = inner.size * (4 if lanes == 3 else lanes)
                return _Type(f"{inner.name}{lanes}", inner.dtype, size, size, lanes)
            case _Op.ARRAY, [element, length]:
                inner = self._type(element)
                return inner._replace(size=inner.size * self._constants[length])
            case _Op.STRUCT, members:
                return self._struct(type_id, members)
            case code, _:
                return _Type({19: "void", 25: "image", 26: "sampler_t", 38: "pipe"}.get(code, "opaque"))

    def _struct(self, type_id: int, members: list[int]) -> _Type:
        size, widest = 0, 1
        for member in map(self._type, members):
            alignment = 1 if _PACKED in self._decorations[type_id] else max(1, member.alignment)
            size, widest = size + -size % alignment + member.size, max(widest, alignment)
        size += -size % widest
        name = self._names.get(type_id, "struct").replace(".", " ")
        return _Type(name, np.dtype(f"V{size}") if size else None, size, widest)


def _string(words: list[int]) -> str:
    return b"".join(word.to_bytes(4, "little") for word in words).partition(b"\0")[0].decode(errors="replace")
