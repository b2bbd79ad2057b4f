"""Random arrays from the Philox generator of `<xbackend/random.h>`."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

import xbackend as xb

from . import _dtypes
from ._array import Array
from ._copying import asarray
from ._devices import State, resolve, state_of
from ._dtypes import DType, checked, implied, require
from ._elementwise import update
from ._layout import Layout, Shape, as_shape, broadcast_shapes, dense
from ._loop import Loop, group_for
from ._source import ctype

__all__ = ["Generator", "default_rng"]

Size = int | Shape | None

# All 128 bits go into one integer, so that no bound has a bias above 2^-64. A bound of 0 stands for 2^64.
_INTEGER = """
    const ulong high = upsample(bits.y, bits.x), below = mul_hi(upsample(bits.w, bits.z), bound);
    out[i] = low + (bound ? mul_hi(high, bound) + (high * bound + below < below) : high)
"""


class Generator:
    """A stream of random arrays on one device. `default_rng` makes one.

    Each draw has a number of its own. One that is recorded adds a count that it keeps on the device, in the
    upper 32 bits, so each replay gives new numbers. The kernels claim to overwrite that count. Any value of
    it will do, and as its readers they would all fail once one replay had.
    """

    def __init__(self, seed: Any = None, device: xb.Context | None = None) -> None:
        self._context = resolve(device)
        self._state = state_of(self._context)
        self._seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        self._draws = itertools.count()
        self._replays = self._context.zeros((), _dtypes.uint64)

    def random(self, size: Size = None, dtype: Any = None) -> Array:
        """Return uniform numbers in [0, 1)."""
        return self._draw("uniform", size, dtype)

    def standard_normal(self, size: Size = None, dtype: Any = None) -> Array:
        return self._draw("normal", size, dtype)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None, dtype: Any = None) -> Array:
        """Return uniform numbers from `low` to `high`, which may be arrays."""
        low, high = self._parameter(low), self._parameter(high)
        return _scaled(self.random(_size(size, low, high), dtype), high - low, low)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None, dtype: Any = None) -> Array:
        """Return normal numbers with the mean `loc` and the deviation `scale`, which may be arrays."""
        loc, scale = self._parameter(loc), self._parameter(scale)
        if isinstance(scale, float) and scale < 0:
            raise xb.ArgumentError(f"a standard deviation can't be negative, as {scale} is")
        return _scaled(self.standard_normal(_size(size, loc, scale), dtype), scale, loc)

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Size = None,
        dtype: Any = _dtypes.int64,
        endpoint: bool = False,
    ) -> Array:
        """Return integers from `low` up to `high`, which is included only with `endpoint`."""
        low, high = map(operator.index, (0, low) if high is None else (low, high))
        dtype, high = checked(dtype, self._context), high + bool(endpoint)
        require("integers", dtype, "biu")
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not least <= low < high <= most + 1:
            raise xb.ArgumentError(f"the range from {low} to {high - 1} is empty, or doesn't fit {dtype}")
        return self._draw("integers", size, dtype, low % 2**64, (high - low) % 2**64)

    def _parameter(self, value: Any) -> Any:
        if type(value) is xb.Placeholder:
            return value
        return float(value) if np.isscalar(value) else asarray(value, device=self._context)  # type: ignore[arg-type]

    def _draw(self, name: str, size: Size, dtype: Any, *arguments: int) -> Array:
        state, key = self._state, (name, size if type(size) is int else _shape(size), dtype)
        loop, trimmed = state.plans.get(key) or state.remember(key, _plan(state, name, _shape(size), dtype))
        replays = self._replays if self._context.queue.is_recording else None
        out = loop.result(*arguments, self._seed, next(self._draws), replays)
        if replays is not None:
            count = self._context.elementwise("ulong *replays", "++*replays", name="xp_count_replay")
            count.with_access(replays="w")(replays)
        return out if trimmed is None else Array(state, out._data[: trimmed.size], trimmed)


def _plan(state: State, name: str, shape: Shape, dtype: Any) -> tuple[Loop, Layout | None]:
    """Return a loop that makes whole blocks of 128 bits, and the result's layout if those are too many."""
    dtype = implied(_dtypes.float64, state.context) if dtype is None else checked(dtype, state.context)
    if name != "integers":
        require("drawing floats", dtype, "f")
    layout, lanes = dense(dtype, shape), 1 if name == "integers" else 16 // dtype.itemsize
    blocks, kernel = -(-layout.size // lanes), state.kernel(_kernel, name, dtype, lanes)
    made = dense(dtype, (blocks * lanes,)) if layout.size % lanes else layout
    loop = Loop(state, kernel, (), blocks, made, group_for(state, kernel, blocks))
    return loop, None if made is layout else layout


def _kernel(state: State, name: str, dtype: DType, lanes: int) -> xb.Kernel:
    if name == "integers":
        params, body = f"{ctype(dtype)} *out, ulong low, ulong bound", _INTEGER
    else:
        params, body = f"{ctype(dtype)}{lanes} *out", f"out[i] = xb_{name}{'_double' * (lanes == 2)}(bits)"
    return state.context.elementwise(
        f"{params}, ulong seed, ulong draw, ulong *replays",
        f"const uint4 bits = xb_random(seed, i, draw + (replays ? *replays << 32 : 0)); {body}",
        preamble="#include <xbackend/random.h>",
        name=f"xp_{name}",
    ).with_access(out="w", replays="w")


def _shape(size: Size) -> Shape:
    return () if size is None else as_shape(size)


def _size(size: Size, *parameters: Any) -> Size:
    return broadcast_shapes(*(getattr(each, "shape", ()) for each in parameters)) if size is None else size


def _scaled(x: Array, factor: Any, shift: Any) -> Array:
    """Two kernels can't be fused into one operation with another rounding, so all devices agree."""
    if not (isinstance(factor, float) and factor == 1):
        update("multiply", x, factor)
    return x if isinstance(shift, float) and shift == 0 else update("add", x, shift)


def default_rng(seed: Any = None, *, device: xb.Context | None = None) -> Generator:
    """Return a generator. With no seed, the operating system gives one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device)
