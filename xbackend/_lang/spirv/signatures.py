"""Reads the signatures of a module's kernels."""

from __future__ import annotations

import array
import itertools
import math
from typing import Literal

from ..._base.errors import BuildError, Unsupported
from ..._base.layout import DEPTH_LIMIT, SIZE_LIMIT, Member, Struct, TooLarge
from ..._base.signature import Param
from ..opencl_c.parsed import Signature, unsupported
from .binary import MAGIC, Binary, Op, Storage, decode, reachable
from .layouts import Layout, Layouts

_PHYSICAL_64 = 2
_SPACES: dict[int, Literal["constant", "local", "global"]] = {
    Storage.CONSTANT: "constant",
    Storage.LOCAL: "local",
    Storage.GLOBAL: "global",
}
_IMAGE_ACCESS: tuple[tuple[Literal["r", "w", "rw"], str], ...] = (
    ("r", "read_only"),
    ("w", "write_only"),
    ("rw", "read_write"),
)
_NON_WRITABLE, _ALIGNMENT = (24,), 44
_ZERO_EXTEND, _SIGN_EXTEND, _NO_WRITE = (38, 0), (38, 1), (38, 6)


def read(data: bytes, name: str) -> tuple[bytes, dict[str, Signature]]:
    """Return the module in the host's byte order, and its kernels. Drivers may crash on a damaged one."""
    words = array.array("I", data[: len(data) // 4 * 4])
    if words and words[0] != MAGIC:
        words.byteswap()
    if not words or words[0] != MAGIC:
        raise BuildError(f"{name} is not a SPIR-V binary: it does not start with the magic number")
    try:
        if len(data) % 4:
            raise ValueError
        binary = Binary(words)
        reader = _Reader(binary)
        kernels = {kernel: reader.signature(kernel) for kernel in binary.entries}
    except (LookupError, ValueError, TypeError):
        raise BuildError(f"{name} is a truncated or damaged SPIR-V module") from None
    if not kernels:
        raise Unsupported(f"{name} has no OpenCL kernel; shaders and libraries can't be run")
    if binary.addressing != _PHYSICAL_64:
        raise Unsupported(f"{name} does not have 64-bit addresses; compile it for the target spir64")
    return words.tobytes(), kernels


class _Reader:
    def __init__(self, binary: Binary) -> None:
        self._binary, self._layouts = binary, Layouts(binary)
        # What LLVM's translator can keep of a C declaration, as "kernel_arg_type.name.uint*,float,".
        strings = (decode(text).rpartition(".") for _, *text in binary.declared(Op.STRING))
        self._metadata = {key: dict(enumerate(values.split(","))) for key, _, values in strings}
        self._locals = {
            result: self._layouts[self._layouts.declarations[type_id][1][1]].size
            for type_id, result, storage, *_ in binary.declared(Op.VARIABLE)
            if storage == Storage.LOCAL
        }
        self._uses = self._find_uses() if self._locals else {}

    def signature(self, name: str) -> Signature:
        function = self._binary.entries[name]
        spellings = self._metadata.get(f"kernel_arg_type.{name}", {})
        qualifiers = self._metadata.get(f"kernel_arg_type_qual.{name}", {})
        parameters = [operands for op, operands in self._binary.functions[function] if op == Op.PARAMETER]
        try:
            params = tuple(
                self._param(i, type_id, result, spellings.get(i, ""), "const" in qualifiers.get(i, ""))
                for i, (type_id, result) in enumerate(parameters)
            )
        except TooLarge as error:
            return Signature(name, (), unsupported=error.explain(name))
        if not spellings:
            params = tuple(
                param if is_stepped else _perhaps_a_first_member(param)
                for param, is_stepped in zip(params, self._stepped(function), strict=True)
            )
        return Signature(
            name,
            params,
            self._binary.local_sizes.get(function),
            unsupported(name, params),
            static_local_bytes=sum(self._locals.get(used, 0) for used in reachable([function], self._uses)),
        )

    def _stepped(self, function: int, may_wrap: bool = True) -> list[bool]:
        """Tell, for each parameter, whether it is used other than to read or write what it points to."""
        body = self._binary.functions[function]
        parameters = [operands[1] for op, operands in body if op == Op.PARAMETER]
        stepped: set[int] = set()
        for each in body:
            match each:
                case Op.CALL, [_, _, callee, *passed] if (
                    may_wrap and passed == parameters and callee in self._binary.functions
                ):  # the translator wraps each kernel
                    may_wrap = False
                    stepped.update(itertools.compress(passed, self._stepped(callee, may_wrap)))
                case Op.STORE, [_, value, *_]:
                    stepped.add(value)
                case op, _ if op not in (Op.PARAMETER, Op.LOAD, Op.BITCAST):
                    stepped.update(each.pointers())
        return [each in stepped for each in parameters]

    def _find_uses(self) -> dict[int, set[int]]:
        """Find what each function and computed constant refers to, on the way to a `local` variable."""
        binary = self._binary
        bodies = {each.operands[1]: [each] for each in binary.preamble if each.op == Op.SPEC_CONSTANT_OP}
        wanted = self._locals.keys() | bodies.keys()
        return {
            user: {used for each in body for used in each.pointers() if used in wanted}.union(
                binary.calls.get(user, ())
            )
            for user, body in (bodies | binary.functions).items()
        }

    def _param(self, index: int, type_id: int, result: int, spelling: str, const: bool) -> Param:
        decorations, spelling = self._binary.decorations[result], spelling.removesuffix("*")
        param = Param(self._binary.names.get(result) or f"arg{index}", "private", None, "r", spelling)
        layout = self._layouts[type_id]
        match self._layouts.declarations.get(type_id):
            case Op.SAMPLER, _:
                return param._replace(ctype="sampler_t", is_sampler=True)
            case Op.IMAGE, [_, 0 | 1 | 2 as dimension, 0, 0, 0, _, _, *qualifier]:
                access, word = _IMAGE_ACCESS[sum(qualifier)]
                spelling = f"{word} image{dimension + 1}d_t"
                return param._replace(access=access, ctype=spelling, image_ndim=dimension + 1)
            case Op.POINTER | Op.UNTYPED_POINTER, [storage, *target]:
                layout = self._layouts[target[0]] if target else Layout("void")
                if storage in _SPACES:  # one to private memory stands for a struct passed by value
                    layout, space = self._pointee(layout, spelling), _SPACES[storage]
                    const = const or bool(decorations & {_NO_WRITE, _NON_WRITABLE})
                    read_only = space == "constant" or (space == "global" and const)
                    param = param._replace(space=space, access="r" if read_only else "rw")
            case Op.INT | Op.VECTOR, _:
                layout = self._signed(layout, spelling, decorations)
        alignment = next((each[1] for each in decorations if each[0] == _ALIGNMENT), layout.alignment)
        spelling = spelling or layout.name
        spelling = spelling if param.space == "private" else f"{param.space} {spelling} *"
        return _described(param._replace(ctype=spelling, alignment=max(1, alignment)), layout)

    def _pointee(self, layout: Layout, spelling: str) -> Layout:
        """LLVM's pointers have no types. Its translator guesses them from their use, or says `i8`."""
        named = self._layouts.named(spelling)
        is_struct = layout.depth > 0
        if named is not None and not (is_struct and named.member is None and named.name != "void"):
            return named
        is_vague = layout.name == "pointer" or (layout.member and layout.member.element == "i1")
        return Layout("void") if is_vague else layout

    def _signed(self, layout: Layout, spelling: str, decorations: set[tuple[int, ...]]) -> Layout:
        named = self._layouts.named(spelling)
        if named is not None and named.size == layout.size:
            return named
        if layout.member is not None and decorations & {_ZERO_EXTEND, _SIGN_EXTEND}:
            code = ("u" if _ZERO_EXTEND in decorations else "i") + str(layout.member.element)[1:]
            return Layout.number(code, layout.member.lanes)
        return layout


def _perhaps_a_first_member(param: Param) -> Param:
    """`point->x = 1` looks just like `*x = 1` to the translator."""
    if param.space == "private" or param.dtype is None or param.struct is not None:
        return param
    first = Member("a first member", 0, param.dtype.str[1:], lanes=param.lanes, signless=param.signless)
    return param._replace(struct=Struct(first.dtype().itemsize, (first,)))


def _described(param: Param, layout: Layout) -> Param:
    if layout.depth > DEPTH_LIMIT:
        raise TooLarge.in_depth()
    if layout.size > SIZE_LIMIT:
        raise TooLarge.in_bytes()
    if (member := layout.member) is None:
        return param
    return param._replace(
        dtype=member.dtype().base,
        lanes=member.lanes,
        signless=member.signless and layout.name != "pointer",
        extent=math.prod(member.shape),
        struct=member.element if isinstance(member.element, Struct) else None,
    )
