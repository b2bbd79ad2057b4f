"""Kernels: checked, ordered launches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from .._base.errors import ArgumentError
from .._base.live import Live
from .._base.signature import KernelCode, Param
from .._base.values import Integers
from .._ops.arguments import is_pointer, usage
from .._ops.image_launcher import ImageLauncher, promised, takes_images
from .._ops.launcher import Forms, Launcher
from .._ops.recording import RECORDINGS
from .._ops.sizing import Sizing
from .event import NO_EVENTS, Event, commands_of, start_task

if TYPE_CHECKING:
    from .context import Context
    from .queue import Queue


class Kernel(Live):
    """A kernel of a program. It is compiled when first used."""

    def __init__(
        self, context: Context, forms: Forms, sizing: Sizing, name: str, params: tuple[Param, ...]
    ) -> None:
        self._context, self._engine, self._forms, self._sizing = context, context._engine, forms, sizing
        self._code, self._name, self._params = forms.code, name, params
        launcher = ImageLauncher if takes_images(params) else Launcher
        self._launcher = launcher(context._transfers, context._dispatcher, forms, params, name, sizing)
        self._order = context.queue._order
        self._variants: dict[object, Kernel] = {}
        self.__doc__ = usage(
            name, params, "global_size, local_size, global_offset, queue, wait_for", "an Event"
        )
        context._resources.kernels.add(self)

    @property
    def name(self) -> str:
        return self._name

    @property
    def params(self) -> tuple[Param, ...]:
        return self._params

    @property
    def max_local_size(self) -> int:
        """The most work-items in a group of this kernel. Asking compiles it."""
        self._engine.check()
        return self._forms.max_local_size()

    @property
    def preferred_local_multiple(self) -> int:
        """Groups of a multiple of this size suit the device best. Asking compiles the kernel."""
        self._engine.check()
        return self._forms.preferred_local_multiple()

    @property
    def build_log(self) -> str:
        """What the compiler says of this kernel, warnings included. Asking compiles it once more."""
        self._engine.check()
        return self._code.build_log

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({', '.join(param.name for param in self._params)})>"

    def build(self) -> Event:
        """Start compiling. Waiting on the event raises any `BuildError`."""
        return start_task(self._engine, f"build of kernel {self._name!r}", self._code.build)

    def with_access(self, /, **access: Literal["r", "w", "rw"]) -> Kernel:
        """The same kernel, with a promise of how it uses these pointers. "w" overwrites the whole buffer."""
        pointers = [param.name for param in self._params if is_pointer(param) or param.image_ndim]
        for name, mode in access.items():
            if name not in pointers:
                raise ArgumentError(f"kernel {self.name!r} has no buffer parameter {name!r}, only {pointers}")
            if not isinstance(mode, str) or mode not in ("r", "w", "rw"):
                raise ArgumentError(f"kernel {self.name!r}: {name}={mode!r} must be 'r', 'w' or 'rw'")
        params = tuple(
            promised(self._name, p, access[p.name]) if p.name in access else p for p in self._params
        )
        if (key := tuple((param.access, param.overwrites) for param in params)) not in self._variants:
            self._variants[key] = Kernel(self._context, self._forms, self._sizing, self._name, params)
        return self._variants[key]

    def __call__(
        self,
        *args: Any,
        global_size: Integers | None = None,
        local_size: Integers | None = None,
        queue: Queue | None = None,
        wait_for: Iterable[Event] | None = NO_EVENTS,
        global_offset: Integers | None = None,
    ) -> Event:
        """Enqueue a launch. Only an elementwise kernel has a default `global_size`."""
        order = self._order if queue is None else self._context._order_of(queue)
        commands = () if wait_for is NO_EVENTS else commands_of(wait_for)
        event = Event()
        if RECORDINGS:
            dispatcher = self._context._dispatcher
            recorded = dispatcher.recording(order) is not None
            operation = self._launcher.prepare(args, global_size, local_size, global_offset, recorded)
            event._command = dispatcher.run(operation, order, commands)
            return event
        prepare = self._launcher.prepare
        event._command = self._engine.submit(
            prepare(args, global_size, local_size, global_offset, False), order, commands
        )
        return event


def plain_kernel(context: Context, code: KernelCode) -> Kernel:
    forms = Forms(context._engine, code)
    sizing = Sizing(code.name, context._engine.info, code.required_local_size, forms.max_local_size)
    return Kernel(context, forms, sizing, code.name, code.params)
