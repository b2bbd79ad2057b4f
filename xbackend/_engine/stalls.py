"""Finds out why a command has not ended. It takes no lock, and changes nothing."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Final, TypeVar

from .operation import BY_HAND
from .state import BLOCKS, HELD
from .timeline import OPEN, SENT, Command, Device

T = TypeVar("T")

_SEARCH_LIMIT: Final = 20_000  # keeps a timeout punctual
_SHOWN: Final = 3


def explain(command: Command) -> str:
    """Return the chain from a command to what holds it back."""
    parents: dict[Command, Command | None] = {}
    roots = [each for each in search([command], parents, causes, _SEARCH_LIMIT) if not causes(each)]
    link: Command | None = next(
        (c for c in roots if c.origin), roots[0] if roots else next(reversed(parents))
    )
    assert link is not None
    ending, names = _condition(link) if roots else "which is held by a longer chain", list[str]()
    while link is not None:
        elsewhere = "" if link.device is command.device else f" on {link.device.identity[1]}"
        names.append(link.describe() + elsewhere)
        link = parents[link]
    names.reverse()
    if len(names) > 2 * _SHOWN + 1:
        names[_SHOWN:-_SHOWN] = [f"{len(names) - 2 * _SHOWN} more commands"]
    return "waiting for " + ",\n  which waits for ".join(names) + f", {ending}"


def unsent() -> list[Command]:
    """Under the lock: return the held commands, and all that they wait for."""
    return list(search(list(HELD), {}, causes, None))


def held_by(roots: list[Command], among: list[Command]) -> list[Command]:
    """Under the lock: return the held commands that wait for a root, of `among` and what those wait for."""
    followers: dict[Command, list[Command]] = {}
    for command in search(among, {}, causes, None) if roots else ():
        for cause in causes(command):
            followers.setdefault(cause, []).append(command)
    reached = search(roots, {}, lambda command: followers.get(command, []), None)
    return [command for command in reached if command in HELD]


def needs_the_user(command: Command) -> bool:
    """Whether it is a user event, a build or the block of a map."""
    operation, stream = command.action, command.stream
    is_open = command.state == OPEN and operation is not None and operation.where == BY_HAND
    return is_open or (stream is not None and stream.is_set_by_host)


def user_behind(commands: list[Command]) -> Command | None:
    """Under the lock: return a user event, a map or the caller's own native function that these wait for."""
    own = own_blocks()
    return next((c for c in search(commands, {}, causes, None) if needs_the_user(c) or c in own), None)


def own_blocks() -> list[Command]:
    """Return the maps and the native functions that the calling thread is inside."""
    me = threading.get_ident()
    return [block for block in list(BLOCKS) if block.owner and block.owner[0] == me]


def needs(command: Command, device: Device) -> bool:
    operation = command.action
    return command.device is device or (operation is not None and operation.guest is device)


def causes(command: Command) -> list[Command]:
    """Return the pending commands that hold this one back."""
    found = [other for other in list(command.after) if other.stream is not None]
    stream, held_by = command.stream, command.held_by
    if held_by is not None and not held_by.is_done:
        found.append(held_by)
    if command.state == SENT and stream is not None:
        with contextlib.suppress(IndexError):  # another thread has just retired it
            found += [first] if (first := stream.sent[0]) is not command else []
    return found


def search(
    commands: Iterable[T],
    parents: dict[T, T | None],
    neighbours: Callable[[T], Iterable[T]],
    limit: int | None,
) -> Iterator[T]:
    parents.update(dict.fromkeys(commands))
    todo = deque(parents)
    while todo and (limit is None or len(parents) < limit):
        command = todo.popleft()
        yield command
        for other in neighbours(command):
            if other not in parents:
                parents[other] = command
                todo.append(other)


def _condition(command: Command) -> str:
    if command.origin:
        return command.origin
    if command.state == OPEN:
        return "which is running on the host"
    if command.state == SENT and command.stream is not None:
        return f"which the driver has not finished ({command.stream.name})"
    return "which has just ended"
