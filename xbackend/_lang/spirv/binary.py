"""A module's instructions, and an index of them."""

from __future__ import annotations

import array
import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

MAGIC = 0x07230203
HEADER_WORDS = 5

_KERNEL_MODEL, _LOCAL_SIZE = 6, 17


class Op(enum.IntEnum):
    NAME = 5
    MEMBER_NAME = 6
    STRING = 7
    LINE = 8
    EXT_INST = 12
    MEMORY_MODEL = 14
    ENTRY_POINT = 15
    EXECUTION_MODE = 16
    CAPABILITY = 17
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
    FUNCTION_TYPE = 33
    PIPE = 38
    FORWARD_POINTER = 39
    CONSTANT = 43
    SPEC_CONSTANT = 50
    SPEC_CONSTANT_OP = 52
    FUNCTION = 54
    PARAMETER = 55
    FUNCTION_END = 56
    CALL = 57
    VARIABLE = 59
    LOAD = 61
    STORE = 62
    COPY_MEMORY = 63
    COPY_MEMORY_SIZED = 64
    ACCESS_CHAIN = 65
    IN_BOUNDS_ACCESS_CHAIN = 66
    PTR_ACCESS_CHAIN = 67
    IN_BOUNDS_PTR_ACCESS_CHAIN = 70
    DECORATE = 71
    GROUP_DECORATE = 74
    VECTOR_EXTRACT_DYNAMIC = 77
    VECTOR_SHUFFLE = 79
    COMPOSITE_CONSTRUCT = 80
    COMPOSITE_EXTRACT = 81
    COMPOSITE_INSERT = 82
    PTR_CAST_TO_GENERIC = 121
    BITCAST = 124
    I_ADD = 128
    LOOP_MERGE = 246
    SELECTION_MERGE = 247
    BRANCH_CONDITIONAL = 250
    SWITCH = 251
    LIFETIME_START = 256
    LIFETIME_STOP = 257
    UNTYPED_POINTER = 4417


class Storage(enum.IntEnum):
    CONSTANT = 0
    LOCAL = 4
    GLOBAL = 5


# Where the pointers may be, in instructions that have plain numbers too.
_POINTER_PLACES: dict[int, slice] = {
    Op.EXT_INST: slice(4, None),
    Op.SPEC_CONSTANT_OP: slice(3, None),
    Op.VARIABLE: slice(3, None),
    Op.LOAD: slice(2, 3),
    Op.COMPOSITE_INSERT: slice(2, 3),
    **dict.fromkeys((Op.STORE, Op.COPY_MEMORY, Op.COPY_MEMORY_SIZED), slice(2)),
    **dict.fromkeys((Op.LINE, Op.FUNCTION, Op.VECTOR_SHUFFLE, Op.COMPOSITE_EXTRACT), slice(0)),
    **dict.fromkeys((Op.LOOP_MERGE, Op.SELECTION_MERGE, Op.BRANCH_CONDITIONAL, Op.SWITCH), slice(0)),
    **dict.fromkeys((Op.LIFETIME_START, Op.LIFETIME_STOP), slice(0)),
}


class Instruction(NamedTuple):
    op: int
    operands: list[int]

    def pointers(self) -> list[int]:
        """Return the operands that may be pointers."""
        return self.operands[_POINTER_PLACES.get(self.op, slice(None))]

    def words(self) -> list[int]:
        return [(len(self.operands) + 1) << 16 | self.op, *self.operands]


class Binary:
    """Raises ValueError or LookupError if the module is damaged."""

    def __init__(self, words: array.array[int]) -> None:
        self.header = list(words[:HEADER_WORDS])
        self.preamble: list[Instruction] = []
        """All that is outside the functions."""
        self.functions: dict[int, list[Instruction]] = {}
        self.entries: dict[str, int] = {}
        self.addressing: int | None = None
        self.names: dict[int, str] = {}
        self.member_names: dict[tuple[int, int], str] = {}
        self.local_sizes: dict[int, tuple[int, ...]] = {}
        self.decorations: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
        current, position = self.preamble, HEADER_WORDS
        while position < len(words):
            length, op = divmod(words[position], 1 << 16)
            if not 0 < length <= len(words) - position:
                raise ValueError
            instruction = Instruction(op, list(words[position + 1 : position + length]))
            position += length
            if op == Op.FUNCTION:
                current = self.functions[instruction.operands[1]] = []
            current.append(instruction)
            if op == Op.FUNCTION_END:
                current = self.preamble
            elif current is self.preamble:
                self._note(instruction)
        self.calls = {
            function: {operands[2] for op, operands in body if op == Op.CALL}
            for function, body in self.functions.items()
        }
        called = set[int]().union(*self.calls.values())
        if current is not self.preamble or self.addressing is None or not called <= self.functions.keys():
            raise ValueError

    def declared(self, op: Op) -> list[list[int]]:
        """Return the operands of each such instruction outside the functions."""
        return [each.operands for each in self.preamble if each.op == op]

    def _note(self, instruction: Instruction) -> None:
        match instruction:
            case Op.NAME, [target, *text]:
                self.names[target] = decode(text)
            case Op.MEMBER_NAME, [target, index, *text]:
                self.member_names[target, index] = decode(text)
            case Op.MEMORY_MODEL, [addressing, _]:
                self.addressing = addressing
            case Op.ENTRY_POINT, [model, function, *text] if model == _KERNEL_MODEL:
                self.entries[decode(text)] = function
            case Op.EXECUTION_MODE, [function, mode, *size] if mode == _LOCAL_SIZE:
                self.local_sizes[function] = tuple(size)
            case Op.DECORATE, [target, *decoration]:
                self.decorations[target].add(tuple(decoration))
            case Op.GROUP_DECORATE, [group, *targets]:
                for target in targets:
                    self.decorations[target] |= self.decorations[group]


def reachable(starts: Iterable[int], edges: Mapping[int, set[int]]) -> set[int]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = edges.get(pending.pop(), found) - found
        found |= new
        pending += new
    return found


def decode(words: Iterable[int]) -> str:
    return b"".join(word.to_bytes(4, "little") for word in words).partition(b"\0")[0].decode(errors="replace")


def encode(text: str) -> list[int]:
    data = text.encode() + b"\0"
    return [int.from_bytes(data[i : i + 4], "little") for i in range(0, len(data), 4)]
