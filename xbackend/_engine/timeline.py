"""The engine's records: commands, the streams that they are sent to, and the devices that own those."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Final

from .._base.threads import Threads
from .._base.tokens import Notice
from ..plugin import Capability, DeviceInfo, Handle, Session
from .operation import BARRIER, COMMAND, MARKER, NOTHING, NOWHERE, ON_HOST, TAIL, Operation, Times
from .state import STATE, TODO, next_number
from .watcher import Watcher

# A command's state.
NEW: Final = 0
"""It has not been ordered yet, because the call that made it had interrupted the engine."""
ORDERING: Final = 1
SENDING: Final = 2
"""It is inside the plugin's call. One that is found so later may or may not be in the driver."""
WAITING: Final = 3
"""It is held on the host until other commands have been sent, or have ended."""
OPEN: Final = 4
"""It is in the hands of the user, or of a thread that does its work."""
SENT: Final = 5
ENDED: Final = 6


class Device:
    """What the engine keeps for one context. `Engine` adds the methods."""

    def __init__(self, session: Session, info: DeviceInfo, identity: tuple[int, str]) -> None:
        capabilities = info.capabilities
        self.session, self.info, self.capabilities, self.identity = session, info, capabilities, identity
        self.status: Callable[[Handle], int] = session.status
        self.polls_each = (
            Capability.FAILED_STATUS in capabilities and Capability.FAILURE_IS_FINAL not in capabilities
        )
        """Whether a command may have failed though a later one of its stream has completed."""
        self.is_discrete = Capability.UNIFIED_MEMORY not in capabilities
        self.watcher = Watcher()
        self.workers = Threads("worker", max(2, min(8, os.cpu_count() or 1)))
        self.reclaim: Callable[[], object] = bool
        """Frees idle memory, when the driver has none for a command."""
        self.closed = False
        self.closing_thread: int | None = None
        """The thread that may still enqueue, since it runs a callback from before the context was closed."""
        self.is_plain = True
        """False once it is closed and while it is traced, which sends each command down the general path."""

        self.home: Stream | None = None
        """The default queue's stream."""
        self.streams: dict[Stream, Notice | None] = {}
        """Those that we made. A queue's has the notice that puts it among the spare ones."""
        self.spare: dict[tuple[bool, bool], deque[Notice]] = {}
        self.side_streams: dict[bool, list[Stream]] = {False: [], True: []}
        """For commands that belong to no queue, without and with profiling."""
        self.shared: dict[Stream, Notice] = {}
        """The streams that native code can fill, for as long as their queues live."""
        self.busy: dict[Stream, float] = {}
        """The streams that the watcher polls, and when each was last seen with work."""
        self.wanted: set[Command] = set()
        """Sent commands whose end something is waiting to hear of."""

    def start_work(self, command: Command) -> None:
        """Under the lock: have a worker do the host's share of a command."""
        raise NotImplementedError

    def await_place(self, command: Command) -> None:
        """Outside the lock: wait until a command that `keeps_caller` is ahead of later native work."""
        raise NotImplementedError


class Stream:
    """Commands that the driver runs one after another, as in a native in-order queue."""

    def __init__(self, device: Any, native: Handle, name: str) -> None:
        self.device: Device = device
        self.native = native
        self.name = name
        self.sent: deque[Command] = deque()
        """Those of its commands that are not known to have ended."""
        self.poll_at = 0
        """When it has so many, the thread that is enqueueing polls it."""
        self.gates: set[Command] = set()
        """The held commands for which a native user event holds it back."""
        self.is_watched = False
        self.is_flushed = True
        self.is_profiling = False
        self.is_chained = False
        """Its native queue is out of order, so each command is given the event of the one before."""
        self.is_shared = False
        """Native code can put work in it, so its commands may never end."""
        self.is_set_by_host = False
        """It holds a native user event, which no command may wait for in the driver."""
        self.is_lent = False
        """A user's function is enqueueing on it."""


ON_THE_HOST: Final = Stream(None, None, "the host")
"""It stands for the stream of a command that has not been sent."""
UNDECIDED: Final = Stream(None, None, "")
"""It stands for the stream of the command that is being ordered, if that must take the general path."""
ANY_CHAIN: Final = Stream(None, None, "")
"""The same for a command of an out-of-order queue, whose stream depends on what it turns out to follow."""


