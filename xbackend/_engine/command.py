"""The nodes of the dependency graph, and the queues that they pass through."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from .._base.tokens import Notice
from ..plugin import Handle
from .operation import BARRIER, COMMAND, MARKER, TAIL, Operation, Times

if TYPE_CHECKING:
    from .driver import Driver
    from .failures import Patch, Probe, Staleness
    from .ranges import Span
    from .tracing import Record

# A command's state. From GHOST on, users see it as done.
NEW: Final = 0
LINKED: Final = 1
"""It knows what it must follow. Ranges and queues may not yet know of it."""
HELD: Final = 2
"""Waiting on the host for other commands."""
OPEN: Final = 3
"""In the hands of the user: an unset event, or a map whose block has not ended."""
WORKING: Final = 4
"""In the hands of a worker thread."""
SENDING: Final = 5
"""In a call to the plugin. A command that is found so may or may not be in the driver."""
SENT: Final = 6
GHOST: Final = 7
"""Failed without running. It keeps its place, because later commands rely on what it had to wait for."""
ENDED: Final = 8

NO_COMMANDS: Final[list[Command]] = []


class Command:
    """One run of an operation, or a user event."""

    __slots__ = (
        "arrays", "asked", "beneath", "blocker", "bounded", "by_hand", "concluded", "deliver", "dependents",
        "doom", "doubted", "driver", "earlier_natives", "error", "guest", "hooks", "imaginary", "keep",
        "kept", "label", "lane", "listed", "native", "nbytes", "notice", "opaque", "operation", "order",
        "origin", "owner", "passed", "patches", "patient", "prelude", "probes", "queued_on", "record",
        "refusals", "refused", "replaced", "reported", "sources", "stale", "started", "state", "stream",
        "times", "unseen", "verdict",
    )  # fmt: skip

    def __init__(self, driver: Driver, operation: Operation) -> None:
        self.driver = driver
        self.operation: Operation | None = operation
        self.label = operation.label
        self.nbytes = operation.nbytes
        self.state = NEW
        self.error: BaseException | None = None
        """The first cause of its failure."""
        self.times: Times | None = None
        self.reported = False
        """A wait has raised its failure."""

        self.order: list[Command] = NO_COMMANDS
        """It runs after these, whatever becomes of them. Once it is sent, only those of its wait list."""
        self.asked = 0
        """How many of those, at the end, came from `wait_for`. A ghost doesn't wait for them."""
        self.sources: list[Command] = NO_COMMANDS
        """It fails if one of these does: `wait_for`, and the writers of what it reads."""
        self.probes: list[Probe] | None = None
        """The same, for writers that may have missed the bytes that it reads."""
        self.replaced: list[Command] | None = None
        """The writers of what it overwrites, if they have failed or, for a map, still may."""
        self.beneath: list[Probe] | None = None
        """For a map: what fails it if it is given up, and so overwrites nothing."""
        self.prelude: list[Command] | None = None
        """The commands of its operation's parts."""
        self.passed = 0
        """How many of `order` no longer hold it."""
        self.blocker: Command | None = None
        """The next of them, which will tell it of any change."""
        self.dependents: list[Command] | None = None
        self.patient = False
        """It needs its dependencies ended, not merely sent."""
        self.opaque = False
        """The driver must never be asked to wait for it: the host sets it, or it is bound to fail."""
        self.bounded = False
        self.kept = False
        """Some of its ranges are, so it keeps their memory."""
        self.unseen = False
        """The call that made it has not returned, so nobody has its event."""

        self.verdict: BaseException | None = None
        """Why it must fail now, if it has not started."""
        self.doom: BaseException | None = None
        """The failure that it will end with."""
        self.imaginary = False
        """It stands for what is being recorded."""
        self.refused = False
        """Its context was closed, or its memory freed, before it came."""
        self.doubted = False
        """It may be in the driver, so no failure is announced before its end."""
        self.concluded = False
        """Whoever had it in hand has finished with it."""
        self.started = False
        self.listed = False
        """It is among its driver's `unsent`."""
        self.refusals = 0
        """How often the driver has refused to give its status."""

        self.queued_on: Stream | None = None
        self.stream: Stream | None = None
        """The same, if it is part of that queue's order."""
        self.lane: Lane | None = None
        self.native: Handle = None
        self.earlier_natives: list[Handle] | None = None
        """The events of the steps before the last."""
        self.keep: object = None
        self.deliver: Callable[[], object] | None = None
        self.guest: Driver | None = None
        self.patches: list[Patch] | None = None
        self.arrays: list[Span] | None = None
        """The host arrays that it writes."""
        self.stale: list[Staleness] | None = None
        """Those, once it has failed."""
        self.hooks: dict[Callable[[], object], None] | None = None
        """Called in order, under the lock, when it is done. They are quick, ours, and may be called twice."""
        self.record: Record | None = None
        """Its entry in a trace."""

        self.by_hand = False
        """Something outside the engine will end it."""
        self.origin = ""
        """For something that the user must end: how, and where it was created."""
        self.owner: tuple[int, object] | None = None
        """For the end of a map block: the thread and the task that are inside the block."""
        self.notice: Notice | None = None
        """Ends it if the user no longer can."""

    @property
    def is_done(self) -> bool:
        return self.state >= GHOST

    @property
    def is_under_way(self) -> bool:
        """It is in the driver, and not on a queue where others' work may hold it back for ever."""
        lane = self.lane
        return self.state == SENT and lane is not None and not lane.shared

    def describe(self) -> str:
        return self.label if self.nbytes < 0 else f"{self.label} of {self.nbytes} bytes"


