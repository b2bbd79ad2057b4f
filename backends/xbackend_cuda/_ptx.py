"""Rewrites the PTX of NVIDIA's OpenCL compiler so that CUDA can launch it.

The rewriting reads only what the PTX manual defines, and refuses what it doesn't expect. Afterwards:

- A kernel has one more parameter, at the end, which `_grid.place` fills.
- The argument for a `local` pointer is an offset into dynamic shared memory.
- The argument for a `constant` pointer is an address in global memory.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xbackend import BuildError
from xbackend.plugin import Size

from . import _grid, _printf

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*')
_HEAD = re.compile(
    r"""^[ \t]*(?P<linkage>(?:\.(?:visible|weak|extern)\s+)*) \.(?P<kind>entry|func)\s*
        (?P<result>\([^)]*\)|)\s* (?P<name>[\w$]+)\s* \((?P<params>[^)]*)\) (?P<directives>[^{;]*) [{;]""",
    re.MULTILINE | re.VERBOSE,
)
_CALL = re.compile(r"(\bcall(?:\.uni)?\s+(?:\([^)]*\)\s*,\s*)?)([\w$]+)\s*(?:,\s*\(([^)]*)\))?\s*;")
_PARAM = re.compile(r"\.[bsuf](?P<bits>\d+)\b.*\s(?P<name>[\w$]+)(?:\[(?P<count>\d+)\])?$", re.DOTALL)
_POINTEE = re.compile(r"\.ptr\s*(?:\.(?:global|const|shared|local)\s*)?(?:\.align\s+\d+)?")
_IMAGE = re.compile(r"\.(?:tex|surf|sampler)ref\b")


class Entry(NamedTuple):
    """What a launch must know about a kernel."""

    parameter_sizes: tuple[int, ...]
    """In bytes, without the added parameter."""
    required_local_size: Size | None
    prints: bool


@dataclass
class _Function:
    linkage: str
    kind: str
    """"entry" for a kernel, or "func"."""
    result: str
    name: str
    params: list[str]
    directives: str
    body: str | None
    """What is between the braces, or None for a declaration."""

    def __str__(self) -> str:
        params = ",\n\t".join(self.params)
        head = f"{self.linkage}.{self.kind} {self.result} {self.name}(\n\t{params}\n){self.directives}"
        return f"{head};" if self.body is None else f"{head}{{{self.body}}}"

    def callees(self) -> set[str]:
        return {call[2] for call in _CALL.finditer(self.body or "")}


def rewrite(ptx: str) -> tuple[str, dict[str, Entry]]:
    """Return PTX for CUDA, and its kernels by name."""
    ptx = _COMMENT.sub(r"\1", ptx).replace(", texmode_independent", "")
    _refuse_what_needs_opencl(ptx)
    ptx, printf = _printf.rewrite(re.sub(r"\.reg \.u64 %xb_\w+;", "", ptx))
    if re.search(r"\.ptr\s*\.const\b", ptx):
        # CUDA can't put an argument in constant memory, and one load may serve an argument and a variable.
        ptx = re.sub(r"\.const\b", ".global", re.sub(r"\bld\.const\b", "ld.global.nc", ptx))
    ptx = re.sub(r"\.address_size 64\b", r"\g<0>\n.extern .shared .align 128 .b8 __xb_local[];", ptx, count=1)
    parts = list(_split(ptx))
    functions = [part for part in parts if isinstance(part, _Function)]
    entries = {each.name: _describe(each, functions) for each in functions if each.kind == "entry"}
    _pass_grid([each for each in functions if each.name != _printf.FUNCTION])
    for function in functions:
        if function.kind == "entry":
            function.linkage = ".visible "
            _place_local_memory(function)
    return "".join(map(str, parts)) + printf, entries


def _refuse_what_needs_opencl(ptx: str) -> None:
    if not re.search(r"^\s*\.address_size 64\b", ptx, re.MULTILINE):
        raise _refusal(f"the OpenCL compiler's output is not 64-bit PTX: it starts with {ptx.strip()[:40]!r}")
    if found := re.search(r"%envreg\d+", ptx):
        raise _refusal(
            f"the program reads {found[0]}, which only NVIDIA's OpenCL runtime sets; a work-item function "
            "does so after an #undef of its name"
        )
    if _IMAGE.search(ptx):
        raise _refusal(
            "the program has a native image or sampler, and this backend has them in software only"
        )


def _split(ptx: str) -> Iterator[str | _Function]:
    """Yield the functions, and the text between them."""
    end = 0
    while head := _HEAD.search(ptx, end):
        yield ptx[end : head.start()]
        end, body = head.end(), None
        if head[0].endswith("{"):
            end = _end_of_block(ptx, end)
            body = ptx[head.end() : end - 1]
        params = [param.strip() for param in head["params"].split(",") if param.strip()]
        linkage, kind, result, name, directives = head.group(
            "linkage", "kind", "result", "name", "directives"
        )
        yield _Function(linkage, kind, result, name, params, directives, body)
    yield ptx[end:]


def _end_of_block(ptx: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(ptx, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    raise _refusal("the OpenCL compiler's output ends inside a function")


def _describe(kernel: _Function, functions: list[_Function]) -> Entry:
    sizes = tuple(int(each["bits"]) // 8 * int(each["count"] or 1) for each in map(_parse, kernel.params))
    required = re.search(r"\.reqntid\s+([\d,\s]+)", kernel.directives)
    shape = required and (*map(int, required[1].split(",")), 1, 1)[:3]
    reached, new = set[str](), kernel.callees()
    while new:
        reached |= new
        new = {name for each in functions if each.name in new for name in each.callees()} - reached
    return Entry(sizes, shape, _printf.FUNCTION in reached)


def _pass_grid(functions: list[_Function]) -> None:
    """Load the registers of work_items.cl in each kernel, and pass them to the functions that it calls."""
    helpers = [each for each in functions if each.kind == "func"]
    defined = {each.name for each in helpers if each.body is not None}
    passed = [name for name in _grid.FIELDS if any(f"%xb_{name};" in (each.body or "") for each in helpers)]

    def extend(call: re.Match[str]) -> str:
        arguments = [*filter(str.strip, [call[3] or ""]), *(f"%xb_{name}" for name in passed)]
        return f"{call[1]}{call[2]}, ({', '.join(arguments)});" if passed and call[2] in defined else call[0]

    for function in functions:
        function.body = function.body and _CALL.sub(extend, function.body)
        if function.kind == "entry":
            function.params.append(f".param .align 8 .b8 __xb_grid[{8 * len(_grid.FIELDS)}]")
            loads = [
                f"\n\t.reg .u64 %xb_{name}; ld.param.u64 %xb_{name}, [__xb_grid+{8 * position}];"
                for position, name in enumerate(_grid.FIELDS)
                if f"%xb_{name}" in (function.body or "")
            ]
            function.body = function.body and "".join(loads) + function.body
        elif function.name in defined:
            function.params += [f".reg .u64 %xb_{name}" for name in passed]


def _place_local_memory(kernel: _Function) -> None:
    """Add the address of dynamic shared memory to each `local` pointer."""
    for position, param in enumerate(kernel.params):
        if not re.search(r"\.ptr\s*\.shared\b", param):
            continue
        kernel.params[position] = _POINTEE.sub("", param)
        if kernel.body is None:
            continue
        name, register = _parse(param)["name"], f"%xb_local{position}"
        load = rf"ld\.param\.[bsu](\d+)\s+(%\w+),\s*\[{re.escape(name)}(?:\+0)?\]"
        body = re.sub(load, rf"cvt.u\1.u64 \2, {register}", kernel.body)
        if re.search(rf"{re.escape(name)}\b", body):
            raise _refusal(f"the compiler reads parameter {position} of {kernel.name!r} in an unexpected way")
        kernel.body = (
            f"\n\t.reg .u64 {register}, {register}_base; ld.param.u64 {register}, [{name}];"
            f"\n\tmov.u64 {register}_base, __xb_local; add.u64 {register}, {register}, {register}_base;{body}"
        )


def _parse(param: str) -> re.Match[str]:
    if found := _PARAM.search(param):
        return found
    raise _refusal(f"the OpenCL compiler has declared a parameter in an unknown way: {param}")


def _refusal(reason: str) -> BuildError:
    return BuildError(f"CUDA can't run this program: {reason}", f"error: {reason}")
