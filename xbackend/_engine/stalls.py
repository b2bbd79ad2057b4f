"""Finds out why a command has not ended, and whether it ever can. It takes no lock, and changes nothing."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Final

from .._base.errors import StateError
from . import tasks
from .operation import BY_HAND
from .state import BLOCKS, HELD
from .timeline import OPEN, SENT, Command, Device

_SEARCH_LIMIT: Final = 20_000  # keeps a timeout punctual
_SHOWN: Final = 3

WAITERS: Final[dict[object, Command]] = {}
"""What each thread (by its number), task or future is waiting for, while any block is open."""


def explain(command: Command) -> str:
    """Return the chain from a command to what holds it back."""
    parents: dict[Command, Command | None] = {}
    roots = [each for each in _search([command], parents, _causes, _SEARCH_LIMIT) if not _causes(each)]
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


def refuse_deadlock(commands: Iterable[Command], waiter: object = None) -> None:
    """Raise if the commands need a block to end that is waiting for `waiter`: by default, for this thread."""
    waiter = threading.get_ident() if waiter is None else waiter
    awaited = {block: _awaited_by(block) for block in list(BLOCKS) if _is_inhabited(block)}
    if not any(waiter in each for each in awaited.values()):
        return

    def neighbours(command: Command) -> list[Command]:
        found = [WAITERS.get(each) for each in awaited.get(command, ())]
        return _causes(command) + [each for each in found if each is not None]

    for command in _search(commands, {}, neighbours, None):
        if waiter in awaited.get(command, ()):
            raise StateError(
                f"this wait could never end: it needs the end of {command.describe()}, {command.origin}. "
                + ("Wait after it has" if command.target else "Use the mapped array, or wait after the block")
            )


def unsent() -> list[Command]:
    """Under the lock: return the held commands, and all that they wait for."""
    return list(_search(list(HELD), {}, _causes, None))


def held_by(roots: list[Command], among: list[Command]) -> list[Command]:
    """Under the lock: return the held commands that wait for a root, of `among` and what those wait for."""
    followers: dict[Command, list[Command]] = {}
    for command in _search(among, {}, _causes, None) if roots else ():
        for cause in _causes(command):
            followers.setdefault(cause, []).append(command)
    reached = _search(roots, {}, lambda command: followers.get(command, []), None)
    return [command for command in reached if command in HELD]


def needs_the_user(command: Command) -> bool:
    """Whether it is a user event, a build or the block of a map."""
    operation, stream = command.action, command.stream
    is_open = command.state == OPEN and operation is not None and operation.where == BY_HAND
    return is_open or (stream is not None and stream.is_set_by_host)


def user_behind(commands: list[Command]) -> Command | None:
    """Under the lock: return a user event, a map or the caller's own native function that these wait for."""
    own = own_blocks()
    return next((c for c in _search(commands, {}, _causes, None) if needs_the_user(c) or c in own), None)


def own_blocks() -> list[Command]:
    """Return the maps and the native functions that the calling thread is inside."""
    me = threading.get_ident()
    return [block for block in list(BLOCKS) if block.owner and block.owner[0] == me]


def needs(command: Command, device: Device) -> bool:
    operation = command.action
    return command.device is device or (operation is not None and operation.guest is device)


def _awaited_by(block: Command) -> set[object]:
    """Return the threads, tasks and futures that must go on before a block can end."""
    owner = block.owner
    return set() if owner is None else tasks.awaited_by(*owner)


def _is_inhabited(block: Command) -> bool:
    notice = block.notice
    return block.state == OPEN and (notice is None or notice() is not None)


def _causes(command: Command) -> list[Command]:
    causes = [other for other in list(command.after) if other.stream is not None]
    stream, held_by = command.stream, command.held_by
    if held_by is not None and not held_by.is_done:
        causes.append(held_by)
    if command.state == SENT and stream is not None:
        with contextlib.suppress(IndexError):  # another thread has just retired it
            causes += [first] if (first := stream.sent[0]) is not command else []
    return causes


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


def _condition(command: Command) -> str:
    if command.origin:
        return command.origin
    if command.state == OPEN:
        return "which is running on the host"
    if command.state == SENT and command.stream is not None:
        return f"which the driver has not finished ({command.stream.name})"
    return "which has just ended"
