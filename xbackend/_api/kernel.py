"""Kernels: checked, ordered launches."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .._base.errors import ArgumentError, ClosedError, Unsupported
from .._base.live import Live
from .._base.signature import KernelCode, Param
from .._base.values import describe
from .._engine.command import Access, Operation, Step
from .._ops import arguments as _arguments
from .._ops.arguments import Local, is_pointer
from .._ops.binding import Binding
from .._ops.view_copies import copy_views
from ..plugin import Handle, Size
from .buffer import Buffer
from .event import Event, commands_of

if TYPE_CHECKING:
    from .context import Context
    from .queue import Queue


class Kernel(Live):
    """A kernel of a program. It is compiled when first used."""

    def __init__(self, context: Context, code: KernelCode, sized_by_output: bool = False) -> None:
        self._context, self._engine, self._code = context, context._engine, code
        self._sized_by_output = sized_by_output
        self._bindings: dict[bool, Binding] = {}
        self._variants: dict[tuple[Param, ...], Kernel] = {}
        self._declare(code.params)

    def _declare(self, params: tuple[Param, ...]) -> None:
        self._params = params
        self._accepted: list[object] = [None] * len(params)
        """The dtype that each pointer last accepted."""
        written = (i for i, param in enumerate(params) if is_pointer(param) and param.access != "r")
        self._output = next(written, None) if self._sized_by_output else None

    @property
    def name(self) -> str:
        return self._code.name

    @property
    def params(self) -> tuple[Param, ...]:
        return self._params

    @property
    def max_local_size(self) -> int:
        """The most work-items in a group of this kernel. Asking compiles it."""
        self._engine.check()
        return self._binding().kernel.max_local_size

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(param.name for param in self._params)})>"

    def with_access(self, /, **access: Literal["r", "w", "rw"]) -> Kernel:
        """The same kernel, with a promise of how it uses these pointers. "w" overwrites the whole buffer."""
        pointers = [param.name for param in self._params if is_pointer(param)]
        for name, mode in access.items():
            if name not in pointers:
                raise ArgumentError(f"kernel {self.name!r} has no buffer parameter {name!r}, only {pointers}")
            if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
                raise ArgumentError(f"kernel {self.name!r}: {name}={mode!r} must be 'r', 'w' or 'rw'")
        params = tuple(p._replace(access=access[p.name]) if p.name in access else p for p in self._params)
        if params not in self._variants:
            variant = Kernel(self._context, self._code, self._sized_by_output)
            variant._declare(params)
            variant._bindings = self._bindings
            self._variants[params] = variant
        return self._variants[params]

    def __call__(
        self,
        *args: Any,
        global_size: int | Sequence[int] | None = None,
        local_size: int | Sequence[int] | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] = (),
    ) -> Event:
        """Enqueue a launch. Only an elementwise kernel has a default `global_size`."""
        event = self._launch(args, global_size, local_size, queue, wait_for)
        if type(self) is Kernel and False in self._bindings:
            from .launcher import generate

            # Python looks `__call__` up on the class, so each kernel gets one of its own.
            call = generate(self, self._bindings[False])
            call.__doc__ = Kernel.__call__.__doc__
            self.__class__ = type("Kernel", (Kernel,), {"__call__": call, "__module__": __name__})
        return event

    def _launch(
        self, args: Sequence[Any], global_size: Any, local_size: Any, queue: Queue | None, wait_for: Any
    ) -> Event:
        engine = self._engine
        queue = self._context._queue_for(queue)
        commands = commands_of(engine, wait_for)
        values = self._check(args)
        if global_size is None:
            if self._output is None or args[self._output] is None:
                raise ArgumentError(f"kernel {self.name!r} needs a global_size")
            global_size = args[self._output].size
        grid, group = self._sizes(global_size, local_size)
        buffers = {i: value for i, value in enumerate(values) if type(value) is Buffer}
        operation = Operation(f"kernel {self.name!r}", keep=[self, *buffers.values()])
        operation.accesses = accesses = list[Access]()
        for i, buffer in buffers.items():
            mode = self._params[i].access
            # An empty launch overwrites nothing, so it must not clear a failure.
            (access,) = buffer._accesses("rw" if mode == "w" and 0 in grid else mode)
            accesses.insert(len(accesses) if access[3] == "w" else 0, access)
        if 0 in grid:
            operation.steps = [engine.session.marker]
            return queue._submit(operation, commands)
        operation.steps = self._steps(operation, values, buffers, grid, group, queue._recording() is not None)
        operation.only_launches = len(operation.steps) == 1
        event = queue._submit(operation, commands)
        self._bind_segments(buffers.values())
        return event

    def _check(self, args: Sequence[Any]) -> list[Any]:
        """For each parameter: a non-empty buffer or None, a size of local memory, or bytes."""
        if self._code.unsupported:
            raise Unsupported(self._code.unsupported)
        if len(args) != len(self._params):
            names = ", ".join(param.name for param in self._params)
            raise ArgumentError(
                f"kernel {self.name!r} takes {len(self._params)} arguments ({names}), not {len(args)}"
            )
        values: list[Any] = []
        local_bytes = 0
        for i, (param, arg) in enumerate(zip(self._params, args, strict=True)):
            try:
                if param.space == "private":
                    values.append(_arguments.value_bytes(param, arg))
                elif param.space != "local":
                    values.append(self._check_buffer(i, param, arg))
                elif not isinstance(arg, Local):
                    raise ValueError("local memory takes xb.Local(nbytes)")
                elif (local_bytes := local_bytes + arg.nbytes) > (most := self._engine.info.local_memory):
                    raise ValueError(f"{local_bytes} bytes of local memory is over the device's {most}")
                else:
                    values.append(arg.nbytes)
            except ValueError as error:
                given = f"a buffer of {_spell(arg.dtype)}" if isinstance(arg, Buffer) else describe(arg)
                where = f"kernel {self.name!r}, parameter {param.name!r}"
                reason = f": {error}" if str(error) else ""
                raise ArgumentError(f"{where}: expected {_expected(param)}, got {given}{reason}") from None
        return values

    def _check_buffer(self, index: int, param: Param, arg: object) -> Buffer | None:
        if arg is None:
            return None
        if type(arg) is not Buffer:
            raise ValueError("a pointer takes a Buffer (see to_device) or None")
        if arg._context is not self._context:
            raise ValueError("it belongs to another context")
        if arg._storage.lease is None:
            raise ClosedError(f"kernel {self.name!r}, parameter {param.name!r}: the buffer has been freed")
        if arg._dtype is not self._accepted[index]:
            if not _arguments.pointer_accepts(param, arg._dtype):
                raise ValueError
            self._accepted[index] = arg._dtype
        if not arg._nbytes:
            return None
        if arg._offset % param.alignment:
            raise ValueError(f"the view does not start at a multiple of {param.alignment} bytes")
        return arg

    def _sizes(self, global_size: object, local_size: object) -> tuple[Size, Size | None]:
        grid, group = _arguments.sizes(self.name, global_size, local_size, self._code.required_local_size)
        if group is not None:
            _arguments.check_group(self.name, group, self.max_local_size, self._engine.info.max_local_shape)
        return grid, group

    def _binding(self, shifted: bool = False, fresh: bool = False) -> Binding:
        if not fresh and shifted in self._bindings:
            return self._bindings[shifted]
        if self._code.unsupported:
            raise Unsupported(self._code.unsupported)
        loaded = self._code.load_shifted() if shifted else self._code.load()
        assert loaded is not None
        offsets = sum(map(is_pointer, self._params)) if shifted else 0
        with self._engine.lock:  # so that no thread is in the driver once the context has closed
            self._engine.check()
            binding = Binding(self.name, self._engine.session.kernel(*loaded), self._params, offsets)
            return binding if fresh else self._bindings.setdefault(shifted, binding)

    def _steps(
        self,
        operation: Operation,
        values: list[Any],
        buffers: dict[int, Buffer],
        grid: Size,
        group: Size | None,
        recording: bool,
    ) -> list[Step]:
        """The launch, with whatever its views need."""
        alignment = self._engine.info.view_alignment
        before: list[Step] = []
        after: list[Step] = []
        shifted = False
        # Where views are objects of the driver, the kernel adds the offsets instead. Using such an object
        # while another command uses its parent is undefined, and drivers do get it wrong.
        if alignment > 1 and any(buffer._offset for buffer in buffers.values()):
            shifted = self._code.load_shifted() is not None
            if not shifted:
                before, buffers, after = copy_views(operation, self._params, buffers, alignment)
        binding = self._binding(shifted, fresh=recording)
        with self._engine.lock:
            self._engine.check_accesses(operation.accesses)
            for i, buffer in buffers.items():
                values[i] = buffer._storage.block.handle if shifted else self._handle(buffer)
            if shifted:
                pointers = (i for i, param in enumerate(self._params) if is_pointer(param))
                values += [
                    (buffers[i]._offset if i in buffers else 0).to_bytes(8, sys.byteorder) for i in pointers
                ]
            return [*before, (binding.fixed_step if recording else binding.step)(values, grid, group), *after]

    def _handle(self, buffer: Buffer) -> Handle:
        memory = buffer._storage.block.handle
        return self._engine.session.view(memory, buffer._offset, buffer._nbytes) if buffer._offset else memory

    def _bind_segments(self, buffers: Iterable[Buffer]) -> None:
        """Let the next launch on these buffers be direct."""
        alignment = self._engine.info.view_alignment
        for buffer in buffers:
            if buffer._segment.owner is None and (alignment == 1 or not buffer._offset):
                with self._engine.lock:
                    segment = buffer._storage.ranges.exactly(buffer._offset, buffer._offset + buffer._nbytes)
                    if segment is not None and buffer._storage.lease is not None and not self._engine.closed:
                        segment.handle, buffer._segment = self._handle(buffer), segment


def _spell(dtype: Any) -> str:
    """numpy's name for a dtype, and C's too if it has one."""
    from .._base.ctype import ctype

    try:
        return f"{dtype} ({ctype(dtype)})"
    except (TypeError, Unsupported):
        return f"{dtype} ({dtype.itemsize} bytes)"


def _expected(param: Param) -> str:
    if param.dtype is None or param.space == "local":
        return param.ctype
    return (
        f"{param.ctype} ({param.dtype.itemsize} bytes)"
        if param.dtype.kind == "V"
        else f"{param.ctype} ({param.dtype})"
    )
