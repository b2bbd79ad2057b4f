"""A launch as data, and the plugin's kernel object that it is lowered to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from .._engine import Engine, Operation
from ..plugin import Handle, Kernel
from .scalars import Blank, fill_in

_UNSET: Final = object()


class KernelObject:
    """A plugin's kernel, and the arguments that it holds. Only `send` changes them, under the lock."""

    _holds: list[Any] | None = None

    def __init__(self, engine: Engine, program: Handle, name: str, local: list[int]) -> None:
        """`local` has the positions of the `local` pointers."""
        kernel: Kernel = engine.call(engine.session.kernel, program, name)
        self.engine = engine
        self.kernel = kernel
        self.launch: Callable[..., Handle] = kernel.launch
        self._set_value: Callable[[int, bytes], None] = kernel.set_value
        self._set_memory: Callable[[int, Handle], None] = kernel.set_memory
        self._local = local
        self._current: list[Any] = []

    def load(self, values: list[Any]) -> None:
        """Each is bytes, a size of local memory, or a handle."""
        if values is self._holds:
            return
        self._holds = None
        current = self._current
        while len(current) < len(values):
            current.append(_UNSET)
        for index, value in enumerate(values):
            held = current[index]
            if value is held:
                continue
            if type(value) is bytes:
                if type(held) is bytes and value == held:
                    continue
                current[index] = _UNSET
                self._set_value(index, value)
            else:
                current[index] = _UNSET
                if self._local and index in self._local:
                    self.kernel.set_local(index, value)
                else:
                    self._set_memory(index, value)
            current[index] = value
        self._holds = values


class Launch(Operation):
    offset: object = None
    """A global offset that the plugin takes."""
    blanks: list[Blank] | None = None

    def __init__(
        self, label: str, kernel: KernelObject, values: list[Any], grid: object, group: object
    ) -> None:
        self.label = label
        self.kernel = kernel
        self.values = values
        self.grid = grid
        self.group = group
        self.keep = kernel
        self.keeps_event = False

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        kernel = self.kernel
        kernel.load(self.values)
        if self.offset is None:
            return kernel.launch(queue, self.grid, self.group, wait_for)
        launch_at: Callable[..., Handle] = kernel.engine.session.launch_at
        return launch_at(queue, kernel.kernel, self.offset, self.grid, self.group, wait_for)

    def placeholders(self) -> list[str]:
        return [blank.name for blank in self.blanks or []]

    def is_incomplete(self) -> bool:
        return self.blanks is not None

    def given(self, values: Mapping[str, object]) -> Operation:
        if self.blanks is None:
            return self
        arguments = self.values.copy()
        twin = Launch(self.label, self.kernel, arguments, self.grid, self.group)
        twin.offset, twin.blanks = self.offset, fill_in(self.blanks, values, arguments)
        return self.resembled_by(twin)
