"""Tracks what is certain to have ended before what, and adds the calls that make a command follow others.

A set of commands is an integer with one bit for each. A command gets only the waits that it needs and that
nothing else implies, so a driver that drops one gives other results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from ..record.steps import MAIN, Callback, End, Join, Pause, Ref, Start, Step
from .api import Api, Enqueue
from .program import NewQueue

PAUSE_SECONDS = 0.001
"""A command that a driver wrongly starts early gets this long before the user event is set."""

_MAX_SINGLE_WAITS = 8


@dataclass(eq=False)
class Queue:
    handle: Ref
    out_of_order: bool
    commands: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """By the thread that enqueued them. Two threads' commands are in no known order."""
    barrier: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """Likewise, the commands that a new one follows with no wait list."""
    flushed: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """Likewise. A thread does not count on another's flush, which may come after its own wait."""
    released: bool = False
    last_marker: Node | None = None
    """Stands for the commands of a released queue that have no event."""


@dataclass(eq=False)
class Node:
    """A command, or a user event if it has no queue."""

    bit: int
    implies: int
    """Itself, and all that has ended when it has."""
    queue: Queue | None
    event: Ref | None
    afterwards: list[Step] = field(default_factory=list)
    """What the host does as soon as it knows that the command has ended, such as checking what it read."""
    callback: Callback | None = None
    is_transfer: bool = False


