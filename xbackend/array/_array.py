"""The array object. Its operators and methods call the functions of the namespace."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

import xbackend as xb

from ._devices import State
from ._dtypes import DType
from ._layout import Layout, Shape, dense
from ._operators import arithmetic, call, forward, in_place, prefix, reflected

_xp: Any = sys.modules[__name__.rpartition(".")[0]]
_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


class BadIndex(xb.Error, IndexError):
    """An index is out of bounds, or does not suit the array."""


class IndexFailed(xb.EventFailed, IndexError):
    """The data that was read depends on an index that the device found out of bounds."""


def _method(name: str) -> Callable[..., Array]:
    """Return a method for a function. As in numpy, the axis may be given by position."""

    def method(self: Array, axis: Any = ..., *, out: None = None, **options: Any) -> Any:
        if out is not None:
            raise xb.ArgumentError(f"{name} takes no out; assign its result with out[...] = result")
        if not options and axis is ...:
            return getattr(_xp, name)(self)
        if "ddof" in options:
            options["correction"] = options.pop("ddof")
        if options.get("dtype", ...) is None:
            del options["dtype"]
        return getattr(_xp, name)(self, **options, **({} if axis is ... else {"axis": axis}))

    method.__name__ = method.__qualname__ = name
    return method


class Array(xb.HasBuffer):
    """An array on a device. The functions of `xbackend.array` make them."""

    __slots__ = ("__weakref__", "_buffer", "_data", "_last_check", "_layout", "_state")
    __array_ufunc__ = None  # so numpy neither computes on a download, nor takes over `scalar * array`
    __hash__ = None  # type: ignore[assignment]

    _last_check: Any
    """Once it has been used as indices: what `_indexing` remembers of their check."""

    def __init__(self, state: State, data: xb.Buffer, layout: Layout, is_whole: bool = False) -> None:
        """`data` is contiguous, and views share it. If `is_whole`, it has the layout's shape."""
        self._state = state
        self._data = data
        self._layout = layout
        self._buffer = data if is_whole else None

    @property
    def device(self) -> xb.Context:
        return self._state.context

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def shape(self) -> Shape:
        return self._layout.shape

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def size(self) -> int:
        return self._layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes."""
        return tuple(stride * self.itemsize for stride in self._layout.strides)

    @property
    def buffer(self) -> xb.Buffer:
        """The same memory as a `Buffer`."""
        if self._buffer is None:
            layout, size = self._layout, self._layout.dtype.itemsize
            if not layout.fits_a_buffer:
                raise xb.ArgumentError("a reversed or broadcast array can't be a Buffer; use its copy()")
            if layout.is_contiguous and len(layout.shape) == 1 == self._data.ndim:
                self._buffer = self._data[layout.offset : layout.offset + layout.size]
            else:
                strides = [abs(stride) * size for stride in layout.strides]
                self._buffer = self._data.as_strided(layout.shape, strides, layout.offset * size)
        return self._buffer

    def _view(self, layout: Layout) -> Array:
        return Array(self._state, self._data, layout)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in _VERSIONS:
            raise xb.ArgumentError(
                f"the array API's versions are {', '.join(_VERSIONS)}, not {api_version!r}"
            )
        return _xp

    # Reading, which waits for the device

    def get(self, timeout: float | None = None) -> NDArray[Any]:
        """Wait for the data, and return it as a numpy array."""
        return download((self if self._layout.fits_a_buffer else self.copy()).buffer, timeout)

    def item(self, *, timeout: float | None = None) -> Any:
        if self._layout.size != 1:
            raise xb.ArgumentError(
                f"an array of the shape {self.shape} is not one number; use get, any or all"
            )
        return self.get(timeout).item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise xb.ArgumentError("an array can't become a numpy array without a copy")
        return self.get() if dtype is None else self.get().astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise xb.ArgumentError(f"an array of {self.dtype} with the shape {self.shape} is not an integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __str__(self) -> str:
        return _xp._printing.values(self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return _xp._printing.description(self)  # type: ignore[no-any-return]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if not self._layout.fits_a_buffer and copy is False:
            raise BufferError("a reversed or broadcast array can be exported only as a copy, and copy=False")
        buffer = (self if self._layout.fits_a_buffer else self.copy()).buffer
        return buffer.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    # Indexing and operators

    def __len__(self) -> int:
        if not self.shape:
            raise xb.ArgumentError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(_xp.any(self == value))

    def __getitem__(self, key: Any, /) -> Array:
        return _xp._indexing.get_item(self, key)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: Any, /) -> None:
        _xp._indexing.set_item(self, key, value)

    __add__, __radd__, __iadd__ = arithmetic("add")
    __sub__, __rsub__, __isub__ = arithmetic("subtract")
    __mul__, __rmul__, __imul__ = arithmetic("multiply")
    __truediv__, __rtruediv__, __itruediv__ = arithmetic("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = arithmetic("floor_divide")
    __mod__, __rmod__, __imod__ = arithmetic("remainder")
    __pow__, __rpow__, __ipow__ = call("pow"), reflected("pow"), in_place("pow")
    __and__, __rand__, __iand__ = arithmetic("bitwise_and")
    __or__, __ror__, __ior__ = arithmetic("bitwise_or")
    __xor__, __rxor__, __ixor__ = arithmetic("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = arithmetic("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = arithmetic("bitwise_right_shift")
    __matmul__ = call("matmul")
    __eq__, __ne__ = forward("equal"), forward("not_equal")
    __lt__, __le__ = forward("less"), forward("less_equal")
    __gt__, __ge__ = forward("greater"), forward("greater_equal")
    __abs__, __neg__, __pos__, __invert__ = map(prefix, ("abs", "negative", "positive", "bitwise_invert"))

    def __rmatmul__(self, other: Any, /) -> Array:
        return _xp.matmul(other, self)  # type: ignore[no-any-return]

    def __imatmul__(self, other: Any, /) -> Array:
        return _xp._products.update(self, other)  # type: ignore[no-any-return]

    # numpy's methods

    sum, prod, mean, std, var = (_method(name) for name in ("sum", "prod", "mean", "std", "var"))
    min, max, argmin, argmax = (_method(name) for name in ("min", "max", "argmin", "argmax"))
    all, any, argsort = (_method(name) for name in ("all", "any", "argsort"))

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Array:
        return getattr(_xp, name)(self, *arguments, **options)  # type: ignore[no-any-return]

    @property
    def T(self) -> Array:
        return self.transpose()

    @property
    def mT(self) -> Array:
        return self._call("matrix_transpose")

    @property
    def real(self) -> Array:
        return self._call("real")

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        return self._call("imag")

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise xb.ArgumentError(f"an array of {self.dtype} has no imaginary part to set")
        self.imag[...] = value

    def to_device(self, device: xb.Context, /, *, stream: None = None) -> Array:
        if stream is not None:
            raise xb.ArgumentError("order follows the data, so to_device takes no stream")
        return self._call("asarray", device=device)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        return _xp.astype(self, dtype, copy=copy)  # type: ignore[no-any-return]

    def copy(self) -> Array:
        """Return a new C-contiguous array with the same elements."""
        return _xp._copying.converted(self, self._layout.dtype)  # type: ignore[no-any-return]

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def fill(self, value: Any) -> None:
        _xp._copying.assign(self, value)

    def reshape(self, *shape: Any, copy: bool | None = None) -> Array:
        return self._call("reshape", shape[0] if len(shape) == 1 else shape, copy=copy)

    def ravel(self) -> Array:
        if self._layout.is_contiguous and self.ndim == 1:
            return self
        return self.reshape(-1, copy=not self._layout.is_contiguous)

    def flatten(self) -> Array:
        return self.reshape(-1, copy=True)

    def transpose(self, *axes: Any) -> Array:
        order = axes[0] if len(axes) == 1 else axes or None
        return self._call("permute_dims", range(self.ndim)[::-1] if order is None else order)

    def squeeze(self, axis: Any = None) -> Array:
        return self._call(
            "squeeze", [k for k, n in enumerate(self.shape) if n == 1] if axis is None else axis
        )

    def cumsum(self, axis: int | None = None, dtype: Any = None) -> Array:
        return (self.ravel() if axis is None else self)._call("cumulative_sum", axis=axis, dtype=dtype)

    def cumprod(self, axis: int | None = None, dtype: Any = None) -> Array:
        return (self.ravel() if axis is None else self)._call("cumulative_prod", axis=axis, dtype=dtype)

    def clip(self, min: Any = None, max: Any = None) -> Array:
        return self._call("clip", min, max)

    def round(self) -> Array:
        return self._call("round")

    def conj(self) -> Array:
        return self._call("conj")

    def nonzero(self) -> tuple[Array, ...]:
        return _xp.nonzero(self)  # type: ignore[no-any-return]


def download(buffer: xb.Buffer, timeout: float | None = None) -> NDArray[Any]:
    try:
        return buffer.get(timeout)
    except xb.EventFailed as failure:
        if isinstance(cause := failure.__cause__, BadIndex):
            raise IndexFailed(str(cause)) from cause
        raise


def new(state: State, shape: Shape, dtype: DType) -> Array:
    """Return an array that the next command must overwrite."""
    return Array(state, state.context.queue.empty(shape, dtype), dense(dtype, shape), True)


def blank(state: State, shape: Shape, dtype: DType) -> Array:
    """Return a new array for commands that can't promise to overwrite all of it.

    To the library they read it too, so after one failed replay of a recording all later ones would fail.
    A recorded fill prevents that.
    """
    context = state.context
    if context.queue.is_recording:
        context.queue.fill(data := context.queue.empty(shape, dtype), 0)
    else:
        data = context.empty(shape, dtype)
    return Array(state, data, dense(dtype, shape), True)
