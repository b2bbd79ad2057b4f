"""Refuses a wait that needs the end of a block whose own code is waiting for it. It takes no lock.

It searches a wait-for graph. A command needs those that it follows, a block needs its thread and its task,
and those need other threads, tasks, futures or commands. What is left when all that could end has ended is
deadlocked.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any, Final, TypeAlias

from .._base.errors import StateError
from . import stalls, tasks
from .state import BLOCKS
from .timeline import OPEN, Command

_Graph: TypeAlias = dict[Any, Sequence[Any]]

_SHORTEST_PAUSE: Final = 0.04  # seconds
_LOOKS: Final = 2000  # in a second, by all waiters together
_REST: Final = 16
"""The whole graph is searched again only after so many times the length of the last search."""

WAITERS: Final[dict[object, Command]] = {}
"""What each thread (by its number), task or future is waiting for, while any block is open."""

_suspects: frozenset[int] = frozenset()
_next_search = 0.0


def pause() -> float:
    """Return when a wait should look again, since a block's owner may start to wait for it at any time."""
    return max(_SHORTEST_PAUSE, len(WAITERS) / _LOOKS)


def is_inside_block() -> bool:
    """Whether the calling thread is in a native function, or in a map that has opened."""
    me = threading.get_ident()
    return any(
        (owner := block.owner) and owner[0] == me and all(part.is_done for part in block.parts)
        for block in list(BLOCKS)
    )


def is_suspected(waiter: object) -> bool:
    """Whether a recent search found one of `WAITERS` deadlocked. They share it, since there may be many."""
    global _suspects, _next_search
    if (began := monotonic()) >= _next_search:
        _next_search = began + _SHORTEST_PAUSE
        _suspects = frozenset(map(hash, _deadlocked({}, list(BLOCKS))))
        ended = monotonic()
        _next_search = ended + _REST * (ended - began)
    return hash(waiter) in _suspects


def refuse(commands: Sequence[Command], waiter: object) -> None:
    """Raise if the commands need the end of a block that is waiting for `waiter`."""
    graph, parents = _deadlocked({waiter: commands}, commands), dict[Any, Any]()
    if waiter not in graph or waiter not in stalls.search(
        commands, parents, lambda n: graph.get(n, ()), None
    ):
        return
    path = [waiter]
    while path[-1] is not None:
        path.append(parents[path[-1]])
    # The graph took time to read, and an owner may have left its block before it began to wait.
    blocks = [node for node in path if type(node) is Command and any(map(_is_thread, graph[node]))]
    if all(map(_is_inhabited, blocks)):
        raise StateError(
            f"this wait could never end: it needs the end of {blocks[0].describe()}, {blocks[0].origin}. "
            + ("Wait after it has" if blocks[0].target else "Use the mapped array, or wait after the block")
        )


class WatchedFutures:
    """The futures that were made while a block was open. Only the watcher uses them."""

    def __init__(self) -> None:
        self._futures: dict[object, Callable[[StateError], object]] = {}
        self._next_look = 0.0

    def add(self, command: Command, future: object, fail: Callable[[StateError], object]) -> None:
        WAITERS[future], self._futures[future] = command, fail

    def look(self) -> float | None:
        """Fail those that are deadlocked. Return when to look again, or None if none is left."""
        if self._futures and monotonic() >= self._next_look:
            for future, fail in list(self._futures.items()):
                try:
                    if not BLOCKS or WAITERS[future].is_done:
                        del WAITERS[future], self._futures[future]
                    elif is_suspected(future):
                        refuse([WAITERS[future]], future)
                except StateError as error:
                    del WAITERS[future], self._futures[future]
                    fail(error.with_traceback(None))
            self._next_look = monotonic() + pause()
        return max(self._next_look - monotonic(), 0) if self._futures else None

    def clear(self) -> None:
        while self._futures:
            WAITERS.pop(self._futures.popitem()[0], None)


def _deadlocked(graph: _Graph, roots: Iterable[object]) -> _Graph:
    """Add all that the roots need to the graph, and return the part of it that can never end."""
    todo = list(roots)
    while todo:
        if (node := todo.pop()) not in graph:
            graph[node] = _needs(node)
            todo += graph[node]
    needed_by: dict[object, list[object]] = {}
    for node, needs in graph.items():
        for each in needs:
            needed_by.setdefault(each, []).append(node)
    missing = {node: 1 if type(node) is tasks.AnyOf else len(needs) for node, needs in graph.items()}
    todo = [node for node, count in missing.items() if not count]
    while todo:
        for node in needed_by.get(todo.pop(), ()):
            missing[node] -= 1
            if not missing[node]:
                todo.append(node)
    return {node: needs for node, needs in graph.items() if missing[node] > 0}


def _needs(node: Any) -> list[Any]:
    if type(node) is not Command:
        command = WAITERS.get(node)
        return tasks.awaited_directly(node) if command is None or command.is_done else [command]
    if (owner := node.owner) is None or not _is_inhabited(node):
        return stalls.causes(node)
    return [*stalls.causes(node), *(tasks.call_in(owner[0]) if owner[1] is None else owner)]


def _is_thread(node: object) -> bool:
    return type(node) is int


def _is_inhabited(block: Command) -> bool:
    notice = block.notice
    return block.state == OPEN and block in BLOCKS and (notice is None or notice() is not None)
