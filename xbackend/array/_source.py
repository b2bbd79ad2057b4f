"""Pieces of OpenCL C that the generated kernels share: types, conversions and strided addresses."""

from __future__ import annotations

import functools
import string
from collections.abc import Mapping, Sequence
from importlib import resources

import xbackend as xb

from ._dtypes import DType, real_part
from ._layout import Layout, collapsed


@functools.cache
def read(name: str) -> str:
    return resources.files(__name__.rpartition(".")[0]).joinpath("kernels", name).read_text("utf-8")


@functools.cache
def ctype(dtype: DType) -> str:
    if dtype.kind == "c":
        return xb.ctype(real_part(dtype)) + "2"
    return "uchar" if dtype.kind == "b" else xb.ctype(dtype)


def convert(value: str, source: DType, target: DType) -> str:
    """Return an expression for a value in another dtype. A bool becomes 0 or 1, whatever its byte holds."""
    if source.kind == "b":
        value = f"({value} != 0)"
    if target.kind == "b":
        return f"({value}.x != 0 || {value}.y != 0)" if source.kind == "c" else f"({value} != 0)"
    if source.kind == "c" and target.kind != "c":
        raise xb.ArgumentError(
            f"converting {source} to {target} would drop the imaginary part; use real or abs"
        )
    if source.kind == "f" and target.kind in "iu" and target.name not in ("int32", "int64"):
        # In C a value that the target can't hold is undefined. Through a wider type it wraps, as in numpy.
        if target.itemsize == 8:
            return f"({value} < 0 ? (ulong)(long){value} : (ulong){value})"
        value = f"({'long' if target.itemsize == 4 else 'int'}){value}"
    if target.kind != "c":
        return f"({ctype(target)}){value}"
    if source.kind == "c":
        return f"convert_{ctype(target)}({value})"
    return f"({ctype(target)})(({ctype(real_part(target))}){value}, 0)"


def prelude(dtype: DType, code: str) -> str:
    """Return the types and functions that code computing in this dtype may use.

    `T` is the dtype, `R` its real part, and `U` an unsigned type in which integers wrap.
    """
    types = f"typedef {ctype(dtype)} T;\ntypedef {ctype(real_part(dtype))} R;\n"
    types += f"typedef {'ulong' if dtype.itemsize >= 8 else 'uint'} U;\n#define BITS {8 * dtype.itemsize}\n"
    if "xp_" not in code and "xb_c" not in code:
        return types
    return types + read({"f": "real.cl", "c": "complex.cl"}.get(dtype.kind, "integer.cl"))


def fill_in(template: str, **values: object) -> str:
    return string.Template(template).substitute(values)


def addresses(shape: Sequence[int], layouts: Mapping[str, Layout], index: str) -> tuple[str, str, list[int]]:
    """Return the parameters, statements and arguments that set `NAME_at` to each operand's element `index`.

    Ranks are rounded up to a power of two, so that few shapes need a kernel of their own.
    """
    lengths, steps = collapsed(shape, [layout.strides for layout in layouts.values()])
    rank = max(2, 1 << (len(lengths) - 1).bit_length())
    padding = rank - len(lengths)
    arguments = [*lengths, *[1] * padding][1:]
    for layout, strides in zip(layouts.values(), steps, strict=True):
        arguments += [layout.offset, *strides, *[0] * padding]
    is_small = all(layout.size < 1 << 32 for layout in layouts.values())
    params, code = _addressing(tuple(layouts), rank, "uint" if is_small else "ulong", index)
    return params, code, arguments


@functools.cache
def _addressing(names: tuple[str, ...], rank: int, counter: str, index: str) -> tuple[str, str]:
    params = [f"{counter} length{k}" for k in range(1, rank)]
    code = f"{counter} place0 = {index};\n"
    for k in range(rank - 1, 0, -1):
        code += f"const {counter} place{k} = place0 % length{k}; place0 /= length{k};\n"
    for name in names:
        params += [f"long {name}_offset", *(f"long {name}_stride{k}" for k in range(rank))]
        terms = "".join(f" + place{k} * {name}_stride{k}" for k in range(rank))
        code += f"long {name}_at = {name}_offset{terms};\n"
    return ", ".join(params), code
