"""The nodes of the dependency graph, and the queues that they pass through."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from ..plugin import Handle

if TYPE_CHECKING:
    from .ranges import Ranges

# A command's state. From GHOST on, users see it as done.
HELD: Final = 0
"""Waiting on the host for other commands."""
SENT: Final = 1
"""Given to the driver."""
HOST: Final = 2
"""In the hands of a thread or of the user, who will end it."""
GHOST: Final = 3
"""Failed without running. It keeps its place, because later commands rely on what it had to wait for."""
ENDED: Final = 4

Step: TypeAlias = Callable[[Handle, Sequence[Handle]], Handle]
"""One call to the plugin: takes a native queue and wait list, and returns a native event."""
Access: TypeAlias = "tuple[Ranges, int, int, str]"
"""Bytes `start:stop` of some memory, with "r", "w" or "rw"."""
Times: TypeAlias = Mapping[str, int]
Done: TypeAlias = Callable[[BaseException | None, Times | None], None]


class Operation:
    """What a command does. It has no state, so a recorded one can run many times.

    It runs on the device as `steps`, or on the host as `work`. With neither, it only joins dependencies.
    """

    work: Callable[[Done], None] | None = None
    """Starts something in another thread, which calls its argument at the end."""
    finish: Callable[[Command], None] | None = None
    """Runs just before users see the command as done, whether or not it failed."""
    uses_host_early = False
    """The first step touches a host array during the call, not when the device reaches it."""
    plain = True
    """The driver does all of it, in order, so it can be merged with other operations."""
    replayed = False
    """It will be enqueued again."""
    only_launches = False
    """No step's event has to be kept alive."""
    brief = False
    """Too short to be worth a queue of its own."""

    def __init__(
        self, label: str, steps: Sequence[Step] = (), accesses: Sequence[Access] = (), keep: object = None
    ) -> None:
        """Accesses of mode "w" come last, or they would hide a failed write from the others."""
        self.label = label
        self.steps = steps
        self.accesses = accesses
        self.keep = keep


class Direct:
    """Stands in for the operation of commands that skip the graph, because they have nothing to wait for."""

    def __init__(self, label: str, note_failure: Callable[..., None] | None = None) -> None:
        self.label = label
        self.note_failure = note_failure
        """Takes the command, then the rest of its `keep`."""


class Command:
    """One run of an operation, or a user event.

    The defaults describe a direct command, which went straight to an in-order queue, so it sets little.
    """

    state: int = SENT
    label = ""
    error: BaseException | None = None
    """The first cause of its failure."""
    operation: Operation | None = None
    keep: Any = None
    """For a direct command, which has no operation: its `Direct`, then its arguments and its sources."""
    lane: Lane | None = None
    stream: Stream | None = None
    native: Handle = None
    earlier_natives: Sequence[Handle] = ()
    """The events of the steps before the last."""
    step_error: BaseException | None = None
    """Why a later step was refused. The command fails when the earlier ones have ended."""

    sources: Collection[Command] = ()
    """It fails if one of these does: `wait_for`, and the writers of what it reads."""
    order: Collection[Command] = ()
    """It runs after these, whatever becomes of them."""
    blockers: set[Command] | None = None
    """Those of the above that still hold it on the host."""
    dependents: dict[Command, None] | None = None
    retire_after: list[Command] | None = None
    """Its native wait list. Their failures must be known before it counts as complete."""
    patient = False
    """It needs its dependencies ended, not merely sent."""
    opaque = False
    """The driver must never be asked to wait for it."""
    hooks: dict[Callable[[], object], None] | None = None
    """Called in order, under the lock, when it is done. They never run users' code."""

    times: Times | None = None
    record: Any = None
    """Its entry in a trace."""
    origin = ""
    """For something that the user must end: how, and where it was created."""
    owner: tuple[int, object] | None = None
    """For the end of a map block: the thread and the asyncio task that are inside the block."""
    reported = False
    """A wait has raised its failure."""
    left_stale: Callable[[], bool] | None = None
    """For a failed download: whether the host array still lacks its data."""

    def describe(self) -> str:
        keep = self.keep
        return self.label or (keep[0].label if keep else "a command")


class Launch(Command):
    """A direct launch. The fields that it always sets are slots, which are quicker to make and to read."""

    __slots__ = ("keep", "lane", "native", "state")


NOTHING: Final = Command()
NOTHING.state = ENDED


class Lane:
    """A native queue, and the commands in it that have not been retired."""

    __slots__ = ("in_order", "name", "native", "pending", "profiling", "shared", "watched")

    def __init__(self, native: Handle, name: str, *, in_order: bool = True, profiling: bool = False) -> None:
        self.native = native
        self.name = name
        self.in_order = in_order
        self.profiling = profiling
        self.pending: deque[Command] = deque()
        self.watched = False
        self.shared = False  # with code that calls the binding directly


NO_LANE: Final = Lane(None, "")


class Stream:
    """The order of one user queue."""

    def __init__(self, lane: Lane, *, out_of_order: bool) -> None:
        self.lane = self.untraced_lane = lane
        self.out_of_order = out_of_order
        self.fence = NOTHING
        """What the next command must follow: the last command, or out of order the last barrier."""
        self.direct = NO_LANE
        """`lane`, while a command may go straight to it."""
        self.recordings: dict[int, Any] = {}
        """The graph that each thread is recording."""
        self._since_marker: list[Command] = []
        self._prune_at = 64

    def outstanding(self) -> list[Command]:
        """Commands whose end implies the end of all that were enqueued."""
        return [self.fence, *self._since_marker]

    def add(self, command: Command, kind: str, order: dict[Command, None]) -> None:
        """Place a "command", "marker" or "barrier", and add what it must follow to `order`."""
        order[self.fence] = None
        command.stream = self
        if not self.out_of_order or kind == "barrier":
            self.fence = command
        if not self.out_of_order:
            return
        if kind != "command":
            order.update(dict.fromkeys(self._since_marker))
            self._since_marker = []
        elif len(self._since_marker) > self._prune_at:
            self._since_marker = [c for c in self._since_marker if c.state != ENDED]
            self._prune_at = 2 * len(self._since_marker) + 64
        self._since_marker.append(command)