def command_for(driver: Driver, operation: Operation) -> Command:
    command = Command(driver if operation.runs_on is None else operation.runs_on.driver, operation)
    if operation.guest is not None:
        command.guest = operation.guest.driver
    if operation.parts is not None:
        command.prelude = [command_for(driver, part) for part in operation.parts]
    return command


class Lane:
    """A native queue, and the commands in it that have not been retired."""

    def __init__(self, native: Handle, name: str, in_order: bool, profiling: bool) -> None:
        self.native = native
        self.name = name
        self.in_order = in_order
        self.profiling = profiling
        self.pending: deque[Command] = deque()
        self.watched = False
        self.shared = False
        """With code that calls the binding directly."""
        self.last: Command | None = None
        """The one that it took last."""
        self.unflushed = False
        self.backlog = 0
        """How many commands it has taken since it was last tended."""


class Stream:
    """The order of one user queue. Its commands keep it alive."""

    def __init__(self, lane: Lane, out_of_order: bool, token: Any) -> None:
        self.lane = lane
        self.out_of_order = out_of_order
        self.token = token
        self._since_marker: list[Command] = []
        self._prune_at = 64
        self.fence: Command | None = None
        """What the next command must follow: the last command, or out of order the last barrier."""
        self.timed_lane: Lane | None = None
        """Takes its lane's place during a trace, which needs device times."""

    @property
    def name(self) -> str:
        return self.lane.name

    def collect(self, place: int, order: list[Command]) -> None:
        """Add what a command in that place must follow."""
        fence = self.fence
        if fence is not None and fence.state != ENDED:
            order.append(fence)
        if place == TAIL:  # the ends of maps are in the lane, and not in this order
            pending = self.lane.pending
            order += [pending[-1]] if pending and self.lane.in_order else pending
        if self.out_of_order and place in (MARKER, BARRIER, TAIL):
            order += self._since_marker

    def add(self, command: Command, place: int) -> None:
        """Doing it twice is harmless."""
        if not self.out_of_order or place == BARRIER:
            self.fence = command
        if not self.out_of_order:
            return
        if place != COMMAND:
            self._since_marker = []
        elif len(self._since_marker) > self._prune_at:
            self._since_marker = [other for other in self._since_marker if other.state != ENDED]
            self._prune_at = 2 * len(self._since_marker) + 64
        self._since_marker.append(command)