class Command:
    """One run of an operation, or a user event.

    A command that goes straight to a stream has only the slots. The other fields keep the class's defaults.
    """

    __slots__ = (
        "__dict__", "__weakref__", "after", "device", "error", "is_plain", "label", "native", "nbytes",
        "number", "operation", "sources", "state", "stream",
    )  # fmt: skip

    device: Device
    label: str
    nbytes: int
    operation: Operation
    """It says what the command reads, writes and keeps. It is `NOTHING` once the command has ended."""
    state: int
    stream: Stream | None
    """Where it is pending. It is None once the command has ended."""
    native: Handle
    number: int
    """Commands that conflict are numbered in their order."""
    after: list[Command]
    """It runs after these, whatever becomes of them. Once it is sent, they are its wait list."""
    sources: Sequence[Command]
    """It fails if one of these does: `wait_for`, and held commands that write what it reads."""
    error: BaseException | None
    """The first cause of its failure. A held command that has one never runs, but it keeps its place."""
    is_plain: bool
    """Retiring it only drops its operation, since nothing below matters."""

    # While it is held.
    action: Operation | None = None
    """What it has yet to do. That is its operation, unless something has taken the place of that."""
    queue: QueueOrder | None = None
    target: Stream | None = None
    """The stream that it must go to, or has gone to."""
    parts: Sequence[Command] = ()
    ordered = -1
    """How many of `after` it follows even if it fails; the rest came from `wait_for`. It is -1 until held."""
    passed = 0
    """How many of `after` no longer hold it."""
    blocker: Command | None = None
    """The next of them, which has this command among its followers."""
    held_by: Command | None = None
    """A command that must end first, though it is not in `after`. A gate has the one whose place it keeps."""
    needs_ends = False
    """It needs what it follows ended, and not merely sent."""
    is_exposed = False
    """Native code can reach some of its bytes."""
    keeps_caller = False
    """No gate can keep its place in the shared queues, so the call that made it waits until it is sent."""
    is_timed = False
    """It is a part of a command whose queue is profiling."""
    is_unseen = False
    """The call that made it was cut short, so nobody has its event."""
    has_gaps = False
    """It may leave out some bytes in the ranges that it writes."""

    # Its end.
    followers: list[Command] | None = None
    hooks: dict[Callable[[], object], None] | None = None
    """They are called under the lock when it is done. They are quick, ours, and may be called twice."""
    cause: BaseException | None = None
    """The failure that it will end with, which can't be announced while it may still be running."""
    earlier: Sequence[Handle] = ()
    """The events of some of the steps before the last."""
    deliver: Callable[[], object] | None = None
    keep: object = None
    """What the driver may still be using, besides the operation."""
    times: Times | None = None
    record: Any = None
    """Its bar in a trace."""
    refusals = 0
    """How often the driver has refused to give its status."""
    reported = 0
    """The number at which a wait first raised its failure."""
    when_reported: Sequence[Callable[[], object]] = ()
    """The watcher calls them then."""

    # If it is open.
    origin = ""
    """For something that the user must end: how, and where it was created."""
    owner: tuple[int, object] | None = None
    """The thread and the task whose code must end it."""
    notice: Notice | None = None
    """It ends the command if the user no longer can."""
    is_concluded = False
    """Whoever had it in hand has finished with it."""

    @property
    def is_done(self) -> bool:
        return self.stream is None or self.error is not None

    def describe(self) -> str:
        return self.label if self.nbytes < 0 else f"{self.label} of {self.nbytes} bytes"


def new_command(device: Any, label: str, nbytes: int = -1) -> Command:
    """Return a command that reads and writes nothing, and that the engine doesn't know of yet."""
    command = Command()
    command.device, command.label, command.nbytes, command.operation = device, label, nbytes, NOTHING
    command.state, command.stream, command.number, command.is_plain = NEW, ON_THE_HOST, 0, False
    command.after, command.sources, command.native, command.error = [], (), None, None
    return command


def held_command(device: Device, action: Operation, after: list[Command]) -> Command:
    """Return a command that follows only these, and that no memory or queue knows of. Add it to `TODO`."""
    command = new_command(device, action.label, action.nbytes)
    command.action, command.number = action, next_number()
    command.state, command.after, command.ordered = WAITING, after, len(after)
    if not action.is_simple:
        command.needs_ends = action.where in (ON_HOST, NOWHERE) or action.needs_ends or action.uses_host_early
    return command


def join(device: Device, commands: list[Command]) -> Command:
    """Under the lock: return one command that ends when all of these have."""
    command = held_command(device, NOTHING, commands)
    TODO.append(command)
    return command


NO_COMMAND: Final = new_command(None, "nothing")
"""An ended command, for places that have had none. It spares the usual path a test for None."""
NO_COMMAND.state, NO_COMMAND.stream = ENDED, None
SEVERAL: Final = new_command(None, "several commands")
"""It is never sent and never ends, so the usual path stops wherever it stands."""


class QueueOrder:
    """The order of one of the user's queues. Its held commands keep it alive."""

    timed: Stream | None = None
    """It takes the place of `home` during a trace, which needs the device's times."""
    was_lent = False
    """It wraps the native queue that a native function was given."""

    def __init__(self, home: Stream, in_order: bool, token: object) -> None:
        self.home, self.in_order, self.token = home, in_order, token
        self.stream = home if in_order else ANY_CHAIN
        """Where a command goes if nothing holds it."""
        self.chains = [home]
        """For a native queue that is out of order: the streams that share it."""
        self.last = NO_COMMAND
        """What the next command follows. Out of order, that is the last barrier.

        In order, it is the last command that took the general path, and the next one also follows `home`.
        """
        self.others: list[Command] = []
        """What the queue's end follows too: the commands since the last marker, and the ends of maps."""
        self._prune_at = 64

    def collect(self, place: int, after: list[Command]) -> None:
        """Add what a command in that place must follow."""
        if self.last.stream is not None:
            after.append(self.last)
        if self.in_order and self.home.sent:
            after.append(self.home.sent[-1])
        if place == TAIL or (not self.in_order and place in (MARKER, BARRIER)):
            after += self.others

    def add(self, command: Command, place: int) -> None:
        if self.in_order or place == BARRIER:
            self.last = command
        if self.in_order:
            return
        if place == COMMAND:
            self.add_other(command)
        else:
            STATE.garbage.append(self.others)
            self.others = [command]

    def add_other(self, command: Command) -> None:
        if len(self.others) > self._prune_at:
            self.prune()
        self.others.append(command)

    def prune(self) -> None:
        STATE.garbage.append(self.others)
        self.others = [other for other in self.others if other.stream is not None]
        self._prune_at = 2 * len(self.others) + 64
