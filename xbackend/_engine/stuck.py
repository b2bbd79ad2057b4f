"""Finds out why a command has not ended. It takes no lock, and changes nothing."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from .._base.errors import StateError
from .command import ENDED, OPEN, SENT, WORKING, Command

if TYPE_CHECKING:
    from .driver import Driver

_SEARCH_LIMIT = 20_000  # keeps a timeout punctual
_SHOWN = 3

blocks: set[Command] = set()
"""The maps whose blocks may be open, in every context."""
waiters: dict[int, Command] = {}
"""What each thread is waiting for, while there are any."""


def explain(command: Command) -> str:
    """The chain from a command to what holds it back."""
    parents: dict[Command, Command | None] = {}
    roots = [c for c in _search([command], parents, _causes, _SEARCH_LIMIT) if not _causes(c)]
    root = next((c for c in roots if c.origin), roots[0] if roots else next(reversed(parents)))
    chain: list[Command] = []
    link: Command | None = root
    while link is not None:
        chain.append(link)
        link = parents[link]
    names = [_name(link, command.driver) for link in reversed(chain)]
    if len(names) > 2 * _SHOWN + 1:
        names[_SHOWN:-_SHOWN] = [f"{len(names) - 2 * _SHOWN} more commands"]
    ending = _condition(root) if roots else "which is held by a longer chain"
    return "waiting for " + ",\n  which waits for ".join(names) + f", {ending}"


def refuse_deadlock(commands: Iterable[Command], is_mine: Callable[[Command], bool] | None = None) -> None:
    """Raise if the commands can't end before the caller, by default this thread, leaves a map's block."""
    is_mine = is_mine or _is_this_threads
    mine = {block for block in list(blocks) if _is_inhabited(block) and is_mine(block)}
    if not mine:
        return
    for command in _search(commands, {}, _causes_through_threads, None):
        if command in mine:
            raise StateError(
                f"this wait could never end: it needs the end of {command.describe()}, {command.origin}. "
                "Use the mapped array, or wait after the block"
            )


def held_by_outsiders(driver: Driver) -> list[Command]:
    """The commands that need this context, and wait for the user of another."""
    dependents: dict[Command, list[Command]] = {}
    roots = []
    for command in _search(list(driver.unsent), {}, _causes, None):
        if command.driver is not driver and _needs_user(command):
            roots.append(command)
        for cause in _causes(command):
            dependents.setdefault(cause, []).append(command)
    reached = _search(roots, {}, lambda command: dependents.get(command, []), None)
    return [command for command in reached if command in driver.unsent]


def _needs_user(command: Command) -> bool:
    return (command.opaque and not command.doubted) or (command.state == OPEN and bool(command.origin))


def _is_this_threads(block: Command) -> bool:
    return block.owner is not None and block.owner[0] == threading.get_ident()


def _is_inhabited(block: Command) -> bool:
    notice = block.notice
    return block.state == OPEN and (notice is None or notice() is not None)


def _causes(command: Command) -> list[Command]:
    causes = [other for other in list(command.order) if other.state != ENDED]
    lane = command.lane
    try:
        if command.state == SENT and lane and lane.in_order and (first := lane.pending[0]) is not command:
            causes.append(first)
    except IndexError:  # another thread has just retired it
        pass
    return causes


def _causes_through_threads(command: Command) -> list[Command]:
    """A block also waits for whatever its thread is waiting for."""
    owner = command.owner
    awaited = None if owner is None else waiters.get(owner[0])
    return _causes(command) if awaited is None else [*_causes(command), awaited]


def _search(
    commands: Iterable[Command],
    parents: dict[Command, Command | None],
    neighbours: Callable[[Command], list[Command]],
    limit: int | None,
) -> Iterator[Command]:
    parents.update(dict.fromkeys(commands))
    todo = deque(parents)
    while todo and (limit is None or len(parents) < limit):
        command = todo.popleft()
        yield command
        for other in neighbours(command):
            if other not in parents:
                parents[other] = command
                todo.append(other)


def _name(command: Command, home: Driver) -> str:
    elsewhere = "" if command.driver is home else f" on {command.driver.identity[1]}"
    return command.describe() + elsewhere


def _condition(command: Command) -> str:
    if command.origin:
        return command.origin
    if command.state in (OPEN, WORKING):
        return "which is running on the host"
    if command.state == SENT and command.lane is not None:
        return f"which the driver has not finished ({command.lane.name})"
    return "which has just ended"
