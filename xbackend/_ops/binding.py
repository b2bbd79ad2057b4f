"""A plugin's kernel object, with the arguments that it currently holds."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.signature import Param
from .._engine.command import Direct, Step
from ..plugin import Handle, Kernel, Size
from .arguments import is_pointer

UNSET = object()


class Binding(Direct):
    """It is used under the engine's lock. Values are memory handles, bytes, or sizes of local memory."""

    def __init__(self, name: str, kernel: Kernel, params: Sequence[Param], offsets: int = 0) -> None:
        super().__init__(f"kernel {name!r}")
        self.kernel = kernel
        self.setters = [
            kernel.set_memory
            if is_pointer(p)
            else kernel.set_local
            if p.space == "local"
            else kernel.set_value
            for p in params
        ] + [kernel.set_value] * offsets
        self.current: list[Handle] = [UNSET] * len(self.setters)

    def forget(self) -> None:
        self.current[:] = [UNSET] * len(self.current)

    def step(self, values: Sequence[Handle], grid: Size, group: Size | None) -> Step:
        return _Step(self, tuple(values), grid, group)

    def fixed_step(self, values: Sequence[Handle], grid: Size, group: Size | None) -> Step:
        """For a binding that serves this step alone, so that its arguments are set only once."""
        self._set(values)
        launch = self.kernel.launch
        return lambda queue, wait_for, keep=self: launch(queue, grid, group, wait_for)  # type: ignore[misc]

    def _set(self, values: Sequence[Handle]) -> None:
        current = self.current
        for index, value in enumerate(values):
            if value is not current[index]:
                current[index] = UNSET
                self.setters[index](index, value)
                current[index] = value


class _Step:
    """One object for the garbage collector to visit, where a partial or a closure would be several."""

    __slots__ = ("binding", "grid", "group", "values")

    def __init__(self, binding: Binding, values: Sequence[Handle], grid: Size, group: Size | None) -> None:
        self.binding, self.values, self.grid, self.group = binding, values, grid, group

    def __call__(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        self.binding._set(self.values)
        return self.binding.kernel.launch(queue, self.grid, self.group, wait_for)
