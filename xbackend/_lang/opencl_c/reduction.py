"""Writes the kernel for `Context.reduction`.

Each work-group folds one stretch of the indices into a partial result. If there are several groups, the same
kernel is launched again, as one group, to fold those. Nothing is atomic, and the stretches depend only on the
size and the device, so the result has the same bits every time.
"""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._base.ctype import ctype
from ..._base.errors import ArgumentError
from ..._base.layout import room
from ..._base.signature import Param
from ..._devices.listing import Device
from .elementwise import _with_spaces
from .lexer import mask
from .source import spell

NAME = "xb_reduction"

_LANES = (2, 3, 4, 8, 16)
_INDEXED = re.compile(r"(?<![.\w])(?<!->)(\w+)\s*\[\s*i\s*\]")
_CHOICE = re.compile(r"\?|&&|\|\||\bif\b")


class Layout(NamedTuple):
    """How the indices are shared out."""

    group: int
    """Work-items in a group: a power of two. Neighbours take neighbouring indices."""
    chains: int
    """Accumulators of one work-item. They don't depend on each other, so their loads overlap."""
    stretch: int
    """The indices that are worth a group."""
    most_groups: int

    @classmethod
    def of(cls, device: Device, itemsize: int) -> Layout:
        best = cls(1, 8, 1 << 15, 1024) if device.kind == "cpu" else cls(256, 4, 1 << 14, 4096)
        room = max(1, min(best.group, device.max_local_size, device.local_memory // 2 // itemsize))
        return best._replace(group=1 << room.bit_length() - 1, chains=best.chains if itemsize <= 16 else 1)


class Accumulator(NamedTuple):
    """The type that is folded, and how the result is stored."""

    ctype: str
    size: int
    dtype: np.dtype[Any]
    """Of the result."""
    stored: str = "void"
    store: str = "*(global xb_type *)xb_out = xb_all"

    @classmethod
    def of(cls, dtype: np.dtype[Any], neutral: str) -> Accumulator:
        if dtype.shape:
            if len(dtype.shape) > 1 or dtype.shape[0] not in _LANES or dtype.base.char not in "bBhHiIlLqQfd":
                raise ArgumentError(f"a vector has 2, 3, 4, 8 or 16 integers, floats or doubles, not {dtype}")
            base, (lanes,) = ctype(dtype.base), dtype.shape
            size = dtype.base.itemsize * room(lanes)
            return cls(f"{base}{lanes}", size, dtype, base, f"vstore{lanes}(xb_all, 0, xb_out)")
        if dtype == np.float16:  # few devices compute in it
            return cls("float", 4, dtype, "half", "vstore_half(xb_all, 0, xb_out)")
        if dtype.fields is None:
            return cls(ctype(dtype), dtype.itemsize, dtype, _member(dtype), "*xb_out = xb_all")
        if {"x", "s0"} <= dtype.fields.keys():  # a vector, as `pyopencl.cltypes` describes one
            name = f"{ctype(dtype[0])}{sum(f's{lane}' in dtype.fields for lane in range(16))}"
        elif mask(neutral).lstrip().startswith("{"):
            name = _member(dtype)
        else:
            name = f"__typeof__((void)0, ({_quoted('neutral', neutral)}))"
        return cls(name, dtype.itemsize, dtype)

    @classmethod
    def named(cls, name: str, pointer: Param) -> Accumulator:
        """A type of OpenCL C or of the preamble, given what libclang makes of a pointer to it."""
        if pointer.dtype is None or pointer.extent > 1:
            raise ArgumentError(f"a reduction can't accumulate in the type {name}")
        if pointer.dtype.fields is not None:
            return cls(name, pointer.dtype.itemsize, pointer.dtype)
        return cls.of(np.dtype((pointer.dtype, (pointer.lanes,) if pointer.lanes > 1 else ())), "")


class Plan(NamedTuple):
    """The kernel's parameters are the user's, and then the partial results, the result and the size."""

    source: str
    layout: Layout
    accumulator: Accumulator
    result: Param | None
    """A pointer to a struct, which the kernel has as `void`."""
    indexed: frozenset[str]
    """The names that the map subscripts with a plain `i`."""
    is_conditional: bool
    """Whether part of the map may go unevaluated."""


class Request(NamedTuple):
    """The arguments of `Context.reduction`, checked and in one form."""

    params: str
    map: str
    reduce: str
    neutral: str
    dtype: np.dtype[Any] | None
    type_name: str
    """In C, if there is no `dtype`."""
    preamble: str

    @classmethod
    def of(cls, params: str, map: str, reduce: str, neutral: object, dtype: Any, preamble: str) -> Request:
        for part, text in (("params", params), ("map", map), ("reduce", reduce), ("preamble", preamble)):
            if not isinstance(text, str):
                raise ArgumentError(f"a reduction takes {part} as OpenCL C text, not {type(text).__name__}")
        if not isinstance(neutral, str):
            if not isinstance(neutral, numbers.Real | np.bool_):
                raise ArgumentError(f"a reduction's neutral is OpenCL C text or a number, not {neutral!r}")
            ((_, neutral),) = spell({"neutral": neutral})
        if _is_numpys(dtype):
            return cls(params, map, reduce, neutral, np.dtype(dtype), "", preamble)
        if isinstance(dtype, str) and re.fullmatch(r"((struct|union|unsigned) +)?[A-Za-z_]\w*", dtype):
            return cls(params, map, reduce, neutral, None, dtype, preamble)
        raise ArgumentError(f"a reduction's dtype is a numpy dtype or the name of a C type, not {dtype!r}")

    def plan(self, device: Device, read: Callable[[str], tuple[Param, ...]]) -> Plan:
        """`read` gives the parameters of the kernel `NAME` in a source."""

        def pointer_to(name: str) -> Param:
            # No driver sees this. To NVIDIA's, `INFINITY` is no constant, so can't be outside a function.
            typedef = f"{_quoted('preamble', self.preamble)} typedef {name} xb_type;"
            return read(f"{typedef} kernel void {NAME}(global xb_type *xb_out) {{}}")[0]

        result: Param | None
        if self.dtype is None:
            result = pointer_to(_quoted("dtype", self.type_name))
            kind = Accumulator.named(self.type_name, result)
        else:
            kind = Accumulator.of(self.dtype, self.neutral)
            result = pointer_to(kind.ctype) if kind.stored == "void" else None
        layout, code = Layout.of(device, kind.size), mask(self.map)
        return Plan(
            _source(self, kind, layout),
            layout,
            kind,
            result if kind.stored == "void" else None,
            frozenset(_INDEXED.findall(code)),
            bool(_CHOICE.search(code)),
        )


def _source(request: Request, kind: Accumulator, layout: Layout) -> str:
    params, map, reduce, neutral, *_, preamble = request
    group, chains = layout.group, layout.chains
    step = group * chains

    def fold(target: str, value: str) -> str:
        """The operands get their names last, since they hide any parameters `a` and `b`."""
        return (
            f"{{ const xb_type xb_next = {value}; {{ const xb_type a = {target}, b = xb_next;"
            f" const xb_type xb_both = {_quoted('reduce', reduce)}; {target} = xb_both; }} }}"
        )

    def sweep(value: str) -> str:
        return f"""
            for (long xb_round = 0; xb_round < xb_rounds; xb_round++) {{
                #pragma unroll
                for (int xb_k = 0; xb_k < {chains}; xb_k++) {{
                    const long i = xb_first + (xb_round * {chains} + xb_k) * {group} + xb_item;
                    {fold("xb_own[xb_k]", value)}
                }}
            }}
            for (long xb_i = xb_first + xb_rounds * {step} + xb_item; xb_i < xb_end; xb_i += {group}) {{
                const long i = xb_i;
                {fold("xb_own[0]", value)}
            }}"""

    declared = f"{_quoted('params', _with_spaces(params))}," if mask(params).strip() else ""
    return f"""{_quoted("preamble", preamble)}
        kernel __attribute__((reqd_work_group_size({group}, 1, 1)))
        void {NAME}({declared} global void *xb_parts, global {kind.stored} *xb_out, long xb_size) {{
            typedef {kind.ctype} xb_type;
            local xb_type xb_tree[{group}];
            const long xb_item = get_local_id(0), xb_groups = get_num_groups(0);
            const long xb_each = ((xb_size - 1) / xb_groups + {step}) / {step} * {step};
            const long xb_first = min(xb_each * (long)get_group_id(0), xb_size);
            const long xb_end = xb_first + min(xb_each, xb_size - xb_first);
            const long xb_rounds = (xb_end - xb_first) / {step};
            const xb_type xb_neutral = {_quoted("neutral", neutral)};
            xb_type xb_own[{chains}];
            #pragma unroll
            for (int xb_k = 0; xb_k < {chains}; xb_k++) xb_own[xb_k] = xb_neutral;

            if (xb_parts && xb_out) {{ {sweep("((global xb_type *)xb_parts)[i]")} }}
            else {{ {sweep(_quoted("map", map))} }}

            #pragma unroll
            for (int xb_k = 1; xb_k < {chains}; xb_k++) {fold("xb_own[0]", "xb_own[xb_k]")}
            xb_tree[xb_item] = xb_own[0];
            for (int xb_half = {group // 2}; xb_half; xb_half /= 2) {{
                barrier(CLK_LOCAL_MEM_FENCE);
                if (xb_item < xb_half) {fold("xb_tree[xb_item]", "xb_tree[xb_item + xb_half]")}
            }}
            if (!xb_item) {{
                const xb_type xb_all = xb_tree[0];
                if (xb_out) {kind.store};
                else ((global xb_type *)xb_parts)[get_group_id(0)] = xb_all;
            }}
        }}
    """


def _quoted(part: str, text: str) -> str:
    """The user's text, under its own name in errors. The empty line ends any comment or continued line."""
    return f'\n#line 1 "<{part}>"\n{text}\n\n#line 1 "<reduction>"\n'


def _is_numpys(dtype: Any) -> bool:
    try:
        np.dtype(dtype)
    except (TypeError, ValueError):
        return False
    return dtype is not None


def _member(dtype: np.dtype[Any]) -> str:
    """The C type that holds one in memory."""
    if dtype.names is None:
        return "uchar" if dtype == np.bool_ else ctype(dtype)
    for name in dtype.names:
        if not (name.isascii() and name.isidentifier()):
            raise ArgumentError(f"the field {name!r} of a reduction's dtype can't have that name in C")
    members = "".join(
        f"{_member(dtype[name].base)} {name}{''.join(f'[{length}]' for length in dtype[name].shape)}; "
        for name in dtype.names
    )
    is_packed = dtype.itemsize == sum(dtype[name].itemsize for name in dtype.names)
    return f"struct {'__attribute__((packed)) ' * is_packed}{{ {members}}}"
