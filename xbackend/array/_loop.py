"""The strided loop, which runs a statement for each element of a shape.

The statement names its operands. What a name stands for depends on the operand:

    Array       the element at this position, after broadcasting. The statement assigns to `out`
    Layout      the index in its buffer of the element at this position
    Buffer      a pointer, which is `const` unless the name starts with `out`
    a scalar    its value. Python's integers are `long`

It may also use `i`, the number of the position in C order, and what `_source.prelude` declares.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._devices import state_of
from ._dtypes import DType
from ._layout import Layout, Shape, collapsed
from ._source import addresses, ctype, prelude

_WORTH_ROWS = 1 << 16
_ROW_STEP = 32


class Operand(NamedTuple):
    role: str
    """One of "array", "index", "pointer" and "scalar"."""
    dtype: DType
    layout: Layout | None = None


class Loop(NamedTuple):
    kernel: xb.Kernel
    """It takes a buffer or a number for each operand that is not an index, and then the constants."""
    constants: list[int]
    size: int | Shape
    """The global size."""


def run(context: xb.Context, name: str, body: str, dtype: DType, shape: Shape, /, **operands: Any) -> None:
    """Run the body, in which `T` is the dtype. No input may overlap an output at another position."""
    kinds: dict[str, Operand] = {}
    arguments: list[Any] = []
    for label, value in operands.items():
        if type(value) is Array:
            kinds[label] = Operand("array", value.dtype, value._layout)
            arguments.append(value._data)
        elif type(value) is Layout:
            kinds[label] = Operand("index", _dtypes.int64, value)
        else:
            role = "pointer" if isinstance(value, xb.Buffer) else "scalar"
            kinds[label] = Operand(role, _dtypes.int64 if type(value) is int else value.dtype)
            arguments.append(int(value) if type(value) is np.bool_ else value)
    overwrites = "out" in operands and "return" not in body and covers(operands["out"])
    state, key = state_of(context), (body, dtype, shape, overwrites, *kinds.items())
    loop = state.plans.get(key) or state.remember(
        key, prepare(context, name, body, dtype, shape, kinds, overwrites)
    )
    if loop.size:
        loop.kernel(*arguments, *loop.constants, global_size=loop.size)


def covers(out: object) -> bool:
    """Whether writing an array overwrites all of its buffer, and so clears an earlier failure."""
    return type(out) is Array and out._layout.size == out._data.size


def prepare(
    context: xb.Context,
    name: str,
    body: str,
    dtype: DType,
    shape: Shape,
    operands: Mapping[str, Operand],
    overwrites: bool,
) -> Loop:
    layouts = {label: each.layout.broadcast(shape) for label, each in operands.items() if each.layout}
    size: int | Shape = math.prod(shape)
    if all(layout.is_contiguous or not any(layout.strides) for layout in layouts.values()):
        geometry, code, constants = _flat_addresses(layouts)
    elif not state_of(context).uses_groups and (rows := _row_addresses(shape, layouts)):
        geometry, code, constants, size = rows
    else:
        geometry, code, constants = addresses(shape, layouts, "i")
    params, store = [], ""
    for label, (role, element, _) in operands.items():
        kind, const = ctype(element), "" if label.startswith("out") else "const "
        if role == "index":
            code += f"const long {label} = {label}_at;\n"
        elif role == "array":
            params.append(f"{const}{kind} *{label}_data")
            code += f"const {kind} {label} = {label}_data[{label}_at];\n" if const else f"{kind} {label};\n"
            store += "" if const else f"{label}_data[{label}_at] = {label};"
        else:
            params.append(f"{const}{kind} *{label}" if role == "pointer" else f"{kind} {label}")
    text = ", ".join(filter(None, [*params, geometry])), f"{code}{body};\n{store}"
    kernels = state_of(context).kernels
    if (kernel := kernels.get((text, dtype))) is None:
        kernel = kernels[text, dtype] = context.elementwise(
            *text, preamble=prelude(dtype, body), name=f"xp_{name}"
        )
    return Loop(kernel.with_access(out_data="w") if overwrites else kernel, constants, size)


def _flat_addresses(layouts: Mapping[str, Layout]) -> tuple[str, str, list[int]]:
    """Like `addresses`, for operands that are contiguous or one element. Offsets of 0 need no arguments."""
    places = {label: "i" if layout.is_contiguous else "0" for label, layout in layouts.items()}
    params, offsets = "", [layout.offset for layout in layouts.values()]
    if any(offsets):
        params = ", ".join(f"long {label}_offset" for label in layouts)
        places = {label: f"{place} + {label}_offset" for label, place in places.items()}
    code = "".join(f"const long {label}_at = {place};\n" for label, place in places.items())
    return params, code, offsets if params else []


def _row_addresses(shape: Shape, layouts: Mapping[str, Layout]) -> tuple[str, str, list[int], Shape] | None:
    """Like `addresses`, for a grid of rows and columns, which is returned too.

    A CPU's compiler loads vectors only where it sees that neighbouring work-items have neighbouring elements.
    That is worth another kernel for large arrays whose rows are contiguous or broadcast.
    """
    if not _WORTH_ROWS <= math.prod(shape) < 1 << 30:
        return None
    (*outer, width), steps = collapsed(shape, [layout.strides for layout in layouts.values()])
    if width < _ROW_STEP or any(strides[-1] not in (0, 1) for strides in steps):
        return None
    pairs = list(zip(layouts.items(), steps, strict=True))
    starts = {label: layout.restrided(outer, strides[:-1]) for (label, layout), strides in pairs}
    params, code, constants = addresses(outer, starts, "get_global_id(1)")
    code += "const long column = get_global_id(0);\nif (column >= width) return;\n"
    code += "i = get_global_id(1) * width + column;\n"
    code += "".join(f"{label}_at += column;\n" for (label, _), strides in pairs if strides[-1])
    return f"{params}, long width", code, [*constants, width], (width + -width % _ROW_STEP, math.prod(outer))
