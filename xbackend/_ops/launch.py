"""A launch as data, and the plugin's kernel object that it is lowered to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from .._engine import Engine, Operation
from ..plugin import Handle, Kernel
from .scalars import Blank, fill_in


class KernelObject:
    """A plugin's kernel."""

    def __init__(self, engine: Engine, program: Handle, name: str) -> None:
        self.kernel: Kernel = engine.call(engine.session.kernel, program, name)
        self.launch: Callable[..., Handle] = self.kernel.launch


class Launch(Operation):
    # Python is slow to reach an attribute that hides one of the class's, unless it is a slot.
    __slots__ = (
        "group", "label", "launch", "offset", "only_reads", "reads", "regions", "size", "values", "writes",
    )  # fmt: skip
    keeps_event = False
    blanks: Sequence[Blank] = ()

    def __init__(
        self, label: str, launch: Callable[..., Handle], values: list[Any], size: object, group: object
    ) -> None:
        self.label = label
        self.launch = launch
        self.values = values
        self.size = size
        self.group = group
        self.offset: object = None
        """A global offset that the plugin takes."""
        self.reads = self.writes = ()
        self.only_reads = self.regions = None

    def twin(self) -> Self:
        twin = super().twin()
        for name in Launch.__slots__:
            setattr(twin, name, getattr(self, name))
        return twin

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
    """It only keeps its place, so `launch` is the plugin's `marker`. Its placeholders still need values."""

    def send(self, queue: Handle, wait_for: Sequence[Handle]) -> Handle:
        return self.launch(queue, wait_for)
