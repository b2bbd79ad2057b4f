"""The strided loop, which runs a statement for each element of a shape.

The statement names its operands. What a name stands for depends on the operand:

    Array       the element at this position, after broadcasting. The statement assigns to `out`
    Layout      the index in its buffer of the element at this position
    Buffer      a pointer, which is `const` unless the name starts with `out`
    a scalar    its value. Python's integers are `long`, and a `Placeholder` is a `T`

It may also use `i`, the number of the position in C order, and what `_source.prelude` declares.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._devices import State
from ._dtypes import DType
from ._layout import Layout, Shape, collapsed
from ._source import addresses, ctype, prelude

_WORTH_ROWS = 1 << 16
_ROW_STEP = 32
_ONE_GROUP = 1024
"""A CPU's driver spreads groups over its threads, which takes longer than this many elements do."""
_create = object.__new__


Operand = tuple[str, DType, Layout | None]
"""Its role, which is "array", "index", "pointer" or "scalar", its dtype, and for the first two its layout."""


class Loop:
    """A kernel with its sizes. It takes a buffer or a number for each operand that is not an index."""

    __slots__ = ("_call", "_constants", "_empty", "_group", "_layout", "_size", "_state")

    def __init__(
        self,
        state: State,
        kernel: xb.Kernel,
        constants: Sequence[object],
        size: int | Shape,
        layout: Layout,
        group: int | None,
    ) -> None:
        """The constants follow the other arguments. `layout` is that of what `result` returns."""
        self._call: Callable[..., object] = kernel.__call__ if size else lambda *_, **__: None
        self._state, self._empty, self._layout = state, state.context.queue.empty, layout
        self._constants, self._size, self._group = tuple(constants), size, group

    def launch(self, *arguments: Any) -> None:
        self._call(*arguments + self._constants, global_size=self._size, local_size=self._group)

    def result(self, *arguments: Any) -> Array:
        """Launch it with a new array as its first argument, and return that."""
        out = _create(Array)  # it spares a call of `__init__`
        out._state = self._state
        out._layout = layout = self._layout
        out._data = out._buffer = data = self._empty(layout.shape, layout.dtype)
        call = self._call
        match arguments + self._constants:  # a call with a star and keywords would add a tenth to the time
            case (a,):
                call(data, a, global_size=self._size, local_size=self._group)
            case (a, b):
                call(data, a, b, global_size=self._size, local_size=self._group)
            case (a, b, c):
                call(data, a, b, c, global_size=self._size, local_size=self._group)
            case several:
                call(data, *several, global_size=self._size, local_size=self._group)
        return out


def run(state: State, name: str, body: str, dtype: DType, shape: Shape, /, **operands: Any) -> None:
    """Run the body, in which `T` is the dtype. No input may overlap an output at another position."""
    kinds: list[Operand] = []
    arguments: list[Any] = []
    for value in operands.values():
        if type(value) is Array:
            kinds.append(("array", value._layout.dtype, value._layout))
            arguments.append(value._data)
        elif type(value) is Layout:
            kinds.append(("index", _dtypes.int64, value))
        else:
            role = "pointer" if type(value) is xb.Buffer else "scalar"
            kinds.append(
                (role, _dtypes.int64 if type(value) is int else getattr(value, "dtype", dtype), None)
            )
            arguments.append(int(value) if type(value) is np.bool_ else value)
    out = operands.get("out")
    # Only a kernel that overwrites all of a buffer clears an earlier failure.
    overwrites = out is not None and "return" not in body and out._layout.size == out._data.size
    named = tuple(zip(operands, kinds, strict=True))
    state.plan(prepare, name, body, dtype, shape, named, overwrites).launch(*arguments)


def prepare(
    state: State,
    name: str,
    body: str,
    dtype: DType,
    shape: Shape,
    operands: Sequence[tuple[str, Operand]],
    overwrites: bool,
    numbers: Sequence[int] = (),
) -> Loop:
    """`numbers` are the values of the last operands, which a launch then leaves out."""
    layouts = {label: layout.broadcast(shape) for label, (_, _, layout) in operands if layout}
    size: int | Shape = math.prod(shape)
    if all(layout.is_contiguous or not any(layout.strides) for layout in layouts.values()):
        offsets = [layout.offset for layout in layouts.values()]
        constants = offsets if any(offsets) else []
        geometry, code = _flat_addresses(
            bool(constants), *[(label, layout.is_contiguous) for label, layout in layouts.items()]
        )
    elif not state.uses_groups and (rows := _row_addresses(shape, layouts)):
        geometry, code, constants, size = rows
    else:
        geometry, code, constants = addresses(shape, layouts, "i")
    params = tuple([(label, role, element) for label, (role, element, _) in operands])
    kernel = state.kernel(_kernel, name, body, dtype, params, geometry, code, overwrites)
    return Loop(
        state,
        kernel,
        [*numbers, *constants],
        size,
        next(iter(layouts.values())),
        group_for(state, kernel, size),
    )


def group_for(state: State, kernel: xb.Kernel, size: int | Shape) -> int | None:
    """Return the local size for an elementwise kernel, or None to leave it to the driver."""
    is_small = type(size) is int and 0 < size <= _ONE_GROUP and not state.uses_groups
    return min(_ONE_GROUP, kernel.max_local_size) if is_small else None


def _kernel(
    state: State,
    name: str,
    body: str,
    dtype: DType,
    operands: Sequence[tuple[str, str, DType]],
    geometry: str,
    code: str,
    overwrites: bool,
) -> xb.Kernel:
    params, store = [], ""
    for label, role, element in operands:
        kind, const = ctype(element), "" if label.startswith("out") else "const "
        if role == "index":
            code += f"const long {label} = {label}_at;\n"
        elif role == "array":
            params.append(f"{const}{kind} *{label}_data")
            code += f"const {kind} {label} = {label}_data[{label}_at];\n" if const else f"{kind} {label};\n"
            store += "" if const else f"{label}_data[{label}_at] = {label};"
        else:
            params.append(f"{const}{kind} *{label}" if role == "pointer" else f"{kind} {label}")
    kernel = state.context.elementwise(
        ", ".join(filter(None, [*params, geometry])),
        f"{code}{body};\n{store}",
        preamble=prelude(dtype, body),
        name=f"xp_{name}",
    )
    return kernel.with_access(out_data="w") if overwrites else kernel


@functools.cache
def _flat_addresses(has_offsets: bool, *operands: tuple[str, bool]) -> tuple[str, str]:
    """Like `addresses`, for operands that are either contiguous, as their flag says, or one element."""
    params, code = [], ""
    for label, is_contiguous in operands:
        params += [f"long {label}_offset"] * has_offsets
        code += (
            f"const long {label}_at = {'i' if is_contiguous else 0}{f' + {label}_offset' * has_offsets};\n"
        )
    return ", ".join(params), code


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
