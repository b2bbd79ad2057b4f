"""Makes a plugin's own kind of command a further form of the checks that take every kind."""

from __future__ import annotations

from collections.abc import Callable

from ..._check import add_form
from . import callback, event, user_event, wait_list
from ._data import Command

_EVERY_KIND = (
    callback.fires_on_completion,
    event.tells_its_command,
    user_event.holds_back,
    wait_list.holds_back,
    wait_list.accepts_any_command,
)


def command(name: str) -> Callable[[type[Command]], type[Command]]:
    """Declare the form `[name]` of the checks of user events, wait lists, callbacks and command types."""

    def declare(kind: type[Command]) -> type[Command]:
        kind.name = name
        for body in _EVERY_KIND:
            add_form(body, name, kind, kind.__module__)
        return kind

    return declare
