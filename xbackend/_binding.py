"""A plugin's kernel object, with the arguments that it currently holds."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ._arguments import is_pointer
from ._engine.command import Direct, Step
from ._signature import Param
from .plugin import Handle, Kernel, Size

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
        return functools.partial(Binding._launch, self, values, grid, group)

    def fixed_step(self, values: Sequence[Handle], grid: Size, group: Size | None) -> Step:
        """For a binding that serves this step alone, so that its arguments are set only once."""
        self._set(values)
        launch = self.kernel.launch
        return lambda queue, wait_for, keep=self: launch(queue, grid, group, wait_for)  # type: ignore[misc]

    def _launch(
        self,
        values: Sequence[Handle],
        grid: Size,
        group: Size | None,
        queue: Handle,
        wait_for: Sequence[Handle],
    ) -> Handle:
        self._set(values)
        return self.kernel.launch(queue, grid, group, wait_for)

    def _set(self, values: Sequence[Handle]) -> None:
        current = self.current
        for index, value in enumerate(values):
            if value is not current[index]:
                current[index] = UNSET
                self.setters[index](index, value)
                current[index] = value