class Order:
    def __init__(self, api: Api) -> None:
        self._api, self._script = api, api.script
        self.nodes: list[Node] = []
        self.queues: list[Queue] = []
        self.unset: list[Node] = []
        self._ended: dict[int, int] = defaultdict(int)
        """What each thread knows to have ended."""
        self._unexamined = 0
        self._threads: dict[int, int] = {}
        self._setters: list[int] = []

    @property
    def ended(self) -> int:
        return self._known(self._ended)

    def _known(self, by_thread: dict[int, int]) -> int:
        return by_thread[MAIN] | by_thread[self._script.actor]

    def _node(self, before: int, queue: Queue | None, event: Ref | None) -> Node:
        bit = 1 << len(self.nodes)
        self.nodes.append(Node(bit, before | bit, queue, event))
        return self.nodes[-1]

    def create_queue(self, spec: NewQueue) -> Queue:
        self.queues.append(Queue(self._api.create_queue(spec), spec.out_of_order))
        return self.queues[-1]

    # Threads

    def enter(self, thread: int) -> None:
        """Give the next calls to a thread of the program. Thread 0 first joins the others."""
        script = self._script
        if not thread:
            self._join_threads()
        elif thread in self._threads:
            script.actor = self._threads[thread]
        else:
            script.actor = MAIN
            self.set_user_events(late=True)
            self._threads[thread] = self._start()
            script.in_parallel = True

    def _start(self) -> int:
        self._script.add(Start(actor := self._script.number()))
        self._script.actor = actor
        return actor

    def _join_threads(self) -> None:
        script = self._script
        for actor in self._threads.values():
            script.actor = actor
            script.add(End())
            script.actor = MAIN
            script.add(Join(actor))
            for sets in (
                self._ended,
                *(each for q in self.queues for each in (q.commands, q.barrier, q.flushed)),
            ):
                sets[MAIN] |= sets.pop(actor, 0)
        self._threads.clear()
        script.end_parallel()

    # User events

    def user_event(self) -> Node:
        self.unset.append(self._node(0, None, self._api.user_event()))
        return self.unset[-1]

    def set_user_events(self, *only: Node, late: bool = False, pause: bool = True) -> None:
        """Set these user events, or all. If `late`, a new thread sets them while this one goes on."""
        if not (chosen := [node for node in only or self.unset if node in self.unset]):
            return
        script = self._script
        if late:
            self._setters.append(self._start())
        if pause:
            script.add(Pause(PAUSE_SECONDS))
        for node in chosen:
            assert node.event
            self._api.set_user_event(node.event)
            self.unset.remove(node)
        if late:
            script.add(End())
            script.actor = MAIN

    def join_setters(self) -> None:
        while self._setters:
            self._script.add(Join(self._setters.pop()))

    def allow_release(self) -> None:
        """OpenCL leaves it undefined to release anything but an event while a user event is unset."""
        self.set_user_events()
        self.join_setters()

    # Commands

    def enqueue(
        self,
        queue: Queue,
        call: Callable[[Enqueue], object],
        needs: int = 0,
        listed: Sequence[Node] = (),
        options: frozenset[str] = frozenset(),
        kind: str = "",
    ) -> Node:
        """Make a call that enqueues a command after `needs`, with the `listed` events in its wait list."""
        script, waits = self._script, [node for node in listed if node.event]
        needs &= ~(self.ended | self._known(queue.barrier) | _implied_by(waits))
        if "wait" in options or "finish" in options:
            self.complete(needs, options)
        else:
            found = self._events_for(needs)
            waits = found + waits if "needed_first" in options else waits + found
        self._flush_for(waits, queue)
        if waits and (link := next((link for link in ("barrier", "marker") if link in options), "")):
            linking = self.marker(queue, link, waits)
            waits = [linking] * (link == "marker")
        if blocking := "blocking" in options:
            self.set_user_events(late="late_user_event" in options)
        event = None if "no_event" in options and not script.in_parallel else script.ref()
        events = [node.event for node in waits if node.event]
        call(Enqueue(queue.handle, events, event, blocking, "overwrite" in options))
        before = self.ended | self._known(queue.barrier) | _implied_by(waits)
        if kind in ("marker", "barrier") and not waits:
            before |= self._known(queue.commands)
        node = self._node(before, queue, event)
        queue.commands[script.actor] |= node.implies
        if kind == "barrier" or not queue.out_of_order:
            queue.barrier[script.actor] |= node.implies
        return node

    def marker(self, queue: Queue, kind: str = "marker", listed: Sequence[Node] = ()) -> Node:
        return self.enqueue(queue, lambda how: self._api.marker(kind, how), 0, listed, kind=kind)

    def _events_for(self, commands: int) -> list[Node]:
        """Return nodes with events that imply these commands. A marker stands in for those that have none."""
        found: list[Node] = []
        while commands:
            node = self.nodes[commands.bit_length() - 1]
            if (queue := node.queue) and queue.released:
                node = node if node.event else queue.last_marker or node
            elif queue and node.bit & self._known(queue.commands):
                node = node if node.event and len(found) < _MAX_SINGLE_WAITS else self.marker(queue)
            found += [node] * bool(node.event)
            commands &= ~node.implies
        return found

    def _flush_for(self, nodes: Iterable[Node], waiting: Queue | None) -> None:
        """A command that another queue or the host waits for need not start until its queue is flushed."""
        for node in nodes:
            queue = node.queue
            if queue and queue is not waiting and not node.bit & (self._known(queue.flushed) | self.ended):
                self._script.needs(node.event)
                self.flush(queue, node.implies)

    def flush(self, queue: Queue, also: int = 0) -> None:
        self._api.on_queue("flush", queue.handle)
        queue.flushed[self._script.actor] |= self._known(queue.commands) | also

    def release_queue(self, queue: Queue) -> None:
        self.allow_release()
        pending = queue.commands[MAIN] & ~self.ended
        if not self._api.retains:
            self.complete(pending)
        elif any(node.queue is queue and not node.event and node.bit & pending for node in self.nodes):
            queue.last_marker = self.marker(queue)
        self._api.release("queue", queue.handle)
        queue.released, queue.flushed[MAIN] = True, queue.commands[MAIN]

    # Waiting. All user events are set first, since a driver may hold back more than what waits for one.

    def complete(self, commands: int, options: frozenset[str] = frozenset()) -> None:
        """Make the host wait until these commands have ended."""
        if "finish" in options:
            for queue in self.queues:
                if not queue.released and commands & self._known(queue.commands) & ~self.ended:
                    self.finish(queue, options)
        self.wait(self._events_for(commands & ~self.ended), options)

    def wait(self, nodes: Sequence[Node], options: frozenset[str] = frozenset()) -> None:
        if nodes := [node for node in nodes if node.event]:
            if not self._api.retains:  # only the driver's own wait is sure to flush
                self._flush_for(nodes, None)
            self.set_user_events(late="late_user_event" in options)
            self._api.wait([node.event for node in nodes if node.event])
            self.learn(_implied_by(nodes))

    def finish(self, queue: Queue, options: frozenset[str]) -> None:
        self.set_user_events(late="late_user_event" in options)
        self._api.on_queue("finish", queue.handle)
        self.learn(self._known(queue.commands))

    def allow_polling(self, node: Node) -> None:
        self._flush_for([node], None)
        self.set_user_events()

    def afterwards(self, node: Node, steps: Iterable[Step]) -> None:
        node.afterwards += steps
        self._unexamined |= node.bit

    def learn(self, commands: int) -> None:
        """The host now knows that these commands have ended."""
        self._ended[self._script.actor] |= commands
        while due := self._unexamined & commands:
            self.examine(self.nodes[(due & -due).bit_length() - 1])

    def examine(self, node: Node) -> None:
        self._unexamined &= ~node.bit
        while node.afterwards:
            self._script.add(node.afterwards.pop(0))


def _implied_by(nodes: Iterable[Node]) -> int:
    commands = 0
    for node in nodes:
        commands |= node.implies
    return commands
