"""Finds out why a command has not ended."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator

from .._base.errors import StateError
from .command import ENDED, HOST, SENT, Command
from .engine import Engine

_SEARCH_LIMIT = 20_000  # keeps a timeout punctual
_SHOWN = 3


def explain(command: Command) -> str:
    """The chain from a command to what holds it back. It takes no lock."""
    parents: dict[Command, Command | None] = {}
    roots = [c for c in _search([command], parents, _SEARCH_LIMIT) if not _causes(c)]
    root = next((c for c in roots if c.origin), roots[0] if roots else next(reversed(parents)))
    chain: list[Command] = []
    link: Command | None = root
    while link is not None:
        chain.append(link)
        link = parents[link]
    names = [link.describe() for link in reversed(chain)]
    if len(names) > 2 * _SHOWN + 1:
        names[_SHOWN:-_SHOWN] = [f"{len(names) - 2 * _SHOWN} more commands"]
    ending = _condition(root) if roots else "which is held by a longer chain"
    return "waiting for " + ",\n  which waits for ".join(names) + f", {ending}"


def refuse_deadlock(engine: Engine, commands: Iterable[Command], task: object) -> None:
    """Raise if the commands can't end before the caller leaves a map block. `task` is None for a thread."""
    thread = threading.get_ident()
    mine = {
        block
        for block in list(engine.open_maps)
        if block.owner is not None and (block.owner[0] == thread if task is None else block.owner[1] is task)
    }
    if not mine:
        return
    for command in _search(commands, {}, None):
        if command in mine:
            raise StateError(
                f"this wait could never end: it needs the end of {command.describe()}, {command.origin}. "
                "Use the mapped array, or wait after the block"
            )


def _causes(command: Command) -> list[Command]:
    if command.state != SENT:
        held_by = command.blockers or (command.order if command.owner else ())
        return [other for other in list(held_by) if other.state != ENDED]
    causes = [other for other in list(command.retire_after or ()) if other.state != ENDED]
    lane = command.lane
    try:
        if lane is not None and lane.in_order and (first := lane.pending[0]) is not command:
            causes.append(first)
    except IndexError:  # another thread has just retired it
        pass
    return causes


def _search(
    commands: Iterable[Command], parents: dict[Command, Command | None], limit: int | None
) -> Iterator[Command]:
    parents.update(dict.fromkeys(commands))
    todo = deque(parents)
    while todo and (limit is None or len(parents) < limit):
        command = todo.popleft()
        yield command
        for cause in _causes(command):
            if cause not in parents:
                parents[cause] = command
                todo.append(cause)


def _condition(command: Command) -> str:
    if command.origin:
        return command.origin
    if command.state == HOST:
        return "which is running on the host"
    if command.state == SENT and command.lane is not None:
        return f"which the driver has not finished ({command.lane.name})"
    return "which has just ended"
