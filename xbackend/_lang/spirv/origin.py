"""Rewrites a module so that a kernel takes its global offset as three more arguments.

The arguments are handed down to every function that reads the global id, and added to what it reads.
"""

from __future__ import annotations

import array
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from .binary import Binary, Instruction, Op, Storage, decode, encode, reachable

_GLOBAL_ID, _GLOBAL_OFFSET, _CONSTANT, _LINKAGE = (11, 28), (11, 33), (22,), 41
_INT64 = Instruction(Op.CAPABILITY, [11])
_BOUND = 3
_CHAINS = (Op.ACCESS_CHAIN, Op.IN_BOUNDS_ACCESS_CHAIN, Op.PTR_ACCESS_CHAIN, Op.IN_BOUNDS_PTR_ACCESS_CHAIN)
_BUILT_IN_FUNCTION = re.compile("get_global_(id|offset)|BuiltInGlobal(InvocationId|Offset)")


class _Untraceable(Exception):
    """The module reads the global id in a way that can't be followed."""


def with_origin(data: bytes, kernel: str) -> bytes | None:
    """Return the rewritten module, or None if this one can't be rewritten."""
    binary = Binary(array.array("I", data))
    if _has_state(binary) or _calls_built_in(binary):
        return None
    try:
        return _Rewriter(binary, kernel).module()
    except (_Untraceable, LookupError):
        return None


def _has_state(binary: Binary) -> bool:
    """Return whether the module has variables, of which a second program would have its own copies."""
    return any(
        storage == Storage.GLOBAL and _CONSTANT not in binary.decorations[result]
        for _, result, storage, *_ in binary.declared(Op.VARIABLE)
    )


def _calls_built_in(binary: Binary) -> bool:
    linkages = (each for function in binary.functions for each in binary.decorations[function])
    return any(each[0] == _LINKAGE and _BUILT_IN_FUNCTION.search(decode(each[1:])) for each in linkages)


class _Rewriter:
    def __init__(self, binary: Binary, kernel: str) -> None:
        self._binary = binary
        self._ids = itertools.count(binary.header[_BOUND])
        self._preamble = list(binary.preamble)
        self._types = {
            (op, *operands[1:]): operands[0] for op, operands in binary.preamble if Op.VOID <= op <= Op.PIPE
        }
        self._function_types = {result: rest for result, *rest in binary.declared(Op.FUNCTION_TYPE)}
        self._ulong = self._type(Op.INT, 64, 0)
        self._variables = {
            target for target, each in binary.decorations.items() if each & {_GLOBAL_ID, _GLOBAL_OFFSET}
        }
        callers = defaultdict(set)
        for caller, callees in binary.calls.items():
            for callee in callees:
                callers[callee].add(caller)
        readers = [function for function, body in binary.functions.items() if any(map(self._reads, body))]
        self._changed = reachable([binary.entries[kernel], *readers], callers)

    def module(self) -> bytes:
        binary = self._binary
        if any(each.op == Op.SPEC_CONSTANT_OP and self._reads(each) for each in binary.preamble):
            raise _Untraceable
        code = [
            instruction
            for function, body in binary.functions.items()
            for instruction in (self._function(body) if function in self._changed else body)
        ]
        instructions = [_INT64] * (_INT64 not in self._preamble) + list(map(self._metadata, self._preamble))
        header = [*binary.header[:_BOUND], next(self._ids), *binary.header[_BOUND + 1 :]]
        return array.array(
            "I", header + [word for each in instructions + code for word in each.words()]
        ).tobytes()

    def _reads(self, instruction: Instruction) -> bool:
        return not self._variables.isdisjoint(instruction.pointers())

    def _type(self, op: Op, *operands: int) -> int:
        """Return the id of a type, which is declared here unless the module already has it."""
        if (op, *operands) not in self._types:
            self._types[op, *operands] = result = next(self._ids)
            self._preamble.append(Instruction(op, [result, *operands]))
        return self._types[op, *operands]

    def _metadata(self, instruction: Instruction) -> Instruction:
        """Drivers expect the C types of all parameters, or of none."""
        if instruction.op == Op.STRING:
            text = decode(instruction.operands[1:])
            found = re.match(r"kernel_arg_type(_qual)?\.(.+)\.", text)
            if found and self._binary.entries.get(found[2]) in self._changed:
                text += ("," if found[1] else "ulong,") * 3
                return Instruction(Op.STRING, [instruction.operands[0], *encode(text)])
        return instruction

    def _function(self, body: list[Instruction]) -> Iterator[Instruction]:
        *head, type_id = body[0].operands
        type_id = self._type(Op.FUNCTION_TYPE, *self._function_types[type_id], *[self._ulong] * 3)
        yield Instruction(Op.FUNCTION, [*head, type_id])
        yield from (each for each in body if each.op == Op.PARAMETER)
        origin = [next(self._ids) for _ in range(3)]
        yield from (Instruction(Op.PARAMETER, [self._ulong, each]) for each in origin)
        # Pointers into the variables, each with the index of its component once one is chosen.
        pointers: dict[int, int | None] = dict.fromkeys(self._variables)
        for instruction in body[1:]:
            match instruction:
                case Op.PARAMETER, _:
                    continue
                case Op.LOAD, [_, _, pointer, *_] if pointer in pointers:
                    yield from self._load(instruction, origin, pointers[pointer])
                    continue
                case Op.BITCAST | Op.PTR_CAST_TO_GENERIC, [_, result, pointer] if pointer in pointers:
                    pointers[result] = pointers[pointer]
                case op, [_, result, pointer, *_, index] if (
                    op in _CHAINS and pointers.get(pointer, 0) is None
                ):
                    pointers[result] = index
                case _ if not pointers.keys().isdisjoint(instruction.pointers()):
                    raise _Untraceable
                case Op.CALL, [_, _, callee, *_] if callee in self._changed:
                    instruction = Instruction(Op.CALL, instruction.operands + origin)
            yield instruction

    def _load(self, load: Instruction, origin: list[int], index: int | None) -> Iterator[Instruction]:
        type_id, result, *source = load.operands
        vector = self._type(Op.VECTOR, self._ulong, 3)
        plain, added = next(self._ids), next(self._ids)
        yield Instruction(Op.LOAD, [type_id, plain, *source])
        yield Instruction(Op.COMPOSITE_CONSTRUCT, [vector, added, *origin])
        if type_id == self._ulong and index is not None:
            whole, added = added, next(self._ids)
            yield Instruction(Op.VECTOR_EXTRACT_DYNAMIC, [type_id, added, whole, index])
        elif type_id == self._ulong:
            added = origin[0]
        elif type_id != vector:
            raise _Untraceable
        yield Instruction(Op.I_ADD, [type_id, result, plain, added])
