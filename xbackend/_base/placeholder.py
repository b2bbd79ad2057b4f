"""A scalar that is named when a graph is recorded, and given when it is launched."""

from __future__ import annotations

from .errors import ArgumentError


class Placeholder:
    """Stands for a kernel's scalar argument, or a fill's value. `graph.launch(values=...)` gives it."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ArgumentError(f"a placeholder's name is a str that is not empty, not {name!r}")
        self._name = name

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"Placeholder({self._name!r})"
