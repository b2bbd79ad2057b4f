"""Matrix, vector and tensor products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import xbackend as xb

from ._array import Array, new
from ._copying import asarray, assign, compact, together
from ._devices import State
from ._dtypes import DType, result_type
from ._elementwise import apply
from ._folding import Fold, fold
from ._layout import as_axes, common_shape
from ._manipulation import broadcast_to, moveaxis, reshape
from ._source import prelude, read

_PRODUCT = {"b": "x && y", "i": "(U)x * (U)y", "u": "(U)x * (U)y", "f": "x * y", "c": "xb_cmul(x, y)"}
_MULTIPLY_ADD = {
    "b": "(sum || (p && q))",
    "i": "((U)sum + (U)p * (U)q)",
    "u": "((U)sum + (U)p * (U)q)",
    "f": "(sum + p * q)",
    "c": "(sum + xb_cmul(p, q))",
}


def _promoted(x1: Any, x2: Any) -> tuple[Array, Array]:
    a, b = together(x1, x2)
    if a._layout.dtype is b._layout.dtype:
        return a, b
    dtype = result_type(a, b)
    return asarray(a, dtype=dtype), asarray(b, dtype=dtype)


def _dot(a: Array, b: Array, term: str) -> Array:
    """Sum products along the last axis, with no array of them."""
    shape = common_shape(a.shape, b.shape)
    a = a._view(a._layout.broadcast(shape))
    return fold(Fold("add", a.dtype, term), a, (len(shape) - 1,), y=b)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    a, b = (moveaxis(x, axis, -1) for x in _promoted(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise xb.ArgumentError(f"the shapes {np.shape(x1)} and {np.shape(x2)} differ along the axis {axis}")
    return _dot(a, b, "xb_cmul(xb_conj(x), y)" if a.dtype.kind == "c" else _PRODUCT[a.dtype.kind])


def matmul(x1: Array, x2: Array, /) -> Array:
    a, b = _promoted(x1, x2)
    if len(a._layout.shape) == 1 and a._layout.shape == b._layout.shape:
        return fold(Fold("add", a.dtype, _PRODUCT[a.dtype.kind]), a, (0,), y=b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise xb.ArgumentError(f"can't multiply matrices of the shapes {a.shape} and {b.shape}")
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    (m, k), n = a.shape[-2:], b.shape[-1]
    # With few results the kernels for matrices would leave most of the device idle, so use a reduction.
    if min(m, n) <= 1 or not k or m * n * math.prod(batch) <= min(k, 4096):
        rows, columns = a[..., :, None, :], b.mT[..., None, :, :]
        if n == 1:  # the first operand's strides decide how the reduction reads
            return reshape(_dot(rows, columns, _PRODUCT[a.dtype.kind]), shape)
        return reshape(_dot(columns, rows, _PRODUCT[a.dtype.kind]), shape)

    if k > a.device.device.max_loop_iterations // 32:  # each step along k has small loops of its own
        halves = [matmul(a[..., part], b[..., part, :]) for part in (slice(k // 2), slice(k // 2, k))]
        return apply("add", halves)

    state, count, out = a._state, math.prod(batch), new(a._state, shape, a.dtype)
    if not count:
        return out
    steps = [0 if math.prod(x.shape[:-2]) == 1 else x.shape[-2] * x.shape[-1] for x in (a, b)]
    a, b = (
        broadcast_to(x, (*batch, *x.shape[-2:])) if step else x for x, step in zip((a, b), steps, strict=True)
    )
    arguments = out._data, compact(a), compact(b), m, n, k, *steps
    side = 128 if a.itemsize <= 4 else 64
    if state.uses_groups and min(m, n) >= 32:
        groups = count * -(-m // side) * -(-n // side)
        state.kernel(_kernel, "tiles", a.dtype, side)(*arguments, global_size=256 * groups, local_size=256)
    else:
        width = n if n < 16 else n + -n % 16
        state.kernel(_kernel, "strips", a.dtype, side)(*arguments, global_size=(width, count * -(-m // 8)))
    return out


def _kernel(state: State, name: str, dtype: DType, side: int) -> xb.Kernel:
    formula = _MULTIPLY_ADD[dtype.kind]
    source = f"{prelude(dtype, formula)}#define MULTIPLY_ADD(sum, p, q) {formula}\n{read('matmul.cl')}"
    return state.context.program(source, defines={"SIDE": side})[f"xp_matmul_{name}"].with_access(out="w")


def update(x: Array, other: Any) -> Array:
    """Do `x @= other`."""
    product = matmul(x, other)
    if product.shape != x.shape or not np.can_cast(product.dtype, x.dtype, "same_kind"):
        raise xb.ArgumentError(
            f"a product of {product.shape} {product.dtype} can't update {x.shape} {x.dtype}"
        )
    assign(x, product)
    return x


def tensordot(x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Array:
    a, b = _promoted(x1, x2)
    pair = axes if isinstance(axes, Sequence) else (range(-axes, 0), range(axes))
    first, second = as_axes(pair[0], a.ndim), as_axes(pair[1], b.ndim)
    if [a.shape[k] for k in first] != [b.shape[k] for k in second]:
        raise xb.ArgumentError(
            f"the shapes {a.shape} and {b.shape} differ along the axes {first} and {second}"
        )
    count = len(first)
    a, b = moveaxis(a, first, tuple(range(-count, 0))), moveaxis(b, second, tuple(range(count)))
    rows, columns, k = a.shape[: a.ndim - count], b.shape[count:], math.prod(b.shape[:count])
    return reshape(
        matmul(reshape(a, (math.prod(rows), k)), reshape(b, (k, math.prod(columns)))), rows + columns
    )
