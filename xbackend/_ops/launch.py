"""A launch as data, and the plugin's kernel object that it is lowered to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._engine import Engine, Operation
from ..plugin import Handle, Kernel
from .scalars import Blank, fill_in


class KernelObject:
    """A plugin's kernel."""

    def __init__(self, engine: Engine, program: Handle, name: str) -> None:
        self.kernel: Kernel = engine.call(engine.session.kernel, program, name)
        self.launch: Callable[..., Handle] = self.kernel.launch


class Launch(Operation):
    keeps_event = False
    blanks: Sequence[Blank] = ()

    def __init__(
        self, label: str, kernel: KernelObject, values: list[Any], size: object, group: object
    ) -> None:
        self.label = label
        self.launch = kernel.launch
        self.values = values
        self.size = size
        self.group = group
        self.offset: object = None
        """A global offset that the plugin takes."""

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.launch(queue, self.values, self.size, self.group, self.offset, wait_for)

    def leave_blank(self, blanks: Sequence[Blank]) -> None:
        self.blanks, self.placeholders = blanks, [blank.name for blank in blanks]

    def given(self, values: Mapping[str, object]) -> Operation:
        if not self.blanks:
            return self
        twin = self.twin()
        twin.values = self.values.copy()
        twin.leave_blank(fill_in(self.blanks, values, twin.values))
        return twin


class EmptyLaunch(Launch):
    """It only keeps its place. Its placeholders still need values, so that no size is a special case."""

    def __init__(self, label: str, marker: Callable[..., Handle], values: list[Any]) -> None:
        self.label, self.marker, self.values = label, marker, values

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.marker(queue, wait_for)
