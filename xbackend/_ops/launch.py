"""A launch as data, and the plugin's kernel object that it is lowered to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._engine import Engine, Operation
from ..plugin import Handle, Kernel, LocalMemory
from .scalars import Blank, fill_in


class KernelObject:
    """A plugin's kernel."""

    def __init__(self, engine: Engine, program: Handle, name: str, local: list[int]) -> None:
        """`local` has the positions of the `local` pointers."""
        self.engine, self.local = engine, local
        self.kernel: Kernel = engine.call(engine.session.kernel, program, name)
        self.launch: Callable[..., Handle] = self.kernel.launch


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
        kernel, values = self.kernel, self.values
        if kernel.local:
            values = [LocalMemory(v) if i in kernel.local else v for i, v in enumerate(values)]
        return kernel.launch(queue, values, self.grid, self.group, self.offset, wait_for)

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
